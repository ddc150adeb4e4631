"""What learning sees of one interaction: the request, the action that was good for it, and the one that was bad."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from afterword.core.contexts import UNSCOPED, Scope
from afterword.core.formats import ResponseFormat, requested_format
from afterword.core.histories import recent_messages
from afterword.core.messages import Message, last_user_turn, query_of
from afterword.core.sharing.answers import Exchange, private_texts
from afterword.core.sharing.lexicon import Lexicon
from afterword.core.sharing.screening import Shown
from afterword.core.sharing.scrubbing import rare_words
from afterword.core.sharing.tokens import tokens_of
from afterword.core.text import strict_json
from afterword.core.tool_calls import ToolCall, arguments_of, leaves, name_of, offered_tools, tool_call, written
from afterword.core.transcripts import has_history, transcript
from afterword.core.values import mapping

Key = tuple[str, str]
"""(tenant or "", id)"""


@dataclass(frozen=True, slots=True)
class Action:
    """What the model did, or should have done. An empty one is false."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    kind: str | None = None
    """The name of its grader, where its task has settled that."""

    def __bool__(self) -> bool:
        return bool(self.text or self.tool_calls)

    def __hash__(self) -> int:
        return hash(self.written)

    @property
    def written(self) -> str:
        """As one text, in the form that an example shows."""
        return written(self.text, self.tool_calls) if self.tool_calls else self.text

    @property
    def stored(self) -> str:
        """As a correction is stored, and as a checker is given it."""
        return (
            strict_json({"content": self.text or None, "tool_calls": self.tool_calls}) if self.tool_calls else self.text
        )

    @property
    def plainly(self) -> str:
        """For a reader who is not to copy its form."""
        calls = (f"call {name_of(call)} with {call['function']['arguments']}" for call in self.tool_calls)
        return "; ".join(filter(None, [self.text, *calls]))

    @property
    def values(self) -> list[str]:
        """Its text and its arguments' values, which may be private as the tools' own names are not."""
        return [self.text, *(str(leaf) for call in self.tool_calls for _, leaf in leaves(arguments_of(call)))]

    @property
    def tools(self) -> tuple[str, ...]:
        return tuple(sorted(set(map(name_of, self.tool_calls))))

    @property
    def move(self) -> "Action":
        """What it has in common with the same step of another episode: its tools and their arguments' names."""
        calls = (tool_call(name_of(c), dict.fromkeys(sorted(mapping(arguments_of(c))), "…")) for c in self.tool_calls)
        return Action("", tuple({str(call): call for call in calls}.values())) if self.tool_calls else self

    def message(self, call_id: str) -> Message:
        calls = [{"id": f"{call_id}_{number}", **call} for number, call in enumerate(self.tool_calls)]
        return {"role": "assistant", "content": self.text or (None if calls else "")} | (
            {"tool_calls": calls} if calls else {}
        )


NO_ACTION = Action()


@dataclass(frozen=True, slots=True)
class Contrast:
    """Where a failed episode parts from a successful one. A path names each next step's tools, or "reply"."""

    better: Action
    """What the successful one did, with its own values."""
    failed_path: Sequence[str] = ()
    successful_path: Sequence[str] = ()


@dataclass(frozen=True)
class Step:
    id: str
    query: str
    good: Action = NO_ACTION
    """The correction, else the logged action if its reward was high."""
    bad: Action = NO_ACTION
    """The logged action, if its reward was low."""
    weight: float = 1.0
    """How sure the reward is, from 0 to 1."""
    corrected: bool = False
    trusted: bool = True
    asker: Scope = UNSCOPED
    time: float = 0.0
    """When the verdict's text was written, in epoch seconds."""
    system: str | None = None
    history: Sequence[Message] = ()
    """The whole logged request, where it was more than the system prompt and the query."""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    complaint: str | None = None
    """What went wrong, in the words of a comment, a tool or the user."""
    tool_outputs: Sequence[str] = ()
    contexts: str | None = None
    """As the log gave them, in JSON."""
    served: Sequence[str] = ()
    visible_to: tuple[str, ...] | None = None
    """The groups that may see the restricted contexts it was answered from; empty for its own user alone."""
    reviewed: Literal["vouched", "barred"] | None = None
    """What a review made of an example that came from it."""
    ruling: Literal["overruled", "mended"] | None = None
    """What a dispute check made of its rating. A mended step has the answer of the corrections around it."""
    mended_by: str | None = None
    """The id of the first of those."""
    public: bool = False
    """Whether its file holds nobody's private text."""
    attributed: bool = False
    """Whether its correction came with a user's id, and no word on trust."""
    proven: bool = False
    """Its good action passed a check that the app trusts to prove an answer right."""
    suspect: bool = False
    """Whether its correction awaits a review: such a one that adds a lure, or an untrusted one from another user."""
    labelled: bool = False
    """Whether its good response is one word, in a task whose answers mostly are."""
    episode_score: float | None = None
    contrast: Contrast | None = None
    of_agent: bool = False
    """Whether its task is an agent's. It is then found by its state, and agrees with other steps by its move."""
    shown: Shown | None = None
    """What others may see of it. None where that is all of it."""
    lexicon: Lexicon | None = field(default=None, repr=False)
    """The evidence that it was screened by."""

    @property
    def key(self) -> Key:
        return self.asker.tenant or "", self.id

    @property
    def session(self) -> Key:
        return self.asker.tenant or "", f"s:{self.asker.session_id}" if self.asker.session_id else f"i:{self.id}"

    @property
    def shared_scope(self) -> Scope:
        """That of its example, unless that is kept to its own user or session."""
        return Scope(self.asker.tenant, self.visible_to or (), self.asker.task)

    @property
    def voter(self) -> str:
        """Who stands behind the verdict. An untrusted user has one vote, and so have all callers with no id."""
        if self.trusted:
            return f"i:{self.id}"
        if self.asker.user_id:
            return f"u:{self.asker.user_id}"
        return f"s:{self.asker.session_id or ''}"

    @property
    def example(self) -> tuple[str, str] | None:
        """Its query and good response as others may see them; None if the response is its asker's alone."""
        if self.shown:
            return self.shown.example
        return (self.situation, self.good.text) if self.good else None

    @property
    def example_calls(self) -> tuple[ToolCall, ...]:
        return self.shown.tool_calls if self.shown else self.good.tool_calls

    @cached_property
    def shows_state(self) -> bool:
        """Whether it is an agent's step after the first, so that a transcript stands in for its query."""
        return self.of_agent and has_history(self.messages)

    @cached_property
    def situation(self) -> str:
        """What its action answers, as it was logged: the query, or an agent's state."""
        return transcript(self.messages) if self.shows_state else self.query

    @property
    def better(self) -> Action:
        """The move that it should have made, where no right action is known."""
        return self.contrast.better.move if self.contrast else NO_ACTION

    @cached_property
    def tools(self) -> frozenset[str]:
        return offered_tools(self.metadata)

    @property
    def shown_query(self) -> str:
        return self.shown.query if self.shown else self.situation

    @property
    def shareable(self) -> bool:
        """Whether it may be shown for any other user's query."""
        return self.visible_to is None and self.reviewed != "barred" and bool(self.example or not self.good)

    @property
    def exchange(self) -> Exchange:
        looked_up = [*self.tool_outputs, *filter(None, [self.contexts])]
        request = replace(self, history=recent_messages(self.history)) if self.history else self
        return Exchange(
            self.query,
            self.good.text or None,
            request.messages,
            looked_up,
            by_operator=self.authority == 2,
            is_label=self.labelled,
            tool_calls=self.good.tool_calls,
            shows_state=self.shows_state,
        )

    @cached_property
    def private_words(self) -> set[str]:
        """The words in it, and in what it was answered from, that others must not see."""
        if not self.lexicon:
            return set()
        texts = [
            self.query,
            *self.good.values,
            *self.bad.values,
            self.complaint,
            *private_texts(self.exchange, self.lexicon),
        ]
        shown = {token.key for token in tokens_of(" ".join(self.example or ()))}
        return rare_words(list(filter(None, texts)), self.lexicon) - shown

    @property
    def authority(self) -> int:
        """A trusted correction outranks a trusted rating, which outranks anything untrusted."""
        return self.trusted * (1 + self.corrected)

    @property
    def messages(self) -> list[Message]:
        """The request. A log's `messages` may also stop before the query, or go on to the response."""
        turns = list(self.history)
        replied = bool(turns) and turns[-1].get("role") == "assistant"
        if replied and query_of(turns).strip() == self.query.strip():
            turns.pop()
        elif replied or last_user_turn(turns) is None:
            turns.append({"role": "user", "content": self.query})
        if self.system and turns[0].get("role") == "user":
            turns.insert(0, {"role": "system", "content": self.system})
        return turns

    @property
    def response_format(self) -> ResponseFormat | None:
        return requested_format(self.metadata)

    @property
    def replayable(self) -> bool:
        """False where the request held an image or a file that was not kept."""
        parts = (part for turn in self.history if isinstance(turn.get("content"), list) for part in turn["content"])
        return all(isinstance(part, dict) and "text" in part for part in parts)
