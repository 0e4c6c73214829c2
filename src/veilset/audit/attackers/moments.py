"""The attackers that see second moments. In a wide input, trees and networks lose those among the noise."""

import numpy as np
from scipy.special import eval_legendre, softmax
from scipy.stats import chi2
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, Ridge

from veilset.audit.attackers.task import MOST_ROWS, Task
from veilset.audit.features.views import Views, standardised

MOST_WIDTH = 1_024  # columns whose pairs are tried; the cost is quadratic
MOST_TERMS = 32  # of each kind
MOST_DEVIATIONS = 6  # at which values are clipped, or a product would be all outliers
MOST_SHAPED = 128  # columns
MOST_SIGNS, MOST_PARITY_ROWS = 32, 10_000  # the cost is cubic in the columns, and trees do as well with more rows
LANDMARKS = 256
LEAST_VARIANCE = 1e-3


def _clipped(views: Views) -> np.ndarray:
    return views.once("clipped", lambda: standardised(views.scaled()).clip(-MOST_DEVIATIONS, MOST_DEVIATIONS))


def _norms(views: Views) -> np.ndarray:
    """Each row's length as released, standardised and whitened; its mean, and how heavy its tails are."""

    def build() -> np.ndarray:
        plain, scaled = views.filled(), _clipped(views)
        squares = [np.square(matrix).mean(axis=1) for matrix in (plain, scaled, views.whitened())]
        logs = [np.log(square + 1e-3 * square.mean() + 1e-30) for square in squares]
        tails = np.abs(scaled).mean(axis=1) / np.sqrt(squares[1] + 1e-30)
        return standardised(np.column_stack([*logs, scaled.mean(axis=1), tails])).astype(np.float32)

    return views.once("norms", build)


def _significant(evidence: np.ndarray, groups: int, tests: int) -> np.ndarray:
    """The places of the largest χ² values that chance would not give in so many tests."""
    found = np.flatnonzero(evidence > chi2.isf(0.3 / tests, groups - 1))
    return found[np.argsort(-evidence.ravel()[found], kind="stable")[:MOST_TERMS]]


def _differing_means(matrix: np.ndarray, task: Task) -> np.ndarray:
    """The columns whose mean differs between the groups, by χ² = Σ_c n_c (mean_c − mean)² / variance."""
    x, codes = matrix[task.rows[:MOST_ROWS]], task.codes[:MOST_ROWS]
    present, mean = np.unique(codes), x.mean(axis=0)
    between = sum((codes == c).sum() * (x[codes == c].mean(axis=0) - mean) ** 2 for c in present)
    return matrix[:, _significant(between / (x.var(axis=0) + 1e-9), len(present), x.shape[1])]


def _differing_products(matrix: np.ndarray, task: Task) -> np.ndarray:
    """The same test for the product of every two columns. Each group's Gram matrix holds the sums of them all."""
    x, codes = matrix[task.rows[:MOST_ROWS], :MOST_WIDTH], task.codes[:MOST_ROWS]
    present, width, squares = np.unique(codes), x.shape[1], x * x
    total, between = np.zeros((width, width)), np.zeros((width, width))
    for members in (x[codes == c] for c in present):
        gram = members.T @ members
        total += gram
        between += gram.astype(float) ** 2 / len(members)
    variance = squares.T @ squares / len(x) - (total / len(x)) ** 2
    evidence = np.triu((between - total**2 / len(x)) / (np.abs(variance) + 1e-3))
    first, second = np.divmod(_significant(evidence, len(present), width * (width + 1) // 2), width)
    return matrix[:, first] * matrix[:, second]


def _shapes(views: Views) -> np.ndarray:
    """Legendre polynomials of each number's rank, which tell a peak, a skew or a heavy tail."""

    def build() -> np.ndarray:
        ranks = views.ranked()[:, : min(len(views.numbers), MOST_SHAPED)].clip(-(3**0.5), 3**0.5) / 3**0.5
        return np.hstack([eval_legendre(k, ranks) * (2 * k + 1) ** 0.5 for k in (2, 3, 4)], dtype=np.float32)

    return views.once("shapes", build)


def _differing_parities(task: Task) -> np.ndarray:
    """Products of the signs of two or three columns. Trees need many more rows to find what no one column hints at."""
    matrix = task.views.ranked()[:, :MOST_SIGNS]
    signs = np.column_stack([np.ones(len(matrix)), np.where(matrix > 0, 1, -1)]).astype(np.float32)
    x, codes = signs[task.rows[:MOST_PARITY_ROWS]], task.codes[:MOST_PARITY_ROWS]
    (first, second), present = np.triu_indices(x.shape[1], 1), np.unique(codes)
    sums = [(part[:, first] * part[:, second]).T @ part for part in (x[codes == c] for c in present)]
    mean = sum(sums) / len(x)
    between = sum(total**2 / (codes == c).sum() for total, c in zip(sums, present, strict=True)) - len(x) * mean**2
    is_new = np.arange(x.shape[1]) > second[:, None]  # each triple once
    evidence = is_new * between / (1.05 - mean**2)
    pair, third = np.divmod(_significant(evidence.ravel(), len(present), max(is_new.sum(), 1)), x.shape[1])
    return signs[:, first[pair]] * signs[:, second[pair]] * signs[:, third]


def screened(task: Task) -> np.ndarray:
    """A linear model on only those columns, norms, shapes and products of columns that differ between the groups."""
    matrix = _clipped(task.views)
    singly = (_differing_means(part, task) for part in (matrix, _norms(task.views), _shapes(task.views)) if part.size)
    terms = np.hstack([*singly, _differing_products(matrix, task), _differing_parities(task)])
    if not terms.size:
        return np.tile(task.prior(), (len(task.asked), 1))
    return task.fit_predict(LogisticRegression(max_iter=100), terms)


def _shrunk_variances(variances: np.ndarray, rows: int) -> np.ndarray:
    """The eigenvalues of a sample's covariance, drawn towards their mean by what sampling alone would give.

    For white rows, sampling spreads them over ± 2 √(width / rows) of their mean, the edge of Marchenko and Pastur's
    law, with a quarter of the edge's square as their variance. Each keeps the larger of two estimates: its share of
    the variance beyond that, which finds many small differences, and its own excess over the edge, which finds one.
    """
    mean = variances.mean()
    spread, edge = variances - mean, 2 * np.sqrt(len(variances) / rows) * mean
    real_share = max(1 - edge**2 / 4 / max(spread.var(), 1e-12), 0)
    kept = np.maximum(real_share * np.abs(spread), np.sqrt(np.maximum(spread**2 - edge**2, 0)))
    return np.maximum(mean + np.sign(spread) * kept, LEAST_VARIANCE)


def quadratic(task: Task) -> np.ndarray:
    """Quadratic discriminants on whitened rows, with each group's mean and covariance shrunk."""
    matrix = task.views.whitened()[:, :MOST_WIDTH]
    x, codes, asked = matrix[task.rows[:MOST_ROWS]], task.codes[:MOST_ROWS], matrix[task.asked]
    centre, width = x.mean(axis=0), x.shape[1]
    scores = np.tile(np.log(task.prior()), (len(asked), 1))
    for group in range(task.groups):
        members = x[codes == group]
        if len(members) < 2:
            scores[:, group] -= np.square(asked - centre).sum(axis=1) / 2
            continue
        shift = members.mean(axis=0) - centre
        by_chance = width * (1 / len(members) - 1 / len(x))  # of its squared length
        shift *= max(1 - by_chance / max(shift @ shift, 1e-12), 0)  # as James and Stein do
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(members.T, dtype=np.float32)))
        variances = _shrunk_variances(variances, len(members))
        squared_distances = np.square((asked - centre - shift) @ directions) @ (1 / variances)
        scores[:, group] -= (squared_distances + np.log(variances).sum()) / 2
    return softmax(scores / np.maximum(np.ptp(scores, axis=1, keepdims=True) / 30, 1), axis=1)  # no ties at 0 and 1


def kernel(task: Task) -> np.ndarray:
    """Ridge regression with a Gaussian kernel, through Nyström's features."""

    def build() -> np.ndarray:
        matrix = task.views.scaled().clip(-MOST_DEVIATIONS, MOST_DEVIATIONS)
        gamma, count = 1 / max(float(matrix.var(axis=0).sum()), 1e-9), min(LANDMARKS, len(matrix))
        landmarks = np.random.RandomState(0).permutation(len(matrix))[:count]
        nystroem = Nystroem(gamma=gamma, n_components=count, random_state=0).fit(matrix[landmarks].astype(float))
        blocks = np.array_split(matrix, len(matrix) // 4096 + 1)
        return np.vstack([nystroem.transform(block.astype(float)).astype(np.float32) for block in blocks])

    features, prior = task.views.once("kernel", build), task.prior()
    model = Ridge(alpha=3.0).fit(features[task.rows[:MOST_ROWS]], np.eye(task.groups)[task.codes[:MOST_ROWS]])
    return softmax(np.log(prior) + (model.predict(features[task.asked]) / prior).clip(-30, 30), axis=1)
