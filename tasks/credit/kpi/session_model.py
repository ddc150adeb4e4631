"""A fitted decomposition of a KPI with a row per session or user. It credits any rows, a part of the log at a time."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy import sparse

from afterword.tasks.credit.kpi.features import Features, Groups
from afterword.tasks.credit.kpi.panel import DRIVERS, Attribution, Floats, Ints, Panel
from afterword.tasks.credit.kpi.regression import FOLDS, covariates
from afterword.tasks.credit.kpi.turns import Embeddings, Turns

GROUPS = ("signals", "response", "reaction", "query_by_response")
LONGEST = 32

# The share of a KPI's variance that length must explain before the end of a session is read as a verdict.
_LEAST_EXPLAINED = 0.4
_ANCHOR = ("kpi_row", "size", "series", "volume", "local_time", "left")


def folds_of(panel: Panel, *, by_user: bool) -> Ints:
    """All of a user's rows share a fold, unless there are too few users to fill the folds."""
    return np.asarray(panel.rows["group_key" if by_user else "kpi_row"].to_numpy() % FOLDS)


@dataclass(frozen=True)
class Predictor:
    features: Features
    centres: Groups
    outputs: Floats

    def __call__(self, block: pl.DataFrame, texts: Embeddings) -> Floats:
        predicted, end = np.zeros((block.height, self.outputs.shape[1]), np.float32), 0
        for name, group in self.features.detailed(block, texts).items():
            start, end = end, end + group.shape[1]
            predicted += (group - self.centres[name]) @ self.outputs[start:end]
        return predicted


@dataclass(frozen=True)
class Endings:
    """Gives each turn the change in the expected KPI from the session's ending there, or going on.

    That is nothing unless length predicts the KPI, as when an agent stops once it succeeds. It comes before the
    responses are weighed, or the steps that successful episodes happen to share would take the credit from the turn
    that succeeded.
    """

    worth: Floats | None
    """The mean value of each length without each fold."""
    counts: Ints
    variance: float
    noise: float

    @classmethod
    def fit(cls, panel: Panel, values: Floats, folds: Ints) -> Self:
        sizes = np.minimum(panel.rows["size"].to_numpy(), LONGEST)
        sums, seen = np.zeros((2, LONGEST, FOLDS))
        np.add.at(sums, (sizes - 1, folds), values)
        np.add.at(seen, (sizes - 1, folds), 1)
        # Values are standardised, so a rare length shrinks to average.
        worth = (sums.sum(axis=1, keepdims=True) - sums) / (seen.sum(axis=1, keepdims=True) - seen + 1)
        noise, variance = float((values - worth[sizes - 1, folds]).var()), float(values.var())
        tells = panel.grain == "session" and not panel.is_total and noise <= (1 - _LEAST_EXPLAINED) * variance
        return cls(worth if tells else None, np.bincount(sizes - 1, minlength=LONGEST), variance, noise)

    def credits(self, panel: Panel, folds: Ints) -> tuple[Floats, Floats]:
        """With their errors."""
        credits, errors = np.zeros((2, len(panel.cells)))
        if self.worth is None:
            return credits, errors
        sizes, longer = np.minimum(panel.rows["size"].to_numpy(), LONGEST), np.cumsum(self.counts[::-1])[::-1].clip(1)
        # Row n: the mean worth of the sessions that last longer than n turns.
        expected = np.cumsum((self.counts[:, None] * self.worth)[::-1], axis=0)[::-1] / longer[:, None]
        members = panel.profiles["equal"].tocsr().sorted_indices()
        row = np.repeat(np.arange(len(sizes)), np.diff(members.indptr))
        place = np.arange(len(row)) - members.indptr[row]
        turn, row, place = (numbers[place < LONGEST] for numbers in (members.indices, row, place))
        going_on = expected[np.minimum(place + 1, LONGEST - 1), folds[row]]
        after = np.where(place == sizes[row] - 1, self.worth[place, folds[row]], going_on)
        credits[turn] = after - expected[place, folds[row]]
        errors[turn] = np.sqrt(self.variance / longer[place] + self.noise / self.counts[sizes[row] - 1].clip(1))
        return credits, errors


@dataclass(frozen=True)
class _Residuals:
    """Gives each turn the share of its row's residual that is likely its own doing.

    Quality that the model misses averages out over a long session and noise does not, so the way residuals vary with
    length tells them apart. Where it cannot, the model is taken to miss its own error and half of what it sees.
    Missed quality is taken to be as alike within a row as seen quality is.
    """

    alike: float
    unseen: float = 0.0
    noise: float = 0.0

    @classmethod
    def fit(cls, panel: Panel, profile: str, residuals: Floats, effect: Floats, error: Floats) -> Self:
        inside = panel.cells >= 0
        fit = cls(_intraclass_correlation(panel.profiles["equal"], effect, float(effect[inside].var())))
        leverage = fit._leverage(panel.profiles[profile])
        expected = effect[inside].var() / 2 + (error[inside] ** 2).mean() + 1e-30
        total = float((residuals**2).mean()) + 1e-30

        def log_posterior(split: "_Residuals") -> float:
            variances = split.unseen * leverage + split.noise
            return -float((np.log(variances) + residuals**2 / variances).sum() + np.log(split.unseen / expected) ** 2)

        shares = np.geomspace(1e-3, 0.95, 40).tolist()
        splits = [replace(fit, unseen=s * total / float(leverage.mean()), noise=(1 - s) * total) for s in shares]
        return max(splits, key=log_posterior)

    def effects(self, panel: Panel, profile: str, residuals: Floats) -> tuple[Floats, Floats]:
        """With their errors."""
        weights = panel.profiles[profile]
        variances = self.unseen * self._leverage(weights) + self.noise
        shared = (panel.profiles["equal"] > 0).multiply(weights.sum(axis=1)[:, None])
        links = (1 - self.alike) * weights + self.alike * shared
        precision = 1 / self.unseen + links.power(2).T @ (1 / variances)
        return self.unseen * (links.T @ (residuals / variances)), np.sqrt(1 / precision)

    def _leverage(self, weights: sparse.csc_array) -> Floats:
        return np.asarray((1 - self.alike) * weights.power(2).sum(axis=1) + self.alike * weights.sum(axis=1) ** 2)


@dataclass(frozen=True)
class SessionModel:
    """The last three fields come from the first rows that it credits, which are those that it was fitted to."""

    predictor: Predictor
    lengths: Floats
    endings: Endings
    profile: str
    by_user: bool
    means: Floats | None = None
    residuals: _Residuals | None = None
    anchors: dict[str, Any] | None = None
    """Those rows' covariates, so that even one further row gets a sound baseline."""

    def attribute(self, panel: Panel, values: Floats, turns: Turns) -> tuple["SessionModel", Attribution]:
        folds, weights = folds_of(panel, by_user=self.by_user), panel.profiles[self.profile]
        ending, ending_error = self.endings.credits(panel, folds)
        ended, inside = (panel.profiles["equal"] > 0) @ ending, panel.cells >= 0
        parts, error = self._predict(panel, turns, folds)
        means = parts[inside].mean(axis=0) if self.means is None else self.means
        parts[inside] -= means
        effect, sizes = parts[:, :-1].sum(axis=1), np.minimum(panel.rows["size"].to_numpy(), LONGEST)
        baseline = weights @ parts[:, -1] + self.lengths[sizes - 1, folds]
        rows = panel.rows.with_columns(left=values - baseline - weights @ effect - ended).select(_ANCHOR)
        level = self._level(panel, rows)
        left = rows["left"].to_numpy() - level
        residuals = self.residuals or _Residuals.fit(panel, self.profile, left, effect, error)
        own, own_error = residuals.effects(panel, self.profile, left)
        effect, reach = effect + own, panel.reach(self.profile)
        credit = effect * reach + ending
        shares = np.column_stack([parts[:, :-1] * reach[:, None], ending, own * reach])
        places = np.array([list(DRIVERS).index(name) for name in (*GROUPS, "ending", "own")])
        driver = places[(shares * np.sign(credit)[:, None]).argmax(axis=1)]
        error = np.hypot(error, own_error)
        per_turn = credit, np.hypot(error * reach, ending_error), effect + ending, error, reach
        attribution = Attribution(baseline + level, weights @ effect + ended, *per_turn, self.profile, driver)
        anchors = self.anchors or {name: rows[name].to_numpy() for name in _ANCHOR}
        return replace(self, means=means, residuals=residuals, anchors=anchors), attribution

    def _predict(self, panel: Panel, turns: Turns, folds: Ints) -> tuple[Floats, Floats]:
        """Each turn's effect by group, then the part due to its query; and its error. Its own fold is left out."""
        fold_of, width = folds[panel.main_rows("equal")], len(GROUPS) + 1
        parts, error = np.zeros((len(panel.cells), width)), np.zeros(len(panel.cells))
        for turn, predicted in turns.map("crediting interactions", panel.cells >= 0, self.predictor):
            parts[turn] = np.take_along_axis(predicted, fold_of[turn, None] + FOLDS * np.arange(width), axis=1)
            error[turn] = np.linalg.norm(predicted[:, FOLDS * width :], axis=1)
        return parts, error

    def _level(self, panel: Panel, rows: pl.DataFrame) -> Floats:
        """What the baseline's terms explain of what is `left`."""
        known = rows
        if self.anchors:
            anchors = pl.DataFrame(self.anchors).cast(rows.schema)
            known = pl.concat([rows, anchors.join(rows, on="kpi_row", how="anti", maintain_order="left")])
        columns, left = covariates(panel, known), known["left"].to_numpy()
        terms = np.linalg.lstsq((columns.T @ columns).toarray(), columns.T @ left, rcond=1e-11)[0]
        return np.asarray(columns @ terms)[: rows.height]


def _intraclass_correlation(members: sparse.csc_array, effect: Floats, variance: float) -> float:
    """The correlation between the effects of two turns in one row."""
    ones = (members > 0).astype(float)
    sizes = ones.sum(axis=1)
    products = ((ones @ effect) ** 2 - ones @ effect**2) / sizes
    return float(np.clip(products.sum() / max((sizes - 1).sum() * variance, 1e-30), 0, 1))
