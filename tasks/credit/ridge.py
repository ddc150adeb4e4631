"""Ridge regression with one penalty for each group of features, chosen by marginal likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from afterword.tasks.credit.panel import Floats

FOLDS = 10
_ROUNDS = 8
# Before the data speak, each group is expected to explain this share of the variance.
_PRIOR_SHARE = 0.03
_PRIOR_STRENGTH = 2
_LEAST_NOISE = 1e-3
_DRAWS = 24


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
    """MacKay's fixed-point updates. `freedom` is the number of rows less the baseline terms already removed."""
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
