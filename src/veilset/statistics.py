"""Formulas that learners, the store and the audit share."""

from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import ndtr, ndtri

Numbers = TypeVar("Numbers", float, np.ndarray)

HIGHEST_AUC = 1 - 1e-9  # an AUC of 1 would be an infinite distance


def auc_at(squared_distance: Numbers) -> Numbers:
    """The AUC of the best attacker on two normal groups with one covariance: Φ(√(d² / 2)).

    d² is the squared Mahalanobis distance between their means. An unbiased estimate of it may be negative, and then
    counts as 0.
    """
    return ndtr(np.sqrt(np.maximum(squared_distance, 0) / 2))


def squared_distance_at(auc: float) -> float:
    """The inverse of `auc_at`: d² = 2 Φ⁻¹(AUC)²."""
    return 2 * float(ndtri(min(auc, HIGHEST_AUC))) ** 2


class ChiSquared(NamedTuple):
    """A χ² statistic. Without any dependence, its mean is `freedom` and its variance twice that."""

    statistic: float
    freedom: float

    @property
    def debiased(self) -> float:
        """What is left beyond chance. Divided by the rows, it estimates the population's φ² without bias."""
        return self.statistic - self.freedom

    @property
    def null_error(self) -> float:
        return float(np.sqrt(2 * max(self.freedom, 1)))

    @property
    def z_score(self) -> float:
        return self.debiased / self.null_error


def cross_table(first: np.ndarray, second: np.ndarray, sizes: tuple[int, int] | None = None) -> np.ndarray:
    """How many rows have each pair of codes. Both arrays have shape (rows,), and hold integers from 0."""
    height, width = sizes or (int(first.max()) + 1, int(second.max()) + 1)
    return np.bincount(first.astype(np.int64) * width + second, minlength=height * width).reshape(height, width)


def chi_squared(counts: np.ndarray) -> ChiSquared:
    """Pearson's test of independence on a cross table: Σ (observed − expected)² / expected.

    Empty rows and columns do not count towards the degrees of freedom.
    """
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if not counts.size:
        return ChiSquared(0, 0)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return ChiSquared(float(((counts - expected) ** 2 / expected).sum()), freedom)


def chi_squared_of_means(cells: np.ndarray, centred: np.ndarray) -> ChiSquared:
    """The same test for numbers: the sum of squares between the cells, over the total variance.

    `cells` has shape (rows,) and holds integers from 0. `centred` has shape (rows, outcomes) and a mean of 0. Several
    outcomes are pooled, so that the degrees of freedom are those of one.
    """
    sizes = np.bincount(cells)
    sums = np.stack([np.bincount(cells, outcome) for outcome in centred.T])
    between = (sums**2 / np.maximum(sizes, 1)).sum()
    return ChiSquared(float(between / max(centred.var(axis=0).sum(), 1e-12)), int((sizes > 0).sum()) - 1)
