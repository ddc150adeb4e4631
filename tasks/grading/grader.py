"""All that learning knows of a kind of answer."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from afterword.core.steps import Action, Step
from afterword.core.text import canonical
from afterword.retrieval.arrays import Rows
from afterword.retrieval.encoder import Vectors

Answered = tuple[Step, Action]
Similarity = Callable[[Rows, Rows], Vectors]
"""Compares actions by their positions, from 0 to 1: each of `left` with its own row of `right`, or with its one row."""


@dataclass(frozen=True, slots=True)
class Grade:
    value: float
    feedback: str | None = None
    """What was wrong, where the grader can say."""

    @property
    def right(self) -> bool:
        return self.value > 0.5


class Field(NamedTuple):
    """A value in an answer, which may have been copied from the query."""

    place: str
    """The part that it fills, if that has a name."""
    value: str


class Grader:
    """A kind of answer needs only `name`, `recognises` and `parts`, and a place in `MatchGrader`.

    Every method may be given any action, even an empty one, since a model's answer need not be of the right kind.
    The methods that compare take many answers at once, since they may embed them or ask a model.
    """

    name = ""
    closed = False
    """Whether answers come from a fixed set, so that two of them are either the same or unrelated."""
    structured = False
    """Whether a program reads the answer. It is then like no answer of another kind, and judged by its shape."""
    calls_per_answer = 0
    reads_whole_answers = False
    """If not, a replayed answer may be cut a little past the length of the known one."""

    def recognises(self, action: Action) -> bool:
        return True

    def key(self, action: Action) -> str:
        """The same for two actions that are the same answer."""
        return canonical(action.text)

    def parts(self, action: Action) -> frozenset[str]:
        """Its pieces, such as words or fields. Two answers are as alike as these overlap."""
        raise NotImplementedError

    def fields(self, action: Action) -> Sequence[Field]:
        return ()

    def shape(self, action: Action, is_copied: Callable[[str], bool]) -> frozenset[str]:
        """The parts that it shares with the answers to like queries: none holds the value of a copied field."""
        return frozenset(part for part in self.parts(action) if not is_copied(part))

    def difference(self, good: Action, given: Action) -> str | None:
        """What is wrong with an answer, where that can be said without quoting it."""
        return None

    def similarity(self, actions: Sequence[Action]) -> Similarity:
        """Two answers that are not the same are half alike at most."""
        keys = numbered(map(self.key, actions))
        overlap = self.overlap(actions)
        return lambda left, right: np.where(keys[left, None] == keys[right], np.float32(1), overlap(left, right) / 2)

    def overlap(self, actions: Sequence[Action]) -> Similarity:
        """The Dice coefficient of their parts."""
        parts = [self.parts(action) for action in actions]
        columns: dict[str, int] = {}
        cells = [columns.setdefault(part, len(columns)) for own in parts for part in own]
        sizes = np.array([len(own) for own in parts], dtype=np.float32)
        starts = np.concatenate([[0], np.cumsum(sizes, dtype=int)])
        table = sparse.csr_array((np.ones(len(cells), np.float32), cells, starts), (len(parts), len(columns)))

        def compare(left: Rows, right: Rows) -> Vectors:
            return np.asarray(2 * _shared(table, left, right) / np.maximum(sizes[left, None] + sizes[right], 1))

        return compare

    def match(self, pairs: Sequence[tuple[Action, Action]]) -> list[float]:
        """How far each answer says what its reference says."""
        answers = np.arange(0, 2 * len(pairs), 2)
        compare = self.similarity([action for pair in pairs for action in pair])
        return [float(value) for value in compare(answers, answers[:, None] + 1)[:, 0]]

    def can_verify(self, step: Step) -> bool:
        """Whether it can tell a right answer to this step, and not only a repeat of the wrong one."""
        return bool(step.good)

    def grade(self, answered: Sequence[Answered]) -> Sequence[Grade | None]:
        """None where the budget ran out."""
        return [Grade(value) for value in self.match([(answer, step.good) for step, answer in answered])]


def numbered(values: Iterable[Hashable]) -> Rows:
    """Equal values get the same number."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=int)


def _shared(table: Any, left: Rows, right: Rows) -> Any:
    if len(right) == 1:
        return (table[left] @ table[right[0]].T).toarray()
    return (table[np.repeat(left, right.shape[1])] * table[right.ravel()]).sum(axis=1).reshape(right.shape)
