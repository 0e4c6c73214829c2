"""Weighted linear and logistic regressions with robust standard errors."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from veilset import limits

Z = 1.96  # half the width of a 95% interval, in standard errors
NEWTON_STEPS = 20  # a logistic model that has a finite estimate converges in about half of them
CONVERGED, DIVERGING = 1e-8, 1e-2  # by how much a coefficient's last step moved the log odds of any row
MOST_CONDITION = 1e12  # of XᵀX with unit columns. Beyond it, the terms fix each other


@dataclass(frozen=True)
class Design:
    """The stratum and the cluster of each row of a survey, as whole numbers. Clusters are counted within strata."""

    strata: np.ndarray
    clusters: np.ndarray

    def variances(self, influence: np.ndarray) -> np.ndarray:
        """The variance of each estimate, from each row's influence on it (rows × estimates).

            Σ over strata h of  nₕ / (nₕ − 1) × Σ over its nₕ clusters of (cluster's total − mean total in h)²

        This is Taylor linearisation with clusters drawn with replacement (Binder, 1983), as in R's `svyglm`. A stratum
        with one cluster is centred on the mean of all, which is zero, as with `survey.lonely.psu = "adjust"`.
        """
        span = self.clusters.max() + 1
        pairs, cluster = np.unique(self.strata * span + self.clusters, return_inverse=True)
        _, stratum, sizes = np.unique(pairs // span, return_inverse=True, return_counts=True)
        totals = _sums(influence, cluster)
        means = _sums(totals, stratum) / sizes[:, None]
        means[sizes == 1] = 0
        corrections = sizes / np.maximum(sizes - 1, 1)
        return corrections[stratum] @ (totals - means[stratum]) ** 2


def _sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column) for column in values.T])


@dataclass(frozen=True)
class Estimates:
    coefficients: np.ndarray
    errors: np.ndarray
    is_separated: np.ndarray  # marks the coefficients of a logistic model that grow without end


def predicted(terms: np.ndarray, coefficients: np.ndarray, *, logistic: bool) -> np.ndarray:
    return expit(terms @ coefficients) if logistic else terms @ coefficients


def regress(
    terms: np.ndarray, outcome: np.ndarray, weights: np.ndarray, design: Design | None = None, *, logistic: bool = False
) -> Estimates | None:
    """Solves Σ wᵢ xᵢ (yᵢ − μᵢ) = 0 on the complete rows. `terms` is rows × coefficients, with any intercept.

    With H = Σ wᵢ vᵢ xᵢ xᵢᵀ, where v is 1 in a linear model and μ(1 − μ) in a logistic one, row i moves the coefficients
    by its influence H⁻¹ wᵢ xᵢ (yᵢ − μᵢ). Without a `design`, a variance is the sum of the squared influences
    (White, 1980). Newton's first step solves a linear model.

    Returns None where the rows are too few, or the terms fix each other.
    """
    complete = np.isfinite(terms.sum(axis=1) + outcome) & (weights > 0)
    x, y, w = (terms, outcome, weights) if complete.all() else (terms[complete], outcome[complete], weights[complete])
    if len(y) < max(limits.FEWEST_ROWS, 2 * x.shape[1]):
        return None
    scale = np.sqrt(np.einsum("ij,ij->j", x, x))
    if not scale.all():
        return None
    x = x / scale
    if np.linalg.cond(x.T @ x) > MOST_CONDITION:
        return None

    coefficients, moved = np.zeros(x.shape[1]), np.zeros(x.shape[1])
    for _ in range(NEWTON_STEPS if logistic else 1):
        mean = predicted(x, coefficients, logistic=logistic)
        curvature = w * mean * (1 - mean) if logistic else w
        inverse = np.linalg.pinv((x.T * curvature) @ x)
        step = inverse @ (x.T @ (w * (y - mean)))
        coefficients += step
        if logistic:
            moved = np.abs(step) * np.abs(x).max(axis=0)
            if moved.max() < CONVERGED:
                break

    residuals = y - predicted(x, coefficients, logistic=logistic)
    influence = (x @ inverse) * (w * residuals)[:, None]
    if design is None:
        variances = np.einsum("ij,ij->j", influence, influence)
    else:  # an incomplete row has no influence, but its cluster still belongs to the design
        of_all_rows = np.zeros(terms.shape)
        of_all_rows[complete] = influence
        variances = design.variances(of_all_rows)
    return Estimates(coefficients / scale, np.sqrt(variances) / scale, moved > DIVERGING)
