"""The distinct answers of a log, numbered, so that many can be compared at once."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from afterword.core.steps import NO_ACTION, Action
from afterword.core.text import canonical
from afterword.retrieval.encoder import Vectors
from afterword.tasks.grading.grader import Rows, Similarity
from afterword.tasks.grading.match import MatchGrader

NONE = 0
"""The number of "no such answer", which agrees with nothing."""

_CANNED_REPEATS = 5


class Answers:
    """Labels and canned replies are closed: two of them agree only when they are equal."""

    def __init__(self, actions: Sequence[Action], grader: MatchGrader) -> None:
        counts = Counter(canonical(action.text) for action in actions if action)
        self.distinct = [NO_ACTION, *map(Action, counts)]
        self._numbers = {text: number for number, text in enumerate(counts, start=1)}
        closed = (grader.kind_of(a).closed or counts[a.text] >= _CANNED_REPEATS for a in self.distinct[1:])
        self.closed = np.array([True, *closed])
        self._grader = grader

    def numbers(self, actions: Sequence[Action]) -> Rows:
        return np.array([self._numbers.get(canonical(action.text), NONE) for action in actions], dtype=int)

    def agreement(self, left: Rows, right: Rows) -> Vectors:
        """Compare each of `left` with its own row of `right`, from 0 to 1."""
        own = left[:, None]
        equal = ((own == right) & (own != NONE)).astype(np.float32)
        exact = (self.closed[own] & self.closed[right]) | (own == NONE) | (right == NONE)
        return equal if exact.all() else np.where(exact, equal, self._similarity(left, right))

    def table(self, left: Rows, right: Rows) -> Vectors:
        """Compare each of `left` with each of `right`."""
        (rows, row_of), (columns, column_of) = (np.unique(side, return_inverse=True) for side in (left, right))
        return self.agreement(rows, columns[None])[row_of][:, column_of]

    @cached_property
    def _similarity(self) -> Similarity:
        return self._grader.similarity(self.distinct)
