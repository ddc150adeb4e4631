"""The common shapes into which each dialect's module translates."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from afterword.core.values import Body, as_text, first, mapping


def call_id(given: Any) -> str | None:
    """Microsoft's Agent Framework gives a pair: the run's id and the call's."""
    return None if given is None else as_text(given)


class ToolCall(NamedTuple):
    """A tool call. In a stream it is a fragment of the call at `index`."""

    id: str | None
    name: str | None
    arguments: str
    index: int | None = None  # type: ignore[assignment]

    @classmethod
    def of(cls, given: Body, *, whole: bool = True) -> "ToolCall":
        function = mapping(first(given, "function", "custom")) or given
        arguments = first(function, "arguments", "args", "input", "tool_kwargs", "parameters")
        return cls(
            call_id(first(given, "call_id", "callId", "toolCallId", "tool_call_id", "toolUseId", "id")),
            first(function, "name", "toolName", "tool_name"),
            as_text(arguments or {}) if whole or arguments else "",
            given.get("index"),
        )

    def in_chat(self) -> Body:
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": self.arguments}}


class ToolResult(NamedTuple):
    """What a tool returned: text, parts or any JSON value."""

    output: Any
    id: str | None = None
    name: str | None = None


class Media(NamedTuple):
    """An image, a recording or a file, as a chat part where there is one for it."""

    part: Body

    @classmethod
    def image(cls, url: Any = None, data: Any = None, media_type: Any = None) -> "Media":
        url = url or (f"data:{media_type};base64,{data}" if isinstance(data, str) and media_type else None)
        return cls({"type": "image_url", "image_url": {"url": url}} if isinstance(url, str) else {"type": "image"})


class Ignored:
    """Reasoning, a provider's own tool use and bookkeeping: no part of the conversation."""


IGNORED = Ignored()

Part = str | ToolCall | ToolResult | Media | Ignored


@dataclass
class Envelope:
    """A request taken apart. `messages` and `system` may be in any dialect; `parameters` are in that of `api`."""

    messages: Any
    system: Any = None
    parameters: Body = field(default_factory=dict)
    api: str = "chat"
    model: Any = None


@dataclass
class ReplyPiece:
    """A whole reply, or what one event of a stream adds to it."""

    said: Any = None
    """Whole messages or parts, in any dialect."""
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    """Fragments."""
    block: Any = None
    """Which of the reply's blocks `text` continues."""
    mutes: bool = False
    """Whether that block is reasoning."""
    streamed: bool = False
    final: bool = False
    """Whether nothing follows. What such a piece says replaces what came before."""
    finish_reason: Any = None
    id: Any = None
    model: Any = None
    created: Any = None
    usage: Any = None
    error: Any = None
    api: str | None = None
    echo: Body | None = None
    """The request's parameters, where the reply repeats them."""
