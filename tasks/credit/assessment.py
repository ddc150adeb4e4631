"""Decide what a KPI's rows can support, and work out its credits and rewards accordingly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from afterword.settings.batch import KpiSettings
from afterword.tasks.credit.calibration import calibrate
from afterword.tasks.credit.cohorts import CohortDecomposition
from afterword.tasks.credit.decompose import Decomposition
from afterword.tasks.credit.features import Features
from afterword.tasks.credit.linking import Kpi
from afterword.tasks.credit.panel import Attribution, Floats, Panel
from afterword.tasks.credit.permutation import Verdict
from afterword.tasks.credit.splits import split_by_rule
from afterword.tasks.credit.spool import Spool
from afterword.tasks.models.embedder import Embedder

Status = Literal["explained", "unexplained", "fallback", "fixed_rule", "too_few", "constant", "no_rows", "undeclared"]
Model = Decomposition | CohortDecomposition
Fit = tuple[Verdict, Attribution]
"""The attribution is in the standard units of `standardise`."""

FEWEST_FOR_A_RULE = 5
FEWEST_TO_DECOMPOSE = {"session": 40, "user": 40, "system": 28}
# The most confidence that a reward from a KPI can have.
_DECOMPOSED, _COHORT, _RULE = 0.7, 0.4, 0.3
_TAIL = 0.02


@dataclass(frozen=True)
class Assessment:
    """Rewards and confidences are per turn; a confidence of 0 is no reward."""

    status: Status
    method: str | None = None
    attribution: Attribution | None = None
    verdict: Verdict | None = None
    rewards: Floats | None = None
    confidences: Floats | None = None


def assess(kpi: Kpi, fit: Callable[[Panel], Fit]) -> Assessment:
    settings, panel = kpi.settings, kpi.panel
    if settings is None:
        return Assessment("undeclared")
    if kpi.rows is None:
        return Assessment("no_rows")
    if panel is None or panel.observations < FEWEST_FOR_A_RULE:
        return Assessment("too_few")
    if np.allclose(panel.values / 2, panel.values[0] / 2, rtol=1e-12, atol=0):
        return Assessment("constant")
    if settings.method != "decomposition":
        return _by_rule("fixed_rule", settings.method, panel, settings)
    if panel.observations < FEWEST_TO_DECOMPOSE[panel.grain]:
        # Copying one number to a whole day's interactions would say nothing about any of them.
        if settings.fallback == "none" or panel.grain == "system":
            return Assessment("too_few")
        return _by_rule("fallback", settings.fallback, panel, settings)
    (verdict, attribution), (_, level, scale) = fit(panel), standardise(panel.values)
    in_units = attribution.in_units(level, scale)
    if not verdict.passed:
        return Assessment("unexplained", "decomposition", in_units, verdict)
    ceiling = _COHORT if panel.grain == "system" else _DECOMPOSED
    return Assessment("explained", "decomposition", in_units, verdict, *_rewards(attribution, settings, ceiling))


def build_model(panel: Panel, embedder: Embedder, turns: Spool) -> Model:
    features = Features(embedder, turns.sample(panel.cells >= 0))
    return (CohortDecomposition if panel.grain == "system" else Decomposition)(panel, features, turns)


def standardise(values: Floats) -> tuple[Floats, float, float]:
    """Return the values in standard units, and their mean and spread. One huge order must not set every credit."""
    largest = float(np.abs(values).max())
    kept = values / largest
    low, high = np.quantile(kept, [_TAIL, 1 - _TAIL], method="nearest")
    if high > low:
        kept = np.clip(kept, low - (high - low) / 2, high + (high - low) / 2)
    return (kept - kept.mean()) / kept.std(), float(kept.mean()) * largest, float(kept.std()) * largest


def _by_rule(status: Status, rule: str, panel: Panel, settings: KpiSettings) -> Assessment:
    largest = float(np.abs(panel.values).max())
    attribution = split_by_rule(panel, panel.values / largest, rule)
    return Assessment(status, rule, attribution.in_units(0, largest), None, *_rewards(attribution, settings, _RULE))


def _rewards(attribution: Attribution, settings: KpiSettings, ceiling: float) -> tuple[Floats, Floats]:
    rewards, confidences = np.zeros((2, len(attribution.reach)))
    reached = attribution.reach > 0
    gains = attribution.effect[reached] * (1 if settings.direction == "up" else -1)
    if settings.weight and gains.any():
        rewards[reached], confidences[reached] = calibrate(
            gains, attribution.error[reached], attribution.reach[reached]
        )
    return rewards, ceiling * confidences
