"""Search one kind of context: `score = f(query) . g(context) + bias`, as a single inner product in FAISS."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import Self

import numpy as np

from afterword.core.contexts import Context
from afterword.retrieval.adapter import Adapter
from afterword.retrieval.arrays import Mask, Rows, load_array
from afterword.retrieval.context_store import ContextStore
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.scopes import ScopeFilter
from afterword.retrieval.suitability import Suitability, Traits
from afterword.retrieval.vectors import VectorSearch

NO_FLOOR = -1e9
# Each marks a saved index as one of another class: a DocumentIndex, and a RewritingIndex.
RANKING_FILE, WRITER_FILE = "ranking.json", "writer.json"

_ARRAYS = ("owners", "floors", "biases")
_ADAPTER = "adapter.npz"
_SUITABILITY = "suitability"
# An example whose query is this similar answers the very question, whatever shape is predicted for it.
_SAME_QUESTION = 0.96


@dataclass(frozen=True)
class Entry:
    """A context and the raw embeddings that it is found by. Its nearest key decides its score.

    It is left out where that score is under `floor`, or where one of the `withheld` vectors is nearer than any key.
    """

    context: Context
    keys: Vectors
    bias: float = 0.0
    floor: float = NO_FLOOR
    withheld: Vectors | None = None
    traits: Traits | None = None
    """Either every entry of an index has them, or none."""


@dataclass(frozen=True, eq=False)
class ContextIndex:
    """One row for each key and each withheld vector; `owners` gives a row's place in `contexts`."""

    contexts: ContextStore
    vectors: VectorSearch
    scopes: ScopeFilter
    owners: Rows
    floors: Vectors
    biases: Vectors
    adapter: Adapter | None
    suitability: Suitability | None

    @classmethod
    def build(cls, entries: Sequence[Entry], adapter: Adapter | None = None) -> Self:
        """Takes at least one entry."""
        groups = [(owner, entry.keys, entry.floor) for owner, entry in enumerate(entries)]
        groups += [(owner, entry.withheld, np.inf) for owner, entry in enumerate(entries) if entry.withheld is not None]
        sizes = [len(keys) for _, keys, _ in groups]
        owners = np.repeat([owner for owner, _, _ in groups], sizes)
        floors = np.repeat([floor for _, _, floor in groups], sizes).astype(np.float32)
        keys = np.concatenate([keys for _, keys, _ in groups])
        biases = np.array([entry.bias for entry in entries], dtype=np.float32)
        vectors = VectorSearch.build(np.column_stack([adapter(keys) if adapter else keys, biases[owners]]))
        scopes = ScopeFilter.build(entries[owner].context.scope for owner in owners.tolist())
        contexts = ContextStore.build([entry.context for entry in entries])
        traits = [entry.traits for entry in entries if entry.traits]
        suitability = Suitability.build(traits) if traits else None
        return cls(contexts, vectors, scopes, owners, floors, biases, adapter, suitability)

    def __len__(self) -> int:
        return len(self.contexts)

    def search(self, query: Query, count: int) -> list[Context]:
        """Return up to `count` contexts that the asker may see, best first, each with its score."""
        vector, selection = self._extended(query.key), self.scopes.admitted(query.scope)
        if self.suitability and self.suitability.models:
            rows = selection.rows
            if (penalties := self.suitability.penalties(query, self.owners[rows])) is not None:
                return self._by_shape(query, count, self.vectors.scores(vector, rows), rows, penalties)
        depth = 2 * count
        while True:
            scores, rows = self.vectors.search(vector, depth, selection)
            suitable = self._suitable(query, scores, rows)
            found = list(islice(self._admitted(query, scores[suitable], rows[suitable], repeat(0.0)), count))
            if len(found) == count or len(rows) < depth or scores[-1] < self._lowest_floor:
                return found
            if not self._covers(scores, rows):
                return []
            depth *= 8

    def _by_shape(self, query: Query, count: int, scores: Vectors, rows: Rows, penalties: Vectors) -> list[Context]:
        """The best examples may be far from the query, so every row is scored."""
        penalties[scores - self.biases[self.owners[rows]] >= _SAME_QUESTION] = 0
        order = np.flatnonzero(self._suitable(query, scores, rows))
        order = order[np.argsort(penalties[order] - scores[order])]
        return list(islice(self._admitted(query, scores[order], rows[order], penalties[order]), count))

    def _suitable(self, query: Query, scores: Vectors, rows: Rows) -> Mask:
        if not self.suitability:
            return np.ones(len(rows), dtype=bool)
        return self.suitability.may_fit(query, self.owners[rows]) & self._covers(scores, rows)

    def _covers(self, scores: Vectors, rows: Rows) -> bool:
        owners = self.owners[rows]
        return not self.suitability or self.suitability.covers(owners, scores - self.biases[owners])

    @cached_property
    def _lowest_floor(self) -> float:
        return float(self.floors.min())

    def _extended(self, vectors: Vectors) -> Vectors:
        """Add the dimension that picks up the bias."""
        ones = np.ones((*vectors.shape[:-1], 1), dtype=np.float32)
        return np.concatenate([self.adapter(vectors) if self.adapter else vectors, ones], axis=-1, dtype=np.float32)

    def _admitted(self, query: Query, scores: Vectors, rows: Rows, penalties: Iterable[float]) -> Iterator[Context]:
        seen = set()
        for score, owner, floor, penalty in zip(scores, self.owners[rows], self.floors[rows], penalties, strict=False):
            if owner in seen:
                continue
            seen.add(owner)
            if score < floor or not query.admits((context := self.contexts[owner]).id, context.details):
                continue
            if not self.suitability or self.suitability.fits(query, owner, context):
                bias, shape = float(self.biases[owner]), {"shape": -float(penalty)} if penalty else {}
                why = {"similarity": float(score) - bias, "utility": bias, **shape}
                yield context.scored(float(score - penalty), why)

    def save(self, folder: Path, queries: Vectors | None = None) -> None:
        folder.mkdir(parents=True)
        self.contexts.save(folder)
        self.vectors.save(folder, None if queries is None else self._extended(queries))
        self.scopes.save(folder)
        for name in _ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))
        if self.adapter:
            self.adapter.save(folder / _ADAPTER)
        if self.suitability:
            self.suitability.save(folder / _SUITABILITY)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(
            ContextStore.load(folder),
            VectorSearch.load(folder),
            ScopeFilter.load(folder),
            adapter=Adapter.load(folder / _ADAPTER) if (folder / _ADAPTER).exists() else None,
            suitability=Suitability.load(folder / _SUITABILITY) if (folder / _SUITABILITY).exists() else None,
            **{name: load_array(folder / f"{name}.npy") for name in _ARRAYS},
        )
