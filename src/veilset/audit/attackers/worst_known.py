"""Which one true cell would help a recipient most, judged on the informed attacker's made-up rows."""

import numpy as np
import polars as pl

from veilset.audit.features.changes import change
from veilset.audit.statistics.intervals import added_auc
from veilset.data.labels.association import binned
from veilset.settings import ReadOptions

HINT_BINS = 8
MOST_GROUPS = 4  # the largest ones, whose mean decides


def _auc_of_table(cell: np.ndarray, probability: np.ndarray) -> float:
    """Of a table of each cell's mean probability. The even rows fill it, and the odd rows score it.

    With soft labels, each row counts as a member with its probability, and as a non-member with the rest.
    """
    size = cell.max() + 1
    sums, rows = np.bincount(cell[::2], probability[::2], size), np.bincount(cell[::2], minlength=size)
    means = (sums + probability.mean()) / (rows + 1)
    members, others = (np.bincount(cell[1::2], weight[1::2], size) for weight in (probability, 1 - probability))
    order = np.argsort(means)
    members, others = members[order], others[order]
    return float(members @ (np.cumsum(others) - others / 2) / max(members.sum() * others.sum(), 1e-9))


def worst_known_column(
    released: pl.DataFrame, true: pl.DataFrame, hints: np.ndarray, probabilities: np.ndarray, reading: ReadOptions
) -> str:
    """A model for each column would take too long, so each gets a table.

    Its cells cross the true value, the direction in which it was altered, and a teacher's guess from the released row.
    `hints` holds that guess for each group, or for the second of two. Only rows that have `probabilities` are read.
    """
    rows = len(probabilities)
    if not hints.size:
        return true.columns[0]
    probabilities = probabilities[:, -hints.shape[1] :]
    groups = np.argsort(-probabilities.mean(axis=0))[:MOST_GROUPS]
    edges = np.arange(1, HINT_BINS) / HINT_BINS
    hint_bins = {
        group: np.searchsorted(np.quantile(hints[:rows, group], edges), hints[:rows, group]) for group in groups
    }

    def added(name: str) -> float:
        value = binned(true[name][:rows], rows)
        direction = change(released[name][:rows], true[name][:rows], reading).sign().fill_null(2).to_numpy() + 1
        compared = (4 * value + direction.astype(int)) * HINT_BINS
        alone = [_auc_of_table(value, probabilities[:, group]) for group in groups]
        together = [_auc_of_table(compared + hint_bins[group], probabilities[:, group]) for group in groups]
        return float(added_auc(np.array(together), np.array(alone)).mean())

    return max(true.columns, key=added)
