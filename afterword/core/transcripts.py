"""An agent's state as a few lines of text: its goal, its latest calls with their results, and what was last said."""

import json
from collections.abc import Sequence
from typing import Any

from afterword.core.messages import Message, text_of
from afterword.core.text import one_line
from afterword.core.tool_calls import ToolCall, arguments_of, calls_of, json_or_text, name_of

_CALLS = 3
_CHARACTERS = 320


class Wording:
    """Shows a conversation's parts as they were logged. The sharing rules have a wording that shows less."""

    def said(self, text: str) -> str:
        return text

    def arguments(self, call: ToolCall) -> Any:
        return arguments_of(call)

    def result(self, value: Any) -> Any:
        return value


AS_LOGGED = Wording()


def has_history(messages: Sequence[Message]) -> bool:
    return any(message.get("role") == "assistant" for message in reversed(messages))


def tools_called(messages: Sequence[Message]) -> list[str]:
    return [name_of(call) for message in messages for call in calls_of(message)]


def transcript(messages: Sequence[Message], wording: Wording = AS_LOGGED) -> str:
    """Every call is at least named, so that no reply seems to come about without its tool."""

    def places(role: str) -> list[int]:
        return [place for place, m in enumerate(messages) if m.get("role") == role and text_of(m.get("content"))]

    calling = [place for place, message in enumerate(messages) if calls_of(message)]
    start = calling[-_CALLS:][0] if calling else len(messages)
    spoken = {*places("user")[:1], *places("user")[-1:], *places("assistant")[-1:]}
    lines = []
    for place, message in enumerate(messages):
        text, role = text_of(message.get("content")), str(message.get("role"))
        if place == start and (earlier := dict.fromkeys(tools_called(messages[:start]))):
            lines.append(f"Earlier calls: {', '.join(earlier)}")
        if place in spoken:
            lines.append(f"{role.title()}: {wording.said(text)}")
        if place >= start:
            lines += [f"Call: {name_of(call)} {_text(wording.arguments(call))}" for call in calls_of(message)]
            lines += [f"Result: {_text(wording.result(json_or_text(text)))}"] if role in ("tool", "function") else []
    return "\n".join(one_line(line, _CHARACTERS) for line in lines)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
