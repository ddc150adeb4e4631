"""How far two responses agree: a measure of utility that needs no LLM."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from afterword.encoder import Vectors
from afterword.tasks.cases.particulars import particulars
from afterword.tasks.embedding.embedder import Embedder
from afterword.text import UNSPACED

Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]

NONE = 0
"""The number of "no such response", which agrees with nothing."""

_LABEL_WORDS = 3
_CANNED_REPEATS = 5
_WORDS = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_UNSPACED_SENTENCE = re.compile(rf"[{UNSPACED}]{{13}}|[\u3002\uff01\uff0c\uff1f]")
# Free-text answers agree not at all at the first cosine, and fully at the second.
_UNRELATED, _SAME = 0.5, 0.95
_REWORDED = 0.75


def canonical(text: str) -> str:
    """Drop the case, spacing and surrounding punctuation that do not change an answer."""
    return " ".join(text.casefold().split()).strip(" .!;\"'`*") or text


def is_label(text: str) -> bool:
    return len(text.split()) <= _LABEL_WORDS and len(text) <= 64 and not _UNSPACED_SENTENCE.search(text)


def words(text: str) -> list[str]:
    return _WORDS.findall(text.casefold())


class Answers:
    """The distinct responses of a log, numbered. Labels and canned replies agree only when they are equal."""

    def __init__(self, responses: Sequence[str], embedder: Embedder, *, canned: bool = True) -> None:
        counts = Counter(map(canonical, responses))
        self._numbers = {text: number for number, text in enumerate(counts, start=1)}
        fixed = (is_label(text) or (canned and count >= _CANNED_REPEATS) for text, count in counts.items())
        self._fixed = np.array([True, *fixed])
        # One column for each of the particulars, numbered; 0 where an answer has none.
        seen: dict[Hashable, int] = {frozenset(): 0, "": 0, False: 0}
        self._particulars = np.array([[seen.setdefault(x, len(seen)) for x in particulars(t)] for t in ("", *counts)]).T
        self._vectors = np.zeros((len(counts) + 1, 1), dtype=np.float32)
        if not self._fixed.all():
            self._vectors = np.pad(embedder.queries(list(counts)), ((1, 0), (0, 0)))

    def numbers(self, responses: Sequence[str | None]) -> Rows:
        return np.array([self._numbers.get(canonical(text), NONE) if text else NONE for text in responses], dtype=int)

    def is_fixed(self, number: int) -> bool:
        return number != NONE and bool(self._fixed[number])

    def grouped(self, wrong: Rows, right: Rows) -> Rows:
        """For each answer, the one that stands for it: itself, or one of these of which it is another wording.

        `wrong` and `right` are the two sides of corrections, and neither stands for an answer of the other.
        """
        groups, leaders = np.arange(len(self._fixed)), []
        if self._fixed.all():
            return groups
        for side in (np.unique(wrong), np.setdiff1d(right, wrong)):
            alike, taken = self._likeness(side, side) >= _REWORDED, np.zeros(len(side), dtype=bool)
            for place in np.argsort(-alike.sum(axis=1), kind="stable").tolist():
                if not taken[place]:
                    groups[side[alike[place] & ~taken]] = side[place]
                    taken |= alike[place]
                    leaders.append(side[place])
        others = np.setdiff1d(np.arange(1, len(groups)), [*wrong, *right])
        for start in range(0, len(others) if leaders else 0, 4096):
            block = others[start : start + 4096]
            agreement = self._likeness(block, np.array(leaders))
            nearest = np.array(leaders)[agreement.argmax(axis=1)]
            groups[block] = np.where(agreement.max(axis=1) >= _REWORDED, nearest, block)
        return groups

    def _likeness(self, left: Rows, right: Rows) -> Vectors:
        """An answer without the other's figures may spell out different ones, so it is no wording of it."""
        facts = self._particulars[0]
        return np.where(facts[left, None] == facts[right], self.table(left, right), 0)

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
        graded[self._conflict(left, right)] *= 0.25
        graded[(left == right) & (left != NONE)] = 1
        return graded.astype(np.float32)

    def _conflict(self, left: Rows, right: Rows) -> NDArray[np.bool_]:
        """An answer that says "5 days" embeds almost like one with "10 days", and "you can" like "you cannot"."""
        facts, units, verdicts, claims, negated = self._particulars
        conflict = (claims[left] == claims[right]) & (claims[left] > 0) & (negated[left] != negated[right])
        for stated in (facts, units, verdicts):
            conflict |= (stated[left] != stated[right]) & (stated[left] > 0) & (stated[right] > 0)
        return np.asarray(conflict)
