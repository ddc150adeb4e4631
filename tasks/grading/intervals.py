"""Means with confidence intervals."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit


@dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def mean_interval(values: ArrayLike, clusters: Sequence[Hashable] | None = None, *, level: float = 0.95) -> Interval:
    """A two-sided t interval. Values in one cluster, such as a session, may be correlated.

    For a paired comparison, pass the differences. Fewer than two clusters give an infinite interval.
    """
    sample = np.asarray(values, dtype=float)
    mean = float(sample.mean())
    numbers: dict[Hashable, int] = {}
    members = [numbers.setdefault(cluster, len(numbers)) for cluster in clusters or range(len(sample))]
    count = len(numbers)
    if count < 2:
        return Interval(mean, -np.inf, np.inf)
    residuals = np.bincount(members, weights=sample - mean)
    error = np.sqrt(count / (count - 1) * (residuals**2).sum()) / len(sample)
    reach = float(stdtrit(count - 1, (1 + level) / 2) * error)
    return Interval(mean, mean - reach, mean + reach)


def gain_interval(gains: ArrayLike, clusters: Sequence[Hashable] | None = None, *, level: float = 0.95) -> Interval:
    """For paired differences between grades that run from 0 to 1.

    A t interval is too narrow where the clusters differ alike. Wilson's share of unseen ones may be outright losses,
    and where it has no width at all, outright gains.
    """
    gain = mean_interval(gains, clusters, level=level)
    unseen = share_interval(0, len(set(clusters)) if clusters else np.size(gains), level=level).high
    high = gain.high if gain.high - gain.low > 1e-9 else gain.mean + unseen * (1 - gain.mean)
    return Interval(gain.mean, max(min(gain.low, gain.mean - unseen * (1 + gain.mean)), -1.0), min(high, 1.0))


def share_interval(hits: int, count: int, *, level: float = 0.95) -> Interval:
    """Wilson's interval for a share, which stays between 0 and 1."""
    share, z = hits / count, float(ndtri((1 + level) / 2))
    middle = share + z**2 / (2 * count)
    reach = z * (share * (1 - share) / count + z**2 / (4 * count**2)) ** 0.5
    scale = 1 + z**2 / count
    return Interval(share, max(0.0, (middle - reach) / scale), min(1.0, (middle + reach) / scale))
