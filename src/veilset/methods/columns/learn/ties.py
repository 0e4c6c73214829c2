"""Which columns go together."""

from collections.abc import Sequence

import numpy as np

from veilset.methods.columns.release.states import Arrays
from veilset.statistics import ChiSquared, cross_table

MOST_PARTNERS = 16  # of one column, so that the cost of a row grows in step with its width
MOST_SURVEYED = 160  # columns that are crossed with each one. In a wider table, they are the most correlated
SAMPLE = 5_000  # rows that are enough to see how columns go together


def standardised_chi2(left: np.ndarray, right: np.ndarray) -> float:
    """How closely two arrays of states are tied: (χ² − df) / √(2 df), which is a z-score where they are independent.

    χ² is Pearson's, with each expected count raised to at least 1, so that one rare pair cannot dominate. A cell then
    adds min(expected, 1) on average, and df is the sum of that.
    """
    counts = cross_table(left, right)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(left)
    chi2 = ((counts - expected) ** 2 / np.maximum(expected, 1)).sum()
    return ChiSquared(float(chi2), float(np.minimum(expected, 1).sum())).z_score


def standardised_separation(features: np.ndarray, groups: np.ndarray) -> float:
    """The same z-score for how far features, rows by any number, tell the groups apart. It takes the worst group.

    With y a group's centred indicator, χ² = Σ (xᵀy)² / Σ x²y² over the features x, and df is their number.
    """
    centred = groups - groups.mean(axis=0)
    variances = (features**2).T @ centred**2
    chi2 = ((features.T @ centred) ** 2 / np.maximum(variances, 1e-300)).sum(axis=0)
    return max(test.z_score for test in map(ChiSquared, chi2, (variances > 0).sum(axis=0)))


def closest(states: Arrays) -> dict[str, list[str]]:
    """For each column, the others from the most closely tied. The rows must be in random order."""
    names, sample = list(states), np.array([column[:SAMPLE] for column in states.values()])
    centred = (sample - sample.mean(axis=1, keepdims=True)).astype(np.float32)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-9)
    scores: list[dict[int, float]] = [{} for _ in names]
    for i, correlations in enumerate(np.abs(centred @ centred.T)):
        for j in np.argsort(-correlations, kind="stable")[:MOST_SURVEYED].tolist():
            if j != i and j not in scores[i]:
                scores[i][j] = scores[j][i] = standardised_chi2(sample[i], sample[j])
    return {
        name: [names[j] for j in sorted(of_name, key=lambda j: -of_name[j])]
        for name, of_name in zip(names, scores, strict=True)
    }


def partners_among(closest: Sequence[str], names: Sequence[str]) -> list[str]:
    return [name for name in closest if name in names][:MOST_PARTNERS]
