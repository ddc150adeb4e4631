"""Copy an OpenAI or Anthropic client, so that the copy's calls are composed and recorded. The two are built alike."""

import copy
import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, ValuesView
from dataclasses import dataclass
from functools import partial, reduce, wraps
from types import MethodType
from typing import Any

from afterword.core.dialects import Request
from afterword.core.values import Body
from afterword.serving.adapters.calls import OPTIONS_FIELD, Call, Calls, begun, begun_async
from afterword.serving.adapters.streams import Begin, Helper, watched
from afterword.serving.messages import Dialect, read_body

_ORIGIN = "_afterword_origin"
_LISTS = (Iterator, ValuesView, deque)
_UNSET = ("Omit", "NotGiven", "NoneType")


@dataclass(frozen=True)
class Library:
    resources: Mapping[str, Dialect]
    """The dialect of each resource, by its path from the client."""
    with_schemas: Callable[[Body], Body]
    """Turns the classes among a call's arguments into the schemas that the library sends."""

    def wrap(self, calls: Calls, client: Any, options: Mapping[str, Any]) -> Any:
        origin, earlier = vars(client).get(_ORIGIN, (client, {}))
        options = {**earlier, **options}
        wrapped = _copied(client)
        own = partial(_rebound, owners=(origin, client), client=wrapped)
        vars(wrapped).update({name: own(value) for name, value in vars(wrapped).items()})
        setattr(wrapped, _ORIGIN, (origin, options))
        for path, dialect in self.resources.items():
            names = path.split(".")
            if resource := reduce(lambda holder, name: getattr(holder, name, None), names, origin):
                begin = partial(self._begin, calls, dialect, options)
                _put(wrapped, names, _resource(calls, own(resource), begin))
        wrapped.copy = wrapped.with_options = lambda **changes: self.wrap(
            calls, own(origin.with_options)(**changes), options
        )
        return wrapped

    def read(self, dialect: Dialect, arguments: Body) -> Request:
        """Decode a method's arguments as the body that the library makes of them."""
        merged = {**arguments, **(arguments.get("extra_body") or {}), "extra_body": None}
        given = {name: value for name, value in merged.items() if type(value).__name__ not in _UNSET}
        return read_body(dialect, self.with_schemas(given))

    def _begin(self, calls: Calls, dialect: Dialect, defaults: Mapping[str, Any], arguments: Body) -> Call:
        body: Body = {name: list(value) if isinstance(value, _LISTS) else value for name, value in arguments.items()}
        options = None
        if isinstance(extra := body.get("extra_body"), Mapping):
            body["extra_body"] = dict(extra)
            options = body["extra_body"].pop(OPTIONS_FIELD, None)
        return calls.begin(dialect, body, defaults, options, self.read)


def _put(holder: Any, path: list[str], resource: Any) -> None:
    for name in path[:-1]:
        setattr(holder, name, inner := _copied(getattr(holder, name)))
        holder = inner
    setattr(holder, path[-1], resource)


def _rebound(value: Any, owners: tuple[Any, ...], client: Any) -> Any:
    """A method or resource of one of `owners`, made `client`'s, so that calls use the key and address set on that."""

    def is_owner(candidate: Any) -> bool:
        return any(candidate is owner for owner in owners)

    if is_owner(value):
        return client
    if inspect.ismethod(value) and is_owner(value.__self__):
        return MethodType(value.__func__, client)
    if not is_owner(getattr(value, "_client", None)):
        return value
    resource = _copied(value)
    vars(resource).update({name: _rebound(inner, owners, client) for name, inner in vars(resource).items()})
    return resource


def _copied(resource: Any) -> Any:
    """The raw-response views are made on first use; made from the copy, they go through it."""
    duplicate = copy.copy(resource)
    for view in ("with_raw_response", "with_streaming_response"):
        vars(duplicate).pop(view, None)
    return duplicate


def _resource(calls: Calls, resource: Any, begin: Begin) -> Any:
    duplicate = _copied(resource)
    asynchronous = any(map(inspect.iscoroutinefunction, (resource.create, inspect.unwrap(resource.create))))
    for name in ("create", "parse"):
        if method := getattr(resource, name, None):
            setattr(duplicate, name, (_sending_async if asynchronous else _sending)(method, begin))
    if stream := getattr(resource, "stream", None):
        duplicate.stream = wraps(stream)(lambda **arguments: Helper(calls, stream, begin, arguments))
    # Only Responses can be cancelled, and only they are fetched later.
    for name in ("retrieve", "cancel") if hasattr(resource, "cancel") else ():
        setattr(duplicate, name, _fetching(calls, getattr(resource, name), asynchronous=asynchronous))
    return duplicate


def _sending(method: Callable[..., Any], begin: Begin) -> Callable[..., Any]:
    @wraps(method)
    def send(*positional: Any, **arguments: Any) -> Any:
        call = begun(begin, arguments)
        return watched(call, call.send(lambda body: method(*positional, **body)), stream=arguments.get("stream"))

    return send


def _sending_async(method: Callable[..., Any], begin: Begin) -> Callable[..., Any]:
    @wraps(method)
    async def send(*positional: Any, **arguments: Any) -> Any:
        call = await begun_async(begin, arguments)
        result = await call.send_async(lambda body: method(*positional, **body))
        return watched(call, result, stream=arguments.get("stream"))

    return send


def _fetching(calls: Calls, method: Callable[..., Any], *, asynchronous: bool) -> Callable[..., Any]:
    def fetch(response_id: str, **arguments: Any) -> Any:
        result = method(response_id, **arguments)
        return watched(calls.resumed(response_id), result, stream=arguments.get("stream"))

    async def fetch_async(response_id: str, **arguments: Any) -> Any:
        result = await method(response_id, **arguments)
        return watched(calls.resumed(response_id), result, stream=arguments.get("stream"))

    return wraps(method)(fetch_async if asynchronous else fetch)
