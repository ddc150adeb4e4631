"""Train the adapter, so that a query's nearest examples are the ones whose answers suit it."""

import math
from collections.abc import Callable

import numpy as np

from afterword.retrieval.adapter import Adapter
from afterword.retrieval.arrays import Mask
from afterword.retrieval.encoder import Vectors, normalise
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps

_HIDDEN = 512
_BATCH = 1024
_EPOCHS = 30
_MIN_STEPS, _MAX_STEPS = 60, 400
_TEMPERATURE = 0.05
_RATE = 3e-3
_MEAN_DECAY, _SQUARE_DECAY, _WEIGHT_DECAY = 0.9, 0.999, 0.05
_DROPOUT = 0.1
_FLOOR = 0.02


def train_adapter(
    data: EmbeddedSteps, quality: Vectors, worth: Callable[[Vectors], Vectors], *, seed: int = 0
) -> Adapter:
    """Within each batch, raise the expected utility of an example drawn by softmax over its score.

    A step counts by its `quality`, both as a query and as an example, so that wrong answers teach little.
    `worth` turns the agreement of two answers into the utility that measurement gives it.
    """
    rows, random = np.flatnonzero(data.good != NONE), np.random.default_rng(seed)
    width = data.vectors.shape[1]
    down = 0.05 * random.standard_normal((width, _HIDDEN), dtype=np.float32)
    adapter = Adapter(down, np.zeros((_HIDDEN, width), dtype=np.float32))
    optimizers = _AdamW(adapter.down), _AdamW(adapter.up)
    steps = int(np.clip(_EPOCHS * len(rows) / _BATCH, _MIN_STEPS, _MAX_STEPS))
    for step in range(steps):
        batch = random.choice(rows, min(_BATCH, len(rows)), replace=False)
        comparable = data.partitions[batch, None] == data.partitions[batch]
        np.fill_diagonal(comparable, False)
        answers, own = np.unique(data.good[batch], return_inverse=True)
        utility = worth(data.answers.table(answers, answers)).take(own, axis=1).take(own, axis=0)
        vectors = normalise(data.vectors[batch] * (random.random((len(batch), width), dtype=np.float32) > _DROPOUT))
        weights = np.maximum(quality[batch], 1e-4, dtype=np.float32)
        slopes = gradients(adapter, vectors, weights, utility, comparable)
        for optimizer, slope in zip(optimizers, slopes, strict=True):
            optimizer.step(slope, _RATE * (1 + math.cos(math.pi * step / steps)) / 2)
    return adapter


def gradients(
    adapter: Adapter, vectors: Vectors, weights: Vectors, utility: Vectors, comparable: Mask
) -> tuple[Vectors, Vectors]:
    """Of the weighted mean of `-log(expected utility + _FLOOR)`, by `down` and by `up`.

    They are written out because importing torch takes longer than training on a small log.
    """
    hidden = np.maximum(vectors @ adapter.down, 0)
    moved = vectors + hidden @ adapter.up
    lengths = np.maximum(np.linalg.norm(moved, axis=1, keepdims=True), 1e-12)
    adapted = moved / lengths
    # No cosine exceeds 1, so the odds cannot overflow.
    odds = adapted @ (adapted.T / _TEMPERATURE)
    np.exp(odds, out=odds)
    odds *= weights
    odds *= comparable
    totals = np.maximum(odds.sum(axis=1), 1e-20)
    expected = np.einsum("ij,ij->i", odds, utility) / totals
    # Rows that lie a power of two apart are several times slower to transpose.
    by_score = np.empty((len(odds), len(odds) + 16), dtype=odds.dtype)[:, : len(odds)]
    np.subtract(expected[:, None], utility, out=by_score)
    by_score *= odds
    by_score *= (weights / (weights.sum() * _TEMPERATURE * (expected + _FLOOR) * totals))[:, None]
    by_adapted = (by_score + by_score.T) @ adapted
    by_moved = (by_adapted - adapted * np.einsum("ij,ij->i", adapted, by_adapted)[:, None]) / lengths
    return vectors.T @ (by_moved @ adapter.up.T * (hidden > 0)), hidden.T @ by_moved


class _AdamW:
    """Changes `values` in place."""

    def __init__(self, values: Vectors) -> None:
        self._values, self._steps = values, 0
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)

    def step(self, gradient: Vectors, rate: float) -> None:
        self._steps += 1
        self._mean += (1 - _MEAN_DECAY) * (gradient - self._mean)
        self._square += (1 - _SQUARE_DECAY) * (gradient * gradient - self._square)
        spread = np.sqrt(self._square / (1 - _SQUARE_DECAY**self._steps)) + 1e-8
        self._values *= 1 - rate * _WEIGHT_DECAY
        self._values -= rate / (1 - _MEAN_DECAY**self._steps) * self._mean / spread
