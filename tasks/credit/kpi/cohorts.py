"""Return decomposition for system-wide KPIs, whose few rows can only tell cohorts of interactions apart."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from afterword.retrieval.arrays import Mask
from afterword.tasks.credit.kpi.features import Features, prior_quality
from afterword.tasks.credit.kpi.panel import DRIVERS, Attribution, Floats, Ints, Panel
from afterword.tasks.credit.kpi.regression import (
    FOLDS,
    Significance,
    covariates,
    fit_ridge,
    orthonormal_basis,
    permutation_test,
    residualise,
)
from afterword.tasks.credit.kpi.turns import Embeddings, Turns

_ROWS_PER_FEATURE = 10
_LONGEST_BLOCK = 7
_FEWEST_BLOCKS = 14
_LEAST_VARIANCE = 0.05


class CohortFeatures:
    """Describes a response by how it differs from the usual one for its query, in uncorrelated units.

    A day of hard questions then looks no different from a day of easy ones.
    """

    def __init__(self, turns: Turns, wanted: Mask) -> None:
        sample, texts = turns.sample(wanted)
        self._features = Features(sample, texts, turns.tones)
        self._clusters = self._features.clusters(sample, texts)
        self.references = self._features.references
        groups = self._features.coarse(sample, texts, self._clusters)
        self.topics = groups["topic"].shape[1]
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

    def describe(self, block: pl.DataFrame, texts: Embeddings) -> Floats:
        """Topic columns, the prior quality, then the response's other columns."""
        groups = self._features.coarse(block, texts, self._clusters)
        asked = np.hstack([groups["topic"], groups["query"]])
        advantage = np.hstack([groups["signals"], groups["response"]]) - asked @ self._usual
        return np.hstack([groups["topic"] - self._topic_shares, advantage @ self._whiten])

    def sums(self, turns: Turns, cells: Ints, count: int) -> Floats:
        """A row for each cell: how many of these turns it has, and then the sums of their descriptions."""
        sums = np.zeros((count, 1 + self.topics + self._whiten.shape[1]))
        for turn, described in turns.map("describing interactions", cells >= 0, self.describe):
            members = csr_array((np.ones(len(turn)), (cells[turn], np.arange(len(turn)))), (count, len(turn)))
            sums += members @ np.column_stack([np.ones(len(turn)), described])
        return sums


@dataclass(frozen=True)
class CohortModel:
    """Gives any turn of the panel's cells its credit."""

    features: CohortFeatures
    centre: Floats
    coefficients: Floats
    """A column for each fold."""
    draws: Floats
    cell_folds: Ints
    baseline: Floats
    credited: Floats
    profile: str

    def attribute(self, panel: Panel, turns: Turns) -> Attribution:
        effect, error = np.zeros((2, len(panel.cells)))
        for turn, described in turns.map("crediting interactions", panel.cells >= 0, self.features.describe):
            answers = (described - self.centre)[:, self.features.topics :]
            effect[turn] = (answers * self.coefficients[:, self.cell_folds[panel.cells[turn]]].T).sum(axis=1)
            error[turn] = np.linalg.norm(answers @ self.draws, axis=1)
        reach, driver = panel.per_turn(panel.reach(self.profile)), np.full(len(effect), list(DRIVERS).index("cohort"))
        credits = effect * reach, error * reach
        return Attribution(self.baseline, self.credited, *credits, effect, error, reach, self.profile, driver)


class CohortDecomposition:
    """Keeps at most one feature per ten rows, chosen without the KPI.

    They are the prior quality, and the directions in which periods differ most in their topics and their responses.
    It needs only the cells' `sums`, which add up over any parts of the log.
    """

    def __init__(self, panel: Panel, features: CohortFeatures, sums: Floats) -> None:
        self._panel, self._features = panel, features
        counts = panel.counts * (sums[:, 0] > 0)
        sums = sums[:, 1:] * (counts / np.maximum(sums[:, 0], 1))[:, None]
        self._centre = sums.sum(axis=0) / counts.sum()
        sums -= counts[:, None] * self._centre
        expected = [weights @ panel.counts for weights in panel.profiles.values()]
        self._covariates = np.column_stack([covariates(panel, panel.rows).toarray(), *_volumes(panel, expected)])
        basis, topics = orthonormal_basis(self._covariates), features.topics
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

    def fit(self, values: Floats, profile: str | None = None) -> CohortModel:
        """Without a `profile`, the likeliest is chosen."""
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
            if name == profile or profile not in panel.profiles
        }
        profile = max(fits, key=lambda name: fits[name].evidence)
        weights, topics = panel.profiles[profile], self._topics.shape[1]
        folds = np.arange(len(values)) * FOLDS // len(values)
        coefficients = fits[profile].cross_fit(folds)
        cell_folds = folds[panel.main_rows(profile)]
        credited = weights @ (self._answers * coefficients[topics:, cell_folds].T).sum(axis=1)
        asked = ((weights @ self._topics) * coefficients[:topics, folds].T).sum(axis=1)
        level = np.linalg.lstsq(self._covariates, values - credited - asked, rcond=1e-8)[0]
        baseline = self._covariates @ level + asked
        outputs = self._axes @ coefficients[topics:], self._axes @ fits[profile].error_draws()[topics:]
        return CohortModel(self._features, self._centre, *outputs, cell_folds, baseline, credited, profile)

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
