"""Choose the method that a KPI's rows can support, and work out its credits and rewards with it."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from scipy.special import erf

from afterword.tasks.credit.kpi.fits import FitCache
from afterword.tasks.credit.kpi.linking import Kpi
from afterword.tasks.credit.kpi.panel import Attribution, Floats, Panel, Scale
from afterword.tasks.credit.kpi.regression import Significance

Status = Literal["explained", "unexplained", "fallback", "fixed_rule", "too_few", "constant", "no_rows", "undeclared"]

FEWEST_FOR_A_RULE = 5
FEWEST_TO_DECOMPOSE = {"session": 40, "user": 40, "system": 28}
# The most confidence that a reward from a KPI can have.
_DECOMPOSED, _COHORT, _RULE = 0.7, 0.4, 0.3


@dataclass(frozen=True)
class Verdict:
    status: Status
    method: str | None = None
    significance: Significance | None = None
    profile: str | None = None


@dataclass(frozen=True)
class KpiCredit:
    """Rewards and confidences are per turn; a confidence of 0 is no reward."""

    verdict: Verdict
    attribution: Attribution | None = None
    rewards: Floats | None = None
    confidences: Floats | None = None


@dataclass(frozen=True)
class _Calibration:
    """Turns effects into rewards from 0 to 1, with the certainty that each is on the right side of 0.5."""

    sign: int
    threshold: float
    spread: float
    usual_reach: float
    ceiling: float

    def rewards(self, attribution: Attribution) -> tuple[Floats, Floats]:
        margins = self.sign * attribution.effect - self.threshold
        certainty = erf(np.abs(margins) / np.maximum(attribution.error, 1e-3 * self.spread) / np.sqrt(2))
        # A turn that the KPI hardly depends on has hardly been observed.
        observed = np.minimum(attribution.reach / self.usual_reach, 1)
        return 0.5 + 0.5 * np.tanh(margins / self.spread), self.ceiling * certainty * observed


@dataclass(frozen=True)
class Scoring:
    """Turns an attribution in standard units into credits and rewards."""

    verdict: Verdict
    scale: Scale = field(default_factory=lambda: Scale(1))
    calibration: _Calibration | None = None

    @classmethod
    def fit(cls, kpi: Kpi, verdict: Verdict, scale: Scale, attribution: Attribution) -> Self:
        assert kpi.settings
        verdict, sign = replace(verdict, profile=attribution.profile), 1 if kpi.settings.direction == "up" else -1
        gains, reach = (column[attribution.reach > 0] for column in (sign * attribution.effect, attribution.reach))
        if verdict.status == "unexplained" or not (kpi.settings.weight and gains.any()):
            return cls(verdict, scale)
        ceiling = _RULE if verdict.status != "explained" else _COHORT if kpi.grain == "system" else _DECOMPOSED
        threshold = _otsu_threshold(gains)
        spread = max(float(np.abs(gains - threshold).mean()), 1e-300)
        return cls(verdict, scale, _Calibration(sign, threshold, spread, float(np.median(reach)), ceiling))

    def credit(self, attribution: Attribution) -> KpiCredit:
        rewards = self.calibration.rewards(attribution) if self.calibration else ()
        return KpiCredit(self.verdict, attribution.in_units(self.scale), *rewards)


@dataclass(frozen=True)
class Rule:
    """Shares each row's distance from the average among its interactions. The error is the spread of such distances."""

    name: str
    average: float
    error: float = 0.0

    @classmethod
    def fit(cls, name: str, panel: Panel, values: Floats) -> Self:
        shares = panel.profiles[name] @ panel.counts
        rule = cls(name, float(values[shares > 0].sum() / max(shares.sum(), 1e-300)))
        return replace(rule, error=float(rule._split(panel, values)[2].std()))

    def attribute(self, panel: Panel, values: Floats) -> Attribution:
        baseline, credited, _ = self._split(panel, values)
        reach, effect = panel.per_turn(panel.reach(self.name)), panel.per_turn(self.effects(panel, values))
        error = np.full(len(effect), self.error)
        return Attribution(baseline, credited, effect * reach, error * reach, effect, error, reach, self.name)

    def effects(self, panel: Panel, values: Floats) -> Floats:
        """For each cell."""
        reach = panel.reach(self.name)
        return np.asarray(panel.profiles[self.name].T @ self._split(panel, values)[2] / np.where(reach > 0, reach, 1))

    def _split(self, panel: Panel, values: Floats) -> tuple[Floats, Floats, Floats]:
        shares = panel.profiles[self.name] @ panel.counts
        baseline = self.average * shares if panel.is_total else np.full(len(shares), self.average)
        # A row that is average must not look better or worse by a rounding error.
        credited = np.where((shares > 0) & (np.abs(values - baseline) > 1e-12), values - baseline, 0)
        return baseline, credited, credited / np.where(shares > 0, shares, 1)


def choose_method(kpi: Kpi) -> Verdict:
    """A decomposition is unexplained until it is `tested`."""
    settings, panel = kpi.settings, kpi.panel
    if settings is None:
        return Verdict("undeclared")
    if kpi.grain is None:
        return Verdict("no_rows")
    if panel is None or panel.observations < FEWEST_FOR_A_RULE:
        return Verdict("too_few")
    if np.allclose(panel.values / 2, panel.values[0] / 2, rtol=1e-12, atol=0):
        return Verdict("constant")
    if settings.method != "decomposition":
        return Verdict("fixed_rule", settings.method)
    if panel.observations >= FEWEST_TO_DECOMPOSE[panel.grain]:
        return Verdict("unexplained", "decomposition")
    # Copying one number to a whole day's interactions would say nothing about any of them.
    if settings.fallback == "none" or panel.grain == "system":
        return Verdict("too_few")
    return Verdict("fallback", settings.fallback)


def tested(significance: Significance) -> Verdict:
    return Verdict("explained" if significance.passed else "unexplained", "decomposition", significance)


def scale_for(verdict: Verdict, panel: Panel) -> Scale:
    """A rule shares out the values as they are."""
    return Scale.of(panel.values) if verdict.method == "decomposition" else Scale(float(np.abs(panel.values).max()))


def credit_kpi(kpi: Kpi, fits: FitCache) -> KpiCredit:
    """For a KPI that is linked to the whole warehouse."""
    verdict, panel = choose_method(kpi), kpi.panel
    if not (verdict.method and panel):
        return KpiCredit(verdict)
    scale = scale_for(verdict, panel)
    if verdict.method == "decomposition":
        significance, attribution = fits.fit(kpi.name, panel)
        verdict = tested(significance)
    else:
        attribution = Rule.fit(str(verdict.method), panel, scale(panel.values)).attribute(panel, scale(panel.values))
    return Scoring.fit(kpi, verdict, scale, attribution).credit(attribution)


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
