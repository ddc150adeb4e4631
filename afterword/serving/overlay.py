"""The overlay in memory: the notes that one version has not learned yet, searchable by its encoder."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from afterword.core.contexts import Scope
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.serving.journal import Note


@dataclass(frozen=True)
class Match:
    note: Note
    part: int
    similarity: float
    vector: Vectors


class Overlay:
    """One thread at a time adds; any number search meanwhile, because rows are only ever appended."""

    def __init__(self, vectors_of: Callable[[Note], Vectors], learned_until: float) -> None:
        self.withdrawn: frozenset[str] = frozenset()
        self.stored = 0
        """How many texts the journal holds, learned and replaced ones included."""
        self._vectors_of = vectors_of
        self._learned_until = learned_until
        self._latest: dict[str, Note] = {}
        self._documents: dict[tuple[str | None, str], Note] = {}
        self._rows: list[tuple[Note, int]] = []
        self._matrix = np.empty((0, 0), dtype=np.float32)

    def __len__(self) -> int:
        return sum(len(note.texts) for note in list(self._latest.values()))

    def add(self, notes: Iterable[Note]) -> None:
        withdrawn = set(self.withdrawn)
        for note in notes:
            self.stored += len(note.texts)
            if note.role == "withdrawal":
                withdrawn.add(note.source)
            elif note.role == "restoration":
                withdrawn.discard(note.source)
            elif note.at >= self._learned_until:
                self._append(note, self._vectors_of(note))
        self.withdrawn = frozenset(withdrawn)

    def replaces_document(self, tenant: str | None, document_id: str) -> bool:
        return (tenant, document_id) in self._documents

    def has_private_documents(self, asker: Scope) -> bool:
        return any(note.scope.user_id and note.scope.admits(asker) for note in list(self._documents.values()))

    def matches(self, query: Query, floor: float) -> Iterator[Match]:
        """Yield what the asker may see and is at least `floor` similar, nearest first."""
        count = len(self._rows)
        if not count:
            return
        matrix = self._matrix[:count]
        similarities = np.einsum("ij,j->i", matrix, query.vector)  # Unlike `@`, this starts no BLAS threads.
        near = np.flatnonzero(similarities >= floor)
        for row in near[np.argsort(-similarities[near], kind="stable")].tolist():
            note, part = self._rows[row]
            if note.scope.admits(query.scope) and self._latest.get(note.key) == note:
                yield Match(note, part, float(similarities[row]), matrix[row])

    def _append(self, note: Note, vectors: Vectors) -> None:
        start, end = len(self._rows), len(self._rows) + len(vectors)
        if end > len(self._matrix):
            grown = np.empty((2 * end, vectors.shape[1]), dtype=np.float32)
            grown[:start] = self._matrix[:start].reshape(start, vectors.shape[1])
            self._matrix = grown
        self._matrix[start:end] = vectors
        self._rows.extend([(note, part) for part in range(len(vectors))])
        self._latest[note.key] = note
        if note.role == "document":
            self._documents[note.scope.tenant, note.source] = note
