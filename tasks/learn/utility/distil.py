"""Carry what was measured on a few pairs over to all of them.

A curve from the agreement of two answers to measured utility stands in for the unmeasured pairs. What it leaves
unexplained on a measured pair is that example's own merit or fault.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from afterword.retrieval.encoder import Vectors
from afterword.tasks.learn.dataset.answers import NONE
from afterword.tasks.learn.dataset.dataset import Dataset
from afterword.tasks.learn.dataset.votes import VOTE, NeighbourVotes, Tally
from afterword.tasks.learn.utility.measurements import DISPUTE_CHECK, ONLINE, Measurement

Floats = NDArray[np.float64]

_KNOTS = np.linspace(0, 1, 11)
_PAIRS_FOR_HALF_TRUST = 200
_LEAST_RISE = 0.1
_RESIDUAL_VOTE = 0.3
_CLEAR_HARM = -0.5


@dataclass(frozen=True)
class Distilled:
    curve: Floats = field(default_factory=_KNOTS.copy)
    """The worth of an answer, from 0 to 1, at each of `_KNOTS` of agreement."""
    tally: Tally = field(default_factory=Tally)
    refuted: Sequence[tuple[int, int]] = ()
    """(an example's row, a step's row) where the example clearly did harm, however well their answers agree."""
    measured: Mapping[int, Sequence[tuple[int, float]]] = field(default_factory=dict)
    """By a step's row, the rows of the examples that were replayed or scored on it, each with its utility."""

    def worth(self, agreement: Vectors) -> Vectors:
        return self.curve.astype(np.float32)[(agreement * (len(_KNOTS) - 1) + 0.5).astype(np.int8)]

    def applied_to(self, votes: NeighbourVotes) -> NeighbourVotes:
        helps = self.worth(votes.helps)
        for example, step in self.refuted:
            helps[example, votes.neighbours.rows[example] == step] = 0
        return replace(votes, helps=helps)


def distil(
    data: Dataset, quality: Vectors, measurements: Sequence[Measurement], rows_of: Mapping[str, Sequence[int]]
) -> Distilled:
    """`rows_of` gives the steps behind each example's id. Measurements on other steps or contexts are left out."""
    usable = [m for m in measurements if m.context_id in rows_of and (m.tenant, m.interaction_id) in data.row_of]
    usable = [
        m
        for m in usable
        if m.scorer != DISPUTE_CHECK and not data.steps[data.row_of[m.tenant, m.interaction_id]].ruling
    ]
    # An untrusted outcome says nothing of an example that a trusted one stands behind.
    trusted = data.authority > 0
    usable = [
        m
        for m in usable
        if trusted[data.row_of[m.tenant, m.interaction_id]] or not trusted[rows_of[m.context_id]].any()
    ]
    if not usable:
        return Distilled()
    steps = np.array([data.row_of[m.tenant, m.interaction_id] for m in usable])
    answers = data.good[[rows_of[m.context_id][0] for m in usable]]
    helps, misleads = (data.answers.agreement(answers, side[steps, None])[:, 0] for side in (data.good, data.bad))
    believed = data.belief(quality)
    utility, online = _calibrated(usable), np.array([m.scorer == ONLINE for m in usable])

    fitted = ~online & (data.good[steps] != NONE) & (believed[steps] > 0)
    expected = _rising(helps[fitted], utility[fitted], believed[steps][fitted])
    # Against a trusted correction the whole effect counts; elsewhere the votes already hold the expected part.
    vetted = data.authority[steps] == 2
    own = np.where(vetted | online, utility, _RESIDUAL_VOTE * (utility - np.interp(helps, _KNOTS, expected)))
    # An example that gave the right answer is not to blame for a prompt that failed.
    own[online & (helps > misleads) & (own < 0)] = 0
    say = own * believed[steps] * (VOTE[data.authority] * data.trust.voice)[steps]
    # An untrusted user has one voice on an example, however many outcomes they send.
    voices = list(zip(data.voters[steps].tolist(), (m.context_id for m in usable), strict=True))
    repeats = Counter(voices)
    say /= np.where(data.authority[steps] == 0, [repeats[voice] for voice in voices], 1)
    support, doubt = np.zeros((2, len(data)), dtype=np.float32)
    for measurement, vote in zip(usable, say.tolist(), strict=True):
        (support if vote > 0 else doubt)[rows_of[measurement.context_id]] += abs(vote)
    harmful = np.flatnonzero(~online & (utility < _CLEAR_HARM))
    refuted = [(row, int(steps[number])) for number in harmful for row in rows_of[usable[number].context_id]]
    measured = defaultdict(list)
    for number in np.flatnonzero(~online).tolist():
        measured[int(steps[number])].append((rows_of[usable[number].context_id][0], float(utility[number])))
    return Distilled(_curve(expected, int(fitted.sum())), Tally(support, doubt), refuted, measured)


def _calibrated(measurements: Sequence[Measurement]) -> Floats:
    """Bring each scorer's gains to between -1 and 1, the good and the bad side apart, and average the sides."""
    gains = np.array([(m.good_gain, m.bad_gain) for m in measurements], dtype=float)
    likelihood = np.array([m.scorer == "likelihood" for m in measurements])
    for side in gains.T:
        if len(sizes := np.abs(side[likelihood & ~np.isnan(side)])):
            side[likelihood] /= max(np.quantile(sizes, 0.9), 0.1)
    calibrated: Floats = np.nanmean(np.clip(gains, -1, 1) * [1, -1], axis=1)
    return calibrated


def _rising(agreement: Vectors, utility: Floats, weights: Floats) -> Floats:
    if not len(agreement):
        return np.zeros_like(_KNOTS)
    from sklearn.isotonic import IsotonicRegression

    fit = IsotonicRegression(out_of_bounds="clip").fit(agreement.astype(float), utility, weights)
    return np.asarray(fit.predict(_KNOTS))


def _curve(expected: Floats, pairs: int) -> Floats:
    """Lean on plain agreement while there are few pairs, or they show no rise."""
    rise = expected[-1] - expected[0]
    if rise < _LEAST_RISE:
        return _KNOTS.copy()
    trust = pairs / (pairs + _PAIRS_FOR_HALF_TRUST)
    curve: Floats = trust * (expected - expected[0]) / rise + (1 - trust) * _KNOTS
    return curve
