"""Learn how much each ranking signal counts, from the questions whose answering chunk is known."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from afterword.core.hashing import digest
from afterword.retrieval.arrays import Rows, Scores
from afterword.retrieval.documents.index import DocumentIndex
from afterword.retrieval.documents.ranking import SIGNALS
from afterword.settings.documents import Signal
from afterword.tasks.documents.attribution import Attribution
from afterword.tasks.documents.feedback import build_feedback, weigh_verdicts

_FOLDS = 5
_FEWEST, _MOST = 30, 2000
_MOST_FROM_ONE_VOTER = 3
# Turns scores into logits, and says by how many logits a weight is expected to differ from its default.
_SHARPNESS, _LEEWAY = 22.0, 1.5
# Whatever the data say, these keep half their default: a chunk that misleads must sink.
_PROTECTED = ("dense", "recency", "authority", "utility", "precedent", "familiarity")
_SIGNED = ("title", "document", "distinctive", "opening", "length")

Weights = NDArray[np.floating]


@dataclass(frozen=True)
class Fusion:
    """`before` and `after` are the mean reciprocal rank of the answering chunk, on questions left out of the fit."""

    questions: int
    before: float
    after: float
    weights: dict[Signal, float]
    """Empty where the defaults did better."""


@dataclass(frozen=True)
class _TrainingSet:
    """The candidates of many questions, one question after another."""

    signals: Scores
    answers: NDArray[np.bool_]
    starts: Rows
    owners: Rows
    folds: Rows

    def reciprocal_ranks(self, weights: Weights) -> Weights:
        scores = self.signals @ weights
        best = np.maximum.reduceat(np.where(self.answers, scores, -np.inf), self.starts)
        ranks: Weights = 1 / (1 + np.bincount(self.owners, ~self.answers & (scores >= best[self.owners])))
        return ranks

    def loss(self, weights: Weights, counted: NDArray[np.bool_]) -> tuple[float, Weights]:
        """The cross-entropy of the answering chunks in a softmax over each question's candidates, and its gradient."""
        logits = _SHARPNESS * (self.signals @ weights)
        logits -= np.maximum.reduceat(logits, self.starts)[self.owners]
        log_chances = logits - np.log(np.add.reduceat(np.exp(logits), self.starts))[self.owners]
        wanted, mask = self.answers / np.bincount(self.owners, self.answers)[self.owners], counted[self.owners]
        gradient = _SHARPNESS * (mask * (np.exp(log_chances) - wanted)) @ self.signals
        return float(-(mask * wanted) @ log_chances), gradient


def learn_fusion(index: DocumentIndex, attributions: Sequence[Attribution]) -> Fusion | None:
    """None with too few questions to tell."""
    data = _training_set(index, attributions)
    if data is None:
        return None
    start = index.weights.astype(float)
    bounds = [
        _bounds(name, weight, name in index.settings.weights) for name, weight in zip(SIGNALS, start, strict=True)
    ]
    before, after = data.reciprocal_ranks(start), np.zeros(len(data.folds))
    for fold in range(_FOLDS):
        aside = data.folds == fold
        after[aside] = data.reciprocal_ranks(_fitted(data, ~aside, start, bounds))[aside]
    weights = {}
    if after.mean() > before.mean():
        weights = dict(zip(SIGNALS, _fitted(data, data.folds >= 0, start, bounds).round(4).tolist(), strict=True))
    return Fusion(len(before), float(before.mean()), float(after.mean()), weights)


def _training_set(index: DocumentIndex, attributions: Sequence[Attribution]) -> _TrainingSet | None:
    """Each question is searched with the feedback of the other folds alone, as a new question would be."""
    chosen, said = set[int](), Counter[tuple[str | None, str]]()
    heard = {v.step.key for v in weigh_verdicts(attributions) if v.shared and v.row in v.attribution.answering}
    for number in reversed(range(len(attributions))):
        step = attributions[number].step
        if step.key in heard and len(chosen) < _MOST:
            said[step.asker.tenant, step.voter] += 1
            if said[step.asker.tenant, step.voter] <= _MOST_FROM_ONE_VOTER:
                chosen.add(number)
    if len(chosen) < _FEWEST:
        return None
    folds = [int(digest(attribution.step.session), 16) % _FOLDS for attribution in attributions]
    entries = []
    for fold in range(_FOLDS):
        others = [attribution for attribution, own in zip(attributions, folds, strict=True) if own != fold]
        tuned = replace(index, feedback=build_feedback(index.collection, others))
        for attribution in (attributions[number] for number in sorted(chosen) if folds[number] == fold):
            search = tuned.prepare(attribution.query)
            found = search.describe(search.gather(1))
            if (answers := np.isin(found.rows, attribution.answering)).any():
                entries.append((found.signals, answers, fold))
    if len(entries) < _FEWEST:
        return None
    signals, flags, kept = zip(*entries, strict=True)
    sizes = [len(each) for each in flags]
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return _TrainingSet(
        np.concatenate(signals), np.concatenate(flags), np.cumsum([0, *sizes[:-1]]), owners, np.array(kept)
    )


def _bounds(name: Signal, start: float, fixed: bool) -> tuple[float, float]:
    if fixed:
        return start, start
    return -1 if name in _SIGNED else start / 2 * (name in _PROTECTED), 1


def _fitted(
    data: _TrainingSet, counted: NDArray[np.bool_], start: Weights, bounds: Sequence[tuple[float, float]]
) -> Weights:
    from scipy.optimize import minimize

    pull = (_SHARPNESS / _LEEWAY) ** 2

    def objective(weights: Weights) -> tuple[float, Weights]:
        loss, gradient = data.loss(weights, counted)
        return loss + pull * float(((weights - start) ** 2).sum()) / 2, gradient + pull * (weights - start)

    return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x)
