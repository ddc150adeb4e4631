"""Grade retrieval quickly and with no LLM: do a validation step's top examples agree with its response?"""

from collections.abc import Mapping
from dataclasses import dataclass

import faiss
import numpy as np
from numpy.typing import NDArray

from afterword.core.steps import Key
from afterword.retrieval.adapter import Adapter
from afterword.retrieval.arrays import Rows
from afterword.retrieval.encoder import Vectors
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps

_SHORTLIST = 48
_BY_RANK = np.array([0.55, 0.2, 0.15, 0.1])


@dataclass(frozen=True)
class Shortlist:
    """For each validation step, its nearest rows of the pool; a bias only reorders them."""

    rows: Rows
    similarity: Vectors
    suits: Vectors

    def grades(self, bias: Vectors) -> NDArray[np.float64]:
        top = np.argsort(-(self.similarity + bias[self.rows]), axis=1, kind="stable")[:, : len(_BY_RANK)]
        return np.asarray(np.take_along_axis(self.suits, top, axis=1) @ _BY_RANK)


@dataclass(frozen=True)
class Validation:
    pool: EmbeddedSteps
    held_out: EmbeddedSteps

    def shortlist(self, adapter: Adapter | None, rewrites: Mapping[Key, Vectors]) -> Shortlist:
        pool, held_out = self.pool, self.held_out
        owners, keys = self._keys(rewrites)
        keys, queries = (adapter(side) if adapter else side for side in (keys, held_out.vectors))
        rows = np.zeros((len(held_out), _SHORTLIST), dtype=int)
        similarity = np.full(rows.shape, -np.inf, dtype=np.float32)
        partition_of = {
            (step.asker.tenant, step.asker.task): n for step, n in zip(pool.steps, pool.partitions, strict=True)
        }
        wanted = np.array([partition_of.get((step.asker.tenant, step.asker.task), -1) for step in held_out.steps])
        for partition in np.unique(wanted):
            members = np.flatnonzero(pool.partitions[owners] == partition)
            if count := min(_SHORTLIST, len(members)):
                asking = wanted == partition
                scores, found = faiss.knn(queries[asking], keys[members], count, faiss.METRIC_INNER_PRODUCT)
                rows[asking, :count], similarity[asking, :count] = owners[members[found]], scores
        repeated = np.tril(rows[:, :, None] == rows[:, None, :], -1).any(axis=2)
        similarity[repeated] = -np.inf
        helps, misleads = (pool.answers.agreement(side, pool.good[rows]) for side in (held_out.good, held_out.bad))
        return Shortlist(
            rows, similarity, np.where(np.isfinite(similarity), helps - np.maximum(misleads - helps, 0), 0)
        )

    def _keys(self, rewrites: Mapping[Key, Vectors]) -> tuple[Rows, Vectors]:
        own = np.flatnonzero(self.pool.good != NONE)
        extra = {self.pool.row_of[key]: vectors for key, vectors in rewrites.items() if key in self.pool.row_of}
        owners = np.concatenate([own, *(np.full(len(vectors), row) for row, vectors in extra.items())])
        return owners, np.concatenate([self.pool.vectors[own], *extra.values()])
