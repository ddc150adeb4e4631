"""Routes for `afterword.load(URL)`: what to serve, the overlay's notes, and a way in for events."""

import json
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse

from afterword.core.errors import InputError
from afterword.retrieval.artifact import MANIFEST
from afterword.server.access import NEEDS_TRUST, Refusal, read_bytes
from afterword.server.service import Service, json_response
from afterword.server.shapes import checked_event
from afterword.serving.connection import GENERATION_HEADER, OFFSET_HEADER, PREFIX
from afterword.serving.events import safe_metadata
from afterword.serving.journal import Position
from afterword.serving.memory import Memory
from afterword.serving.mirror import state_of
from afterword.serving.threads import ThreadReader, UnknownHistoryError

# A batch whose acknowledgement was lost comes again within seconds.
_REMEMBERED_EVENTS = 200_000
_REMEMBERED_THREAD_BYTES = 128 << 20


def routes(service: Service) -> APIRouter:
    router, receiver = APIRouter(prefix=PREFIX), _Receiver(service)

    @router.get("/state")
    async def state() -> Response:
        """What this server itself serves, so that replicas too stay on the last good version."""
        lineup = service.releases.lineup
        manifests = [release.artifact.manifest for release in lineup.releases if release.artifact]
        canary = lineup.canary[0] if lineup.canary else None
        return json_response(state_of(lineup.current.version, canary, manifests, lineup.settings))

    @router.get("/artifacts/{version}/{name:path}")
    async def artifact_file(version: str, name: str) -> Response:
        for release in service.releases.lineup.releases:
            artifact = release.artifact if release.version == version else None
            if artifact and name in (MANIFEST, *artifact.manifest.checksums) and (artifact.folder / name).is_file():
                return FileResponse(artifact.folder / name)
        raise Refusal(404, "No version that is serving has this file.", "Ask for the state again.")

    @router.get("/overlay")
    async def overlay(generation: str = "", offset: int = 0) -> Response:
        lines, reached = await run_in_threadpool(service.releases.journal.read, Position(generation, max(offset, 0)))
        return Response(lines, headers={GENERATION_HEADER: reached.generation, OFFSET_HEADER: str(reached.offset)})

    @router.post("/events")
    async def events(request: Request) -> Response:
        lines = await read_bytes(request, service.body_limit)
        return json_response(await run_in_threadpool(receiver.take, lines, service.keys.trusts(request)))

    return router


class _Receiver:
    def __init__(self, service: Service) -> None:
        self._recorder = service.recorder
        self._seen: Memory[int, bool] = Memory(_REMEMBERED_EVENTS)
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
        event = checked_event(value)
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
