"""Pass a model's stream on, one whole event at a time, and record it."""

import json
import re
from collections.abc import AsyncIterator
from functools import partial

import anyio
import httpx2
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from afterword.server.access import Refusal
from afterword.serving.adapters.calls import Call
from afterword.serving.moderation import moderate_reply

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_DONE = b"[DONE]"


def is_stream(answer: httpx2.Response) -> bool:
    return answer.is_success and answer.headers.get("content-type", "").startswith("text/event-stream")


class Relay(StreamingResponse):
    """Whenever the caller hangs up, the call is recorded and the model is told to stop."""

    def __init__(self, answer: httpx2.Response, call: Call, headers: dict[str, str]) -> None:
        super().__init__(_relayed(answer, call), headers=headers | {"x-accel-buffering": "no"})
        self._answer = answer
        self._call = call

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._call.finish()
            with anyio.CancelScope(shield=True):
                await self._answer.aclose()


async def _relayed(answer: httpx2.Response, call: Call) -> AsyncIterator[bytes]:
    """The call is recorded before its last event is passed on, so that feedback can follow at once."""
    done, failure = False, None
    try:
        events = _events(answer.aiter_bytes())
        async for event in _held(call, events) if call.calls.moderator else events:
            if (data := _data(event)) == _DONE:
                done = True
                call.finish()
            elif data:
                call.observe(partial(json.loads, data))
            yield event
    except httpx2.HTTPError as error:
        failure = error
    except Refusal as refusal:
        yield _error_event(str(refusal))
        return
    # A connection with no stated length may also be cut without any error.
    reply = call.reply
    if not (done or call.whole or reply.error) and (failure or reply.finish_reason in (None, "interrupted")):
        call.finish(failure or "the stream broke off")
        yield _error_event("The model's stream broke off.")
    call.finish()


async def screened(call: Call, documents: list[bytes]) -> list[bytes]:
    """Moderate the JSON of a whole answer, or of all a stream's events. Unchecked text is never passed on."""
    assert call.calls.moderator is not None
    try:
        pieces = [json.loads(data) if data not in (b"", _DONE) else None for data in documents]
        changed = await run_in_threadpool(moderate_reply, pieces, call.calls.moderator)
    except Exception as error:
        call.finish(error)
        call.calls.problems.warn(f"An answer was withheld, since moderating it raised {type(error).__name__}.")
        raise Refusal(500, "The answer could not be moderated.", "See the server's log.") from error
    pairs = zip(pieces, documents, strict=True)
    return [json.dumps(piece).encode() if changed and piece else data for piece, data in pairs]


async def _held(call: Call, events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    held = [event async for event in events]
    for event, data in zip(held, await screened(call, [*map(_data, held)]), strict=True):
        others = [line for line in event.splitlines() if line and not line.startswith(b"data:")]
        yield event if data == _data(event) else b"\n".join([*others, b"data: " + data, b"\n"])


def _error_event(message: str) -> bytes:
    """OpenAI's and Anthropic's clients both raise this as their own error."""
    error = {"type": "error", "message": message, "error": {"type": "api_error", "message": message}}
    return f"event: error\ndata: {json.dumps(error)}\n\n".encode()


async def _events(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Each event with the blank line that ends it. A last one that lacks only that line is given one."""
    held = bytearray()
    async for piece in pieces:
        start, searched = 0, max(0, len(held) - 3)
        held += piece
        for end in [match.end() for match in _BLANK_LINE.finditer(held, searched)]:
            yield bytes(held[start:end])
            start = end
        del held[:start]
    if _is_whole(_data(bytes(held))):
        yield bytes(held) + b"\n\n"


def _data(event: bytes) -> bytes:
    return b"\n".join(line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))


def _is_whole(data: bytes) -> bool:
    try:
        return data == _DONE or isinstance(json.loads(data), dict)
    except ValueError:
        return False
