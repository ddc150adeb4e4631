"""Each step's nearest other steps, in time that grows little faster than the log."""

from dataclasses import dataclass
from typing import Any, Self

import faiss
import numpy as np

from afterword.retrieval.arrays import Mask, Rows
from afterword.retrieval.encoder import Vectors

_EXACT_UP_TO = 12_000
_LIST_SIZE, _PROBES = 250, 12
_MOST_SCORES = 4_000_000
_SURVEYED = 48


@dataclass(frozen=True)
class Neighbours:
    """Nearest first. Where a partition has too few steps, a row is padded with itself at similarity -1."""

    rows: Rows
    similarity: Vectors

    def first_of_each(self, groups: Rows) -> Mask:
        """Mark the nearest neighbour from each group, leaving out the step's own group."""
        among = np.column_stack([groups, groups[self.rows]])
        order = np.argsort(among, axis=1, kind="stable")
        first = np.empty(among.shape, dtype=bool)
        np.put_along_axis(first, order, np.diff(np.take_along_axis(among, order, axis=1), prepend=-1) != 0, axis=1)
        return first[:, 1:]


@dataclass(frozen=True)
class Survey:
    """One wide search, from which the neighbours among any of its steps are read. Few must be searched for again."""

    wide: Neighbours
    """A step that was not taken has the row -1."""

    @classmethod
    def of(cls, vectors: Vectors, partitions: Rows) -> Self:
        return cls(find_neighbours(vectors, partitions, _SURVEYED))

    def take(self, rows: Rows) -> Self:
        places = np.full(len(self.wide.rows) + 1, -1)
        places[rows] = np.arange(len(rows))
        return type(self)(Neighbours(places[self.wide.rows[rows]], self.wide.similarity[rows]))

    def neighbours(
        self,
        vectors: Vectors,
        partitions: Rows,
        count: int = 32,
        *,
        among: Mask | None = None,
        of: Mask | None = None,
        least: float = -1,
    ) -> Neighbours:
        """As `find_neighbours`, in the same partitions or finer ones. Those under `least` may be missing."""
        found, own = self.wide.rows, np.arange(len(vectors))[:, None]
        among, of = (np.ones(len(own), dtype=bool) if mask is None else mask for mask in (among, of))
        fit = (found >= 0) & (found != own) & among[found] & of[:, None] & (partitions[found] == partitions[own])
        rows, similarity = np.where(fit, found, own), np.where(fit, self.wide.similarity, -1)
        # As in a search, the first rows among equals are kept, and the last of those leads.
        nearest = _ranked(Neighbours(rows, similarity), rows, count)
        nearest = _ranked(nearest, -nearest.rows, count)
        farthest = self.wide.similarity[:, -1]
        if (short := of & (fit.sum(axis=1) < count) & (farthest > -1) & (farthest >= least)).any():
            again = find_neighbours(vectors, partitions, count, among=among, of=short)
            nearest.rows[short], nearest.similarity[short] = again.rows[short], again.similarity[short]
        return nearest


def _ranked(near: Neighbours, ties: Rows, count: int) -> Neighbours:
    order = np.lexsort((ties, -near.similarity))[:, :count]
    return Neighbours(np.take_along_axis(near.rows, order, axis=1), np.take_along_axis(near.similarity, order, axis=1))


def find_neighbours(
    vectors: Vectors, partitions: Rows, count: int = 32, *, among: Mask | None = None, of: Mask | None = None
) -> Neighbours:
    """Only the steps `among` can be neighbours, and only the steps `of` are given any."""
    rows = np.repeat(np.arange(len(vectors))[:, None], count, axis=1)
    similarity = np.full(rows.shape, -1, dtype=np.float32)
    order = np.argsort(partitions, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1):
        known, asking = (members if mask is None else members[mask[members]] for mask in (among, of))
        if len(members) < 2 or not len(known) or not len(asking):
            continue
        scores, found = _search(vectors[known], vectors[asking], min(count + 1, len(known)))
        absent = (found < 0) | (known[found] == asking[:, None])
        kept = np.argsort(absent, axis=1, kind="stable")[:, :count]
        scores, found = np.where(absent, -1, scores), np.where(absent, asking[:, None], known[found])
        rows[asking, : kept.shape[1]] = np.take_along_axis(found, kept, axis=1)
        similarity[asking, : kept.shape[1]] = np.take_along_axis(scores, kept, axis=1)
    return Neighbours(rows, similarity)


def _search(vectors: Vectors, queries: Vectors, count: int) -> tuple[Vectors, Rows]:
    if len(vectors) > _EXACT_UP_TO and len(vectors) * len(queries) > _EXACT_UP_TO**2:
        return _search_lists(vectors, queries, count)
    scores, found = faiss.knn(queries, vectors, count, faiss.METRIC_INNER_PRODUCT)
    return scores, found


def _search_lists(vectors: Vectors, queries: Vectors, count: int) -> tuple[Vectors, Rows]:
    """Score each inverted list for all its queries by one product of matrices. FAISS would take them one by one."""
    lists = len(vectors) // _LIST_SIZE
    index: Any = faiss.index_factory(vectors.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = 40
    index.train(vectors)
    homes, probed = (index.quantizer.search(side, most)[1] for side, most in ((vectors, 1), (queries, _PROBES)))
    best: Any = faiss.ResultHeap(len(queries), count, keep_max=True)
    for members, asking in zip(_rows_with_each(homes, lists), _rows_with_each(probed, lists), strict=True):
        if len(members) and len(asking):
            keys = vectors[members].T
            for block in np.array_split(asking, -(-len(asking) * len(members) // _MOST_SCORES)):
                best.add_result_subset(block, queries[block] @ keys, members)
    best.finalize()
    return best.D, best.I


def _rows_with_each(numbers: Rows, count: int) -> list[Rows]:
    """For each number under `count`, the rows that hold it."""
    order = np.argsort(numbers, axis=None, kind="stable")
    return np.split(order // numbers.shape[1], np.searchsorted(numbers.ravel()[order], np.arange(count)))[1:]
