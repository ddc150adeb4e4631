"""Choose the method that a KPI's rows can support, and work out its credits and rewards with it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import erf

from afterword.settings.batch import KpiSettings
from afterword.tasks.credit.kpi.fits import FitCache, standardise
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.credit.kpi.panel import Attribution, Floats, Panel
from afterword.tasks.credit.kpi.regression import Significance

Status = Literal["explained", "unexplained", "fallback", "fixed_rule", "too_few", "constant", "no_rows", "undeclared"]

FEWEST_FOR_A_RULE = 5
FEWEST_TO_DECOMPOSE = {"session": 40, "user": 40, "system": 28}
# The most confidence that a reward from a KPI can have.
_DECOMPOSED, _COHORT, _RULE = 0.7, 0.4, 0.3


@dataclass(frozen=True)
class KpiCredit:
    """Rewards and confidences are per turn; a confidence of 0 is no reward."""

    status: Status
    method: str | None = None
    attribution: Attribution | None = None
    significance: Significance | None = None
    rewards: Floats | None = None
    confidences: Floats | None = None


def credit_kpi(kpi: Kpi, fits: FitCache) -> KpiCredit:
    settings, panel = kpi.settings, kpi.panel
    if settings is None:
        return KpiCredit("undeclared")
    if kpi.rows is None:
        return KpiCredit("no_rows")
    if panel is None or panel.observations < FEWEST_FOR_A_RULE:
        return KpiCredit("too_few")
    if np.allclose(panel.values / 2, panel.values[0] / 2, rtol=1e-12, atol=0):
        return KpiCredit("constant")
    if settings.method != "decomposition":
        return _by_rule("fixed_rule", settings.method, panel, settings)
    if panel.observations < FEWEST_TO_DECOMPOSE[panel.grain]:
        # Copying one number to a whole day's interactions would say nothing about any of them.
        if settings.fallback == "none" or panel.grain == "system":
            return KpiCredit("too_few")
        return _by_rule("fallback", settings.fallback, panel, settings)
    (significance, attribution), (_, level, scale) = fits.fit(kpi.name, panel), standardise(panel.values)
    in_units = attribution.in_units(level, scale)
    if not significance.passed:
        return KpiCredit("unexplained", "decomposition", in_units, significance)
    ceiling = _COHORT if panel.grain == "system" else _DECOMPOSED
    return KpiCredit("explained", "decomposition", in_units, significance, *_rewards(attribution, settings, ceiling))


def _by_rule(status: Status, rule: str, panel: Panel, settings: KpiSettings) -> KpiCredit:
    largest = float(np.abs(panel.values).max())
    attribution = _split_by_rule(panel, panel.values / largest, rule)
    return KpiCredit(status, rule, attribution.in_units(0, largest), None, *_rewards(attribution, settings, _RULE))


def _rewards(attribution: Attribution, settings: KpiSettings, ceiling: float) -> tuple[Floats, Floats]:
    rewards, confidences = np.zeros((2, len(attribution.reach)))
    reached = attribution.reach > 0
    gains = attribution.effect[reached] * (1 if settings.direction == "up" else -1)
    if settings.weight and gains.any():
        rewards[reached], confidences[reached] = _calibrate(
            gains, attribution.error[reached], attribution.reach[reached]
        )
    return rewards, ceiling * confidences


def _split_by_rule(panel: Panel, values: Floats, rule: str) -> Attribution:
    """Share each row's distance from the average among its interactions. The error is the spread of such distances."""
    weights = panel.profiles[rule]
    shares = weights @ panel.cell_sums()
    reached = shares > 0
    average = values[reached].sum() / max(shares.sum(), 1e-300)
    baseline = average * shares if panel.is_total else np.full(len(shares), average)
    # A row that is average must not look better or worse by a rounding error.
    credited = np.where(reached & (np.abs(values - baseline) > 1e-12), values - baseline, 0)
    distances = credited / np.where(reached, shares, 1)
    reach = panel.per_turn(weights.sum(axis=0))
    effect = panel.per_turn(weights.T @ distances) / np.where(reach > 0, reach, 1)
    error = np.full(len(effect), distances.std())
    return Attribution(baseline, credited, effect * reach, error * reach, effect, error, reach, rule)


def _calibrate(gains: Floats, errors: Floats, reach: Floats) -> tuple[Floats, Floats]:
    """Turn gains into rewards from 0 to 1, with the certainty that each is on the right side of 0.5."""
    margins = gains - _otsu_threshold(gains)
    scale = max(float(np.abs(margins).mean()), 1e-300)
    certainty = erf(np.abs(margins) / np.maximum(errors, 1e-3 * scale) / np.sqrt(2))
    # A turn that the KPI hardly depends on has hardly been observed.
    observed = np.minimum(reach / np.median(reach), 1)
    return 0.5 + 0.5 * np.tanh(margins / scale), certainty * observed


def _otsu_threshold(gains: Floats) -> float:
    """Midway between the worse and the better kind of interaction, and never above no effect.

    Where most responses are good they all lie close to the average, which would cut their group in two.
    """
    ordered = np.sort(np.clip(gains, *np.quantile(gains, [0.01, 0.99])))
    if len(ordered) < 2:
        return 0.0
    below = np.arange(1, len(ordered))
    low = np.cumsum(ordered)[:-1] / below
    high = (ordered.sum() - low * below) / below[::-1]
    best = np.argmax(below * below[::-1] * (high - low) ** 2)
    return min(float(low[best] + high[best]) / 2, 0.0)
