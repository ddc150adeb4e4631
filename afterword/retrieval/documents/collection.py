"""The chunks and everything that is known of them before any outcome. A document's chunks are adjacent rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from afterword.retrieval.context_store import ContextStore
from afterword.retrieval.documents.arrays import Arrays, Scores
from afterword.retrieval.documents.filters import MetadataFilter
from afterword.retrieval.documents.lexicon import Lexicon
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.scopes import Rows, ScopeFilter, Selection
from afterword.retrieval.vectors import VectorSearch


@dataclass(frozen=True, eq=False)
class Facts(Arrays):
    documents: Rows
    """For each chunk, the number of its document."""
    document_starts: NDArray[np.int32]
    label_idf: Scores
    priors: Scores
    """For each document: recency, authority and centrality, from 0 to 1."""
    background: Scores
    """One number: the cosine that this encoder gives to unrelated texts."""


@dataclass(frozen=True, eq=False)
class Collection:
    contexts: ContextStore
    vectors: VectorSearch
    scopes: ScopeFilter
    metadata: MetadataFilter
    lexicon: Lexicon
    facts: Facts

    def admitted(self, query: Query) -> Selection:
        selection = self.scopes.admitted(query.scope)
        return (
            selection.narrowed(self.metadata.matching(query.where)[self.facts.documents]) if query.where else selection
        )

    def closeness(self, cosines: Scores) -> Scores:
        """Rescale so that unrelated texts have 0, whichever the encoder."""
        rescaled: Scores = (cosines - self.facts.background) / (1 - self.facts.background)
        return rescaled

    def save(self, folder: Path, queries: Vectors | None) -> None:
        self.vectors.save(folder, queries)
        for part in (self.contexts, self.scopes, self.metadata, self.facts):
            part.save(folder)
        self.lexicon.save(folder / "lexicon")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(
            ContextStore.load(folder),
            VectorSearch.load(folder),
            ScopeFilter.load(folder),
            MetadataFilter.load(folder),
            Lexicon.load(folder / "lexicon"),
            Facts.load(folder),
        )
