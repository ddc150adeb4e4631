"""Read and extend chat messages in OpenAI's shape."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

Message = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")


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
