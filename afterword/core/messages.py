"""Read and extend chat messages in OpenAI's shape."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from afterword.core.values import parsed

Message = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")

_LEADING_TAGS = {f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning")}
_LEADING_TAGS |= {"[THINK]": "[/THINK]", "<|channel|>analysis": "<|channel|>final<|message|>"}
# A tag that is quoted, or that stands between two words, is being talked about.
_THINK = re.compile(r"""```|(?<![`"'])(?!(?<=\w )</?think>[ .,])</?think>""")


def text_of(content: object) -> str:
    """Return the text in a message's content, which may be a string, a list of parts or nothing."""
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        parts = (part.get("text") if isinstance(part, Mapping) else part for part in content)
        return "\n".join(part for part in parts if isinstance(part, str))
    return ""


def last_user_turn(messages: Sequence[Message]) -> int | None:
    return next((turn for turn in reversed(range(len(messages))) if messages[turn].get("role") == "user"), None)


def query_of(messages: Sequence[Message]) -> str:
    turn = last_user_turn(messages)
    return "" if turn is None else text_of(messages[turn].get("content"))


def system_of(messages: Sequence[Message]) -> str:
    return "\n\n".join(text_of(message.get("content")) for message in messages if message.get("role") in SYSTEM_ROLES)


def said_by(roles: Container[str], messages: Sequence[Message]) -> str:
    return "\n".join(text_of(message.get("content")) for message in messages if message.get("role", "") in roles)


def reactions_in(messages: Sequence[Message]) -> dict[str, str | None]:
    """What the user and the tools say in these messages, as the outcome of the reply before them."""
    return {"follow_up": said_by(["user"], messages) or None, "tool_output": said_by(["tool"], messages) or None}


def logged_request(query: str, messages: list[Message] | None) -> list[Message]:
    """A log keeps `messages` only where they hold more than the system prompt and the query."""
    return messages or [{"role": "user", "content": query}]


def surrounded(message: Message, *, before: str = "", after: str = "") -> Message:
    """Copy a message with paragraphs added around its content, which itself stays as it is."""
    content = message.get("content")
    if isinstance(content, list | tuple):
        first, last = ([{"type": "text", "text": text}] if text else [] for text in (before, after))
        return {**message, "content": [*first, *content, *last]}
    return {**message, "content": "\n\n".join(filter(None, (before, content, after)))}


def without_reasoning(text: str) -> str:
    """A block that is never closed holds no answer. Some chat templates open the block themselves, in the prompt."""
    for opening, closing in _LEADING_TAGS.items():
        if text.lstrip().startswith(opening):
            text = text.partition(closing)[2].lstrip()
    if "</think>" not in text or parsed(text) is not text:
        return text
    kept: list[str] = []
    start, opened, in_code = 0, None, False
    for tag in _THINK.finditer(text):
        if tag[0] == "```":
            in_code ^= opened is None
        elif not in_code and tag[0] == "<think>":
            opened = tag.start() if opened is None else opened
        elif not in_code:
            if opened is None:
                kept.clear()
            else:
                kept.append(text[start:opened])
            start, opened = tag.end(), None
    return "".join([*kept, text[start:]]).lstrip() if start else text
