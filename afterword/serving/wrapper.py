"""Make a copy of an OpenAI client whose calls are composed and recorded. The client itself stays as it is."""

import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from types import MethodType
from typing import Any

from afterword.errors import InputError
from afterword.serving.calls import OPTIONS_FIELD, Call, Calls
from afterword.serving.dialects import Body, ChatCompletions, Dialect, Responses
from afterword.serving.latest import set_latest
from afterword.serving.streams import watched

_ORIGIN = "_afterword_origin"


def wrap(calls: Calls, client: Any, options: Mapping[str, Any]) -> Any:
    """Wrapping a wrapped client adds to its options, so no call is recorded twice."""
    if not hasattr(getattr(client, "chat", None), "completions"):
        raise InputError(f"`wrap` was given a {type(client).__name__}.", "Give an OpenAI or AsyncOpenAI client.")
    origin, earlier = vars(client).get(_ORIGIN, (client, {}))
    options = {**earlier, **options}
    wrapped = _copied(client)

    own = partial(_rebound, owners=(origin, client), client=wrapped)
    vars(wrapped).update({name: own(value) for name, value in vars(wrapped).items()})
    setattr(wrapped, _ORIGIN, (origin, options))
    wrapped.chat = _copied(own(origin.chat))
    wrapped.chat.completions = _resource(calls, own(origin.chat.completions), ChatCompletions(), options)
    if hasattr(getattr(origin, "beta", None), "chat"):
        wrapped.beta = _copied(own(origin.beta))
        wrapped.beta.chat = wrapped.chat
    if hasattr(origin, "responses"):
        wrapped.responses = _resource(calls, own(origin.responses), Responses(), options)
    wrapped.copy = wrapped.with_options = lambda **changes: wrap(calls, own(origin.with_options)(**changes), options)
    return wrapped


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


def _resource(calls: Calls, resource: Any, dialect: Dialect, defaults: Mapping[str, Any]) -> Any:
    """The `stream` helper calls `create`, so it needs no wrapping of its own."""

    def begin(arguments: Body) -> Call:
        body: Body = {name: list(value) if isinstance(value, Iterator) else value for name, value in arguments.items()}
        options = None
        if isinstance(extra := body.get("extra_body"), Mapping):
            body["extra_body"] = dict(extra)
            options = body["extra_body"].pop(OPTIONS_FIELD, None)
        return calls.begin(dialect, body, defaults, options)

    duplicate = _copied(resource)
    asynchronous = any(map(inspect.iscoroutinefunction, (resource.create, inspect.unwrap(resource.create))))
    for name in ("create", "parse"):
        if method := getattr(resource, name, None):
            setattr(duplicate, name, (_asynchronous if asynchronous else _synchronous)(method, begin))
    return duplicate


def _synchronous(method: Callable[..., Any], begin: Callable[[Body], Call]) -> Callable[..., Any]:
    @wraps(method)
    def send(*positional: Any, **arguments: Any) -> Any:
        call = begin(arguments)
        set_latest(call.id)
        while True:
            try:
                result = method(*positional, **call.body)
            except BaseException as error:
                if not _is_retried(call, error):
                    raise
            else:
                return watched(call, result)

    return send


def _asynchronous(method: Callable[..., Any], begin: Callable[[Body], Call]) -> Callable[..., Any]:
    from anyio import to_thread

    @wraps(method)
    async def send(*positional: Any, **arguments: Any) -> Any:
        set_latest(None)
        call = await to_thread.run_sync(begin, arguments)
        set_latest(call.id)
        while True:
            try:
                result = await method(*positional, **call.body)
            except BaseException as error:
                if not _is_retried(call, error):
                    raise
            else:
                return watched(call, result)

    return send


def _is_retried(call: Call, error: BaseException) -> bool:
    if call.falls_back(getattr(error, "status_code", None)):
        return True
    call.finish(error)
    return False
