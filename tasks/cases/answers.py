"""How far two responses agree: a measure of utility that needs no LLM."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from afterword.encoder import Vectors
from afterword.tasks.retriever.embedder import Embedder

Rows = NDArray[np.int64]

NONE = 0
"""The number of "no such response", which agrees with nothing."""

_LABEL_WORDS = 3
_CANNED_REPEATS = 5
# Thai, Japanese and Chinese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORDS = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_UNSPACED_SENTENCE = re.compile(rf"[{_UNSPACED}]{{13}}|[\u3002\uff01\uff0c\uff1f]")
_FIGURES = re.compile(rf"(?<![^\W{_UNSPACED}])\d(?:[\d.,]*\d)?(?![^\W{_UNSPACED}])")
# Free-text answers agree not at all at the first cosine, and fully at the second.
_UNRELATED, _SAME = 0.5, 0.95


def canonical(text: str) -> str:
    """Drop the case, spacing and surrounding punctuation that do not change an answer."""
    return " ".join(text.casefold().split()).strip(" .!;\"'`*") or text


def is_label(text: str) -> bool:
    return len(text.split()) <= _LABEL_WORDS and len(text) <= 64 and not _UNSPACED_SENTENCE.search(text)


def words(text: str) -> list[str]:
    return _WORDS.findall(text.casefold())


def figures(text: str) -> frozenset[str]:
    return frozenset(_FIGURES.findall(text))


class Answers:
    """The distinct responses of a log, numbered. Labels and canned replies agree only when they are equal."""

    def __init__(self, responses: Sequence[str], embedder: Embedder, *, canned: bool = True) -> None:
        counts = Counter(map(canonical, responses))
        self._numbers = {text: number for number, text in enumerate(counts, start=1)}
        fixed = (is_label(text) or (canned and count >= _CANNED_REPEATS) for text, count in counts.items())
        self._fixed = np.array([True, *fixed])
        seen: dict[frozenset[str], int] = {frozenset(): 0}
        self._figures = np.array([0, *(seen.setdefault(figures(text), len(seen)) for text in counts)])
        self._vectors = np.zeros((len(counts) + 1, 1), dtype=np.float32)
        if not self._fixed.all():
            self._vectors = np.pad(embedder.queries(list(counts)), ((1, 0), (0, 0)))

    def numbers(self, responses: Sequence[str | None]) -> Rows:
        return np.array([self._numbers.get(canonical(text), NONE) if text else NONE for text in responses], dtype=int)

    def agreement(self, left: Rows, right: Rows) -> Vectors:
        """Compare each of `left` with its own row of `right`, from 0 to 1."""
        cosines = np.empty(right.shape, dtype=np.float32)
        for start in range(0, len(left), 1024):
            block = slice(start, start + 1024)
            cosines[block] = np.einsum("ad,abd->ab", self._vectors[left[block]], self._vectors[right[block]])
        return self._graded(left[:, None], right, cosines)

    def table(self, left: Rows, right: Rows) -> Vectors:
        """Compare each of `left` with each of `right`."""
        (rows, row_of), (columns, column_of) = (np.unique(side, return_inverse=True) for side in (left, right))
        distinct = self._graded(rows[:, None], columns[None], self._vectors[rows] @ self._vectors[columns].T)
        return distinct[row_of][:, column_of]

    def _graded(self, left: Rows, right: Rows, cosines: Vectors) -> Vectors:
        graded = np.clip((cosines - _UNRELATED) / (_SAME - _UNRELATED), 0, 1)
        graded[self._fixed[left] & self._fixed[right]] = 0
        # "5 days" and "10 days" embed almost alike.
        own, others = self._figures[left], self._figures[right]
        graded[(own != others) & (own > 0) & (others > 0)] *= 0.25
        graded[(left == right) & (left != NONE)] = 1
        return graded.astype(np.float32)
