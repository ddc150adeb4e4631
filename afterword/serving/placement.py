"""Put contexts among an app's messages, or into the body of a call, in the app's own dialect.

`retrieval.composer.render` decides the words and the order. A message that gains nothing goes out as it came.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from afterword.core.contexts import Context
from afterword.core.messages import Message, surrounded
from afterword.core.values import Body
from afterword.retrieval.composer import render
from afterword.serving.messages import (
    Dialect,
    content_of,
    field_of,
    is_langchain_object,
    is_pair,
    is_tool_result,
    role_of,
)
from afterword.settings.layout import Layout

_PLACE = "afterword_place"
_OUTPUTS = ("function_call_output", "custom_tool_call_output")


def placed(messages: Sequence[Any], contexts: Sequence[Context], layout: Layout, dialect: Dialect) -> list[Any]:
    """The composer works on stand-ins in chat shape, and what it changes in them is carried over."""
    if not contexts:
        return [dict(message) if isinstance(message, Mapping) else message for message in messages]
    stand_ins = [_stand_in(message) | {_PLACE: place} for place, message in enumerate(messages)]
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


def _stand_in(message: Any) -> Message:
    if field_of(message, "type") in _OUTPUTS:
        return {"role": "tool", "content": field_of(message, "output")}
    return {"role": role_of(message), "content": content_of(message)}


def _preceded(message: Any, text: str, dialect: Dialect) -> Any:
    content = surrounded({"content": content_of(message)}, before=text)["content"]
    return _with_content(message, _in_dialect(content, dialect))


def _in_dialect(content: Any, dialect: Dialect) -> Any:
    if not isinstance(content, list):
        return content
    if dialect == "responses":
        return [{**part, "type": "input_text"} if field_of(part, "type") == "text" else part for part in content]
    # Anthropic refuses text that stands before the result of a tool.
    return sorted(content, key=lambda part: not is_tool_result(part))


def _with_content(message: Any, content: Any) -> Any:
    if isinstance(message, Mapping):
        return {**message, "output" if message.get("type") in _OUTPUTS else "content": content}
    if hasattr(message, "model_copy"):
        return message.model_copy(update={"content": content})
    return (message[0], content) if is_pair(message) else content


def _new(message: Message, dialect: Dialect, beside: Sequence[Any]) -> Any:
    if dialect != "langchain" or not any(map(is_langchain_object, beside)):
        return message
    from langchain_core.messages import convert_to_messages

    return convert_to_messages([message])[0]


def with_contexts(dialect: Dialect, body: Body, contexts: Sequence[Context], layout: Layout) -> Body:
    if dialect == "responses":
        return _responses(body, contexts, layout)
    if dialect == "anthropic" and continued_id(body):
        return {**body, "messages": _in_thread(body["messages"], contexts, layout)}
    if dialect == "anthropic":
        system, messages = _under_system(body.get("system"), body["messages"], contexts, layout, dialect)
        return {**body, "messages": messages, **({"system": system} if system else {})}
    return {**body, "messages": placed(body["messages"], contexts, layout, dialect)}


def conversation_id(body: Body) -> str | None:
    """Of a conversation that the provider holds."""
    conversation = body.get("conversation") or None
    return conversation if isinstance(conversation, str) else field_of(conversation, "id")


def continued_id(body: Body) -> str | None:
    """The name under which the provider holds the turns before this call."""
    earlier = body.get("previous_response_id") or field_of(body.get("thread"), "previous_message_id")
    return earlier or conversation_id(body)


def _in_thread(messages: Sequence[Any], contexts: Sequence[Context], layout: Layout) -> list[Any]:
    """Anthropic's thread keeps its first system prompt and its earlier contexts. Only a user's new turn takes more."""
    block, turns = _under_system(None, messages, contexts, _in_system(layout), "anthropic")
    asked = [place for place, turn in enumerate(turns) if role_of(turn) == "user"]
    if block and asked:
        turns[asked[-1]] = _preceded(turns[asked[-1]], block, "anthropic")
    return turns


def _responses(body: Body, contexts: Sequence[Context], layout: Layout) -> Body:
    """Where the provider holds the history, example turns would land in the middle of it, so they form a block."""
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    if continued_id(body):
        layout = _in_system(layout)
    # After a tool's result, the provider holds the user's turn with its sources, but not the earlier instructions.
    turn = [] if "user" in map(role_of, items) else [{"role": "user", "content": ""}]
    instructions, items = _under_system(body.get("instructions"), items + turn, contexts, layout, "responses")
    return {
        **body,
        "input": items[: len(items) - len(turn)],
        **({"instructions": instructions} if instructions else {}),
    }


def _in_system(layout: Layout) -> Layout:
    """What is added to a turn that the provider holds would stay in the conversation for good."""
    return layout.model_copy(update={"examples_as": "block", "keep_prefix": False})


def _under_system(
    system: Any, messages: Sequence[Any], contexts: Sequence[Context], layout: Layout, dialect: Dialect
) -> tuple[Any, list[Any]]:
    """For an API that takes the system prompt apart from the messages."""
    first, *rest = placed([{"role": "system", "content": system or ""}, *messages], contexts, layout, dialect)
    return first["content"], rest
