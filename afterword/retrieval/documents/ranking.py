"""Scored rows on their way to becoming results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from afterword.retrieval.documents.arrays import Scores, best_of_each
from afterword.retrieval.documents.signals import SIGNALS, Candidates
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.scopes import Rows

_ADJUSTMENTS = ("other wording", "reranker", "hop")
PARTS = (*SIGNALS, *_ADJUSTMENTS)

# Chunks start to repeat each other at this cosine.
_ALIKE = 0.9


@dataclass(frozen=True)
class Ranking:
    """Distinct rows, best first."""

    rows: Rows
    parts: Scores
    """A column for each of `PARTS`. They sum to the score."""
    relevance: Scores

    @classmethod
    def of(cls, candidates: Candidates, weights: Scores, hop: Scores | float = 0.0) -> Self:
        parts = np.zeros((len(candidates.rows), len(PARTS)), dtype=np.float32)
        parts[:, : len(SIGNALS)] = candidates.signals * weights
        parts[:, PARTS.index("hop")] = hop
        return cls(candidates.rows, parts, candidates.relevance).sorted()

    @classmethod
    def merged(cls, rankings: Sequence[Self]) -> Self:
        """A row that is in several keeps its best score."""
        fields = zip(*((each.rows, each.parts, each.relevance) for each in rankings), strict=True)
        return cls(*map(np.concatenate, fields)).sorted()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def scores(self) -> Scores:
        scores: Scores = self.parts.sum(axis=1)
        return scores

    def take(self, places: Rows | slice) -> Self:
        return type(self)(self.rows[places], self.parts[places], self.relevance[places])

    def sorted(self) -> Self:
        return self.take(best_of_each(self.rows, self.scores))

    def adjusted(self, part: str, amounts: Scores | float) -> Self:
        parts = self.parts.copy()
        parts[:, PARTS.index(part)] += amounts
        return type(self)(self.rows, parts, self.relevance).sorted()

    def diverse(self, matrix: Vectors, diversity: float) -> Iterator[tuple[int, float]]:
        """Yield each place with the score that it loses for repeating an earlier one, best first after that loss."""
        scores, losses = self.scores, np.zeros(len(self), dtype=np.float32)
        vectors = matrix[self.rows]
        for _ in range(len(self)):
            place = int(np.argmax(scores - losses))
            yield place, float(losses[place])
            scores[place] = -np.inf
            cosines = np.einsum("ij,j->i", vectors, vectors[place])
            losses = np.maximum(losses, diversity * (cosines - _ALIKE) / (1 - _ALIKE))
