"""Connect documents by their links, and chunks by the names that they share, for centrality and multi-hop search."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any
from urllib.parse import unquote, urljoin

import numpy as np

from afterword.core.contexts import Context
from afterword.retrieval.arrays import Rows, Scores
from afterword.retrieval.documents.graph import Graph
from afterword.retrieval.documents.terms import terms
from afterword.tasks.documents.chunking import Document

_LINK = re.compile(r"\]\(<?([^\s()<>]+)|^\[[^\]\n]+\]: +<?([^\s<>]+)|\[\[([^\[\]|#\n]+)", re.MULTILINE)
_PAGERANK_DAMPING = 0.85
_PAGERANK_ROUNDS = 30

_CAPITALISED = r"[A-Z\u00c0-\u00de\u0100-\u017f\u0391-\u03a9\u0410-\u042f][\w'\u2019-]*"
_NAME = re.compile(rf"\b{_CAPITALISED}(?: (?:(?:of|the|de|la|van|von|and) ){{0,2}}{_CAPITALISED})*")
_QUALIFIER = re.compile(r" *[(,].*")
_LONGEST_NAME = 6
# A name in more chunks than this says too little about any of them.
_MOST_TARGETS = 40
_SHARED_NAME = 0.6

Name = tuple[str, ...]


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
        shares, ranks = _PAGERANK_DAMPING / np.bincount(sources)[sources], np.ones(size)
        for _ in range(_PAGERANK_ROUNDS):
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


def build_graph(chunks: Sequence[Context], documents: Rows, links: Links) -> Graph:
    """A mention leads most strongly to the document that it links to or is the title of, then to other mentions."""
    titles = [tuple(terms(_QUALIFIER.sub("", chunk.details["title"] or ""))) for chunk in chunks]
    known, common = set(titles), _lower_case_terms(chunks)
    names = [_names(chunk.text, known, common) | ({title} - {()}) for chunk, title in zip(chunks, titles, strict=True)]
    targets: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for row, chunk in enumerate(chunks):
        targets["link", int(documents[row])].append(row)
        targets["title", chunk.scope.tenant, titles[row]].append(row)
        for name in sorted(names[row]):
            targets["name", chunk.scope.tenant, name].append(row)
    useful = {node: rows for node, rows in targets.items() if len(rows) <= _MOST_TARGETS or node[0] != "name"}
    numbers = {node: number for number, node in enumerate(useful)}
    mentions = []
    for row, chunk in enumerate(chunks):
        tenants = {chunk.scope.tenant, None}
        named = ((kind, tenant, name) for kind in ("title", "name") for tenant in tenants for name in names[row])
        linked = (("link", target) for target in links.from_text(int(documents[row]), chunk.text))
        mentions.append(sorted(numbers[node] for node in chain(named, linked) if node in numbers))
    strengths = [_strength(node[0], len(rows)) for node, rows in useful.items()]
    return Graph(
        *_packed(mentions),
        *_packed(list(useful.values())),
        np.repeat(strengths, [len(rows) for rows in useful.values()]).astype(np.float32),
    )


def _lower_case_terms(chunks: Sequence[Context]) -> set[str]:
    return set(terms(" ".join({word for chunk in chunks for word in re.findall(r"\b[a-z]+\b", chunk.text)})))


def _names(text: str, titles: set[Name], common: set[str]) -> set[Name]:
    """Runs of capitalised words, and the titles within them. An ordinary word is no name by itself."""
    names = set()
    for written in set(_NAME.findall(text)):
        run = tuple(terms(written))
        parts = (run[start : start + size] for start in range(len(run)) for size in range(1, _LONGEST_NAME + 1))
        names |= {part for part in parts if part in titles and (len(part) > 1 or part == run or part[0] not in common)}
        if len(run) > 1 or (run and run[0] not in common):
            names.add(run)
    return names


def _strength(kind: str, targets: int) -> float:
    rarity = 1 / (1 + math.log(max(targets / 2, 1)) / 2)
    return 1.0 if kind == "link" else rarity * (_SHARED_NAME if kind == "name" else 1)


def _packed(lists: Sequence[Sequence[int]]) -> tuple[Rows, Rows]:
    return np.cumsum([0, *map(len, lists)]), np.fromiter(chain.from_iterable(lists), dtype=np.int64)
