"""Predict the shape of a query's answer: its keys and fixed values, the n-grams of its code, or its own words.

A tagger says which words of the query fill which part. A linear model then weighs that, the query's embedding and its
words into the chance of each part. The model holds no text: features are hashes, and parts are column numbers.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from afterword.core.text import WORD
from afterword.retrieval.arrays import Arrays, Rows
from afterword.retrieval.encoder import Vectors

Hashes = NDArray[np.uint32]

OF_THE_QUERY = 3
"""This many of each word's features, the first, also describe the whole query."""
USUAL = 0.75
"""The square of the dimension that `ShapeModel.penalties` adds."""

_WORD = re.compile(rf"{WORD}|[^\w\s]")
_MOST_WORDS = 128
_MOST_CHARACTERS = 2000


@dataclass(frozen=True, eq=False)
class ShapeModel(Arrays):
    """Of one tenant's task."""

    word_features: Hashes
    """Sorted, as are `query_features`."""
    tagger: Vectors
    """A row for each of `word_features`, and a column for each tag."""
    query_features: Hashes
    rarity: Vectors
    query_weights: Vectors
    """A row for each of `query_features`, and a column for each part."""
    weights: Vectors
    """The same for the embedding's dimensions, the tags, and a constant."""
    base_rates: Vectors
    """The share of answers that have each part."""
    shape_starts: Rows
    shape_parts: Rows
    """The parts of each shape that an example has, one shape after another."""
    shape_scales: Vectors
    """What turns each shape's match into units of similarity."""

    def parts(self, text: str, vector: Vectors) -> Vectors:
        """About the chance of each part."""
        features = features_of(words_of(text))
        rows = places(self.word_features, features)
        tags = softmax((self.tagger[rows] * (rows >= 0)[..., None]).sum(axis=1)).max(axis=0)
        rows = np.unique(places(self.query_features, features[:, :OF_THE_QUERY]))
        rarity = self.rarity[rows := rows[rows >= 0]]
        said = rarity / max(float(np.linalg.norm(rarity)), 1e-9) @ self.query_weights[rows]
        return np.asarray(said + np.concatenate([vector, tags, [1]], dtype=np.float32) @ self.weights)

    def penalties(self, text: str, vector: Vectors) -> Vectors:
        """How much worse than the best one each shape matches: by a cosine, around the average answer.

        One more dimension, the same for all, keeps a slight leaning from outweighing the usual shape.
        """
        leaning = self.parts(text, vector) - self.base_rates
        sums = np.diff(np.cumsum(np.append(0, leaning[self.shape_parts]))[self.shape_starts])
        match = (sums - leaning @ self.base_rates + USUAL) * self.shape_scales
        return np.asarray(match.max() - match, dtype=np.float32)


def words_of(text: str) -> list[str]:
    """Never empty."""
    return _WORD.findall(text[:_MOST_CHARACTERS])[:_MOST_WORDS] or [""]


def features_of(words: Sequence[str]) -> Hashes:
    """A row for each word: itself, its neighbours and their looks."""
    keys = ["", "", *(word.casefold() for word in words), "", ""]
    rows = []
    for place, looks in enumerate(map(_looks, words)):
        far_before, before, word, after, far_after = keys[place : place + 5]
        rows.append(
            (
                *(f"word {word}", f"pair {before} {word}", f"start {word[:4]}", f"end {word[-3:]}", "any"),
                *(f"-1 {before}", f"+1 {after}", f"-2 {far_before}", f"+2 {far_after}"),
                *(f"next {word} {after}", f"earlier {far_before} {before}"),
                *(f"looks {looks}", f"-1 looks {before} {looks}", f"+1 looks {looks} {after}"),
            )
        )
    return np.array([[crc32(feature.encode(errors="replace")) for feature in row] for row in rows], dtype=np.uint32)


@lru_cache(maxsize=4096)
def _looks(word: str) -> str:
    """ "Aa" for a name, "0a" for "5pm"."""
    classes = ("0" if c.isdecimal() else "A" if c.isupper() else "a" if c.isalpha() else c for c in word)
    return re.sub(r"(.)\1+", r"\1", "".join(classes))


def places(known: Hashes, features: Hashes) -> Rows:
    """Where each feature is among the sorted `known` ones, which are not empty; -1 if it is not."""
    found = np.minimum(np.searchsorted(known, features), len(known) - 1)
    return np.where(known[found] == features, found, -1)


def softmax(logits: Vectors) -> Vectors:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
