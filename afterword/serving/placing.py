"""Put contexts among an app's messages in their own dialect. A message that gains nothing goes out as it came."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from afterword.core.contexts import Context
from afterword.core.messages import Message, surrounded
from afterword.retrieval.composer import render
from afterword.settings.layout import Layout

Dialect = Literal["chat", "responses", "anthropic", "langchain"]

_LANGCHAIN_ROLES = {"human": "user", "ai": "assistant"}
_PLACE = "afterword_place"


def placed(messages: Sequence[Any], contexts: Sequence[Context], layout: Layout, dialect: Dialect) -> list[Any]:
    """The composer works on stand-ins in chat shape, and what it changes in them is carried over."""
    if not contexts:
        return [dict(message) if isinstance(message, Mapping) else message for message in messages]
    stand_ins = [{"role": role_of(m), "content": content_of(m), _PLACE: place} for place, m in enumerate(messages)]
    result = []
    for rendered in render(stand_ins, contexts, layout):
        place, content = rendered.get(_PLACE), rendered.get("content")
        if place is None:
            result.append(_new(rendered, dialect, messages))
        elif content is stand_ins[place]["content"]:
            result.append(dict(messages[place]) if isinstance(messages[place], Mapping) else messages[place])
        else:
            result.append(_with_content(messages[place], _in_dialect(content, dialect)))
    return result


def preceded(message: Any, text: str, dialect: Dialect) -> Any:
    content = surrounded({"content": content_of(message)}, before=text)["content"]
    return _with_content(message, _in_dialect(content, dialect))


def field_of(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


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
    if (parts := parts_of(message)) and all(map(_is_tool_result, parts)):
        return "tool"
    role = str(message[0] if is_pair(message) else field_of(message, "role") or field_of(message, "type"))
    return _LANGCHAIN_ROLES.get(role, role)


def _is_tool_result(part: Any) -> bool:
    return bool(field_of(part, "type") == "tool_result")


def _in_dialect(content: Any, dialect: Dialect) -> Any:
    if not isinstance(content, list):
        return content
    if dialect == "responses":
        return [{**part, "type": "input_text"} if field_of(part, "type") == "text" else part for part in content]
    # Anthropic refuses text that stands before the result of a tool.
    return sorted(content, key=lambda part: not _is_tool_result(part))


def _with_content(message: Any, content: Any) -> Any:
    if isinstance(message, Mapping):
        return {**message, "content": content}
    if hasattr(message, "model_copy"):
        return message.model_copy(update={"content": content})
    return (message[0], content) if is_pair(message) else content


def _new(message: Message, dialect: Dialect, beside: Sequence[Any]) -> Any:
    if dialect != "langchain" or not any(map(is_langchain_object, beside)):
        return message
    from langchain_core.messages import convert_to_messages

    return convert_to_messages([message])[0]
