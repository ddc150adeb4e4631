"""The chunks and everything that is known of them before any outcome. A document's chunks are adjacent rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from afterword.core.contexts import Context
from afterword.core.text import estimate_tokens
from afterword.retrieval.arrays import Arrays, Rows, Scores
from afterword.retrieval.chunks import label
from afterword.retrieval.context_store import ContextStore
from afterword.retrieval.documents.bm25 import Bm25Index
from afterword.retrieval.documents.filters import MetadataFilter
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.query import Query
from afterword.retrieval.scopes import ScopeFilter, Selection
from afterword.retrieval.vectors import VectorSearch

# Neighbours are only white space apart. A wider gap is a chunk that was withdrawn.
_WIDEST_GAP = 16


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
    bm25: Bm25Index
    facts: Facts

    @classmethod
    def build(
        cls,
        chunks: Sequence[Context],
        vectors: Vectors,
        *,
        sizes: Sequence[int],
        metadata: MetadataFilter,
        priors: Scores,
        background: Scores,
    ) -> Self:
        """`sizes` says how many chunks each document has."""
        bm25 = Bm25Index.build([label(chunk.details) for chunk in chunks], [chunk.text for chunk in chunks])
        documents, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes], dtype=np.int32)
        facts = Facts(documents, starts, bm25.label_idf(), priors, background)
        scopes = ScopeFilter.build(chunk.scope for chunk in chunks)
        return cls(ContextStore.build(chunks), VectorSearch.build(vectors), scopes, metadata, bm25, facts)

    def admitted(self, query: Query) -> Selection:
        selection = self.scopes.admitted(query.scope)
        return (
            selection.narrowed(self.metadata.matching(query.where)[self.facts.documents]) if query.where else selection
        )

    def closeness(self, cosines: Scores) -> Scores:
        """Rescale so that unrelated texts have 0, whichever the encoder."""
        rescaled: Scores = (cosines - self.facts.background) / (1 - self.facts.background)
        return rescaled

    def section_around(self, row: int, tokens: int, allowed: Callable[[int, Context], bool]) -> tuple[Context, range]:
        """Add neighbours from the chunk's section, after and before it in turn, up to `tokens`. Offsets stay true."""
        store = self.contexts
        passage, first, last = store[row], row, row
        while True:
            before = first, last
            for step in (1, -1):
                beside = last + 1 if step > 0 else first - 1
                if 0 <= beside < len(store) and allowed(beside, neighbour := store[beside]):
                    grown = _joined(passage, *(passage, neighbour)[::step])
                    if grown and estimate_tokens(grown.text) <= tokens:
                        passage, first, last = grown, min(first, beside), max(last, beside)
            if (first, last) == before:
                return passage, range(first, last + 1)

    def save(self, folder: Path, queries: Vectors | None) -> None:
        self.vectors.save(folder, queries)
        for part in (self.contexts, self.scopes, self.metadata, self.facts):
            part.save(folder)
        self.bm25.save(folder / "lexicon")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(
            ContextStore.load(folder),
            VectorSearch.load(folder),
            ScopeFilter.load(folder),
            MetadataFilter.load(folder),
            Bm25Index.load(folder / "lexicon"),
            Facts.load(folder),
        )


def _joined(found: Context, left: Context, right: Context) -> Context | None:
    gap = right.details["start"] - left.details["end"]
    same = (left.scope, left.sources, left.details["section"]) == (right.scope, right.sources, right.details["section"])
    if not same or not 0 <= gap <= _WIDEST_GAP or left.details["page"] != right.details["page"]:
        return None
    details = {**found.details, "start": left.details["start"], "end": right.details["end"]}
    return replace(found, text=left.text + "\n" * gap + right.text, details=details)
