"""Watch what a wrapped client returns, whole or streamed, and record it once it ends."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any, Self

from afterword.core.values import Body
from afterword.serving.adapters.calls import Call, Calls, begun, begun_async
from afterword.serving.moderation import Moderator, moderate_reply

Begin = Callable[[Body], Call]


def watched(call: Call, result: Any, *, stream: object = False) -> Any:
    """What the moderation hook raises reaches the app, which must not get the text unchecked."""
    if hasattr(result, "http_response"):
        return named(call, _raw(call, result, stream))
    if stream and hasattr(result, "__aiter__"):
        return _AsyncStream(call, result)
    if stream and hasattr(result, "__iter__"):
        return _Stream(call, result)
    if call.calls.moderator:
        with call.failing():
            moderate_reply([result], call.calls.moderator)
    call.observe(lambda: result)
    call.finish()
    return named(call, result)


def named(call: Call, result: Any, choice: int = 0) -> Any:
    """Set past pydantic, so that the id stays out of the object's JSON."""
    with suppress(AttributeError, TypeError):
        object.__setattr__(result, "interaction_id", call.id_of(choice))
        for one in getattr(result, "choices", None) or ():
            named(call, one, one.index or 0)
    return result


def _raw(call: Call, response: Any, stream: object) -> Any:
    """A raw response is recorded now if its body has been read and needs no moderation, else when the app parses it."""
    parse, pending = response.parse, Watcher(call, None)
    if not stream and response.http_response.is_closed and not call.calls.moderator:
        call.observe(response.http_response.json)
        call.finish()

    def parse_now(**options: Any) -> Any:
        return watched(pending.handed_over(), parse(**options), stream=stream)

    async def parse_later(**options: Any) -> Any:
        return watched(pending.handed_over(), await parse(**options), stream=stream)

    response.parse = parse_later if inspect.iscoroutinefunction(parse) else parse_now
    return response


class Helper:
    """Stands in for what a `stream` method returns: the call is made on entering it."""

    def __init__(self, calls: Calls, method: Callable[..., Any], begin: Begin, arguments: Body) -> None:
        self._method = method
        self._arguments = arguments
        earlier = arguments.get("response_id")
        self._begin: Begin = (lambda _: calls.resumed(earlier)) if earlier else begin

    def __enter__(self) -> Any:
        self._call = begun(self._begin, self._arguments)
        helper = self._watched(self._call.send(lambda body: self._opened(body).__enter__()))
        helper._iterator = (named(self._call, event) for event in helper._iterator)
        return helper

    def __exit__(self, *failure: object) -> None:
        self._call.finish()
        self._manager.__exit__(*failure)

    async def __aenter__(self) -> Any:
        self._call = await begun_async(self._begin, self._arguments)
        helper = self._watched(await self._call.send_async(lambda body: self._opened(body).__aenter__()))
        helper._iterator = (named(self._call, event) async for event in helper._iterator)
        return helper

    async def __aexit__(self, *failure: object) -> None:
        self._call.finish()
        await self._manager.__aexit__(*failure)

    def _opened(self, body: Body) -> Any:
        self._manager = self._method(**(self._arguments if self._arguments.get("response_id") else body))
        return self._manager

    def _watched(self, helper: Any) -> Any:
        """The library's helper builds its events and its final reply from the raw stream, so that is watched."""
        self.interaction_id = self._call.id
        helper._raw_stream = watched(self._call, helper._raw_stream, stream=True)
        for name in ("get_final_completion", "get_final_response", "get_final_message"):
            if hasattr(helper, name):
                setattr(helper, name, _naming(self._call, getattr(helper, name)))
        return named(self._call, helper)


def _naming(call: Call, method: Callable[[], Any]) -> Callable[[], Any]:
    async def later() -> Any:
        return named(call, await method())

    return later if inspect.iscoroutinefunction(method) else lambda: named(call, method())


class Watcher:
    """Stands in for a stream, and sees to it that one dropped half read is still recorded."""

    def __init__(self, call: Call, stream: Any) -> None:
        self.interaction_id = call.id
        self._call = call
        self._stream = stream
        self._responsible = True
        call.calls.streaming[id(call)] = call

    def handed_over(self) -> Call:
        self._responsible = False
        return self._call

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Other libraries tell a stream from a whole answer with `isinstance`."""
        return type(self._stream)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __del__(self) -> None:
        if self._responsible and not self._call.finished:
            self._call.calls.abandoned.append(self._call)

    def _seen(self, event: Any) -> Any:
        self._call.observe(lambda: event)
        return named(self._call, event)


class _Stream(Watcher):
    def __init__(self, call: Call, stream: Any) -> None:
        super().__init__(call, stream)
        self._events: Iterator[Any] = _held(stream, call.calls.moderator) if call.calls.moderator else iter(stream)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            return self._seen(next(self._events))
        except BaseException as error:
            self._call.finish(None if isinstance(error, StopIteration) else error)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._call.finish()
        self._stream.close()


class _AsyncStream(Watcher):
    def __init__(self, call: Call, stream: Any) -> None:
        super().__init__(call, stream)
        events = _held_async(stream, call.calls.moderator) if call.calls.moderator else stream
        self._events: AsyncIterator[Any] = events if hasattr(events, "__anext__") else aiter(events)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return self._seen(await anext(self._events))
        except BaseException as error:
            self._call.finish(None if isinstance(error, StopAsyncIteration) else error)
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._call.finish()
        await self._stream.close()

    aclose = close


def _held(stream: Any, moderator: Moderator) -> Iterator[Any]:
    """The hook judges a whole text, and what has been shown cannot be taken back."""
    events = list(stream)
    moderate_reply(events, moderator)
    yield from events


async def _held_async(stream: Any, moderator: Moderator) -> AsyncIterator[Any]:
    events = [event async for event in stream]
    moderate_reply(events, moderator)
    for event in events:
        yield event
