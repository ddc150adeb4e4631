"""LangChain's chat models.

The wrapped model is of a subclass of the model's own class, so `bind_tools`, `with_structured_output` and agents work
on it as they do on the model.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableBinding, ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.utils import LC_AUTO_PREFIX
from pydantic import Field

from afterword.core.dialects import Request, decode_request
from afterword.core.errors import InputError
from afterword.core.values import Body, plain
from afterword.serving.adapters.anthropic import ANTHROPIC
from afterword.serving.adapters.calls import OPTIONS_FIELD, Call, Calls, begun, begun_async
from afterword.serving.adapters.last_id import set_last_id
from afterword.serving.adapters.openai import OPENAI
from afterword.serving.adapters.streams import Watcher, named
from afterword.serving.messages import Dialect, in_chat_shape, storable
from afterword.serving.moderation import Moderator, moderated

_ID = "interaction_id"


def wrap(calls: Calls, model: Any, options: Mapping[str, Any]) -> Any:
    if isinstance(model, RunnableBinding):
        return model.model_copy(update={"bound": wrap(calls, model.bound, options)})
    if not isinstance(model, BaseChatModel):
        raise InputError(
            f"`wrap` was given a {type(model).__name__}, which is not a chat model.",
            "Wrap the chat model first, and build the chain or the structured output on what `wrap` returns.",
        )
    earlier = getattr(model, OPTIONS_FIELD, None) or _Link(calls, {}, type(model))
    # Unstreamed, a reply can be moderated before any of it is shown. `stream` then yields it in one piece.
    changes = {"disable_streaming": True} if calls.moderator else {}
    wrapped = model.model_copy(update=changes)
    object.__setattr__(wrapped, "__class__", _wrapped_class(earlier.kind))
    vars(wrapped)[OPTIONS_FIELD] = _Link(calls, {**earlier.options, **options}, earlier.kind)
    return wrapped


@dataclass(frozen=True)
class _Link:
    calls: Calls
    options: Mapping[str, Any]
    kind: type[BaseChatModel]

    def __deepcopy__(self, _: object) -> Self:
        return self


@cache
def _wrapped_class(kind: Any) -> type:
    """The cache is keyed inside `_generate_with_cache`, so by the composed prompt, which may hold private contexts."""
    members: dict[str, Any] = {
        "__module__": kind.__module__,
        "__annotations__": {OPTIONS_FIELD: Any},
        OPTIONS_FIELD: Field(default=None, exclude=True, repr=False),
        "_generate_with_cache": _generate,
        "_agenerate_with_cache": _generate_async,
        "ainvoke": _invoke_async,
        "stream": _with_config("stream"),
        "astream": _with_config("astream"),
    }
    # LangChain tells whether a model can stream by whether it overrides these.
    if kind._stream is not BaseChatModel._stream:
        members |= {"_stream": _stream, "_stream_chat_model_events": None}
    if "_stream" in members or kind._astream is not BaseChatModel._astream:
        members |= {"_astream": _stream_async, "_astream_chat_model_events": None}
    return type(kind)(kind.__name__, (kind,), members)  # type: ignore[no-any-return]


def _unwrapped(model: Any) -> Any:
    """The same state under the model's own class, whose methods may call one another without a second record."""
    inner = object.__new__(model.afterword.kind)
    for name in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"):
        object.__setattr__(inner, name, getattr(model, name))
    return inner


def _with_config(name: str) -> Any:
    """These hand neither the config nor a run manager on to the model."""

    def method(model: Any, input: Any, config: Any = None, **arguments: Any) -> Any:
        options = _options(ensure_config(config), arguments)
        return getattr(model.afterword.kind, name)(model, input, config, **arguments, **{OPTIONS_FIELD: options})

    return method


def _options(config: Mapping[str, Any], arguments: Body) -> Body:
    """Takes the call's own options out of `arguments`."""
    metadata = config.get("metadata") or {}
    thread = metadata.get("thread_id") or config.get("configurable", {}).get("thread_id")
    given = (metadata.get(OPTIONS_FIELD), arguments.pop(OPTIONS_FIELD, None))
    return ({"thread_id": thread} if thread else {}) | {
        k: v for options in given if options for k, v in options.items()
    }


def _begin(model: Any, messages: list[Any], stop: Any, run_manager: Any, arguments: Body) -> Call:
    """LangGraph's thread is the default session."""
    link, metadata = model.afterword, {"metadata": run_manager.metadata} if run_manager else {}
    options = _options({**ensure_config(), **metadata}, arguments)
    defaults = {"session_id": options.pop("thread_id", None), **link.options}
    read = partial(_read, _unwrapped(model), stop, arguments)
    return link.calls.begin("langchain", {"messages": messages}, defaults, options, read)  # type: ignore[no-any-return]


def _read(model: Any, stop: Any, arguments: Body, _: Dialect, body: Body) -> Request:
    """OpenAI's and Anthropic's models tell what they would send. Of any other, the common parameters are kept."""
    messages, name = in_chat_shape(body["messages"]), model._get_ls_params(stop, **arguments)
    if hasattr(model, "_get_request_payload"):
        sent = model._get_request_payload(body["messages"], stop=stop, **arguments)
        if model._llm_type.startswith("anthropic"):
            asked = ANTHROPIC.read("anthropic", sent)
        else:
            asked = OPENAI.read("responses" if "input" in sent else "chat", sent)
    else:
        settings = {key: name.get(f"ls_{key}") for key in ("temperature", "max_tokens", "stop")} | arguments
        settings["tools"] = [convert_to_openai_tool(tool) for tool in arguments.get("tools") or ()]
        asked = decode_request(storable(settings) | {"messages": [], "model": None})
    return replace(asked, messages=messages, model=asked.model or name.get("ls_model_name"))


def _generate(model: Any, messages: list[Any], stop: Any = None, run_manager: Any = None, **arguments: Any) -> Any:
    call = begun(_begin, model, messages, stop, run_manager, arguments)
    generate = partial(_unwrapped(model)._generate_with_cache, stop=stop, run_manager=_listener(call, run_manager))
    return _recorded(call, call.send(lambda body: generate(body["messages"], **arguments)))


async def _generate_async(
    model: Any, messages: list[Any], stop: Any = None, run_manager: Any = None, **arguments: Any
) -> Any:
    call = await begun_async(_begin, model, messages, stop, run_manager, arguments)
    generate = partial(_unwrapped(model)._agenerate_with_cache, stop=stop, run_manager=_listener(call, run_manager))
    return _recorded(call, await call.send_async(lambda body: generate(body["messages"], **arguments)))


async def _invoke_async(model: Any, *positional: Any, **arguments: Any) -> Any:
    """LangChain makes the call in a task of its own."""
    reply = await model.afterword.kind.ainvoke(model, *positional, **arguments)
    set_last_id(reply.response_metadata.get(_ID))
    return reply


def _listener(call: Call, run_manager: Any) -> Any:
    """Some models report each token to the run's callbacks, whether or not they were asked to stream."""
    return None if call.calls.moderator else run_manager


def _recorded(call: Call, result: ChatResult) -> ChatResult:
    """The generations are copied, since LangChain's cache may hold them."""
    generations = []
    for choice, generation in enumerate(result.generations):
        message = generation.message.model_copy()
        if call.calls.moderator:
            with call.failing():
                message = _moderated(message, call.calls.moderator)
        generations.append(ChatGeneration(message=message, generation_info=generation.generation_info))
        _seen(call, generations[-1], choice, result.llm_output, first=True)
    call.finish()
    return result.model_copy(update={"generations": generations})


def _moderated(message: Any, moderator: Moderator) -> Any:
    text = str(message.text)
    if not text or (allowed := moderated(moderator, text, "response")) == text:
        return message
    content: Any = allowed or ""
    if isinstance(message.content, list):
        others = [part for part in message.content if isinstance(part, dict) and part.get("type") != "text"]
        content = others + ([{"type": "text", "text": allowed}] if allowed else [])
    extra = {name: None if name == "parsed" else value for name, value in message.additional_kwargs.items()}
    return message.model_copy(update={"content": content, "additional_kwargs": extra})


def _seen(call: Call, generation: Any, choice: int = 0, output: Body | None = None, *, first: bool) -> Any:
    """Adding chunks joins the strings in their metadata, so only the first has the id there."""
    message = generation.message
    facts = {**(output or {}), **(generation.generation_info or {}), **message.response_metadata}
    provided = None if str(message.id).startswith(LC_AUTO_PREFIX) else message.id
    call.observe(lambda: plain(message) | {"id": provided, "response_metadata": facts}, choice)
    if first and call.id:
        message.response_metadata = {**message.response_metadata, _ID: call.id_of(choice)}
    named(call, message, choice)
    return generation


def _stream(
    model: Any, messages: list[Any], stop: Any = None, run_manager: Any = None, **arguments: Any
) -> Iterator[Any]:
    call = begun(_begin, model, messages, stop, run_manager, arguments)

    def start(body: Body) -> tuple[Any, Any]:
        chunks = iter(_unwrapped(model)._stream(body["messages"], stop=stop, run_manager=run_manager, **arguments))
        return chunks, next(chunks, None)

    chunks, chunk = call.send(start)
    with _Streaming(call, model) as see:
        while chunk is not None:
            yield see(chunk)
            chunk = next(chunks, None)


async def _stream_async(
    model: Any, messages: list[Any], stop: Any = None, run_manager: Any = None, **arguments: Any
) -> AsyncIterator[Any]:
    call = await begun_async(_begin, model, messages, stop, run_manager, arguments)

    async def start(body: Body) -> tuple[Any, Any]:
        chunks = aiter(_unwrapped(model)._astream(body["messages"], stop=stop, run_manager=run_manager, **arguments))
        return chunks, await anext(chunks, None)

    chunks, chunk = await call.send_async(start)
    with _Streaming(call, model) as see:
        while chunk is not None:
            yield see(chunk)
            chunk = await anext(chunks, None)


class _Streaming:
    def __init__(self, call: Call, model: Any) -> None:
        self._call = call
        self._states_its_end = hasattr(model, "_get_request_payload")
        self._watcher = Watcher(call, None)

    def __enter__(self) -> Any:
        return lambda chunk: _seen(self._call, chunk, first=not self._call.answered)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """A generator may be closed by a finaliser, so a dropped stream is left to the watcher."""
        call = self._call
        if error is None and not self._states_its_end and call.reply.finish_reason == "interrupted":
            call.observe(lambda: {"type": "ai", "content": "", "response_metadata": {"finish_reason": "stop"}})
        if not isinstance(error, GeneratorExit):
            call.finish(error)
