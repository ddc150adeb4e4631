"""Which documents link to which, and how central that makes each."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote, urljoin

import numpy as np

from afterword.retrieval.documents.arrays import Scores
from afterword.tasks.documents.chunking import Document

_LINK = re.compile(r"\]\(<?([^\s()<>]+)|^\[[^\]\n]+\]: +<?([^\s<>]+)|\[\[([^\[\]|#\n]+)", re.MULTILINE)
_DAMPING = 0.85
_ROUNDS = 30


class Links:
    """A link leads only to a document of the same tenant, or to a shared one."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._documents = documents
        self._numbers = {
            (document.scope.tenant, _address(name)): number
            for field in ("title", "source", "id")
            for number, document in enumerate(documents)
            if (name := getattr(document, field))
        }

    def from_text(self, number: int, text: str) -> set[int]:
        """The documents that a part of this one links to. Links that its parser set aside count for every part."""
        document = self._documents[number]
        stated = document.metadata.get("links")
        written = ["".join(groups) for groups in _LINK.findall(text)] + (stated if isinstance(stated, list) else [])
        return {target for link in written if (target := self._resolve(document, str(link))) is not None} - {number}

    def centrality(self) -> Scores:
        """PageRank on a log scale: 0 for a document that nothing links to, 1 for the most central."""
        size = len(self._documents)
        edges = [(n, target) for n, each in enumerate(self._documents) for target in self.from_text(n, each.text)]
        if not edges:
            return np.zeros(size, dtype=np.float32)
        sources, targets = np.array(sorted(edges)).T
        shares, ranks = _DAMPING / np.bincount(sources)[sources], np.ones(size)
        for _ in range(_ROUNDS):
            ranks[:] = 1 + np.bincount(targets, ranks[sources] * shares, minlength=size)
        scaled: Scores = (np.log(ranks) / np.log(ranks.max())).astype(np.float32)
        return scaled

    def _resolve(self, document: Document, link: str) -> int | None:
        keys = ((tenant, place) for place in _places(document, link) for tenant in (document.scope.tenant, None))
        return next((self._numbers[key] for key in keys if key in self._numbers), None)


def _places(document: Document, link: str) -> Iterator[str]:
    for base in filter(None, (document.id, document.source)):
        try:
            yield _address(urljoin(base, link))
        except ValueError:
            continue
    yield _address(link)


def _address(name: str) -> str:
    return posixpath.normpath(unquote(name.partition("#")[0]).strip().replace("\\", "/")).casefold()
