"""Return decomposition for KPIs with a row per session or user."""

from collections.abc import Callable

import numpy as np
import polars as pl
from scipy import sparse

from afterword.tasks.credit.baseline import covariates, span, without
from afterword.tasks.credit.features import CONTROLS, Features, Groups
from afterword.tasks.credit.panel import DRIVERS, Attribution, Floats, Ints, Panel
from afterword.tasks.credit.permutation import Verdict, permutation_test
from afterword.tasks.credit.ridge import FOLDS, Ridge, fit_ridge
from afterword.tasks.credit.spool import Spool

# More rows than this add little to the fit; the rest are still credited.
_MOST_ROWS = 16_000
_ROWS_PER_CONTROL = 5
_FEWEST_BLOCKS = 25


class Decomposition:
    """Sums the features over each row's interactions once; then any values can be tested against them."""

    def __init__(self, panel: Panel, features: Features, turns: Spool) -> None:
        self._panel, self._turns = panel, turns
        self._describe = _standardised(features)
        self._fitted = np.sort(np.random.default_rng(0).permutation(panel.rows.height)[:_MOST_ROWS])
        self._rows = panel.rows[self._fitted]
        self._designs = self._sum_features()

    def test(self, values: Floats) -> Verdict:
        size = np.log(self._rows["size"].to_numpy())[:, None]
        baseline = span(np.hstack([covariates(self._panel, self._rows).toarray(), size]))
        asked = np.hstack([g for name, g in self._designs["equal"].items() if name in CONTROLS], dtype=np.float64)
        topics = span(without(baseline, asked))[:, ::-1][:, : len(size) // _ROWS_PER_CONTROL]
        designs = (group for groups in self._designs.values() for name, group in groups.items() if name not in CONTROLS)
        controls = span(np.hstack([baseline, topics]))
        return permutation_test(values[self._fitted], controls, designs, block=_block_length(self._rows))

    def attribute(self, values: Floats) -> Attribution:
        panel = self._panel
        basis = span(covariates(panel, self._rows).toarray())
        target = without(basis, values[self._fitted])

        def fit(groups: Groups) -> Ridge:
            return fit_ridge([without(basis, g) for g in groups.values()], target, freedom=len(target) - basis.shape[1])

        def evidence(profile: str) -> float:
            return fit({name: g for name, g in self._designs[profile].items() if name != "query_by_response"}).evidence

        profile = max(self._designs, key=evidence)
        ridge, weights = fit(self._designs[profile]), panel.profiles[profile]
        folds = _folds(panel.rows)
        parts, difficulty, error = self._predict(ridge, folds, profile)
        effect = parts.sum(axis=1)
        modelled = weights @ (effect + difficulty)
        baseline = _fitted_baseline(panel, values - modelled) + weights @ difficulty
        residuals = values - baseline - weights @ effect
        own, own_error = _own_effects(weights, residuals, float(effect[panel.cells >= 0].var()))
        effect += own
        driver = (np.column_stack([parts, own]) * np.sign(effect)[:, None]).argmax(axis=1)
        error, reach = np.hypot(error, own_error), weights.sum(axis=0)
        return Attribution(baseline, weights @ effect, effect, error, reach, profile, driver)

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

    def _predict(self, ridge: Ridge, folds: Ints, profile: str) -> tuple[Floats, Floats, Floats]:
        """Each turn's effect by driver, the part due to its query, and its error, from the model that never saw it."""
        names = np.concatenate([np.full(group.shape[1], name) for name, group in self._designs[profile].items()])
        is_control = np.isin(names, CONTROLS)
        masks = [names == driver for driver in list(DRIVERS)[: list(DRIVERS).index("own")]] + [is_control]
        weights = ridge.cross_fit(folds[self._fitted])
        draws = ridge.error_draws() * ~is_control[:, None]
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


def _standardised(features: Features) -> Callable[[pl.DataFrame], Groups]:
    """Centre every feature, and put the signals, which come in different units, on one scale."""
    sample = features.detailed(features.sample)
    centres = {name: group.mean(axis=0, dtype=np.float64).astype(np.float32) for name, group in sample.items()}
    spread = np.maximum(sample["signals"].std(axis=0), 0.05)

    def describe(block: pl.DataFrame) -> Groups:
        groups = features.detailed(block)
        for name, group in groups.items():
            group -= centres[name]
        groups["signals"] /= spread
        return groups

    return describe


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


def _own_effects(weights: sparse.csc_array, residuals: Floats, explained: float) -> tuple[Floats, Floats]:
    """Give each turn the share of its row's residual that is likely its own doing, and the error in that.

    Quality that the features miss averages out over a long session and noise does not, so the way residuals vary
    with length tells them apart. Where it cannot, the features are taken to miss half as much as they see.
    """
    leverage = weights.power(2).sum(axis=1)
    total = float((residuals**2).mean()) + 1e-30
    shares = np.geomspace(1e-3, 0.95, 40)

    def log_posterior(share: float) -> float:
        unseen = share * total / leverage.mean()
        variances = unseen * leverage + (1 - share) * total
        prior = np.log(unseen / (explained / 2 + 1e-30)) ** 2
        return -float((np.log(variances) + residuals**2 / variances).sum() + prior) / 2

    share = max(shares, key=log_posterior)
    unseen = share * total / leverage.mean()
    variances = unseen * leverage + (1 - share) * total
    precision = 1 / unseen + weights.power(2).T @ (1 / variances)
    return unseen * (weights.T @ (residuals / variances)), np.sqrt(1 / precision)
