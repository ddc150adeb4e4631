"""Turn effects on a KPI into rewards on the scale that scores use."""

import numpy as np
from scipy.special import erf

from afterword.tasks.credit.panel import Floats


def calibrate(gains: Floats, errors: Floats, reach: Floats) -> tuple[Floats, Floats]:
    """Return rewards, and the certainty that each is on the right side of 0.5. A higher gain is better."""
    margins = gains - _dividing_line(gains)
    scale = max(float(np.abs(margins).mean()), 1e-300)
    certainty = erf(np.abs(margins) / np.maximum(errors, 1e-3 * scale) / np.sqrt(2))
    # A turn that the KPI hardly depends on has hardly been observed.
    observed = np.minimum(reach / np.median(reach), 1)
    return 0.5 + 0.5 * np.tanh(margins / scale), certainty * observed


def _dividing_line(gains: Floats) -> float:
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
