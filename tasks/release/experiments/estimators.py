"""Estimate the mean reward of a policy from what another one logged. Rewards run from 0 to 1."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from afterword.core.hashing import digest
from afterword.tasks.grading.intervals import Interval, mean_interval

Values = NDArray[np.float64]
Clusters = Sequence[Hashable] | None

_FOLDS = 3
_RIDGE = 10.0
_Z = 1.96


@dataclass(frozen=True)
class Weights:
    """For each row, the probability that the new policy takes the logged action, over that of the old one."""

    values: Values
    heavy_share: float
    """How much of the estimate one heavy row carries."""

    @classmethod
    def of_choices(cls, matched: NDArray[np.bool_], chances: Values) -> Self:
        """For a policy that has one choice in each row, which the old policy made with `chances`.

        The heavy rows are then known even where none of them was drawn.
        """
        excess = 1 / chances - 1 + 1e-9
        weight, rows = (excess / chances).sum() / excess.sum(), excess.sum() ** 2 / (excess @ excess)
        return cls(matched / chances, float(min(weight, rows) / len(chances)))

    @classmethod
    def of_ratios(cls, ratios: Values) -> Self:
        return cls(ratios, float(ratios @ ratios / ratios.sum() ** 2))


def self_normalised(weights: Weights, rewards: Values, clusters: Clusters = None) -> Interval:
    return doubly_robust(weights, rewards, np.zeros(len(rewards)), np.zeros(len(rewards)), clusters)


def doubly_robust(
    weights: Weights, rewards: Values, for_logged: Values, for_policy: Values, clusters: Clusters = None
) -> Interval:
    """Correct a model's predictions `for_policy` by its weighted errors `for_logged` actions."""
    if not weights.values.any():
        return Interval(float("nan"), 0.0, 1.0)
    errors, scaled = rewards - for_logged, weights.values / weights.values.mean()
    correction = (scaled * errors).mean()
    sample = mean_interval(for_policy + correction + scaled * (errors - correction), clusters)
    # A few heavy rows often all have the same reward, and then the sample shows too little spread. As in Wilson's
    # interval, each end allows for a few more such rows, with the reward that pulls towards it.
    mean, unseen = float(np.clip(sample.mean, 0, 1)), _Z**2 * weights.heavy_share
    low, high = (float(np.hypot(sample.high - sample.mean, room * unseen / (1 + unseen))) for room in (mean, 1 - mean))
    return Interval(mean, max(mean - low, 0.0), min(mean + high, 1.0))


def predicted_rewards(logged: Any, policy: Any, rewards: Values, clusters: Clusters = None) -> tuple[Values, Values]:
    """Predict from the features of the logged actions and of the policy's, never with a row's own cluster."""
    folds = np.array([int(digest(name, length=4), 16) % _FOLDS for name in clusters or range(len(rewards))])
    for_logged, for_policy = np.full((2, len(rewards)), 0.5)
    for fold in np.unique(folds):
        if (others := folds != fold).any():
            model = Ridge(_RIDGE).fit(logged[others], rewards[others])
            for_logged[~others], for_policy[~others] = model.predict(logged[~others]), model.predict(policy[~others])
    return for_logged.clip(0, 1), for_policy.clip(0, 1)
