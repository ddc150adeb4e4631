"""Learn how much each ranking signal counts, from the questions whose answering chunk is known."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from afterword.core.hashing import digest
from afterword.retrieval.documents.arrays import Scores
from afterword.retrieval.documents.signals import SIGNALS
from afterword.retrieval.scopes import Rows
from afterword.settings.documents import Signal
from afterword.tasks.documents.evidence import Examiner
from afterword.tasks.documents.lessons import Lesson
from afterword.tasks.documents.memory import remembered
from afterword.tasks.documents.trust import weighed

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
class _Contest:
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


def learn_fusion(examiner: Examiner, lessons: Sequence[Lesson]) -> Fusion | None:
    """None with too few questions to tell."""
    contest, index = _contest(examiner, lessons), examiner.index
    if contest is None:
        return None
    start = index.weights.astype(float)
    bounds = [
        _bounds(name, weight, name in index.settings.weights) for name, weight in zip(SIGNALS, start, strict=True)
    ]
    before, after = contest.reciprocal_ranks(start), np.zeros(len(contest.folds))
    for fold in range(_FOLDS):
        aside = contest.folds == fold
        after[aside] = contest.reciprocal_ranks(_fitted(contest, ~aside, start, bounds))[aside]
    weights = {}
    if after.mean() > before.mean():
        weights = dict(zip(SIGNALS, _fitted(contest, contest.folds >= 0, start, bounds).round(4).tolist(), strict=True))
    return Fusion(len(before), float(before.mean()), float(after.mean()), weights)


def _contest(examiner: Examiner, lessons: Sequence[Lesson]) -> _Contest | None:
    """Each question is searched with the experience of the other folds alone, as a new question would be."""
    chosen, said = set[int](), Counter[tuple[str | None, str]]()
    heard = {v.lesson.step.key for v in weighed(lessons) if v.shared and v.row in v.lesson.answering}
    for number in reversed(range(len(lessons))):
        step = lessons[number].step
        if step.key in heard and len(chosen) < _MOST:
            said[step.asker.tenant, step.voter] += 1
            if said[step.asker.tenant, step.voter] <= _MOST_FROM_ONE_VOTER:
                chosen.add(number)
    if len(chosen) < _FEWEST:
        return None
    folds = [int(digest(lesson.step.session), 16) % _FOLDS for lesson in lessons]
    entries = []
    for fold in range(_FOLDS):
        others = [lesson for lesson, own in zip(lessons, folds, strict=True) if own != fold]
        index = replace(examiner.index, experience=remembered(examiner.index.collection, others))
        for lesson in (lessons[number] for number in sorted(chosen) if folds[number] == fold):
            search = index.searching(examiner.query(lesson.step, lesson.vector))
            found = search.described(search.found(1))
            if (answers := np.isin(found.rows, lesson.answering)).any():
                entries.append((found.signals, answers, fold))
    if len(entries) < _FEWEST:
        return None
    signals, flags, kept = zip(*entries, strict=True)
    sizes = [len(each) for each in flags]
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return _Contest(np.concatenate(signals), np.concatenate(flags), np.cumsum([0, *sizes[:-1]]), owners, np.array(kept))


def _bounds(name: Signal, start: float, fixed: bool) -> tuple[float, float]:
    if fixed:
        return start, start
    return -1 if name in _SIGNED else start / 2 * (name in _PROTECTED), 1


def _fitted(
    contest: _Contest, counted: NDArray[np.bool_], start: Weights, bounds: Sequence[tuple[float, float]]
) -> Weights:
    from scipy.optimize import minimize

    pull = (_SHARPNESS / _LEEWAY) ** 2

    def objective(weights: Weights) -> tuple[float, Weights]:
        loss, gradient = contest.loss(weights, counted)
        return loss + pull * float(((weights - start) ** 2).sum()) / 2, gradient + pull * (weights - start)

    return np.asarray(minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6).x)
