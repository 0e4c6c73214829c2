"""Linear concept erasure, as baselines. It stops linear attackers only."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import orth
from sklearn.linear_model import RidgeClassifier

from veilset.data.labels.label import Label

LEAST_VARIANCE = 1e-10  # as a share of the largest; a direction with less is rounding error


@dataclass(frozen=True)
class Eraser:
    """Subtracts from each centred row its `readout`, times the `directions`."""

    mean: np.ndarray
    readout: np.ndarray  # width × rank
    directions: np.ndarray  # rank × width

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        return matrix - (matrix - self.mean) @ self.readout @ self.directions


def leace(matrix: np.ndarray, labels: Sequence[Label]) -> Eraser:
    """The least change that gives all groups the same mean.

    With W the whitening of the rows x, and P the orthogonal projection onto the span of W Cov(x, group indicators):

        x ↦ x − W⁺ P W (x − mean)

    `matrix` is rows × width. From Belrose et al., "LEACE: Perfect linear concept erasure in closed form", 2023.
    """
    mean = matrix.mean(axis=0, dtype=float)
    centred = matrix - mean
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    varying = variances > LEAST_VARIANCE * variances.max()
    axes, deviations = axes[:, varying], np.sqrt(variances[varying])
    indicators = np.hstack([label.indicators() for label in labels])
    whitening, unwhitening = axes / deviations, axes * deviations
    covariance = whitening.T @ (centred.T @ indicators)
    basis = orth(covariance, rcond=LEAST_VARIANCE**0.5)
    return Eraser(mean, whitening @ basis, (unwhitening @ basis).T)


def null_space_projection(matrix: np.ndarray, labels: Sequence[Label], rounds: int) -> Eraser:
    """Each round fits a linear classifier for each label and projects its weights out.

    From Ravfogel et al., "Null It Out: Guarding Protected Attributes by Iterative Nullspace Projection", 2020.
    """
    mean = matrix.mean(axis=0, dtype=float)
    centred = matrix - mean
    penalty = max(centred.var(axis=0).mean(), LEAST_VARIANCE)  # so that the result is the same in any unit
    basis = np.zeros((matrix.shape[1], 0))
    for _, label in product(range(rounds), labels):
        rows = centred[label.known]
        projected = rows - rows @ basis @ basis.T
        classifier = RidgeClassifier(penalty).fit(projected, label.codes[label.known])
        weights = np.atleast_2d(classifier.coef_).T
        basis = orth(np.hstack([basis, orth(weights, rcond=LEAST_VARIANCE**0.5)]), rcond=LEAST_VARIANCE**0.5)
    return Eraser(mean, basis, basis.T)
