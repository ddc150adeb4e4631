"""Return decomposition for system-wide KPIs, whose few rows can only tell cohorts of interactions apart."""

import numpy as np
import polars as pl
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from afterword.tasks.credit.kpi.features import Features, prior_quality
from afterword.tasks.credit.kpi.panel import DRIVERS, Attribution, Floats, Panel
from afterword.tasks.credit.kpi.regression import (
    FOLDS,
    Significance,
    covariates,
    fit_ridge,
    orthonormal_basis,
    permutation_test,
    residualise,
)
from afterword.tasks.credit.scratch import ScratchTable

_ROWS_PER_FEATURE = 10
_LONGEST_BLOCK = 7
_FEWEST_BLOCKS = 14
_LEAST_VARIANCE = 0.05


class CohortDecomposition:
    """Keeps at most one feature per ten rows, chosen without the KPI.

    They are the prior quality, and the directions in which periods differ most in their topics and their responses.
    """

    def __init__(self, panel: Panel, features: Features, turns: ScratchTable) -> None:
        self._panel, self._features, self._turns = panel, features, turns
        self._fit_advantage()
        sums = self._sum_features()
        counts = panel.cell_sums()
        expected = [weights @ counts for weights in panel.profiles.values()]
        self._covariates = np.column_stack([covariates(panel, panel.rows).toarray(), *_volumes(panel, expected)])
        basis, topics = orthonormal_basis(self._covariates), self._topic_count
        by_period = residualise(basis, panel.profiles["last_touch"] @ sums)
        budget = panel.rows.height // _ROWS_PER_FEATURE
        topic_axes = _main_axes(by_period[:, :topics], budget // 4)
        self._axes = block_diag(1, _main_axes(by_period[:, topics + 1 :], budget - budget // 4 - 1))
        self._topics, self._answers = sums[:, :topics] @ topic_axes, sums[:, topics:] @ self._axes

    def test(self, values: Floats) -> Significance:
        panel, carry_over = self._panel, self._autocorrelation(values)
        topics = panel.profiles["equal"] @ self._topics
        controls = orthonormal_basis(self._innovations(np.hstack([self._covariates, topics]), carry_over))
        timings = sorted(panel.profiles, key=lambda name: name != "last_touch")
        designs = [self._innovations(panel.profiles[name] @ self._answers, carry_over) for name in timings]
        families = [[design[:, :count] for count in sorted({1, 2, 4, design.shape[1]})] for design in designs]
        periods = panel.observations
        block = int(np.clip(periods // _FEWEST_BLOCKS, 1, _LONGEST_BLOCK)) * round(panel.rows.height / periods)
        return permutation_test(
            self._innovations(values, carry_over), controls, families, sizes=panel.rows["size"].to_numpy(), block=block
        )

    def attribute(self, values: Floats) -> Attribution:
        panel, carry_over = self._panel, self._autocorrelation(values)
        baseline_terms = self._innovations(self._covariates, carry_over)
        basis = orthonormal_basis(baseline_terms)
        target = residualise(basis, self._innovations(values, carry_over))
        fits = {
            name: fit_ridge(
                [
                    residualise(basis, self._innovations(weights @ sums, carry_over))
                    for sums in (self._topics, self._answers)
                ],
                target,
                freedom=len(target) - basis.shape[1],
            )
            for name, weights in panel.profiles.items()
        }
        profile = max(fits, key=lambda name: fits[name].evidence)
        weights, topics = panel.profiles[profile], self._topics.shape[1]
        folds = np.arange(len(values)) * FOLDS // len(values)
        coefficients = fits[profile].cross_fit(folds)
        cell_folds = folds[panel.main_rows(profile)]
        effect, error = self._predict(coefficients[topics:], fits[profile].error_draws()[topics:], cell_folds)
        credited = weights @ panel.cell_sums(effect)
        asked = ((weights @ self._topics) * coefficients[:topics, folds].T).sum(axis=1)
        level = np.linalg.lstsq(self._covariates, values - credited - asked, rcond=1e-8)[0]
        reach = panel.per_turn(weights.sum(axis=0))
        driver = np.full(len(effect), list(DRIVERS).index("cohort"))
        baseline = self._covariates @ level + asked
        return Attribution(baseline, credited, effect * reach, error * reach, effect, error, reach, profile, driver)

    def _fit_advantage(self) -> None:
        """Learn to describe a response by how it differs from the usual one for its query, in uncorrelated units.

        A day of hard questions then looks no different from a day of easy ones.
        """
        groups = self._features.coarse(self._features.sample)
        self._topic_count = groups["topic"].shape[1]
        self._topic_shares = groups["topic"].mean(axis=0)
        asked = np.hstack([groups["topic"], groups["query"]], dtype=np.float64)
        answered = np.hstack([groups["signals"], groups["response"]], dtype=np.float64)
        self._usual = np.linalg.solve(asked.T @ asked + 1e-2 * np.eye(asked.shape[1]), asked.T @ answered)
        spread = np.maximum(answered.std(axis=0), 0.05)
        advantage = answered - asked @ self._usual
        variances, axes = np.linalg.eigh(np.cov((advantage / spread).T))
        prior_weights = prior_quality(np.eye(answered.shape[1], groups["signals"].shape[1], dtype=np.float32))
        self._whiten = np.hstack(
            [
                prior_weights / max((advantage @ prior_weights).std(), 0.05),
                axes / np.sqrt(np.maximum(variances, _LEAST_VARIANCE)) / spread[:, None],
            ]
        )

    def _describe(self, block: pl.DataFrame) -> Floats:
        """Topic columns, the prior quality, then the response's other columns."""
        groups = self._features.coarse(block)
        asked = np.hstack([groups["topic"], groups["query"]])
        advantage = np.hstack([groups["signals"], groups["response"]]) - asked @ self._usual
        return np.hstack([groups["topic"] - self._topic_shares, advantage @ self._whiten])

    def _sum_features(self) -> Floats:
        cells, counts = self._panel.cells, self._panel.cell_sums()
        sums = np.zeros((len(counts), self._topic_count + self._whiten.shape[1]))
        for block in self._turns.blocks("describing interactions", cells >= 0):
            places = cells[block["turn"].to_numpy()], np.arange(block.height)
            sums += csr_array((np.ones(block.height), places), (len(sums), block.height)) @ self._describe(block)
        self._centre = sums.sum(axis=0) / counts.sum()
        return np.asarray(sums - counts[:, None] * self._centre)

    def _predict(self, coefficients: Floats, draws: Floats, cell_folds: np.ndarray) -> tuple[Floats, Floats]:
        cells = self._panel.cells
        effect, error = np.zeros((2, len(cells)))
        for block in self._turns.blocks("crediting interactions", cells >= 0):
            turn = block["turn"].to_numpy()
            answers = (self._describe(block) - self._centre)[:, self._topic_count :] @ self._axes
            effect[turn] = (answers * coefficients[:, cell_folds[cells[turn]]].T).sum(axis=1)
            error[turn] = np.linalg.norm(answers @ draws, axis=1)
        return effect, error

    def _autocorrelation(self, values: Floats) -> float:
        """The share of one period's deviation from the baseline that carries over to the next."""
        basis = orthonormal_basis(self._covariates)
        residuals = residualise(basis, values)
        earlier, gaps = self._earlier_rows()
        now, before = residuals[gaps == 1], residuals[earlier[gaps == 1]]
        estimate = now @ before / max(float(before @ before), 1e-300)
        # Fitting a baseline first makes the estimate too small by about this much.
        return float(np.clip(estimate + (1 + 3 * estimate) / self._panel.observations, 0, 0.98))

    def _innovations(self, columns: Floats, carry_over: float) -> Floats:
        """Take out of each row what carried over from the one before it in its series."""
        earlier, gaps = self._earlier_rows()
        carried = (carry_over**gaps).reshape(-1, *[1] * (columns.ndim - 1))
        return np.asarray((columns - carried * columns[earlier]) / np.sqrt(1 - carried**2))

    def _earlier_rows(self) -> tuple[np.ndarray, Floats]:
        earlier = self._panel.rows.with_row_index().select(
            pl.col("index").shift().over("series").fill_null(0),
            pl.col("step").diff().over("series").cast(pl.Float64).fill_null(np.inf),
        )
        return earlier["index"].to_numpy(), earlier["step"].to_numpy()


def _volumes(panel: Panel, expected: list[Floats]) -> list[Floats]:
    """A total grows with the number of interactions behind it, at whatever delay; the fixed rules span most of that."""
    return [volume / volume.mean() for volume in expected[:3] if volume.any()] if panel.is_total else []


def _main_axes(rows: Floats, count: int) -> Floats:
    return np.asarray(np.linalg.svd(rows, full_matrices=False)[2][:count].T)
