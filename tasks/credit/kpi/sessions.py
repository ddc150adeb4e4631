"""Return decomposition for KPIs with a row per session or user."""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy import sparse

from afterword.tasks.credit.kpi.features import CONTROLS, Features, Groups
from afterword.tasks.credit.kpi.panel import DRIVERS, Attribution, Floats, Ints, Panel
from afterword.tasks.credit.kpi.regression import (
    FOLDS,
    Ridge,
    Significance,
    covariates,
    fit_ridge,
    orthonormal_basis,
    permutation_test,
    residualise,
)
from afterword.tasks.credit.scratch import ScratchTable

# More rows than this add little to the fit; the rest are still credited.
_MOST_ROWS = 16_000
_ROWS_PER_CONTROL = 10
_FEWEST_BLOCKS = 25
# How much more evidence, in nats, it takes to treat a session's turns unequally.
_CLEAR_LEAD = 3
_GROUPS = ("signals", "response", "reaction", "query_by_response")

_LONGEST = 32
# The share of a KPI's variance that length must explain before the end of a session is read as a verdict.
_LEAST_EXPLAINED = 0.4


class SessionDecomposition:
    """Sums the features over each row's interactions once; then any values can be tested against them."""

    def __init__(self, panel: Panel, features: Features, turns: ScratchTable) -> None:
        self._panel, self._turns = panel, turns
        self._describe = _centred(features)
        self._fitted = np.sort(np.random.default_rng(0).permutation(panel.rows.height)[:_MOST_ROWS])
        self._rows = panel.rows[self._fitted]
        self._designs = self._sum_features()

    def test(self, values: Floats) -> Significance:
        size = np.log(self._rows["size"].to_numpy())[:, None]
        baseline = orthonormal_basis(np.hstack([covariates(self._panel, self._rows).toarray(), size]))
        asked = np.hstack([g for name, g in self._designs["equal"].items() if name in CONTROLS], dtype=np.float64)
        topics = orthonormal_basis(residualise(baseline, asked))[:, ::-1][:, : len(size) // _ROWS_PER_CONTROL]
        families = [
            [group for name, group in groups.items() if name not in CONTROLS]
            for profile, groups in self._designs.items()
            if profile != "time_decay"
        ]
        controls = orthonormal_basis(np.hstack([baseline, topics]))
        return permutation_test(
            values[self._fitted],
            controls,
            families,
            sizes=self._rows["size"].to_numpy(),
            block=_block_length(self._rows),
        )

    def attribute(self, values: Floats) -> Attribution:
        panel, folds = self._panel, _folds(self._panel.rows)
        ending, ending_error = _terminal_credits(panel, values, folds)
        ended = (panel.profiles["equal"] > 0) @ ending
        profile, ridge = self._fit(values - ended)
        weights, coefficients = panel.profiles[profile], ridge.cross_fit(folds[self._fitted])
        parts, difficulty, error = self._predict(coefficients, ridge.error_draws(), folds)
        effect, sizes = parts.sum(axis=1), np.minimum(panel.rows["size"].to_numpy(), _LONGEST)
        baseline = weights @ difficulty + coefficients[-_LONGEST:][sizes - 1, folds]
        baseline += _fitted_baseline(panel, values - baseline - weights @ effect - ended)
        own, own_error = _residual_effects(panel, profile, values - baseline - weights @ effect - ended, effect, error)
        effect, reach = effect + own, weights.sum(axis=0)
        credit = effect * reach + ending
        shares = np.column_stack([parts * reach[:, None], ending, own * reach])
        places = np.array([list(DRIVERS).index(name) for name in (*_GROUPS, "ending", "own")])
        driver = places[(shares * np.sign(credit)[:, None]).argmax(axis=1)]
        credited, error = weights @ effect + ended, np.hypot(error, own_error)
        credit_error = np.hypot(error * reach, ending_error)
        return Attribution(baseline, credited, credit, credit_error, effect + ending, error, reach, profile, driver)

    def _fit(self, values: Floats) -> tuple[str, Ridge]:
        """Choose how rows weigh their turns, with the widest group left out for speed. Lengths are the last group."""
        basis = orthonormal_basis(covariates(self._panel, self._rows).toarray())
        target = residualise(basis, values[self._fitted])
        lengths = _length_indicators(self._rows["size"].to_numpy())

        def fit(profile: str, leaving: str = "") -> Ridge:
            groups = [group for name, group in self._designs[profile].items() if name != leaving] + [lengths]
            return fit_ridge([residualise(basis, g) for g in groups], target, freedom=len(target) - basis.shape[1])

        def evidence(profile: str) -> float:
            return fit(profile, "query_by_response").evidence - _CLEAR_LEAD * (profile != "equal")

        chosen = max(self._designs, key=evidence)
        return chosen, fit(chosen)

    def _sum_features(self) -> dict[str, Groups]:
        profiles = {name: weights[self._fitted].astype(np.float32) for name, weights in self._panel.profiles.items()}
        if self._panel.rows["size"].max() == 1:
            profiles = {"equal": profiles["equal"]}
        designs: dict[str, Groups] = {name: {} for name in profiles}
        for block in self._turns.blocks("describing interactions", profiles["equal"].sum(axis=0) > 0):
            groups = self._describe(block)
            for profile, weights in profiles.items():
                part = weights[:, block["turn"].to_numpy()].tocsr()
                touched = np.flatnonzero(np.diff(part.indptr))
                for name, group in groups.items():
                    sums = designs[profile].setdefault(name, np.zeros((part.shape[0], group.shape[1]), np.float32))
                    sums[touched] += part[touched] @ group
        return designs

    def _predict(self, coefficients: Floats, draws: Floats, folds: Ints) -> tuple[Floats, Floats, Floats]:
        """Each turn's effect by group, the part due to its query, and its error, from the model that never saw it."""
        names = np.concatenate([np.full(group.shape[1], name) for name, group in self._designs["equal"].items()])
        names[names == "prior_quality"] = "signals"
        masks = [*(names == name for name in _GROUPS), np.isin(names, CONTROLS)]
        weights, draws = coefficients[: len(names)], draws[: len(names)] * ~masks[-1][:, None]
        outputs = np.hstack([*(weights * mask[:, None] for mask in masks), draws], dtype=np.float32)
        fold_of, inside = folds[self._panel.main_rows("equal")], self._panel.cells >= 0
        parts, error = np.zeros((len(inside), len(masks))), np.zeros(len(inside))
        for block in self._turns.blocks("crediting interactions", inside):
            turn = block["turn"].to_numpy()
            predicted = np.hstack(list(self._describe(block).values())) @ outputs
            parts[turn] = np.take_along_axis(predicted, fold_of[turn, None] + FOLDS * np.arange(len(masks)), axis=1)
            error[turn] = np.linalg.norm(predicted[:, FOLDS * len(masks) :], axis=1)
        parts[inside] -= parts[inside].mean(axis=0)
        return parts[:, :-1], parts[:, -1], error


def _centred(features: Features) -> Callable[[pl.DataFrame], Groups]:
    sample = features.detailed(features.sample)
    centres = {name: group.mean(axis=0, dtype=np.float64).astype(np.float32) for name, group in sample.items()}
    return lambda block: {name: group - centres[name] for name, group in features.detailed(block).items()}


def _folds(rows: pl.DataFrame) -> Ints:
    """All of a user's rows share a fold, unless there are too few users to fill the folds."""
    users = rows["group"].to_numpy()
    few = np.bincount(users).max() > rows.height / FOLDS
    return np.asarray((np.arange(rows.height) if few else users) % FOLDS)


def _block_length(rows: pl.DataFrame) -> int:
    """Twice the rows of the user that a typical row belongs to, so that shuffling parts few of them."""
    counts = np.bincount(rows["group"].to_numpy())
    typical = (counts**2).sum() / counts.sum()
    return max(1, min(round(2 * typical) - 1, rows.height // _FEWEST_BLOCKS))


def _fitted_baseline(panel: Panel, values: Floats) -> Floats:
    columns = covariates(panel, panel.rows)
    return np.asarray(columns @ np.linalg.lstsq((columns.T @ columns).toarray(), columns.T @ values, rcond=1e-11)[0])


def _length_indicators(sizes: Ints) -> Floats:
    return np.asarray(np.eye(_LONGEST)[np.minimum(sizes, _LONGEST) - 1])


def _terminal_credits(panel: Panel, values: Floats, folds: Ints) -> tuple[Floats, Floats]:
    """Give each turn the change in the expected KPI from the session's ending there, or going on, and its error.

    All zeros unless length predicts the KPI, as when an agent stops once it succeeds.
    This comes before the responses are weighed, or the steps that successful
    episodes happen to share would take the credit from the turn that succeeded.
    """
    sizes = np.minimum(panel.rows["size"].to_numpy(), _LONGEST)
    sums, seen = np.zeros((2, _LONGEST, FOLDS))
    np.add.at(sums, (sizes - 1, folds), values)
    np.add.at(seen, (sizes - 1, folds), 1)
    # The mean value of each length without each fold. Values are standardised, so a rare length shrinks to average.
    worth = (sums.sum(axis=1, keepdims=True) - sums) / (seen.sum(axis=1, keepdims=True) - seen + 1)
    noise = (values - worth[sizes - 1, folds]).var()
    credits, errors = np.zeros((2, len(panel.cells)))
    if panel.grain != "session" or panel.is_total or noise > (1 - _LEAST_EXPLAINED) * values.var():
        return credits, errors
    counts = np.bincount(sizes - 1, minlength=_LONGEST)[:, None]
    # Row n: the mean worth of the sessions that last longer than n turns.
    expected = np.cumsum((counts * worth)[::-1], axis=0)[::-1] / np.maximum(np.cumsum(counts[::-1], axis=0)[::-1], 1)
    members = panel.profiles["equal"].tocsr().sorted_indices()
    row = np.repeat(np.arange(len(sizes)), np.diff(members.indptr))
    place = np.arange(len(row)) - members.indptr[row]
    turn, row, place = (numbers[place < _LONGEST] for numbers in (members.indices, row, place))
    going_on = expected[np.minimum(place + 1, _LONGEST - 1), folds[row]]
    after = np.where(place == sizes[row] - 1, worth[place, folds[row]], going_on)
    credits[turn] = after - expected[place, folds[row]]
    errors[turn] = np.sqrt(values.var() / np.cumsum(counts[::-1])[::-1][place] + noise / counts[sizes[row] - 1, 0])
    return credits, errors


def _residual_effects(
    panel: Panel, profile: str, residuals: Floats, effect: Floats, error: Floats
) -> tuple[Floats, Floats]:
    """Give each turn the share of its row's residual that is likely its own doing, and the error in that.

    Quality that the model misses averages out over a long session and noise does not, so the way residuals vary with
    length tells them apart. Where it cannot, the model is taken to miss its own error and half of what it sees.
    Missed quality is taken to be as alike within a row as seen quality is.
    """
    weights, inside = panel.profiles[profile], panel.cells >= 0
    alike = _intraclass_correlation(panel.profiles["equal"], effect, float(effect[inside].var()))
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


def _intraclass_correlation(members: sparse.csc_array, effect: Floats, variance: float) -> float:
    """The correlation between the effects of two turns in one row."""
    ones = (members > 0).astype(float)
    sizes = ones.sum(axis=1)
    products = ((ones @ effect) ** 2 - ones @ effect**2) / sizes
    return float(np.clip(products.sum() / max((sizes - 1).sum() * variance, 1e-30), 0, 1))
