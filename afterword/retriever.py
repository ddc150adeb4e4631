"""Choose the contexts for a query. Batch measurement and serving both go through here."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from afterword.composer import select
from afterword.contexts import KINDS, Context, Kind
from afterword.index import ContextIndex
from afterword.query import Query
from afterword.settings.layout import Layout

# Asked for beyond the layout's counts, to stand in for contexts that do not fit the token budget.
_SPARES = 2


class Index(Protocol):
    def __len__(self) -> int: ...

    def search(self, query: Query, count: int) -> list[Context]: ...

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Retriever:
    """One index for each kind that has any contexts, and the layout that they are served in."""

    indexes: Mapping[Kind, Index]
    layout: Layout

    def retrieve(self, query: Query) -> list[Context]:
        """Return the contexts that the prompt should carry, best first."""
        found = []
        for kind, index in self.indexes.items():
            if count := getattr(self.layout, f"{kind}s"):
                found += index.search(query, count + _SPARES)
        return select(found, self.layout)

    def save(self, folder: Path) -> None:
        for kind, index in self.indexes.items():
            index.save(folder / f"{kind}s")

    @classmethod
    def load(cls, folder: Path, layout: Layout) -> Self:
        present = [kind for kind in KINDS if (folder / f"{kind}s").exists()]
        return cls({kind: ContextIndex.load(folder / f"{kind}s") for kind in present}, layout)
