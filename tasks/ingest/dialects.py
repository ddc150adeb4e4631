"""Turn the many ways of writing chat messages into OpenAI's."""

import json
from collections.abc import Iterator
from typing import Any

from afterword.messages import Message
from afterword.tasks.ingest.reading.json_records import decoded
from afterword.tasks.ingest.rows import Fields, dig, first, present

_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessage", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "aimessage", "aimessagechunk", "gpt", "chatgpt", "model", "bot"), "assistant"),
    **dict.fromkeys(("bing", "bard", "agent", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "toolmessage", "function", "observation"), "tool"),
    **dict.fromkeys(("system", "systemmessage"), "system"),
    "developer": "developer",
}
_CALL_PARTS = ("function_call", "custom_tool_call", "tool_call", "tool-call", "tool_use")
_RESULT_PARTS = ("function_call_output", "custom_tool_call_output", "tool_call_response", "tool-result", "tool_result")
_UNSPOKEN_PARTS = ("reasoning", "thinking", "redacted_thinking", "item_reference")
_TEXT_PARTS = (None, "text", "input_text", "output_text", "refusal")
_REPLY_PATHS: list[tuple[str | int, ...]] = [
    (*place, key)
    for key in ("message", "text")
    for place in (("choices", 0), ("generations", 0, 0), ("generations", 0))
]
_PLAIN_KEYS = ("query", "question", "input", "prompt", "text", "answer", "output", "response", "completion", "result")


def chat_messages(value: Any, role: str = "user") -> list[Message]:
    """Read a request, a list of messages or one message, encoded or not. Bare text is a message from `role`.

    Parallel tool calls that are listed one by one become one message.
    """
    parsed = decoded(value)
    if isinstance(value, str) and not _holds_messages(parsed):
        parsed = value
    messages: list[Message] = []
    for message in _messages(parsed, role):
        last = messages[-1] if messages else {}
        if message.get("tool_calls") and not message["content"] and last.get("role") == "assistant":
            last["tool_calls"] = [*last.get("tool_calls", ()), *message["tool_calls"]]
        else:
            messages.append(message)
    return messages


def reply_in(value: Any) -> Message | None:
    """The assistant's message in a response of any shape; of several choices, the first."""
    parsed = decoded(value)
    items = dig(parsed, "output") if isinstance(dig(parsed, "output"), list) else None
    value = next(filter(None, (dig(parsed, *path) for path in _REPLY_PATHS)), items or value)
    messages = chat_messages(value, "assistant")
    asked = max((place + 1 for place, message in enumerate(messages) if message["role"] != "assistant"), default=0)
    if not (said := messages[asked:]):
        return None
    text = "\n".join(message["content"] for message in said if isinstance(message["content"], str))
    calls = [call for message in said for call in message.get("tool_calls", ())]
    return {"role": "assistant", "content": text or None, **present(tool_calls=calls)}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _holds_messages(value: Any) -> bool:
    """Text that is some other JSON, such as a structured answer, must stay the text that it is."""
    if isinstance(value, list):
        return bool(value) and all(map(_holds_messages, value))
    if not isinstance(value, dict):
        return False
    spoken = _role(value) and not value.keys().isdisjoint(("content", "parts", "value", "kwargs", "tool_calls"))
    return bool(spoken) or value.get("type") in _CALL_PARTS + _RESULT_PARTS + _UNSPOKEN_PARTS or "messages" in value


def _role(message: Fields) -> str | None:
    names = (first(message, "role", "from", "speaker"), message.get("type"), dig(message, "id", -1))
    return next((_ROLES[name.lower()] for name in names if isinstance(name, str) and name.lower() in _ROLES), None)


def _messages(value: Any, role: str) -> Iterator[Message]:
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES:
            yield from _message({"content": value[1]}, _ROLES[value[0]])
        elif value and all(isinstance(part, dict) and "text" in part and not _role(part) for part in value):
            yield from _message({"content": value}, role)
        else:
            for inner in value:
                yield from _messages(inner, role)
    elif isinstance(value, dict):
        yield from _from_object(value, role)
    elif value not in (None, ""):
        yield {"role": role, "content": as_text(value)}


def _from_object(value: Fields, role: str) -> Iterator[Message]:
    kind = value.get("type")
    if kind in _CALL_PARTS:
        yield {"role": "assistant", "content": None, "tool_calls": [_tool_call(value)]}
    elif kind in _RESULT_PARTS:
        yield _tool_result(value)
    elif kind in _UNSPOKEN_PARTS or (isinstance(kind, str) and kind.endswith("_call")):
        return
    elif speaker := _role(value):
        inner = first(value, "kwargs", "data")
        yield from _message(inner if isinstance(inner, dict) else value, speaker)
    elif not value.keys().isdisjoint(("content", "parts", "tool_calls", "toolCalls")):
        yield from _message(value, role)
    elif (inner := first(value, "messages", "contents", *_PLAIN_KEYS)) is not None:
        if system := first(value, "system", "instructions"):
            yield from _message({"content": system}, "system")
        yield from _messages(inner, role)
    elif value:
        yield {"role": role, "content": as_text(value)}


def _message(message: Fields, role: str) -> Iterator[Message]:
    """Tool results among the parts become messages of their own. Images and files are named, not kept."""
    content = first(message, "content", "parts", "value", "text", "refusal")
    listed = first(message, "tool_calls", "toolCalls") or filter(None, [message.get("function_call")])
    calls, parts, results = [_tool_call(call) for call in listed], [], []
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in _CALL_PARTS:
            call = _tool_call(part)
            calls += [] if any(call["id"] == known["id"] for known in calls) else [call]
        elif kind in _RESULT_PARTS:
            results.append(_tool_result(part))
        elif kind not in _UNSPOKEN_PARTS:
            parts.append(_part(part, kind, in_list=isinstance(content, list)))
    yield from results
    if parts or calls or not results:
        plain = role != "user" or all("text" in part for part in parts)
        text = "\n".join(part["text"] for part in parts if "text" in part) or (None if calls else "")
        links = present(tool_calls=calls, tool_call_id=message.get("tool_call_id"))
        yield {"role": role, "content": text if plain else parts, **links}


def _part(part: Any, kind: Any, *, in_list: bool) -> Fields:
    if not isinstance(part, dict) or (kind not in _TEXT_PARTS[1:] and not in_list):
        return {"type": "text", "text": as_text(part)}
    if kind in _TEXT_PARTS:
        text = first(part, "text", "content", "refusal")
        return {"type": "text", "text": as_text(text if text is not None else "" if kind else part)}
    url = dig(part, "image_url", "url") or part.get("image_url")
    linked = isinstance(url, str) and url.startswith("http")
    return {"type": kind, **({"image_url": {"url": url}} if linked else {})}


def _tool_call(call: Fields) -> Fields:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = first(function, "arguments", "args", "input")
    return {
        "id": first(call, "call_id", "toolCallId", "id"),
        "type": "function",
        "function": {"name": first(function, "name", "toolName"), "arguments": as_text(arguments or {})},
    }


def _tool_result(part: Fields) -> Message:
    output = first(part, "output", "response", "result", "content")
    texts = [dig(inner, "text") for inner in output] if isinstance(output, list) else []
    text = "\n".join(texts) if texts and all(texts) else "" if output is None else as_text(output)
    call_id = first(part, "call_id", "tool_use_id", "toolCallId", "id")
    return {"role": "tool", "content": text, **present(tool_call_id=call_id)}
