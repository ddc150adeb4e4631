"""The statistics of both decompositions: a baseline's covariates, ridge regression and a permutation test."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import linalg, sparse

from afterword.tasks.credit.kpi.panel import Floats, Ints, Panel

_ROWS_PER_TERM = 10
_ROWS_PER_TIME_BIN = 40
_MOST_LEVELS = 200
_PERIODS_PER_KNOT = 45

FOLDS = 10
_ROUNDS = 8
# Before the data speak, each group is expected to explain this share of the variance.
_PRIOR_SHARE = 0.03
_PRIOR_STRENGTH = 2
_LEAST_NOISE = 1e-3
_DRAWS = 24

_ALPHA = 0.01
_PERMUTATIONS = 499
_HANDICAP = 0.4
_FEW_DIMENSIONS = 16


def covariates(panel: Panel, rows: pl.DataFrame) -> sparse.csr_array:
    """A column for each term of what the KPI would have been anyway: its level, volume, trend and weekday.

    Few `rows` get few terms.
    """
    size = rows["size"].to_numpy().astype(float)
    columns = [np.ones((rows.height, 1)), _levels(rows["series"]), *_calendar(panel, rows)]
    if rows["volume"].n_unique() > 1:
        columns.append(np.log1p(rows["volume"].to_numpy())[:, None])
    if panel.grain == "user":
        columns.append(np.log(size)[:, None])
    if panel.is_total:
        columns.append(size[:, None] / size.mean())
    return sparse.hstack([sparse.csr_array(column) for column in columns], format="csr")


def orthonormal_basis(columns: Floats) -> Floats:
    """An orthonormal basis of the columns, however many of them are redundant."""
    variances, axes = np.linalg.eigh(columns.T @ columns)
    kept = variances > variances.max(initial=0) * 1e-11
    return np.asarray(columns @ (axes[:, kept] / np.sqrt(variances[kept])))


def residualise(basis: Floats, values: Floats) -> Floats:
    """Remove what an orthonormal basis explains."""
    basis = basis.astype(values.dtype, copy=False)
    return values - basis @ (basis.T @ values)


def _calendar(panel: Panel, rows: pl.DataFrame) -> list[Floats | sparse.csr_array]:
    times = rows["local_time"]
    if times.null_count() > rows.height / 2:
        return []
    times = times.fill_null(times.median())
    days = times.dt.epoch("s").to_numpy() / 86_400
    columns = [_levels(times.dt.weekday(), least=3)]
    if panel.grain == "system":
        knots = np.linspace(days.min(), days.max(), 2 + min(times.n_unique() // _PERIODS_PER_KNOT, _MOST_LEVELS))
        columns += [np.interp(days, knots, peak)[:, None] for peak in np.eye(len(knots))]
        columns.append(_levels(times.dt.hour(), least=3))
    else:
        # Steps rather than a line: a bad day is shared by all of its sessions.
        day = np.floor(days)
        bins = np.quantile(day, np.linspace(0, 1, min(rows.height // _ROWS_PER_TIME_BIN, _MOST_LEVELS), endpoint=False))
        columns += [_levels(pl.Series(np.searchsorted(bins, day, side="right"))), (day - day.mean())[:, None] / 365]
    return columns


def _levels(labels: pl.Series, least: int = _ROWS_PER_TERM) -> sparse.csr_array:
    """An indicator for each of the commonest labels that has at least `least` rows."""
    codes = labels.rank("dense").to_numpy().astype(int) - 1
    counts = np.bincount(codes)
    common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    indicators = sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    return indicators[:, common[counts[common] >= least]]


@dataclass(frozen=True)
class Ridge:
    design: Floats
    target: Floats
    gram: Floats
    penalties: Floats
    noise: float
    # The log marginal likelihood, for comparing designs on one target.
    evidence: float

    def cross_fit(self, folds: np.ndarray) -> Floats:
        """Return a column of coefficients for each fold, fitted without that fold's rows."""
        moments = self.design.T @ self.target
        columns = []
        for fold in range(FOLDS):
            design, target = self.design[folds == fold], self.target[folds == fold]
            factor = linalg.cho_factor(self.gram - design.T @ design + np.diag(self.penalties))
            columns.append(linalg.cho_solve(factor, moments - design.T @ target))
        return np.column_stack(columns)

    def error_draws(self) -> Floats:
        """Posterior errors in the coefficients, scaled so that the norm of `x @ draws` is a standard error."""
        factor = linalg.cholesky(self.gram + np.diag(self.penalties))
        normal = np.random.default_rng(0).standard_normal((len(factor), _DRAWS))
        return np.asarray(linalg.solve_triangular(factor, normal) * np.sqrt(self.noise / _DRAWS))


def fit_ridge(groups: Sequence[Floats], target: Floats, *, freedom: int) -> Ridge:
    """One penalty for each group of features, chosen by marginal likelihood with MacKay's fixed-point updates.

    `freedom` is the number of rows less the baseline terms already removed.
    """
    design = np.hstack(groups, dtype=np.float64)
    member = np.repeat(np.arange(len(groups)), [group.shape[1] for group in groups])
    gram, moments, total = design.T @ design, design.T @ target, float(target @ target)
    energy = np.bincount(member, np.diag(gram), len(groups))
    prior = _PRIOR_SHARE * total / np.where(energy > 1e-9 * freedom, energy, np.inf) + 1e-30
    variances, noise = prior, total / freedom
    for _ in range(_ROUNDS):
        penalties = noise / variances[member]
        factor = linalg.cholesky(gram + np.diag(penalties), lower=True)
        weights = linalg.cho_solve((factor, True), moments)
        determined = 1 - penalties * (linalg.lapack.dtrtri(factor, lower=True)[0] ** 2).sum(axis=0)
        misfit = float(((target - design @ weights) ** 2).sum())
        complexity = 2 * np.log(np.diag(factor)).sum() - np.log(penalties).sum()
        evidence = -(freedom * np.log(noise) + complexity + (total - moments @ weights) / noise) / 2
        sizes, used = np.bincount(member, weights**2, len(groups)), np.bincount(member, determined, len(groups))
        variances = (sizes + _PRIOR_STRENGTH * prior) / (used + _PRIOR_STRENGTH)
        noise = max(misfit / max(freedom - determined.sum(), 1), _LEAST_NOISE * total / freedom)
    return Ridge(design, target, gram, noise / variances[member], noise, float(evidence))


@dataclass(frozen=True)
class Significance:
    p_value: float
    # How many times the present rows a pass would take if the pattern seen is real; None if there is no pattern.
    growth_needed: float | None = None

    @property
    def passed(self) -> bool:
        return self.p_value <= _ALPHA


def permutation_test(
    values: Floats, controls: Floats, families: Iterable[Sequence[Floats]], *, sizes: Ints, block: int
) -> Significance:
    """Test whether the responses explain a KPI any better than its baseline and the queries do.

    The residuals are shuffled in runs of `block` rows, which keeps the noise that neighbours share.
    `controls` is an orthonormal basis. A family holds the designs for one timing, the likeliest of each first. The
    statistic is the best of all designs and of each family together, in every shuffle too, so trying many costs no
    false passes. `sizes` counts each row's interactions.
    """
    residuals = residualise(controls, values)
    if np.linalg.norm(residuals) <= 1e-6 * np.linalg.norm(values - values.mean()):
        return Significance(1.0)
    shuffled = residualise(controls, (residuals / residuals.std()).astype(np.float32)[_orders(len(values), block)])
    shuffled /= np.maximum(np.linalg.norm(shuffled, axis=0), 1e-12)
    best = np.full(_PERMUTATIONS + 1, -np.inf)
    for place, designs in enumerate(families):
        if fits := [fit for design in designs if (fit := _fits(design, controls, shuffled, sizes)) is not None]:
            scores = np.max([*fits, _standardised(np.sum(fits, axis=0))], axis=0)
            best = np.maximum(best, np.maximum(fits[0], scores - _HANDICAP) - _HANDICAP * (place > 0))
    p_value = float((best >= best[0] - 1e-4).mean())
    if p_value <= _ALPHA or p_value > 0.25:
        return Significance(p_value)
    # The statistic's excess over chance grows in step with the rows.
    typical, needed = np.quantile(best[1:], [0.5, 1 - _ALPHA])
    return Significance(p_value, float(1.5 * max((needed - typical) / max(best[0] - typical, 1e-6), 1)))


def _fits(design: Floats, controls: Floats, shuffled: Floats, sizes: Ints) -> Floats | None:
    """How well a design fits each shuffle, in standard units; None if it adds nothing to the controls."""
    left = residualise(controls, design)
    if np.linalg.norm(left) <= 1e-3 * np.linalg.norm(design):
        return None
    # With rows of about one length, noise that is larger in short sessions cannot pass for signal. In few dimensions
    # a row's length is mostly signal, so there the length that is usual for its size counts for more.
    squares, size_class = (left**2).sum(axis=1), np.log2(2 * sizes).round().astype(int)
    usual = (np.bincount(size_class, squares) / np.maximum(np.bincount(size_class), 1))[size_class]
    evened = left / np.sqrt(squares + usual * _FEW_DIMENSIONS / left.shape[1] + 1e-20, dtype=left.dtype)[:, None]
    # The cube root makes a sum of squares about normal, so that designs of any width compete evenly.
    return _standardised(np.cbrt(((evened.T @ shuffled) ** 2).sum(axis=0)))


def _standardised(scores: Floats) -> Floats:
    return np.asarray((scores - scores.mean()) / max(scores.std(), 1e-12))


def _orders(rows: int, block: int) -> Ints:
    """A column of row numbers for the order observed, then one for each shuffle."""
    random = np.random.default_rng(0)
    runs = np.arange(rows) // block
    orders = [np.arange(rows)]
    orders += [np.argsort(random.permutation(runs[-1] + 1)[runs], kind="stable") for _ in range(_PERMUTATIONS)]
    return np.column_stack(orders)
