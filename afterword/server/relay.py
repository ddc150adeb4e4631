"""Pass a model's stream on, one whole event at a time, and record it."""

import json
import re
from collections.abc import AsyncIterator
from functools import partial

import anyio
import httpx2
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from afterword.serving.calls import Call

_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?!\n)){2}")
_DONE = b"[DONE]"
_BROKE_OFF = "The model's stream broke off."
# One event that OpenAI's and Anthropic's clients both raise as an error.
_ERROR = {"type": "error", "message": _BROKE_OFF, "error": {"type": "api_error", "message": _BROKE_OFF}}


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
        async for event in _events(answer.aiter_bytes()):
            if (data := _data(event)) == _DONE:
                done = True
                call.finish()
            elif data:
                call.observe(partial(json.loads, data))
            yield event
    except httpx2.HTTPError as error:
        failure = error
    # A connection with no stated length may also be cut without any error.
    if not done and not call.reply.error and not call.reply.whole and (failure or not call.reply.finish_reason):
        call.finish(failure or "the stream broke off")
        yield b"event: error\ndata: " + json.dumps(_ERROR).encode() + b"\n\n"
    call.finish()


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
