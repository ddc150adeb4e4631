"""Return decomposition for KPIs with a row per session or user."""

from collections.abc import Callable

import numpy as np
import polars as pl

from afterword.tasks.credit.baseline import covariates, span, without
from afterword.tasks.credit.endings import LONGEST, ending_credits, length_indicators
from afterword.tasks.credit.features import CONTROLS, Features, Groups
from afterword.tasks.credit.panel import DRIVERS, Attribution, Floats, Ints, Panel
from afterword.tasks.credit.permutation import Verdict, permutation_test
from afterword.tasks.credit.residuals import own_effects
from afterword.tasks.credit.ridge import FOLDS, Ridge, fit_ridge
from afterword.tasks.credit.spool import Spool

# More rows than this add little to the fit; the rest are still credited.
_MOST_ROWS = 16_000
_ROWS_PER_CONTROL = 10
_FEWEST_BLOCKS = 25
# How much more evidence, in nats, it takes to treat a session's turns unequally.
_CLEAR_LEAD = 3
_GROUPS = ("signals", "response", "reaction", "query_by_response")


class Decomposition:
    """Sums the features over each row's interactions once; then any values can be tested against them."""

    def __init__(self, panel: Panel, features: Features, turns: Spool) -> None:
        self._panel, self._turns = panel, turns
        self._describe = _centred(features)
        self._fitted = np.sort(np.random.default_rng(0).permutation(panel.rows.height)[:_MOST_ROWS])
        self._rows = panel.rows[self._fitted]
        self._designs = self._sum_features()

    def test(self, values: Floats) -> Verdict:
        size = np.log(self._rows["size"].to_numpy())[:, None]
        baseline = span(np.hstack([covariates(self._panel, self._rows).toarray(), size]))
        asked = np.hstack([g for name, g in self._designs["equal"].items() if name in CONTROLS], dtype=np.float64)
        topics = span(without(baseline, asked))[:, ::-1][:, : len(size) // _ROWS_PER_CONTROL]
        families = [
            [group for name, group in groups.items() if name not in CONTROLS]
            for profile, groups in self._designs.items()
            if profile != "time_decay"
        ]
        controls = span(np.hstack([baseline, topics]))
        return permutation_test(
            values[self._fitted],
            controls,
            families,
            sizes=self._rows["size"].to_numpy(),
            block=_block_length(self._rows),
        )

    def attribute(self, values: Floats) -> Attribution:
        panel, folds = self._panel, _folds(self._panel.rows)
        ending, ending_error = ending_credits(panel, values, folds)
        ended = (panel.profiles["equal"] > 0) @ ending
        profile, ridge = self._fit(values - ended)
        weights, coefficients = panel.profiles[profile], ridge.cross_fit(folds[self._fitted])
        parts, difficulty, error = self._predict(coefficients, ridge.error_draws(), folds)
        effect, sizes = parts.sum(axis=1), np.minimum(panel.rows["size"].to_numpy(), LONGEST)
        baseline = weights @ difficulty + coefficients[-LONGEST:][sizes - 1, folds]
        baseline += _fitted_baseline(panel, values - baseline - weights @ effect - ended)
        own, own_error = own_effects(panel, profile, values - baseline - weights @ effect - ended, effect, error)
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
        basis = span(covariates(self._panel, self._rows).toarray())
        target = without(basis, values[self._fitted])
        lengths = length_indicators(self._rows["size"].to_numpy())

        def fit(profile: str, leaving: str = "") -> Ridge:
            groups = [group for name, group in self._designs[profile].items() if name != leaving] + [lengths]
            return fit_ridge([without(basis, g) for g in groups], target, freedom=len(target) - basis.shape[1])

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
        names[names == "impression"] = "signals"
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
