"""Give each turn the share of its row's residual that is likely its own doing."""

import numpy as np
from scipy import sparse

from afterword.tasks.credit.panel import Floats, Panel


def own_effects(panel: Panel, profile: str, residuals: Floats, effect: Floats, error: Floats) -> tuple[Floats, Floats]:
    """Return each turn's further effect, and the error in that.

    Quality that the model misses averages out over a long session and noise does not, so the way residuals vary with
    length tells them apart. Where it cannot, the model is taken to miss its own error and half of what it sees.
    Missed quality is taken to be as alike within a row as seen quality is.
    """
    weights, inside = panel.profiles[profile], panel.cells >= 0
    alike = _alikeness(panel.profiles["equal"], effect, float(effect[inside].var()))
    sums = weights.sum(axis=1)
    leverage = (1 - alike) * weights.power(2).sum(axis=1) + alike * sums**2
    expected = effect[inside].var() / 2 + (error[inside] ** 2).mean() + 1e-30
    total = float((residuals**2).mean()) + 1e-30

    def split(share: float) -> tuple[float, Floats]:
        unseen = share * total / leverage.mean()
        return unseen, unseen * leverage + (1 - share) * total

    def log_posterior(share: float) -> float:
        unseen, variances = split(share)
        return -float((np.log(variances) + residuals**2 / variances).sum() + np.log(unseen / expected) ** 2)

    unseen, variances = split(max(np.geomspace(1e-3, 0.95, 40), key=log_posterior))
    links = (1 - alike) * weights + alike * (panel.profiles["equal"] > 0).multiply(sums[:, None])
    precision = 1 / unseen + links.power(2).T @ (1 / variances)
    return unseen * (links.T @ (residuals / variances)), np.sqrt(1 / precision)


def _alikeness(members: sparse.csc_array, effect: Floats, variance: float) -> float:
    """The correlation between the effects of two turns in one row."""
    ones = (members > 0).astype(float)
    sizes = ones.sum(axis=1)
    products = ((ones @ effect) ** 2 - ones @ effect**2) / sizes
    return float(np.clip(products.sum() / max((sizes - 1).sum() * variance, 1e-30), 0, 1))
