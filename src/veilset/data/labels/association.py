"""How much a score or a single column tells about a label."""

import numpy as np
import polars as pl
from scipy.stats import rankdata

from veilset.data.labels.label import Label, measurable
from veilset.data.labels.splits import Split, first_equal_row

MOST_ROWS = 50_000


def auc(score: np.ndarray, member: np.ndarray) -> float:
    """The probability that a member has a higher score than a non-member, with a tie as half (Mann and Whitney)."""
    inside = int(member.sum())
    if inside in (0, len(member)):
        return 0.5
    return float((rankdata(score)[member].mean() - (inside + 1) / 2) / (len(member) - inside))


def binned(column: pl.Series, rows: int) -> np.ndarray:
    """A code for each value or, where a table of so many rows could not fill those, for each quantile bin."""
    if column.dtype.is_numeric() and column.n_unique() > np.sqrt(rows) / 2:
        bins = int(np.clip(np.sqrt(rows) / 5, 4, 32))
        return (column.rank("min") * bins // (len(column) + 1) + 1).fill_null(0).to_numpy().astype(np.int64)
    return np.unique(first_equal_row(column.to_frame()), return_inverse=True)[1]


def proxies(frame: pl.DataFrame, label: Label, split: Split) -> dict[str, float]:
    """Each column's AUC on the validation rows, from a table of its values or bins. The strongest come first."""
    fit, validation = (rows[label.known[rows]][:MOST_ROWS] for rows in (split.fit, split.validation))
    groups = np.flatnonzero(measurable(label.take(validation).counts()))
    prior = label.take(fit).counts() / max(len(fit), 1)
    aucs = {}
    for column in frame.select(~pl.selectors.nested())[np.concatenate([fit, validation])]:
        cells = binned(column, len(fit))
        counts = np.tile(4 * prior + 1e-9, (cells.max() + 1, 1))
        np.add.at(counts, (cells[: len(fit)], label.codes[fit]), 1)
        probabilities = (counts / counts.sum(axis=1, keepdims=True))[cells[len(fit) :]]
        aucs[column.name] = float(np.mean([auc(probabilities[:, c], label.codes[validation] == c) for c in groups]))
    return dict(sorted(aucs.items(), key=lambda item: -item[1]))
