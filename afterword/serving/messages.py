"""Read an app's own messages: tell their dialect, decode them, and refuse those to which nothing could be added.

Text and plain chat messages need no decoder, so `core.dialects` is imported only where something else is met.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeGuard, get_args

from afterword.core.errors import InputError
from afterword.core.messages import SYSTEM_ROLES, Message, without_reasoning
from afterword.core.values import DecodeError, plain

if TYPE_CHECKING:
    from afterword.core.dialects import Request

Dialect = Literal["chat", "responses", "anthropic", "langchain"]

_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant"}
_REMEDY = (
    'Give text, or OpenAI\'s, Anthropic\'s or LangChain\'s messages, such as [{"role": "user", "content": "..."}].'
)
_ROLES = ("user", "assistant", "tool", "function", *SYSTEM_ROLES)
_OTHER_CONTENT = ("parts", "blocks", "text", "value", "message")
_RESPONSES_ITEMS = (
    "_call",
    "_call_output",
    "reasoning",
    "_reference",
    "compaction",
    "_list_tools",
    "_request",
    "_response",
)
_ANTHROPIC_PARTS = ("tool_use", "tool_result", "thinking")

# Ingest refuses an event that is nested over 100 deep, and an event adds a few levels of its own.
_DEEPEST = 90
CUT = "[nested too deeply]"


def field_of(value: Any, name: str) -> Any:
    return value.get(name) if type(value) is dict or isinstance(value, Mapping) else getattr(value, name, None)


def is_pair(message: Any) -> bool:
    """LangChain's `("human", "Hello")`."""
    return isinstance(message, list | tuple) and len(message) == 2 and isinstance(message[0], str)


def is_langchain_object(value: object) -> bool:
    return any(kind.__module__.startswith("langchain_core.") for kind in type(value).__mro__)


def content_of(message: Any) -> Any:
    return message[1] if is_pair(message) else message if isinstance(message, str) else field_of(message, "content")


def parts_of(message: Any) -> Sequence[Any]:
    content = content_of(message)
    return content if isinstance(content, list | tuple) else ()


def role_of(message: Any) -> str:
    """Anthropic sends the results of tools as the user's, but they are not what the user asked."""
    if isinstance(message, str):
        return "user"
    if (parts := parts_of(message)) and all(map(is_tool_result, parts)):
        return "tool"
    role = str(message[0] if is_pair(message) else field_of(message, "role") or field_of(message, "type"))
    return _LANGCHAIN_ROLES.get(role, role)


def is_tool_result(part: Any) -> bool:
    return bool(field_of(part, "type") == "tool_result")


def is_plain_chat(chat: object) -> TypeGuard[list[Message]]:
    """Whether decoding would leave these messages as they are. A long history is checked far faster than decoded."""
    if type(chat) is not list or not chat:
        return False
    before = None
    for message in chat:
        if type(message) is not dict or not _is_plain(message, before):
            return False
        before = message["role"]
    return True


def _is_plain(message: Message, before: str | None) -> bool:
    role, content, calls = message.get("role"), message.get("content"), message.get("tool_calls")
    has_text = type(content) is str and content != ""
    if role == "assistant":
        has_text = has_text and without_reasoning(message["content"]) == content
        if len(message) == 3 and type(calls) is list and calls and all(map(_is_plain_call, calls)):
            return has_text or (message.get("content", "") is None and before != "assistant")
    if role == "tool":
        return has_text and len(message) == 3 and _are_names(message.get("tool_call_id"))
    return has_text and len(message) == 2 and (role in ("user", "assistant") or (role == "system" and not before))


def _is_plain_call(call: Any) -> bool:
    if type(call) is not dict or len(call) != 3 or call.get("type") != "function":
        return False
    function = call.get("function")
    is_whole = type(function) is dict and len(function) == 2
    return is_whole and _are_names(call.get("id"), call["function"].get("name"), call["function"].get("arguments"))


def _are_names(*values: object) -> bool:
    return all(type(value) is str and value for value in values)


def own_messages(chat: object) -> list[Any]:
    """The app's messages as a list. The objects of OpenAI's and Anthropic's clients become dicts."""
    if isinstance(chat, str):
        return [{"role": "user", "content": chat}]
    if is_langchain_object(chat):
        chat = chat.to_messages() if hasattr(chat, "to_messages") else [chat]
    if not isinstance(chat, list | tuple) or all(isinstance(item, str) for item in chat):
        raise InputError("The query is neither a string nor a list of messages.", _REMEDY)
    messages = [_unpacked(item) for item in chat]
    asked = "user" in map(role_of, messages)
    for number, message in enumerate(messages, start=1):
        if fault := _fault(message, asked=asked):
            raise InputError(f"Message {number} {fault}.", _REMEDY)
    return messages


def dialect_of(messages: Sequence[Any], named: Any = None) -> Dialect:
    """Messages of plain text are the same in chat completions, Responses and Anthropic's API."""
    if named is not None and named not in get_args(Dialect):
        raise InputError(f"`api` is {named!r}.", f"Give one of {', '.join(get_args(Dialect))}.")
    parts = [part for message in messages for part in parts_of(message)]
    kinds = [str(field_of(part, "type")) for part in parts]
    if named:
        return named  # type: ignore[no-any-return]
    if not all(isinstance(message, Mapping) for message in messages):
        return "langchain"
    if any(map(_is_responses_item, messages)) or {"input_text", "input_image", "input_file", "output_text"} & {*kinds}:
        return "responses"
    marked = any(field_of(part, "source") or field_of(part, "cache_control") for part in parts)
    return "anthropic" if marked or any(kind.endswith(_ANTHROPIC_PARTS) for kind in kinds) else "chat"


def read_body(dialect: Dialect, body: Mapping[str, Any]) -> "Request":
    from afterword.core.dialects import decode_request

    if dialect == "chat" and not body.get("system") and is_plain_chat(body.get("messages")):
        rest = read_body(dialect, {**body, "messages": []})
        return replace(rest, messages=[dict(message) for message in body["messages"]])
    fields = storable(body)
    for name in fields.keys() & {"messages", "input", "system", "instructions"}:
        if isinstance(given := fields[name], list):
            fields[name] = [_literal(message) for message in given]
        elif given and name != "messages":
            fields[name] = [_literal(given, "user" if name == "input" else "system")]
    return decode_request(fields, dialect)


def in_chat_shape(messages: Sequence[Any]) -> list[Message]:
    try:
        return read_body("chat", {"messages": messages}).messages
    except DecodeError as error:
        raise InputError(f"The messages cannot be read: {error.cause}.", error.remedy) from None


def _literal(message: Any, role: str = "user") -> Any:
    """The decoder finds messages and parts in JSON text, as logs need. What a user types must stay text."""
    if isinstance(message, str):
        message = {"role": role, "content": message}
    elif is_pair(message):
        message = {"role": message[0], "content": message[1]}
    if isinstance(message, dict) and isinstance(text := message.get("content"), str) and text:
        return message | {"content": [{"type": "text", "text": text}]}
    return message


def _unpacked(item: Any) -> Any:
    if is_langchain_object(item) or not hasattr(item, "model_dump"):
        return item
    fields = item.model_dump(by_alias=True, exclude_none=True, exclude=getattr(item, "__api_exclude__", None))
    return {"role": fields.get("role"), "content": fields.get("content")} if "usage" in fields else fields


def _is_responses_item(message: Any) -> bool:
    return not field_of(message, "role") and str(field_of(message, "type")).endswith(_RESPONSES_ITEMS)


def _fault(message: Any, *, asked: bool) -> str | None:
    """A role of the model's own, such as `ipython`, is let through where there is a user's turn to search with."""
    if _is_responses_item(message):
        return None
    if not (isinstance(message, Mapping | str) or is_pair(message) or is_langchain_object(message)):
        return f"is of type {type(message).__name__}"
    role, content = role_of(message), content_of(message)
    if role not in _ROLES and not (asked and (field_of(message, "role") or is_langchain_object(message))):
        return "has no `role`" if role == "None" else f"has the unknown role {role[:30]!r}"
    if content is None and (role == "user" or any(field_of(message, name) for name in _OTHER_CONTENT)):
        return "has no `content`"
    if not isinstance(content, str | list | tuple | None):
        return f"has a `content` of type {type(content).__name__}"
    untyped = any(not isinstance(part, str) and not field_of(part, "type") for part in parts_of(message))
    return "has a part with no `type`" if untyped and role == "user" and not is_langchain_object(message) else None


def storable(value: Any, _holders: tuple[int, ...] = ()) -> Any:
    """Copy an app's object as JSON values. What lies deeper than `_DEEPEST`, or holds itself, becomes `CUT`."""
    if value is None or isinstance(value, str | int | float | type):
        return value
    if len(_holders) >= _DEEPEST or id(value) in _holders:
        return CUT
    holders = (*_holders, id(value))
    if hasattr(value, "model_dump"):
        value = plain(value)
    if isinstance(value, Mapping):
        return {key: storable(inner, holders) for key, inner in value.items()}
    return [storable(inner, holders) for inner in value] if isinstance(value, list | tuple) else value
