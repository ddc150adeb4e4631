"""The distinct answers of a log, numbered, so that many can be compared at once."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from afterword.core.steps import NO_ACTION, Action
from afterword.retrieval.arrays import Rows
from afterword.retrieval.encoder import Vectors
from afterword.tasks.grading.grader import Similarity
from afterword.tasks.grading.match import MatchGrader

NONE = 0
"""The number of "no such answer", which agrees with nothing."""

_CANNED_REPEATS = 5


class Answers:
    """Labels and canned replies are closed: two of them agree only when they are equal."""

    def __init__(self, actions: Sequence[Action], grader: MatchGrader) -> None:
        self.grader = grader
        self._keys = {action: grader.key(action) for action in set(actions) if action}
        firsts = {self._keys[action]: action for action in reversed(actions) if action}
        counts = Counter(self._keys[action] for action in actions if action)
        self.distinct = [NO_ACTION, *(firsts[key] for key in counts)]
        self._numbers = {key: number for number, key in enumerate(counts, start=1)}
        closed = (grader.kind_of(firsts[key]).closed or count >= _CANNED_REPEATS for key, count in counts.items())
        self.closed = np.array([True, *closed])

    def numbers(self, actions: Sequence[Action]) -> Rows:
        keys = (self._keys.get(action) or self.grader.key(action) for action in actions)
        return np.array([self._numbers.get(key, NONE) for key in keys], dtype=int)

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
        return self.grader.similarity(self.distinct)
