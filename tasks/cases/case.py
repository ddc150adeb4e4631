"""An interaction with a known good response, a known bad one, or both."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from afterword.contexts import UNSCOPED, Scope
from afterword.dialects import without_reasoning
from afterword.messages import Message, last_user_turn, query_of
from afterword.sharing.exchange import Exchange, private_texts, recent
from afterword.sharing.lexicon import Lexicon
from afterword.sharing.screening import CUT_SHORT, Shown
from afterword.sharing.scrubbing import rare_words
from afterword.sharing.tokens import sentences
from afterword.sql import step
from afterword.tasks.cases.answers import is_label
from afterword.tasks.warehouse.connection import Connection, records
from afterword.tasks.warehouse.conversations import histories

Key = tuple[str, str]
"""(tenant or "", id)"""


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    query: str
    good: str | None = None
    bad: str | None = None
    weight: float = 1.0
    """How sure the verdict is, from 0 to 1."""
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
    """What a retrial made of its rating. A mended case has the answer of the corrections around it."""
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
        return (self.query, self.good) if self.good else None

    @property
    def shown_query(self) -> str:
        return self.shown.query if self.shown else self.query

    @property
    def shareable(self) -> bool:
        """Whether it may be shown for any other user's query."""
        return self.visible_to is None and self.reviewed != "barred" and bool(self.example or not self.good)

    @property
    def exchange(self) -> Exchange:
        looked_up = [*self.tool_outputs, *filter(None, [self.contexts])]
        request = replace(self, history=recent(self.history)) if self.history else self
        return Exchange(self.query, self.good, request.messages, looked_up, self.authority == 2, self.labelled)

    @property
    def private_words(self) -> set[str]:
        """The words in it, and in what it was answered from, that others must not see."""
        if not self.lexicon:
            return set()
        texts = [self.query, self.good, self.bad, self.complaint, *private_texts(self.exchange, self.lexicon)]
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
    def replayable(self) -> bool:
        """False where the answer was a tool call, or where the request held an image or a file that was not kept."""
        parts = (part for turn in self.history if isinstance(turn.get("content"), list) for part in turn["content"])
        only_text = all(isinstance(part, dict) and "text" in part for part in parts)
        return only_text and (self.corrected or not self.metadata.get("tool_calls"))


def load_cases(db: Connection, limit: int) -> list[Case]:
    """Oldest first."""
    rows = records(db, step("learning_cases"), {"limit": limit, "cut_short": CUT_SHORT})
    return _labelled([_case(row, history.recent()) for row, history in zip(rows, histories(db, rows), strict=True)])


def _labelled(cases: Sequence[Case]) -> list[Case]:
    """Untrusted cases count once for each answer, so that no crowd can change what kind of task it is."""

    def is_word(case: Case) -> bool:
        return is_label(case.good or "") and (case.good or "").strip().isidentifier()

    lead: Counter[tuple[str | None, str | None]] = Counter()
    for task, _, word in {
        ((c.asker.tenant, c.asker.task), c.good if not c.trusted else c.id, is_word(c)) for c in cases if c.good
    }:
        lead[task] += 1 if word else -1
    return [replace(c, labelled=True) if is_word(c) and lead[c.asker.tenant, c.asker.task] > 1 else c for c in cases]


def _case(row: dict[str, Any], history: Sequence[Message]) -> Case:
    del row["messages"], row["conversation"], row["last_message"]
    groups, visible_to = tuple(row.pop("groups") or ()), row.pop("visible_to")
    asker = Scope(row.pop("tenant") or None, groups, row.pop("task"), row.pop("user_id"), row.pop("session_id"))
    # A warehouse may hold responses that were loaded with their reasoning.
    row |= {name: row[name] and without_reasoning(row[name]) for name in ("good", "bad")}
    metadata = json.loads(row.pop("metadata") or "null")
    return Case(
        asker=asker,
        history=history,
        metadata=metadata if isinstance(metadata, dict) else {},
        tool_outputs=row.pop("tool_outputs") or (),
        served=[name for name in row.pop("served") or () if name],
        visible_to=None if visible_to is None else tuple(visible_to),
        **row,
    )
