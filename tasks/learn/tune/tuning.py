"""Choose the retriever's tunings on the newest steps, which the choices themselves do not learn from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pydantic
from numpy.typing import NDArray

from afterword.core.steps import Key
from afterword.retrieval.adapter import Adapter
from afterword.retrieval.encoder import Vectors
from afterword.settings.batch import TuningSettings
from afterword.tasks.learn.dataset.embedded import EmbeddedSteps
from afterword.tasks.learn.tune.validation import Validation

_STRENGTHS = (0.0, 0.025, 0.05, 0.1)
_RECENCY_DECAYS = (1.0, 0.03, 0.001)
# In standard errors. The best of a dozen mixes often leads by one through chance alone.
_CLEAR_LEAD = 2
_LEAST_FOR_A_TASK = 30
_LEAST_FOR_NETWORK = 200

Grades = NDArray[np.float64]


@pydantic.dataclasses.dataclass(frozen=True, config=pydantic.ConfigDict(serialize_by_alias=True))
class Mix:
    """One task's tuning. An example's bias is `strength` times the logarithm of its quality."""

    strength: float = 0.05
    recency_decay: float = pydantic.Field(default=1.0, alias="hindsight")
    """The weight of the oldest outcome beside the newest. The view `versions` shows it under its alias."""


@dataclass(frozen=True)
class Tuning:
    mixes: Mapping[str, Mix] = field(default_factory=lambda: {"": Mix()})
    """By task; "" stands for every task without one of its own."""
    network: bool = False
    rewriting: bool = False
    trained_on: int = 0
    """The number of steps in the log when the network was last trained or turned down."""
    trained_until: float = 0.0
    """The time of the newest of them."""
    validated_on: int = 0
    plain: float | None = None
    """How well the examples retrieved by similarity alone agreed with the validation steps."""
    tuned: float | None = None

    def mix(self, task: str | None) -> Mix:
        return self.mixes.get(task or "", self.mixes[""])

    def quality_and_bias(self, data: EmbeddedSteps, quality_at: Callable[[float], Vectors]) -> tuple[Vectors, Vectors]:
        mixes = [self.mix(step.asker.task) for step in data.steps]
        decays = np.array([mix.recency_decay for mix in mixes])
        quality = np.ones(len(data), dtype=np.float32)
        for recency_decay in set(decays.tolist()):
            quality = np.where(decays == recency_decay, quality_at(recency_decay), quality)
        return quality, np.array([mix.strength for mix in mixes], dtype=np.float32) * np.log(quality)


def default_tuning(allowed: TuningSettings) -> Tuning:
    return Tuning({"": Mix() if allowed.bias else Mix(strength=0.0)})


def choose_tuning(
    validation: Validation,
    allowed: TuningSettings,
    quality_at: Callable[[float], Vectors],
    train: Callable[[Vectors], Adapter | None],
    rewrites: Mapping[Key, Vectors],
    *,
    has_network: bool = False,
) -> tuple[Tuning, Adapter | None]:
    """`quality_at` and `train` work on `validation.pool`. Each tuning stays only where it does better than without.

    Noisy ratings hide much of a network's gain, so where the serving version `has_network`, only a clear loss ends it.
    """
    adapter = None
    plain = validation.shortlist(None, {})
    tuning, grades = _best_mixes(validation, plain.grades, allowed, quality_at)
    trainable = allowed.network and len(validation.pool) >= _LEAST_FOR_NETWORK
    if trainable and (trained := train(tuning.quality_and_bias(validation.pool, quality_at)[0])):
        rival, its_grades = _best_mixes(validation, validation.shortlist(trained, {}).grades, allowed, quality_at)
        if not _leads(grades, its_grades) if has_network else its_grades.mean() > grades.mean():
            tuning, grades, adapter = replace(rival, network=True), its_grades, trained
    if rewrites:
        bias = tuning.quality_and_bias(validation.pool, quality_at)[1]
        its_grades = validation.shortlist(adapter, rewrites).grades(bias)
        if its_grades.mean() > grades.mean():
            tuning, grades = replace(tuning, rewriting=True), its_grades
    similarity_alone = float(plain.grades(np.zeros(len(validation.pool), dtype=np.float32)).mean())
    return replace(tuning, validated_on=len(grades), plain=similarity_alone, tuned=float(grades.mean())), adapter


def _best_mixes(
    validation: Validation,
    graded: Callable[[Vectors], Grades],
    allowed: TuningSettings,
    quality_at: Callable[[float], Vectors],
) -> tuple[Tuning, Grades]:
    mixes = [Mix(*values) for values in product(_STRENGTHS, _RECENCY_DECAYS)] if allowed.bias else [Mix(strength=0.0)]
    table = {mix: graded(np.log(quality_at(mix.recency_decay)) * np.float32(mix.strength)) for mix in mixes}
    chosen = {"": _best(table, default_tuning(allowed).mix(None))}
    grades = table[chosen[""]].copy()
    tasks = np.array([step.asker.task or "" for step in validation.held_out.steps])
    for task in sorted(set(tasks.tolist()) - {""}):
        if _LEAST_FOR_A_TASK <= (own := tasks == task).sum() < len(tasks):
            chosen[task] = _best({mix: column[own] for mix, column in table.items()}, chosen[""])
            grades[own] = table[chosen[task]][own]
    return Tuning(chosen), grades


def _best(table: Mapping[Mix, Grades], usual: Mix) -> Mix:
    """Keep the usual mix unless another leads it clearly, or similarity alone beats it."""
    best = max(table, key=lambda mix: table[mix].mean())
    if _leads(table[best], table[usual]):
        return best
    if table[usual].mean() >= table[Mix(strength=0.0)].mean():
        return usual
    return max((mix for mix in table if mix.recency_decay == 1), key=lambda mix: table[mix].mean())


def _leads(grades: Grades, others: Grades) -> bool:
    lead = grades - others
    return bool(lead.mean() > _CLEAR_LEAD * lead.std() / np.sqrt(len(lead)))
