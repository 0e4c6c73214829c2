"""The downstream model of the search: ridge regression on a broken line through each feature's ranks.

It is scored by generalised cross-validation, which takes milliseconds and has less noise than a held-out split.
"""

import numpy as np

from veilset.statistics import chi_squared_of_means

RIDGE = 3.0  # as much prior as three rows: enough to make every Gram matrix invertible
SIGNIFICANT = 12.0  # χ² that a cut or a formula must earn, as the best of hundreds tried on the same rows


def distinct_ranks(counts: np.ndarray) -> np.ndarray:
    """The rank from 0 to 1 of each distinct value, given how many rows hold each, in rising order.

    Half of a rank counts rows and half counts distinct values, so a column that is mostly zero keeps room for the rest.
    """
    blend = (np.cumsum(counts) - counts / 2) / counts.sum() + np.arange(len(counts)) / len(counts)
    return (blend - blend[0]) / max(blend[-1] - blend[0], 1e-12)


def ranks(values: np.ndarray) -> np.ndarray:
    """The `distinct_ranks` of each row."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return distinct_ranks(counts).astype(np.float32)[place]


def octiles(ranked: np.ndarray) -> np.ndarray:
    return np.minimum((ranked * 8).astype(int), 7)


def basis(ranked: np.ndarray) -> np.ndarray:
    """Centred linear B-splines of the ranks, (rows, knots), with 3 to 8 knots as the rows allow."""
    knots = np.linspace(0, 1, int(np.clip(np.sqrt(len(ranked)) / 8, 3, 8)), dtype=np.float32)
    hats = np.maximum(1 - np.abs(ranked[:, None] - knots) * np.float32(len(knots) - 1), 0)
    return hats - hats.mean(axis=0)


def r_squared(residual_squares: float, total_squares: float, freedom: float, rows: int) -> float:
    """The R² to expect on new rows: 1 − RSS / (1 − df / n)² / TSS, by generalised cross-validation.

    df is the trace of the hat matrix (Golub, Heath and Wahba, 1979).
    """
    return float(1 - residual_squares / max(1 - freedom / rows, 0.05) ** 2 / max(total_squares, 1e-12))


def fit(bases: list[np.ndarray], target: np.ndarray) -> tuple[float, np.ndarray]:
    """The `r_squared` of ridge regression on all bases, and its residuals. `target` is (rows, columns) and centred."""
    design = np.hstack(bases)
    gram = (design.T @ design).astype(float)
    inverse = np.linalg.inv(gram + RIDGE * np.eye(len(gram)))
    residual = target - design @ (inverse @ (design.T @ target.astype(np.float32))).astype(np.float32)
    freedom = len(gram) - RIDGE * np.trace(inverse)
    return r_squared((residual**2).sum(), (target**2).sum(), freedom, len(target)), residual


def evidence(cells: np.ndarray, residual: np.ndarray) -> float:
    """The χ² by which the means of the cells, (rows,), explain the residuals, (rows, columns), beyond chance."""
    return chi_squared_of_means(cells, residual).debiased


def interactions(ranked: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """For each pair of centred columns a and b, the score test of their product: (Σ a b r)² / (Σ a² b² · var(r)).

    `ranked` is (rows, features), and the result (features, features). The first eight columns of `residual` count.
    """
    centred = ranked - ranked.mean(axis=0)
    variance = (centred**2).T @ centred**2 * residual.var(axis=0).sum() + 1e-9
    scores = [centred.T @ (centred * column[:, None].astype(np.float32)) for column in residual.T[:8]]
    chi_squared = sum(score**2 for score in scores) / variance
    np.fill_diagonal(chi_squared, 0)
    return chi_squared
