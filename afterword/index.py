"""Search one kind of context: `score = f(query) . g(context) + bias`, as a single inner product in FAISS."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np
from numpy.typing import NDArray

from afterword.adapter import Adapter
from afterword.contexts import Context, Scope
from afterword.encoder import Vectors
from afterword.query import Query

NO_FLOOR = -1e9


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


class ContextIndex:
    def __init__(
        self,
        vectors: Any,
        owners: NDArray[np.int64],
        floors: Vectors,
        contexts: Sequence[Context],
        adapter: Adapter | None,
    ) -> None:
        self._vectors = vectors
        self._owners = owners
        self._floors = floors
        self._contexts = contexts
        self._adapter = adapter

    @classmethod
    def build(cls, entries: Sequence[Entry], adapter: Adapter | None = None) -> Self:
        """Takes at least one entry."""
        groups = [(owner, entry.keys, entry.floor) for owner, entry in enumerate(entries)]
        groups += [(owner, entry.withheld, np.inf) for owner, entry in enumerate(entries) if entry.withheld is not None]
        sizes = [len(keys) for _, keys, _ in groups]
        owners = np.repeat([owner for owner, _, _ in groups], sizes)
        floors = np.repeat([floor for _, _, floor in groups], sizes).astype(np.float32)
        keys = np.concatenate([keys for _, keys, _ in groups])
        biases = np.array([entry.bias for entry in entries], dtype=np.float32)[owners]
        vectors = faiss.IndexFlatIP(keys.shape[1] + 1)
        vectors.add(np.column_stack([adapter(keys) if adapter else keys, biases]))
        return cls(vectors, owners, floors, [entry.context for entry in entries], adapter)

    def __len__(self) -> int:
        return len(self._contexts)

    def search(self, query: Query, count: int) -> list[Context]:
        """Return up to `count` contexts that the asker may see, best first, each with its score."""
        vector = np.append(self._adapter(query.vector) if self._adapter else query.vector, np.float32(1))[None]
        depth = 4 * count + len(query.excluded)
        while True:
            scores, rows = self._vectors.search(vector, min(depth, self._vectors.ntotal))
            found = self._admitted(query, scores[0], rows[0])
            if len(found) >= count or depth >= self._vectors.ntotal:
                return found[:count]
            depth *= 8

    def _admitted(self, query: Query, scores: Vectors, rows: NDArray[np.int64]) -> list[Context]:
        seen, found = set(), []
        for score, row in zip(scores.tolist(), rows.tolist(), strict=True):
            owner = int(self._owners[row])
            if owner in seen:
                continue
            seen.add(owner)
            context = self._contexts[owner]
            if score >= self._floors[row] and context.scope.admits(query.scope) and context.id not in query.excluded:
                found.append(replace(context, score=score))
        return found

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        faiss.write_index(self._vectors, str(folder / "vectors.faiss"))
        np.savez(folder / "rows.npz", owners=self._owners, floors=self._floors)
        lines = (json.dumps(asdict(context)) + "\n" for context in self._contexts)
        (folder / "contexts.jsonl").write_text("".join(lines), encoding="utf-8")
        if self._adapter:
            self._adapter.save(folder / "adapter.npz")

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / "rows.npz") as rows, (folder / "contexts.jsonl").open(encoding="utf-8") as lines:
            return cls(
                faiss.read_index(str(folder / "vectors.faiss")),
                rows["owners"],
                rows["floors"],
                [_context(json.loads(line)) for line in lines],
                Adapter.load(folder / "adapter.npz") if (folder / "adapter.npz").exists() else None,
            )


def _context(fields: dict[str, Any]) -> Context:
    scope = Scope(**{**fields["scope"], "groups": tuple(fields["scope"]["groups"])})
    return Context(**{**fields, "sources": tuple(fields["sources"]), "scope": scope})
