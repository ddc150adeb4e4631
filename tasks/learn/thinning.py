"""Cut a set of steps down to a size, by dropping those that others stand in for best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from afterword.core.hashing import digest
from afterword.core.steps import Step
from afterword.retrieval.arrays import Mask, Rows
from afterword.retrieval.encoder import Embed, Vectors
from afterword.retrieval.query import embed_conversations

# One more than the askers who make a word general, and enough to outvote a wrong rating.
_STAND_INS = 4
_NEIGHBOURS = 8
_CELL, _LARGEST_CELL = 800, 2000
_NEWEST_SHARE = 1 / 3
# In units of similarity: how much nearer a trusted verdict's stand-ins must be.
_TRUST = 0.2
_OUTVOTED = 0.15


@dataclass(frozen=True)
class Candidates:
    """Steps as arrays, in the order in which they were credited."""

    tenants: NDArray[np.object_]
    ids: NDArray[np.object_]
    vectors: Vectors
    partitions: Rows
    """A step stands in only for one of its own tenant, task and groups, that calls the same tools."""
    answers: Rows
    corrections: Mask
    trust: Vectors
    times: NDArray[np.float64]

    @classmethod
    def of(cls, steps: Sequence[Step], embed: Embed) -> Self:
        scopes = [(s.asker.tenant, s.asker.task, s.visible_to, tuple(s.good.tools)) for s in steps]
        numbers = {scope: int(digest(scope, length=15), 16) for scope in set(scopes)}
        return cls(
            np.array([step.key[0] for step in steps], dtype=object),
            np.array([step.id for step in steps], dtype=object),
            embed_conversations(embed, [step.messages for step in steps]),
            np.array([numbers[scope] for scope in scopes], dtype=np.int64),
            np.array([xxh32_intdigest(_answer(step)) for step in steps], dtype=np.int64),
            np.array([step.authority == 2 for step in steps], dtype=bool),
            np.array([step.weight * step.trusted for step in steps], dtype=np.float32),
            np.array([step.time for step in steps], dtype=np.float64),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __add__(self, later: Self) -> Self:
        """A step that was credited again counts once."""
        again = set(zip(later.tenants, later.ids, strict=True))
        own = self._take(np.flatnonzero([key not in again for key in zip(self.tenants, self.ids, strict=True)]))
        return type(self)(*(np.concatenate(pair) for pair in zip(own._columns(), later._columns(), strict=True)))

    def thinned(self, size: int) -> Self:
        """Trusted corrections stay first, then the newest third, then the steps that have no near stand-ins."""
        if len(self) <= size:
            return self
        newest = np.argsort(self.times, kind="stable")[::-1]
        strongest = newest[np.argsort(-(self.corrections * 2 + self.trust.round(1))[newest], kind="stable")]
        cover = np.zeros(len(self))
        for cell in self._cells(strongest):
            cover[cell] = _nearest_stand_ins(self.vectors[cell], self.answers[cell])
        cover -= _TRUST * self.trust
        cover[newest[: int(_NEWEST_SHARE * size)]] = -3
        order = np.argsort((cover - 10 * self.corrections).round(4)[newest], kind="stable")
        return self._take(np.sort(newest[order[:size]]))

    def _cells(self, order: Rows) -> Iterator[Rows]:
        """Groups of like steps, each in that order. Leaving out the stand-ins in other cells errs towards keeping."""
        for members in _grouped(order, self.partitions[order]):
            labels = np.zeros(len(members), dtype=np.int64)
            if len(members) > _LARGEST_CELL:
                vectors = self.vectors[members]
                means = faiss.Kmeans(vectors.shape[1], len(members) // _CELL, niter=4, max_points_per_centroid=128)
                means.train(vectors)
                labels = means.assign(vectors)[1]
            for cell in _grouped(members, labels):
                yield from np.array_split(cell, -(-len(cell) // _LARGEST_CELL))

    def _take(self, rows: Rows) -> Self:
        return type(self)(*(column[rows] for column in self._columns()))

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]


def _grouped(rows: Rows, labels: Rows) -> list[Rows]:
    order = np.argsort(labels, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(labels[order])) + 1)


def _answer(step: Step) -> bytes:
    return (step.good.written or f"not {step.bad.written}").encode(errors="replace")


def _nearest_stand_ins(vectors: Vectors, answers: Rows) -> Vectors:
    """For each step, the similarity within which it has enough stand-ins among those before it.

    Where a neighbour bears its answer out, they must have that answer too. A lone answer among neighbours that bear
    one another out is likely a mistake, and counts as better covered.
    """
    similarity, same = vectors @ vectors.T, answers[:, None] == answers
    np.fill_diagonal(similarity, -1)
    near = similarity >= _largest(similarity, _NEIGHBOURS)[:, None]
    np.fill_diagonal(near, False)
    borne_out = (near & same).any(axis=1)
    counted = np.tri(len(vectors), k=-1, dtype=bool) & (same | ~borne_out[:, None])
    outvoted = ~borne_out * (near & borne_out).sum(axis=1) / near.sum(axis=1).clip(1)
    return np.asarray(_largest(np.where(counted, similarity, -1), _STAND_INS) + _OUTVOTED * outvoted)


def _largest(rows: Vectors, rank: int) -> Vectors:
    place = -min(rank, rows.shape[1])
    return np.asarray(np.partition(rows, place, axis=1)[:, place])
