"""What a model back end must do."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from afterword.core.messages import Message
from afterword.core.tool_calls import ToolCall

if TYPE_CHECKING:
    from afterword.retrieval.decoding.guide import Guide


@dataclass(frozen=True)
class Request:
    messages: Sequence[Message]
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)
    """The logged call's parameters, in the dialect that their `api` names."""
    guide: "Guide | None" = None
    """Only a local model takes one."""


def is_plain(messages: Sequence[Message], options: Mapping[str, Any]) -> bool:
    """Whether any chat model should take this request. If one rejects it, the fault is not in the log."""
    roles = " ".join(str(message.get("role")) for message in messages)
    texts = all(isinstance(m.get("content"), str) and m["content"].strip() and len(m) == 2 for m in messages)
    return options.keys() <= {"api"} and texts and bool(re.fullmatch("(system )?(user assistant )*user", roles))


@dataclass(frozen=True)
class Reply:
    text: str
    finish: Literal["stop", "length", "tool_call", "refused", "overflow", "invalid", "failed"] = "stop"
    prompt_tokens: int = 0
    completion_tokens: int = 0
    error: str = ""
    """What the endpoint said, if it would not take the request. It `failed` if it took it and then broke down."""
    tool_calls: Sequence[ToolCall] = ()


@dataclass(frozen=True)
class Continuation:
    """A given response to a prompt, to be scored."""

    messages: Sequence[Message]
    response: str


@dataclass(frozen=True)
class Likelihood:
    per_token: float | None
    """The mean log-probability of the response's tokens; None if the text is too long for the model."""
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Backend(Protocol):
    """Results come with their position in the input, in any order, as soon as each is done."""

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]: ...

    def can_score(self) -> bool: ...

    def score(self, continuations: Sequence[Continuation]) -> Iterator[tuple[int, Likelihood]]: ...
