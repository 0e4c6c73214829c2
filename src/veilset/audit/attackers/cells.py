"""The attackers that count the groups within cells of rows."""

import numpy as np
from scipy.special import softmax
from scipy.stats import chi2
from sklearn.tree import DecisionTreeClassifier

from veilset.audit.attackers.task import MOST_ROWS, Task

FEWEST_IN_CELL = 8
PRIOR_ROWS = 4  # added to each cell of a lookup, in the groups' shares at large
MOST_LOOKUPS = 16
MOST_VALUES = 3_000_000  # that one tree sorts; a wider table gives it fewer rows
CUTS_TRIED = 100  # in effect, for each column. A cut must beat the best of that many by chance


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum(axis=1, keepdims=True)


def _weights(evidence: np.ndarray, indicators: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Of a softmax regression on lookups, by projected gradient steps. `evidence` has shape (rows, groups, lookups).

    The weights stay non-negative, or leaving a row out of its own lookup would itself give its label away.
    """
    rows, _, lookups = evidence.shape
    weights = np.full(lookups, 1 / lookups)
    step = 1 / (((evidence**2).mean(axis=(0, 1)) + 1e-9) * rows * lookups)
    for _ in range(25):
        residuals = indicators - softmax(np.log(prior) + evidence @ weights, axis=1)
        weights = np.maximum(weights + step * np.einsum("ng,ngk->k", residuals, evidence), 0)
    return weights


def exact_values(task: Task) -> np.ndarray:
    """Looks up who had this very row, and this very value in each column, and weighs the lookups.

    A lookup's evidence is the logarithm of a group's share in the cell over its share at large.
    """
    cells, prior = task.views.exact(), task.prior()
    if cells.shape[1] == 2:  # the row is its one column
        return _shares(task.counts(cells[:, 0])[task.asked] + PRIOR_ROWS * prior)
    rows, indicators = task.rows[:MOST_ROWS], np.eye(task.groups)[task.codes[:MOST_ROWS]]
    has_repeats = np.r_[True, cells[:, 1:].max(axis=0) + 1 < len(cells)]
    lookups: list[tuple[float, np.ndarray, np.ndarray]] = []  # each one's strength, and its evidence for both sets
    for cell in cells.T[has_repeats]:
        counts = task.counts(cell) + PRIOR_ROWS * prior
        taught = np.log(_shares(counts[cell[rows]] - indicators) / prior)  # a row is no evidence about itself
        asked = np.log(_shares(counts[cell[task.asked]]) / prior)
        lookups.append(((taught * (indicators - prior)).sum(), taught.astype(np.float32), asked.astype(np.float32)))
        lookups = sorted(lookups, key=lambda lookup: -lookup[0])[:MOST_LOOKUPS]
    taught, asked = (np.stack([lookup[part] for lookup in lookups], axis=2) for part in (1, 2))
    return softmax(np.log(prior) + asked @ _weights(taught, indicators, prior), axis=1)


def cells(task: Task) -> np.ndarray:
    """One tree with exact boundaries and significant cuts only, so that a rare pure cell stays pure."""
    matrix = task.views.ranked()
    count = min(max(MOST_VALUES // matrix.shape[1], 3000), len(task.rows))
    critical = chi2.isf(0.2 / (CUTS_TRIED * matrix.shape[1]), task.groups - 1)
    tree = DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=FEWEST_IN_CELL,
        max_leaf_nodes=64,
        min_impurity_decrease=critical / (2 * np.log(2) * count),  # a cut's χ² is 2 ln 2 × rows × its gain in bits
        random_state=task.seed,
    )
    leaf = tree.fit(matrix[task.rows[:count]], task.codes[:count]).apply(matrix)
    return _shares(task.counts(leaf)[leaf[task.asked]] + 2 * task.prior())
