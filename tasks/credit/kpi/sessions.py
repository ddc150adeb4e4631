"""Return decomposition for KPIs with a row per session or user."""

import numpy as np
import polars as pl

from afterword.tasks.credit.kpi.features import CONTROLS, Features, Groups
from afterword.tasks.credit.kpi.panel import Attribution, Floats, Ints, Panel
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
from afterword.tasks.credit.kpi.session_model import GROUPS, LONGEST, Endings, Predictor, SessionModel, folds_of
from afterword.tasks.credit.kpi.turns import Turns

# More rows than this add little to the fit; the rest are still credited.
MOST_ROWS = 16_000
_ROWS_PER_CONTROL = 10
_FEWEST_BLOCKS = 25
# How much more evidence, in nats, it takes to treat a session's turns unequally.
_CLEAR_LEAD = 3


class SessionDecomposition:
    """Sums the features over each row's interactions once; then any values can be tested against them."""

    def __init__(self, panel: Panel, turns: Turns) -> None:
        self._panel, self._turns = panel, turns
        sample = turns.sample(panel.cells >= 0)
        self._features = Features(*sample, turns.tones)
        groups = self._features.detailed(*sample)
        self._centres = {name: g.mean(axis=0, dtype=np.float64).astype(np.float32) for name, g in groups.items()}
        self._fitted = np.sort(np.argsort(panel.rows["kpi_row"].to_numpy())[:MOST_ROWS])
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

    def fit(self, values: Floats) -> tuple[SessionModel, Attribution]:
        """With the attribution of the panel's own rows."""
        panel, users = self._panel, self._panel.rows["group"].to_numpy()
        by_user = bool(np.bincount(users).max() <= panel.rows.height / FOLDS)
        folds = folds_of(panel, by_user=by_user)
        endings = Endings.fit(panel, values, folds)
        profile, ridge = self._fit(values - (panel.profiles["equal"] > 0) @ endings.credits(panel, folds)[0])
        coefficients = ridge.cross_fit(folds[self._fitted])
        predictor = Predictor(self._features, self._centres, self._outputs(coefficients, ridge.error_draws()))
        model = SessionModel(predictor, coefficients[-LONGEST:], endings, profile, by_user)
        return model.attribute(panel, values, self._turns)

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
        for block, texts in self._turns.blocks("describing interactions", profiles["equal"].sum(axis=0) > 0):
            groups = {name: g - self._centres[name] for name, g in self._features.detailed(block, texts).items()}
            for profile, weights in profiles.items():
                part = weights[:, block["turn"].to_numpy()].tocsr()
                touched = np.flatnonzero(np.diff(part.indptr))
                for name, group in groups.items():
                    sums = designs[profile].setdefault(name, np.zeros((part.shape[0], group.shape[1]), np.float32))
                    sums[touched] += part[touched] @ group
        return designs

    def _outputs(self, coefficients: Floats, draws: Floats) -> Floats:
        """Takes features to each fold's effect by group and the part due to the query, and then to the draws."""
        names = np.concatenate([np.full(group.shape[1], name) for name, group in self._designs["equal"].items()])
        names[names == "prior_quality"] = "signals"
        masks = [*(names == name for name in GROUPS), np.isin(names, CONTROLS)]
        weights, draws = coefficients[: len(names)], draws[: len(names)] * ~masks[-1][:, None]
        return np.hstack([*(weights * mask[:, None] for mask in masks), draws], dtype=np.float32)


def _block_length(rows: pl.DataFrame) -> int:
    """Twice the rows of the user that a typical row belongs to, so that shuffling parts few of them."""
    counts = np.bincount(rows["group"].to_numpy())
    typical = (counts**2).sum() / counts.sum()
    return max(1, min(round(2 * typical) - 1, rows.height // _FEWEST_BLOCKS))


def _length_indicators(sizes: Ints) -> Floats:
    return np.asarray(np.eye(LONGEST)[np.minimum(sizes, LONGEST) - 1])
