"""Walk messages and their parts, whichever dialects they mix, and write them as chat messages."""

import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from afterword.core.dialects import anthropic, bedrock, chat, frameworks, gemini, otel, responses
from afterword.core.dialects.shapes import IGNORED, Ignored, Media, Part, ToolCall, ToolResult, call_id
from afterword.core.dialects.text import joined, reject_cut_json, transcript
from afterword.core.messages import Message
from afterword.core.values import (
    Body,
    as_text,
    dig,
    first,
    listed,
    mapping,
    parsed,
    present,
    unknown,
)

# In both, the first reader that knows a value decides.
_MESSAGES = (
    frameworks.langchain_message,
    otel.message,
    frameworks.pydantic_ai_message,
    responses.message,
    frameworks.vercel_message,
    chat.message,
)
_PARTS: tuple[Callable[[Body], Part | None], ...] = (
    responses.part,
    chat.part,
    anthropic.part,
    otel.part,
    frameworks.vercel_part,
    frameworks.pydantic_ai_part,
    frameworks.llamaindex_part,
    frameworks.langchain_part,
    bedrock.part,
    gemini.part,
)
_ROLES = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "chatgpt", "model", "bot", "chatbot"), "assistant"),
    **dict.fromkeys(("bing", "bard", "agent", "function_call", "tool-call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "function_response", "tool_response"), "tool"),
    "tool-response": "tool",
    "system": "system",
    "developer": "developer",
}
_CONTENT = ("content", "parts", "contents", "blocks", "value", "text", "refusal", "message")
_CALLS = ("tool_calls", "toolCalls", "function_call")
_SAYING = frozenset((*_CONTENT, *_CALLS))
_TEXT_PART_KEYS = {"type", "text", "content", "refusal", "annotations", "citations", "logprobs", "index", "id", "phase"}
_ENCODED_PARTS = re.compile(r'\[\s*\{\s*"')
_REASONING = re.compile(
    r"((redacted|text)[_-])?(reasoning|thinking|thought)([_-](content|text|details))?|.*ReasoningContent"
)
_MEDIA = re.compile(r"(?:input_|output_)?(?:image|audio|video|file|document|blob|uri|media|binary)(?:[_-]\w+)?")


def role_of(given: Body) -> str | None:
    """HumanMessage, AIMessageChunk and MessageRole.USER name roles too."""
    role = given.get("role")
    for name in (
        role.get("value") if isinstance(role, dict) else role,
        given.get("from"),
        given.get("speaker"),
        given.get("type"),
    ):
        if isinstance(name, str):
            word = name.lower().removeprefix("messagerole.").removesuffix("chunk").removesuffix("message")
            if word in _ROLES and (
                name is not given.get("type") or not word.startswith(("function", "tool-")) or "content" in given
            ):
                return _ROLES[word]
    return None


def is_spoken(value: Any) -> bool:
    """Whether this is surely messages or parts, and not some other JSON, such as a structured answer."""
    if isinstance(value, list):
        return bool(value) and all(is_spoken(parsed(one)) or _is_pair(one) for one in value) and not _are_texts(value)
    if not isinstance(value, dict):
        return False
    if any(rewrite(value) is not None for rewrite in _MESSAGES) or (role_of(value) and not _SAYING.isdisjoint(value)):
        return True
    return _part(value) is not None and not (isinstance(_part(value), Media) and "text" not in value)


def is_reply(value: Any) -> bool:
    """Stricter, since a model that is asked for JSON may well write a `type`, a `speaker` or a `text` of its own."""
    if isinstance(value, list):
        return is_spoken(value) and all(_is_pair(one) or _names_its_dialect(parsed(one)) for one in value)
    return is_spoken(value) and _names_its_dialect(value) and role_of(value) not in ("user", "system")


def _names_its_dialect(value: Any) -> bool:
    if not isinstance(value, dict):
        return is_reply(value)
    if "role" in value or ("from" in value and "value" in value) or any(read(value) is not None for read in _MESSAGES):
        return True
    if (part := _part(value)) is None:
        return "content" in value
    return "json" not in value and not (isinstance(part, str) and value.keys() - _TEXT_PART_KEYS)


def walk(value: Any, role: str) -> Iterator[Message]:
    """Yield chat messages; `role` speaks where nobody else is named. A role that is not known stays as it was given."""
    if isinstance(value, str):
        found = parsed(value)
        yield from walk(found, role) if is_spoken(found) else _text(value, role)
    elif _is_pair(value):
        yield from _message({"content": value[1]}, _ROLES[value[0]])
    elif isinstance(value, list):
        for are_parts, run in groupby(value, _is_lone_part):
            members = list(run)
            yield from _lone_parts(members, role) if are_parts else (m for one in members for m in walk(one, role))
    elif isinstance(value, dict):
        yield from _object(value, role)
    elif isinstance(value, int | float):
        yield {"role": role, "content": as_text(value)}
    elif value is not None:
        raise unknown(value, "a message")


def _text(text: str, role: str) -> Iterator[Message]:
    if role == "user" and (turns := transcript(text)):
        yield from walk(turns, role)
    elif text:
        reject_cut_json(text)
        yield {"role": role, "content": text}


def _plain_text(given: Body) -> str | None:
    """Most messages are a role and a text, in which no dialect has anything to find."""
    if given.get("role") not in ("user", "assistant", "system") or len(given) - (given.get("annotations") == []) != 2:
        return None
    content = given.get("content")
    if type(content) is list and len(content) == 1 and dig(content, 0, "type") == "text" and len(content[0]) == 2:
        return text if type(text := content[0].get("text")) is str else None
    return content if type(content) is str and not content.startswith("[") else None


def _object(given: Body, role: str) -> Iterator[Message]:
    if text := _plain_text(given):
        yield {"role": given["role"], "content": text}
        return
    for rewrite in _MESSAGES:
        if (rewritten := rewrite(given)) is not None:
            yield from walk(rewritten, role)
            return
    if _is_lone_part(given):
        yield from _lone_parts([given], role)
    elif speaker := role_of(given):
        yield from _message(given, speaker)
    elif not given.keys().isdisjoint(("content", "parts", "tool_calls", "toolCalls")) or (
        "from" in given and "value" in given
    ):
        yield from _message(given, given["role"] if isinstance(given.get("role"), str) else role)
    elif given:
        raise unknown(given, "a message")


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES


def _are_texts(values: list[Any]) -> bool:
    """Several objects with only a text are likelier the items of an answer than the parts of one."""
    return len(values) > 1 and all(isinstance(one, dict) and one.keys() == {"text"} for one in values)


def _is_lone_part(value: Any) -> bool:
    return isinstance(value, dict) and "role" not in value and "lc" not in value and _part(value) is not None


def _lone_parts(parts: list[Body], role: str) -> Iterator[Message]:
    """Calls and results stand between the messages, in their order."""
    for kind, run in groupby(
        parts, lambda one: type(found) if isinstance(found := _part(one), ToolCall | ToolResult) else None
    ):
        said = _message({"content": list(run)}, "assistant" if kind is ToolCall else role)
        yield from (one for one in said if one["content"] or kind)


def _part(given: Any) -> Part | None:
    if not isinstance(given, dict):
        return given if isinstance(given, str) else None
    given = otel.unprefixed(given)
    for read in _PARTS:
        if (found := read(given)) is not None:
            return found
    kind = str(given.get("type"))
    return IGNORED if _REASONING.fullmatch(kind) else Media(given) if _MEDIA.fullmatch(kind) else None


def _parts(content: Any) -> list[Part]:
    """Content in which no part is known is data, such as a tool's rows or a structured answer."""
    if isinstance(content, str):
        encoded = parsed(content) if _ENCODED_PARTS.match(content) else None
        known = isinstance(encoded, list) and all(map(_is_lone_part, encoded)) and not _are_texts(encoded)
        return _parts(encoded) if known else [content]
    given = content if isinstance(content, list) else [] if content is None else [content]
    found = [_part(one) for one in given]
    if given and all(part is None for part in found):
        return [as_text(content)]
    return [_unknown_part(one) if part is None else part for one, part in zip(given, found, strict=True)]


def _unknown_part(given: Any) -> Part:
    if isinstance(text := dig(given, "text"), str):
        return text
    return Media({"type": given["type"]}) if dig(given, "type") else as_text(given)


def _message(given: Body, role: str) -> Iterator[Message]:
    """Tool results among the parts become messages of their own, before what else the message says.

    One that was JSON in a user's text keeps that text as `typed`, since a user may have written it.
    """
    content = next((given[key] for key in _CONTENT if given.get(key) not in (None, "", [])), None)
    parts = _parts(content)
    typed = content if role == "user" and isinstance(content, str) else None
    if typed and any(isinstance(part, ToolCall | Ignored) for part in parts):
        parts = [typed]
    if role == "tool" and not any(isinstance(part, ToolCall | ToolResult) for part in parts):
        parts = [ToolResult(content, first(given, "tool_call_id", "toolCallId"), given.get("name"))]
    results = [part for part in parts if isinstance(part, ToolResult)]
    for result in results:
        links = present(tool_call_id=call_id(result.id), name=result.name, typed=typed)
        yield {"role": "tool", "content": _output(result.output), **links}
    calls = _calls(given, parts)
    spoken = [part for part in parts if isinstance(part, str | Media)]
    untrained = {"weight": 0} if given.get("weight") == 0 else {}
    if calls:
        yield {"role": "assistant", "content": _content(spoken, "assistant") or None, "tool_calls": calls} | untrained
    elif role == "assistant" and (any(spoken) or not results):
        yield {"role": role, "content": _content(spoken, role)} | untrained
    elif any(spoken) or not results:
        yield {"role": role, "content": _content(spoken, role), **present(tool_call_id=given.get("tool_call_id"))}


def _calls(given: Body, parts: list[Part]) -> list[Body]:
    """LangChain lists a call both among the parts and beside them."""
    entries = next(filter(None, (listed(given.get(key)) for key in _CALLS)), [])
    beside = [ToolCall.of(otel.unprefixed(mapping(entry))) for entry in entries if entry]
    names = {call.id or call.name for call in beside}
    among = [part for part in parts if isinstance(part, ToolCall) and (part.id or part.name) not in names]
    return [call.in_chat() for call in (*beside, *among)]


def _content(parts: list[str | Media], role: str) -> str | list[Body]:
    texts = [part for part in parts if isinstance(part, str)]
    if role == "user" and len(texts) < len(parts):
        return [{"type": "text", "text": part} if isinstance(part, str) else part.part for part in parts]
    return joined(texts) if role == "assistant" else "\n".join(texts)


def _output(output: Any) -> str:
    """Only where all of it is parts is it read as parts, so that no field of a tool's data is lost."""
    parts = [_part(one) if isinstance(one, dict) else None for one in output] if isinstance(output, list) else []
    if dig(output, "type") == "text":
        parts = [_part(output)]
    if parts and all(isinstance(part, str | Media) for part in parts):
        return "\n".join(part if isinstance(part, str) else f"[{dig(part, 0, 'type')}]" for part in parts)
    return "" if output is None else as_text(output)
