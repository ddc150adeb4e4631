"""Train one task's shape model, and predict each of its answers without having learned from that answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from afterword.retrieval.arrays import Mask, Rows
from afterword.retrieval.encoder import Vectors
from afterword.retrieval.shapes import OF_THE_QUERY, USUAL, Hashes, ShapeModel, places, softmax

_FOLDS = 3
_TAGGER_STEPS, _TAGGER_RATE, _TAGGER_DECAY, _MOMENTUM = 20, 0.3, 0.1, 0.7
_RIDGE = 0.5
_EMBEDDING_SCALE = 0.7
_LEAST_WEIGHT = 0.02
_SHARPNESS = 10


@dataclass(frozen=True)
class TrainingSet:
    """A row for each step, except where it is for each word of their queries."""

    vectors: Vectors
    parts: Vectors
    """1 where its answer has the part."""
    word_starts: Rows
    features: Hashes
    """By word."""
    tags: Rows
    """By word."""
    word_features: Hashes
    query_features: Hashes

    @cached_property
    def step_of_word(self) -> Rows:
        return np.repeat(np.arange(len(self.vectors)), np.diff(self.word_starts, append=len(self.tags)))

    @cached_property
    def words(self) -> Any:
        return _table(places(self.word_features, self.features), len(self.word_features))

    @cached_property
    def bags(self) -> tuple[Vectors, Vectors]:
        """Each query's weighted features, and the weights."""
        found = places(self.query_features, self.features[:, :OF_THE_QUERY])
        bags = np.zeros((len(self.vectors), len(self.query_features) + 1), dtype=np.float32)
        bags[self.step_of_word[:, None], found] = 1
        rarity = np.sqrt(np.log((len(bags) + 1) / np.maximum(bags[:, :-1].sum(axis=0), 1)), dtype=np.float32)
        bags = bags[:, :-1] * rarity
        return bags / np.maximum(np.linalg.norm(bags, axis=1, keepdims=True), 1e-9), rarity


def train(
    data: TrainingSet, weights: Vectors, sure: Mask, shapes: Sequence[Sequence[int]], strength: float
) -> tuple[ShapeModel, Vectors]:
    """Fit, take the weight from the answers that lack a predicted part unless they are `sure`, and fit again.

    `shapes` are the ones to rank, and a full match is worth about `strength` in similarity. Also returns each step's
    chance of each part, as predicted from the other steps.
    """
    if not sure.all():
        missed = likeliest_missing(_regress(data, weights)[1], data.parts)
        weights = weights * np.maximum(expit(_SHARPNESS * (0.5 - missed)), np.where(sure, 1, _LEAST_WEIGHT))
    coefficients, predicted = _regress(data, weights := weights.astype(np.float32))
    width, rates = len(data.query_features), weights @ data.parts / weights.sum()
    coefficients[width : width + data.vectors.shape[1]] *= _EMBEDDING_SCALE
    lengths = np.sqrt([(1 - 2 * rates[list(shape)]).sum() + rates @ rates + USUAL for shape in shapes])
    model = ShapeModel(
        data.word_features,
        _tagger(data, weights),
        data.query_features,
        data.bags[1],
        coefficients[:width],
        coefficients[width:],
        rates,
        np.cumsum([0, *map(len, shapes)]),
        np.array([part for shape in shapes for part in shape], dtype=np.int64),
        (strength / np.median(lengths) / lengths).astype(np.float32),
    )
    return model, predicted


def likeliest_missing(predicted: Vectors, parts: Vectors) -> Vectors:
    """The chance of the likeliest part that each answer lacks. A part that it has but should not may just be rare."""
    return np.asarray((np.clip(predicted, 0, 1) * (1 - parts)).max(axis=1))


def _regress(data: TrainingSet, weights: Vectors) -> tuple[Vectors, Vectors]:
    """Ridge regression, whose predictions with each step left out have a closed form."""
    constant = np.ones((len(weights), 1), dtype=np.float32)
    inputs = np.hstack([data.bags[0], _EMBEDDING_SCALE * data.vectors, _tagged(data, weights), constant])
    scaled = inputs * np.sqrt(weights)[:, None]
    if len(inputs) < inputs.shape[1]:
        solved = np.linalg.solve(scaled @ scaled.T + _RIDGE * np.eye(len(inputs), dtype=np.float32), scaled)
    else:
        solved = scaled @ np.linalg.inv(scaled.T @ scaled + _RIDGE * np.eye(inputs.shape[1], dtype=np.float32))
    coefficients = solved.T @ (data.parts * np.sqrt(weights)[:, None])
    leverage = np.einsum("ij,ij->i", solved, scaled)[:, None]
    return coefficients, data.parts - (data.parts - inputs @ coefficients) / (1 - leverage)


def _tagged(data: TrainingSet, weights: Vectors) -> Vectors:
    """Each tag's highest chance among a query's words, by a tagger that has not seen the query."""
    folds = np.arange(len(weights)) % _FOLDS
    chances = np.empty((len(data.tags), data.tags.max() + 1), dtype=np.float32)
    for fold in range(_FOLDS):
        unseen = np.flatnonzero(folds[data.step_of_word] == fold)
        chances[unseen] = softmax(data.words[unseen] @ _tagger(data, weights * (folds != fold)))
    return np.maximum.reduceat(chances, data.word_starts)


def _tagger(data: TrainingSet, weights: Vectors) -> Vectors:
    """Multinomial logistic regression, by a few steps of AdaGrad."""
    rows = np.flatnonzero(weights[data.step_of_word])
    words, tags, counts = data.words[rows], data.tags[rows], weights[data.step_of_word[rows], None]
    tagger, speed, squares = np.zeros((3, words.shape[1], data.tags.max() + 1), dtype=np.float32)
    for _ in range(_TAGGER_STEPS if data.tags.any() else 0):
        errors = softmax(words @ tagger)
        errors[np.arange(len(tags)), tags] -= 1
        gradient = words.T @ (errors * counts) + _TAGGER_DECAY * tagger
        speed, squares = _MOMENTUM * speed + gradient, squares + gradient**2
        tagger -= _TAGGER_RATE * speed / (np.sqrt(squares) + 1)
    return np.array(tagger)


def _table(columns: Rows, width: int) -> Any:
    known = columns >= 0
    starts = np.cumsum([0, *known.sum(axis=1)])
    return sparse.csr_array((np.ones(known.sum(), np.float32), columns[known], starts), (len(columns), width))
