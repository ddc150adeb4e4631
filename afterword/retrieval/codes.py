"""Exact search that reads a quarter of the memory: shortlist by 8-bit codes, and prove that nothing was missed."""

from typing import Any, Self

import faiss
import numpy as np

from afterword.retrieval.encoder import Vectors
from afterword.retrieval.scopes import Rows

_BLOCK = 65_536


class Codes:
    def __init__(self, index: Any) -> None:
        self.index = index
        # The quantiser keeps each dimension's minimum, then its range. A value is off by at most half of 255 steps.
        self._half_steps = faiss.vector_to_array(index.sq.trained)[index.d :] / 510

    @classmethod
    def build(cls, matrix: Vectors) -> Self:
        extremes = padded(np.stack([matrix.min(axis=0), matrix.max(axis=0)]))
        index = faiss.IndexScalarQuantizer(extremes.shape[1], faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT)
        index.train(extremes)
        add_padded(index, matrix)
        return cls(index)

    def shortlist(self, vector: Vectors, count: int) -> tuple[Rows, float]:
        """Return the likeliest rows, and a score that no other row's true one can exceed."""
        query = padded(vector[None])
        scores, rows = self.index.search(query, min(count, self.index.ntotal))
        return rows[0][rows[0] >= 0], float(scores[0, -1] + np.abs(query[0]) @ self._half_steps) + 1e-5


def padded(matrix: Vectors) -> Vectors:
    """FAISS scans 8-bit codes with vector instructions only where the width is a multiple of 16."""
    zeros = np.zeros((len(matrix), -matrix.shape[1] % 16), dtype=np.float32)
    return np.concatenate([matrix, zeros], axis=1, dtype=np.float32)


def add_padded(index: Any, matrix: Vectors) -> None:
    for start in range(0, len(matrix), _BLOCK):
        index.add(padded(matrix[start : start + _BLOCK]))
