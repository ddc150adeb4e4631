"""Routes for `afterword.load(URL)`: what to serve, the overlay's notes, and a way in for events."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, TypeAdapter, ValidationError

from afterword.core.errors import InputError
from afterword.retrieval.artifact import MANIFEST
from afterword.server.access import NEEDS_TRUST, Refusal
from afterword.server.service import Service, json_response
from afterword.serving.concurrency import BoundedCache
from afterword.serving.events import safe_metadata
from afterword.serving.overlay.journal import Position
from afterword.serving.remote.mirror import state_of
from afterword.serving.remote.server import GENERATION_HEADER, OFFSET_HEADER, PREFIX
from afterword.serving.thread_encoding import ThreadReader, UnknownHistoryError

# A batch whose acknowledgement was lost comes again within seconds.
_REMEMBERED_EVENTS = 200_000
_REMEMBERED_THREAD_BYTES = 128 << 20

_Text = Annotated[str, Field(min_length=1)]


def routes(service: Service) -> APIRouter:
    router, receiver = APIRouter(prefix=PREFIX), _Receiver(service)
    versions = service.afterword.versions

    @router.get("/state")
    async def state() -> Response:
        """What this server itself serves, so that replicas too stay on the last good version."""
        lineup = versions.lineup
        manifests = [loaded.artifact.manifest for loaded in lineup.versions if loaded.artifact]
        canary = lineup.canary[0] if lineup.canary else None
        return json_response(state_of(lineup.current.name, canary, manifests, lineup.settings))

    @router.get("/artifacts/{version}/{name:path}")
    async def artifact_file(version: str, name: str) -> Response:
        for loaded in versions.lineup.versions:
            artifact = loaded.artifact if loaded.name == version else None
            if artifact and name in (MANIFEST, *artifact.manifest.checksums) and (artifact.folder / name).is_file():
                return FileResponse(artifact.folder / name)
        raise Refusal(404, "No version that is serving has this file.", "Ask for the state again.")

    @router.get("/overlay")
    async def overlay(generation: str = "", offset: int = 0) -> Response:
        lines, reached = await run_in_threadpool(versions.source.notes, Position(generation, max(offset, 0)))
        return Response(lines, headers={GENERATION_HEADER: reached.generation, OFFSET_HEADER: str(reached.offset)})

    @router.post("/events")
    async def events(request: Request) -> Response:
        lines = await service.read_bytes(request)
        return json_response(await run_in_threadpool(receiver.take, lines, service.keys.trusts(request)))

    return router


class _Receiver:
    def __init__(self, service: Service) -> None:
        self._recorder = service.afterword.recorder
        self._seen: BoundedCache[int, bool] = BoundedCache(_REMEMBERED_EVENTS)
        self._threads, self._thread_bytes = ThreadReader(), 0

    def take(self, lines: bytes, trusted: bool) -> dict[str, Any]:
        """One bad event does not hold up the rest. One whose history is unknown here ends the batch, at `taken`."""
        remarks, stopped = [], {}
        with self._seen.lock:
            self._check_disk()
            if self._thread_bytes > _REMEMBERED_THREAD_BYTES:
                self._threads, self._thread_bytes = ThreadReader(), 0
            for number, line in enumerate(lines.split(b"\n"), start=1):
                # A repeat may bring more of its conversation's messages.
                own, _, messages = line.partition(b',"thread":"')
                self._thread_bytes += len(messages)
                try:
                    event = self._read(line) if line.strip() else None
                    if event and not self._seen.get(hash(own)):
                        remarks += self._accept(event, trusted)
                except UnknownHistoryError:
                    stopped = {"taken": number - 1}
                    break
                except (ValueError, RecursionError) as error:
                    remarks.append(f"Event {number} of a batch was refused: {error}")
                self._seen[hash(own)] = True
            self._check_disk()
        return {"remarks": list(dict.fromkeys(remarks)), **stopped}

    def _read(self, line: bytes) -> dict[str, Any]:
        value = json.loads(line)
        event = _checked_event(value)
        if event["event"] == "interaction" and "metadata" in event:
            event["metadata"] = safe_metadata(event["metadata"])
        if "thread" in value and event["event"] == "interaction":
            event["messages"] = self._threads.whole(value)["messages"]
        return event

    def _accept(self, event: dict[str, Any], trusted: bool) -> list[str]:
        if event["event"] == "document" and not trusted:
            raise InputError("this key cannot add documents.", NEEDS_TRUST)
        demoted = event.get("trusted") and not trusted
        self._recorder.accept(event | {"trusted": False} if demoted else event)
        return [f"Trusted feedback was kept as untrusted. {NEEDS_TRUST}"] if demoted else []

    def _check_disk(self) -> None:
        if self._recorder.backlog.lines:
            raise Refusal(503, "The server cannot write to its inbox.", "See its /health, and send the batch again.")


class _Event(BaseModel):
    """An event of `serving.events` as it must come over the network. Fields that are not named are dropped."""

    v: Literal[1, 2]
    event: str
    id: _Text
    timestamp: Annotated[str, AfterValidator(lambda text: datetime.fromisoformat(text).isoformat())]
    tenant: str | None = None


class _Exposure(BaseModel):
    id: _Text
    kind: _Text
    position: int
    propensity: float = Field(gt=0, le=1)
    score: float | None = None


class _Serving(BaseModel):
    model_config = ConfigDict(extra="allow")

    groups: list[str] | None = None
    visible_to: list[str] | None = None
    turn: str | None = None
    follows: str | None = None


class _Interaction(_Event):
    event: Literal["interaction"]
    query: str
    response: str | None = None
    task: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    model: str | None = None
    system: str | None = None
    messages: list[dict[str, Any]] | None = None
    metadata: dict[str, Any] | None = None
    version: str | None = None
    contexts: list[_Exposure] = []
    serving: _Serving | None = None


class _Outcome(_Event):
    event: Literal["outcome"]
    interaction_id: _Text
    trusted: StrictBool
    user_id: str | None = None
    score: float | None = Field(default=None, ge=0, le=1)
    correction: _Text | None = None
    comment: str | None = None
    follow_up: str | None = None
    tool_output: str | None = None


class _Document(_Event):
    event: Literal["document"]
    text: str = Field(pattern=r"\S")
    title: str | None = None
    source: str | None = None
    user_id: str | None = None
    groups: list[str] | None = None
    metadata: dict[str, Any] | None = None


_EVENTS: TypeAdapter[_Event] = TypeAdapter(Annotated[_Interaction | _Outcome | _Document, Field(discriminator="event")])


def _checked_event(value: object) -> dict[str, Any]:
    try:
        return _EVENTS.validate_python(value).model_dump(exclude_none=True)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"`{'.'.join(map(str, fault['loc'][1:])) or 'event'}`: {fault['msg']}.",
            "Use the same release of Afterword on the server and its replicas.",
        ) from None
