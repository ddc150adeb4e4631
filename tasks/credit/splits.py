"""Fixed rules that share out a KPI without looking at the interactions: equal split, last touch and time decay."""

import numpy as np

from afterword.tasks.credit.panel import Attribution, Floats, Panel


def split_by_rule(panel: Panel, values: Floats, rule: str) -> Attribution:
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
