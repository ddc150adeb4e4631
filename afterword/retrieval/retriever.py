"""Choose the contexts for a query. Batch measurement and serving both go through here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

from afterword.core.contexts import KINDS, Context, Kind
from afterword.retrieval.composer import select
from afterword.retrieval.decoding.store import StateStore
from afterword.retrieval.encoder import Embed, Vectors
from afterword.retrieval.index import RANKING_FILE, WRITER_FILE, ContextIndex
from afterword.retrieval.query import Query
from afterword.settings.layout import Layout

# Asked for beyond the layout's counts, to stand in for contexts that do not fit the token budget.
_SPARES = 2
_STATES = "decoding"


class Index(Protocol):
    def __len__(self) -> int: ...

    def search(self, query: Query, count: int) -> list[Context]: ...

    def save(self, folder: Path, queries: Vectors | None = None) -> None:
        """`queries` are embedded queries from the log, on which a large index checks its recall."""


@dataclass(frozen=True)
class Retriever:
    """One index for each kind that has any contexts, and the layout that they are served in."""

    indexes: Mapping[Kind, Index]
    layout: Layout
    states: StateStore | None = None
    """Those of the examples, for guided decoding."""

    def retrieve(self, query: Query) -> list[Context]:
        """Return the contexts that the prompt should carry, best first."""
        return select([context for kind in self.indexes for context in self.candidates(query, kind)], self.layout)

    def candidates(self, query: Query, kind: Kind, *, more: int = 0) -> list[Context]:
        """Return the best of one kind, a few more than the layout has places for."""
        count = getattr(self.layout, f"{kind}s")
        if not count or kind not in self.indexes:
            return []
        count += _SPARES + more + query.more
        found = self.indexes[kind].search(query, count)
        if kind == "instruction" and query.state is not None:
            # One that a person wrote is keyed by the queries that they gave, and not by any state.
            by_query = self.indexes[kind].search(replace(query, state=None), count)
            found = [c for c in found if c.sources] + [c for c in by_query if not c.sources]
        return found

    def without_calls(self) -> Self:
        """The same retriever, except that it asks no model to rewrite queries."""
        return replace(self, indexes={kind: _without_calls(index) for kind, index in self.indexes.items()})

    def save(self, folder: Path, queries: Vectors | None = None) -> None:
        for kind, index in self.indexes.items():
            index.save(folder / f"{kind}s", queries)
        if self.states:
            self.states.save(folder / _STATES)

    @classmethod
    def load(cls, folder: Path, layout: Layout, embed: Embed) -> Self:
        """`embed` embeds the other wordings of a query, where documents are searched with several."""
        present = {kind: folder / f"{kind}s" for kind in KINDS if (folder / f"{kind}s").exists()}
        states = StateStore.load(folder / _STATES) if (folder / _STATES).exists() else None
        return cls({kind: _load_index(path, embed) for kind, path in present.items()}, layout, states)


def _load_index(folder: Path, embed: Embed) -> Index:
    """Most artifacts have neither documents nor rewriting, and load faster without their code."""
    if (folder / RANKING_FILE).exists():
        from afterword.retrieval.documents.index import DocumentIndex

        return DocumentIndex.load(folder, embed)
    if (folder / WRITER_FILE).exists():
        from afterword.retrieval.rewriting import RewritingIndex

        return RewritingIndex.open(folder, embed)
    return ContextIndex.load(folder)


def _without_calls(index: Index) -> Index:
    return index.without_calls() if hasattr(index, "without_calls") else index
