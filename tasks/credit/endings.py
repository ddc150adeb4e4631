"""Credit for ending a session, where its length foretells the KPI: an agent stops when it succeeds."""

import numpy as np

from afterword.tasks.credit.panel import Floats, Ints, Panel

LONGEST = 32
# The share of a KPI's variance that length must explain before the end of a session is read as a verdict.
_TELLING = 0.4


def length_indicators(sizes: Ints) -> Floats:
    return np.eye(LONGEST)[np.minimum(sizes, LONGEST) - 1]


def split_length(panel: Panel, values: Floats, worth: Floats, folds: Ints) -> tuple[Floats, Floats]:
    """Return what length adds to each row's baseline, and to each turn's credit. One of the two is all zeros.

    `worth` has a row per length and a column per fold.
    """
    sizes = np.minimum(panel.rows["size"].to_numpy(), LONGEST)
    means = np.bincount(sizes, values) / np.maximum(np.bincount(sizes), 1)
    unexplained = ((values - means[sizes]) ** 2).sum() / max(len(sizes) - len(np.unique(sizes)), 1)
    if panel.grain == "session" and not panel.is_total and unexplained < (1 - _TELLING) * values.var():
        return np.zeros(len(sizes)), _ending_credits(panel, sizes, worth, folds)
    return worth[sizes - 1, folds], np.zeros(len(panel.cells))


def _ending_credits(panel: Panel, sizes: Ints, worth: Floats, folds: Ints) -> Floats:
    """Give each turn the change in the expected KPI from the session's ending there, or going on."""
    counts = np.bincount(sizes - 1, minlength=LONGEST)[:, None]
    # Row n: the mean worth of the sessions that last longer than n turns.
    expected = np.cumsum((counts * worth)[::-1], axis=0)[::-1] / np.maximum(np.cumsum(counts[::-1], axis=0)[::-1], 1)
    members = panel.profiles["equal"].tocsr().sorted_indices()
    row = np.repeat(np.arange(len(sizes)), np.diff(members.indptr))
    place = np.arange(len(row)) - members.indptr[row]
    turn, row, place = (numbers[place < LONGEST] for numbers in (members.indices, row, place))
    going_on = expected[np.minimum(place + 1, LONGEST - 1), folds[row]]
    after = np.where(place == sizes[row] - 1, worth[place, folds[row]], going_on)
    credits = np.zeros(len(panel.cells))
    credits[turn] = after - expected[place, folds[row]]
    return credits
