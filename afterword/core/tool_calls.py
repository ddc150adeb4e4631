"""Tool calls in OpenAI's chat shape: read them, and write them as text for a prompt."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from afterword.core.formats import is_too_deep
from afterword.core.messages import text_of
from afterword.core.text import storable

ToolCall = Mapping[str, Any]
"""`{"type": "function", "function": {"name": ..., "arguments": <JSON text>}}`"""

_WRITTEN = re.compile(r'<call name="([^"<>]+)">|<tool_call>')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def tool_call(name: str, arguments: object) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {}, ensure_ascii=False)
    return {"type": "function", "function": {"name": name, "arguments": text}}


def calls_of(message: object) -> tuple[ToolCall, ...]:
    """Those of an assistant's message, without their ids."""
    calls = message.get("tool_calls") if isinstance(message, Mapping) else None
    return tuple(tool_call(function["name"], function.get("arguments")) for function in _functions(calls))


def read_correction(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """A correction is stored as text, which may be an assistant's message in JSON."""
    message = json_or_text(text) if text.lstrip().startswith("{") else None
    if isinstance(message, dict) and (calls_of(message) or message.get("role") == "assistant"):
        return text_of(message.get("content")), calls_of(message)
    return text, ()


def name_of(call: ToolCall) -> str:
    return str(call["function"]["name"])


def arguments_of(call: ToolCall) -> Any:
    return json_or_text(call["function"]["arguments"] or "{}")


def json_or_text(text: str) -> Any:
    """Its JSON value, or the text itself if it has none that can be walked."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    if is_too_deep(text, value):
        return text
    # JavaScript writes half a surrogate pair where it has cut a text inside an emoji.
    return json.loads(storable(json.dumps(value, ensure_ascii=False))) if _SURROGATE.search(text) else value


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value with its keys. The items of a list share a path."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else (("", item) for item in value):
            yield from leaves(inner, f"{path}/{key}" if key else path)
    else:
        yield path, value


def offered_tools(metadata: Mapping[str, Any]) -> frozenset[str]:
    """The names of those in the call whose parameters `metadata.request` holds, in any dialect."""
    asked = metadata.get("request")
    offered = (asked.get("tools") or asked.get("functions")) if isinstance(asked, Mapping) else None
    return frozenset(function["name"] for function in _functions(offered))


def is_command(text: str) -> bool:
    """A call in a few plain words, such as "put red mug on shelf": the first is its name."""
    return bool(re.fullmatch(r"\w+(?: [\w-]+){1,7}", text.strip()))


def written(text: str | None, calls: Iterable[ToolCall]) -> str:
    """An action as one text. Without calls it is the text itself."""
    tagged = (f'<call name="{name_of(call)}">{call["function"]["arguments"]}</call>' for call in calls)
    return "\n".join(filter(None, [text, *tagged]))


def calls_written_in(text: str) -> tuple[str, tuple[ToolCall, ...]]:
    """The text before the first call, and the calls: as `written` gives them, or as most chat templates ask for."""
    calls, decoder, marks = [], json.JSONDecoder(), list(_WRITTEN.finditer(text))
    for mark in marks:
        try:
            value = decoder.raw_decode(text[mark.end() :].lstrip())[0]
            calls.append(tool_call(mark[1], value) if mark[1] else tool_call(value["name"], value["arguments"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            continue
    return (text[: marks[0].start()].strip() if calls else text), tuple(calls)


def _functions(items: object) -> Iterator[Mapping[str, Any]]:
    for item in items if isinstance(items, list | tuple) else ():
        function = item.get("function", item) if isinstance(item, Mapping) else None
        if isinstance(function, Mapping) and isinstance(function.get("name"), str):
            yield function
