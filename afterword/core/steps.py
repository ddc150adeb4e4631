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
from afterword.core.sharing.tokens import sentences

Key = tuple[str, str]
"""(tenant or "", id)"""


@dataclass(frozen=True, slots=True)
class Action:
    """What the model did, or should have done. An empty one is false."""

    text: str = ""
    tool_calls: Sequence[Mapping[str, Any]] = field(default=(), hash=False)
    kind: str | None = None
    """The name of its grader, where its task has settled that."""

    def __bool__(self) -> bool:
        return bool(self.text or self.tool_calls)


NO_ACTION = Action()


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
    suspect: bool = False
    """Whether its correction awaits a review: such a one that adds a lure, or an untrusted one from another user."""
    labelled: bool = False
    """Whether its good response is one word, in a task whose answers mostly are."""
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
    def voter(self) -> str:
        """Who stands behind the verdict. An untrusted user has one voice, and so have all callers with no id."""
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
        return (self.query, self.good.text) if self.good.text else None

    @property
    def shown_query(self) -> str:
        return self.shown.query if self.shown else self.query

    @property
    def shareable(self) -> bool:
        """Whether it may be shown for any other user's query."""
        return self.visible_to is None and self.reviewed != "barred" and bool(self.example or not self.good.text)

    @property
    def exchange(self) -> Exchange:
        looked_up = [*self.tool_outputs, *filter(None, [self.contexts])]
        request = replace(self, history=recent_messages(self.history)) if self.history else self
        return Exchange(
            self.query, self.good.text or None, request.messages, looked_up, self.authority == 2, self.labelled
        )

    @cached_property
    def private_words(self) -> set[str]:
        """The words in it, and in what it was answered from, that others must not see."""
        if not self.lexicon:
            return set()
        texts = [self.query, self.good.text, self.bad.text, self.complaint, *private_texts(self.exchange, self.lexicon)]
        shown = {token.key for tokens in sentences(" ".join(self.example or ())) for token in tokens}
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
        """False where the answer was a tool call, or where the request held an image or a file that was not kept."""
        parts = (part for turn in self.history if isinstance(turn.get("content"), list) for part in turn["content"])
        only_text = all(isinstance(part, dict) and "text" in part for part in parts)
        return only_text and (self.corrected or not (self.good.tool_calls or self.bad.tool_calls))
