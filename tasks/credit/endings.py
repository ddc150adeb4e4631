"""Credit for ending a session, where its length foretells the KPI: an agent stops when it succeeds."""

import numpy as np

from afterword.tasks.credit.panel import Floats, Ints, Panel
from afterword.tasks.credit.ridge import FOLDS

LONGEST = 32
# The share of a KPI's variance that length must explain before the end of a session is read as a verdict.
_TELLING = 0.4


def length_indicators(sizes: Ints) -> Floats:
    return np.asarray(np.eye(LONGEST)[np.minimum(sizes, LONGEST) - 1])


def ending_credits(panel: Panel, values: Floats, folds: Ints) -> tuple[Floats, Floats]:
    """Give each turn the change in the expected KPI from the session's ending there, or going on, and its error.

    All zeros unless length is telling. This comes before the responses are weighed, or the steps that successful
    episodes happen to share would take the credit from the turn that succeeded.
    """
    sizes = np.minimum(panel.rows["size"].to_numpy(), LONGEST)
    sums, seen = np.zeros((2, LONGEST, FOLDS))
    np.add.at(sums, (sizes - 1, folds), values)
    np.add.at(seen, (sizes - 1, folds), 1)
    # The mean value of each length without each fold. Values are standardised, so a rare length shrinks to average.
    worth = (sums.sum(axis=1, keepdims=True) - sums) / (seen.sum(axis=1, keepdims=True) - seen + 1)
    noise = (values - worth[sizes - 1, folds]).var()
    credits, errors = np.zeros((2, len(panel.cells)))
    if panel.grain != "session" or panel.is_total or noise > (1 - _TELLING) * values.var():
        return credits, errors
    counts = np.bincount(sizes - 1, minlength=LONGEST)[:, None]
    # Row n: the mean worth of the sessions that last longer than n turns.
    expected = np.cumsum((counts * worth)[::-1], axis=0)[::-1] / np.maximum(np.cumsum(counts[::-1], axis=0)[::-1], 1)
    members = panel.profiles["equal"].tocsr().sorted_indices()
    row = np.repeat(np.arange(len(sizes)), np.diff(members.indptr))
    place = np.arange(len(row)) - members.indptr[row]
    turn, row, place = (numbers[place < LONGEST] for numbers in (members.indices, row, place))
    going_on = expected[np.minimum(place + 1, LONGEST - 1), folds[row]]
    after = np.where(place == sizes[row] - 1, worth[place, folds[row]], going_on)
    credits[turn] = after - expected[place, folds[row]]
    errors[turn] = np.sqrt(values.var() / np.cumsum(counts[::-1])[::-1][place] + noise / counts[sizes[row] - 1, 0])
    return credits, errors
