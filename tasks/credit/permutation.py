"""Test whether the responses explain a KPI any better than its baseline and the queries do."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from afterword.tasks.credit.baseline import without
from afterword.tasks.credit.panel import Floats, Ints

ALPHA = 0.01
_PERMUTATIONS = 499


@dataclass(frozen=True)
class Verdict:
    p_value: float
    # How many times the present rows a pass would take if the pattern seen is real; None if there is no pattern.
    growth_needed: float | None = None

    @property
    def passed(self) -> bool:
        return self.p_value <= ALPHA


def permutation_test(values: Floats, controls: Floats, designs: Iterable[Floats], *, block: int) -> Verdict:
    """Shuffle the residuals in runs of `block` rows, which keeps the noise that neighbours share.

    `controls` is an orthonormal basis. The statistic is the best of all `designs`, in every shuffle too, so trying
    many costs no false passes.
    """
    residuals = without(controls, values)
    if np.linalg.norm(residuals) <= 1e-6 * np.linalg.norm(values - values.mean()):
        return Verdict(1.0)
    shuffled = without(controls, (residuals / residuals.std()).astype(np.float32)[_orders(len(values), block)])
    shuffled /= np.maximum(np.linalg.norm(shuffled, axis=0), 1e-12)
    best = np.full(_PERMUTATIONS + 1, -np.inf)
    for design in designs:
        left = without(controls, design)
        lengths = np.linalg.norm(left, axis=1, keepdims=True)
        if np.linalg.norm(lengths) <= 1e-3 * np.linalg.norm(design):
            continue
        # With rows of one length, noise that is larger in short sessions cannot pass for signal.
        fits = (((left / np.maximum(lengths, 1e-3 * lengths.mean())).T @ shuffled) ** 2).sum(axis=0)
        best = np.maximum(best, (fits - fits.mean()) / max(fits.std(), 1e-12))
    p_value = float((best >= best[0] - 1e-4).mean())
    if p_value <= ALPHA or p_value > 0.25:
        return Verdict(p_value)
    # The statistic's excess over chance grows in step with the rows.
    typical, needed = np.quantile(best[1:], [0.5, 1 - ALPHA])
    return Verdict(p_value, float(1.5 * max((needed - typical) / max(best[0] - typical, 1e-6), 1)))


def _orders(rows: int, block: int) -> Ints:
    """A column of row numbers for the order observed, then one for each shuffle."""
    random = np.random.default_rng(0)
    runs = np.arange(rows) // block
    orders = [np.arange(rows)]
    orders += [np.argsort(random.permutation(runs[-1] + 1)[runs], kind="stable") for _ in range(_PERMUTATIONS)]
    return np.column_stack(orders)
