"""Count how many askers used each word, phrase and sentence of a system prompt."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from afterword.core.sharing.abuse import AT_ONCE, moments
from afterword.core.sharing.lexicon import ENOUGH_ASKERS, terms
from afterword.core.sharing.screening import LONGEST
from afterword.core.sharing.tokens import sentence_texts

# Conversations without a user id may all be one person's, so it takes this many to make one asker.
_CONVERSATIONS = 3
_MANY_ASKERS = 20
_SHARE_OF_ASKERS, _SHARE_OF_CONVERSATIONS = 0.1, 0.8


class Logged(NamedTuple):
    tenant: str
    task: str | None
    user_id: str | None
    session_id: str | None
    query: str
    response: str | None
    correction: str | None
    system: str | None
    public: bool
    from_stranger: bool
    time: float

    @property
    def asker(self) -> Hashable:
        return self.user_id or (self.session_id or self.query,)

    @property
    def weight(self) -> int:
        return _CONVERSATIONS if self.user_id else 1

    @property
    def texts(self) -> list[str]:
        return [text for text in (self.query, self.response, self.correction) if text]


@dataclass(frozen=True)
class Counts:
    """Of one tenant. Terms that too few askers used are left out."""

    askers: dict[str, float]
    lasting: dict[str, float]
    """The same without the terms that only strangers used, all at once."""
    prompts: frozenset[str]


def count(log: Sequence[Logged]) -> Counts:
    """`log` is one tenant's, oldest first."""
    by_asker: dict[Hashable, list[tuple[Logged, float]]] = defaultdict(list)
    for row, moment in zip(log, moments((None, row.user_id, row.time) for row in log), strict=True):
        by_asker[row.asker].append((row, moment))
    weights: Counter[str] = Counter()
    first_used: dict[str, float] = {}
    lasting: set[str] = set()
    for rows in by_asker.values():
        used: set[str] = set()
        for row, moment in rows:
            found = terms_in(row.texts)
            used |= found
            if row.from_stranger:
                found = {
                    term for term in found - lasting if abs(first_used.setdefault(term, moment) - moment) > AT_ONCE
                }
            lasting |= found
        weights.update(dict.fromkeys(used, rows[0][0].weight))
    askers = {term: n / _CONVERSATIONS for term, n in weights.items() if n >= ENOUGH_ASKERS * _CONVERSATIONS}
    return Counts(askers, {term: n for term, n in askers.items() if term in lasting}, _common_prompts(log))


def terms_in(texts: Iterable[str]) -> set[str]:
    return set().union(*(_terms(text) if len(text) <= LONGEST else terms(text) for text in texts))


@lru_cache(maxsize=4096)
def _terms(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _common_prompts(log: Sequence[Logged]) -> frozenset[str]:
    """A customer's record is common to the few who share a name. The app's own text goes to much of a task."""
    everyone: dict[str | None, set[Hashable]] = defaultdict(set)
    by_prompt: dict[tuple[str | None, str], set[Hashable]] = defaultdict(set)
    for row in log:
        everyone[row.task].add(row.asker)
        if row.system:
            by_prompt[row.task, row.system].add(row.asker)
    given: dict[tuple[str | None, str], set[Hashable]] = defaultdict(set)
    for (task, system), askers in by_prompt.items():
        for sentence in sentence_texts(system):
            if len(known := given[task, sentence]) < _MANY_ASKERS * _CONVERSATIONS:
                known |= askers
    return frozenset(sentence for (task, sentence), to in given.items() if _is_common(to, len(everyone[task])))


def _is_common(askers: set[Hashable], everyone: int) -> bool:
    weight = sum(1 if isinstance(asker, str) else 1 / _CONVERSATIONS for asker in askers)
    share = _SHARE_OF_ASKERS if weight >= ENOUGH_ASKERS else _SHARE_OF_CONVERSATIONS
    return weight >= _MANY_ASKERS - 1e-6 or len(askers) >= max(ENOUGH_ASKERS, share * everyone)
