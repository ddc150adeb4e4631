"""What outcomes have shown of the chunks: overall, for similar questions, and for the same user."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from afterword.core.contexts import Scope
from afterword.core.hashing import digest
from afterword.retrieval.arrays import Arrays, Rows, Scores
from afterword.retrieval.documents.collection import Collection
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.scopes import ScopeFilter
from afterword.retrieval.vectors import VectorSearch

_RECALLED = 16
# An earlier question starts to count at this closeness, and counts fully when it is the same.
_RELATED = 0.5


def user_key(asker: Scope) -> int:
    return 0 if asker.user_id is None else int(digest(asker.tenant, asker.user_id, length=15), 16)


@dataclass(frozen=True, eq=False)
class Tallies(Arrays):
    utility: Scores
    standing: Scores
    """For each chunk and for each document, from -1 to 1."""
    rows: Rows
    """For each past question: the chunk that helped or misled, how much, and who asked (ascending)."""
    gains: Scores
    users: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Feedback:
    """Past questions are kept as vectors only, each within the scope that its verdict may reach."""

    tallies: Tallies
    questions: VectorSearch
    scopes: ScopeFilter

    def precedents(self, collection: Collection, query: Query) -> tuple[Rows, Scores]:
        """The chunks that helped or misled on questions like this one, each with a weight. Rows may repeat."""
        cosines, found = self.questions.search(query.vector, _RECALLED, self.scopes.admitted(query.scope))
        likeness = (collection.closeness(cosines) - _RELATED) / (1 - _RELATED)
        found, likeness = found[likeness > 0], likeness[likeness > 0]
        return self.tallies.rows[found], self.tallies.gains[found] * likeness**3

    def familiarity(self, collection: Collection, asker: Scope, rows: Rows) -> Scores:
        """How well each row's document has served this user, from -1 to 1."""
        key = user_key(asker)
        own = slice(*np.searchsorted(self.tallies.users, [key, key + 1])) if key else slice(0)
        documents = collection.facts.documents
        same = documents[rows][:, None] == documents[self.tallies.rows[own]]
        familiarity: Scores = np.tanh(same @ self.tallies.gains[own])
        return familiarity

    def save(self, folder: Path, queries: Vectors | None) -> None:
        self.tallies.save(folder)
        self.questions.save(folder, queries)
        self.scopes.save(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(Tallies.load(folder), VectorSearch.load(folder), ScopeFilter.load(folder))
