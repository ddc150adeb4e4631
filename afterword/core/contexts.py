"""What can be put in a prompt, and who may be given it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from afterword.core.hashing import digest
from afterword.core.text import folded
from afterword.core.tool_calls import ToolCall, written

Kind = Literal["document", "instruction", "example"]
KINDS: tuple[Kind, ...] = ("document", "instruction", "example")
SOLE_ANSWER = "sole_answer"
"""In an instruction's details: examples with any other answer are left out of the prompts that carry it."""
VOUCHED = "vouched"
"""In an example's details: a review approved or pinned it."""
QUESTION = "question"
"""In an example's details: `question_key` of its query as it was asked, which its text may show only in part."""
ON_REQUEST = "on_request"
"""In a fresh example's details: its call asked for JSON, so it goes only to calls that do."""
TOOLS = "tools"
"""In the details of an example or an instruction: the tools that it names, which a request must offer."""
LACKED = "lacked"
"""In an example's details: the tools that like steps called and its own did not have. A request must offer none."""
STATE = "state"
"""In an example's details: its text is an agent's state, and not one user's turn."""


def question_key(query: str) -> str:
    return digest(folded(query).rstrip("?!. "), length=8)


@dataclass(frozen=True, slots=True)
class Scope:
    """On a request, who is asking. On a context, who may see it: what is unset restricts nobody."""

    tenant: str | None = None
    groups: tuple[str, ...] = ()
    task: str | None = None
    user_id: str | None = None
    session_id: str | None = None

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**{**fields, "groups": tuple(fields.get("groups") or ())})

    def to_dict(self) -> dict[str, Any]:
        """Only what is set."""
        return {name: value for name in self.__dataclass_fields__ if (value := getattr(self, name)) not in (None, ())}

    @property
    def is_private(self) -> bool:
        """Whether it names a user or a session."""
        return bool(self.user_id or self.session_id)

    def kept_to(self, user_id: str | None, session_id: str | None) -> Self | None:
        """Narrowed to this user, else to this session. None if neither is known."""
        if user_id:
            return replace(self, user_id=user_id)
        return replace(self, session_id=session_id) if session_id else None

    def admits(self, asker: "Scope") -> bool:
        return (
            self.tenant in (None, asker.tenant)
            and self.task in (None, asker.task)
            and self.user_id in (None, asker.user_id)
            and self.session_id in (None, asker.session_id)
            and (not self.groups or not set(self.groups).isdisjoint(asker.groups))
        )


UNSCOPED = Scope()


@dataclass(frozen=True, slots=True)
class Context:
    """A document chunk, an instruction or an example (`text` is then its query, `response` its answer)."""

    id: str
    kind: Kind
    text: str
    response: str | None = None
    sources: tuple[str, ...] = ()
    score: float = 0.0
    scope: Scope = UNSCOPED
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)
    why: Mapping[str, float] = field(default_factory=dict, compare=False)
    """On a search result, the parts of its score."""
    tool_calls: tuple[ToolCall, ...] = field(default=(), hash=False)
    """The calls that an example's answer makes."""

    @property
    def action(self) -> str:
        """An example's answer and its calls, as one text."""
        return written(self.response, self.tool_calls)

    def scored(self, score: float, why: Mapping[str, float]) -> "Context":
        """Faster than `dataclasses.replace`, which every search would pay for each result."""
        return Context(
            self.id,
            self.kind,
            self.text,
            self.response,
            self.sources,
            score,
            self.scope,
            self.details,
            why,
            self.tool_calls,
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "kind": self.kind,
            "text": self.text,
            "response": self.response,
            "tool_calls": list(self.tool_calls),
            "sources": list(self.sources),
            "score": self.score,
        }
