"""Columns as a researcher enters them in a regression."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from veilset import limits
from veilset.methods.columns.fidelity.tables import Table

TRIMMED = 0.005  # a number is clipped at this share of its values from either end
MOST_INDICATORS = 5  # of one column: its commonest categories after the very commonest, which is the reference
USUAL_CATEGORY = 100  # rows behind an indicator. A small table needs only a tenth of its rows


@dataclass(frozen=True)
class Entered:
    """One column: a number between its `ends`, or an indicator for each of its `categories`."""

    name: str
    ends: tuple[float, float] | None = None
    categories: tuple[str, ...] = ()

    def values(self, cells: pl.Series) -> np.ndarray:
        """Terms × rows. A blank number is NaN, and a blank category belongs to the reference."""
        if self.ends:
            return cells.clip(*self.ends).to_numpy()[None]
        return np.array([cells.eq_missing(category).to_numpy() for category in self.categories], float)


def entered(cells: pl.Series, usual_category: int = USUAL_CATEGORY) -> Entered | None:
    """None for a column with too few values, or with too little variation."""
    filled = cells.filter(cells.is_finite()) if cells.dtype.is_float() else cells.drop_nulls()
    if len(filled) < limits.FEWEST_ROWS:
        return None
    if cells.dtype.is_float():
        low, high = np.quantile(filled.to_numpy(), [TRIMMED, 1 - TRIMMED], method="nearest")
        return Entered(cells.name, ends=(low, high)) if low < high else None
    fewest = min(usual_category, max(len(cells) // 10, limits.FEWEST_SHARING))
    counts = filled.rename("value").value_counts().sort("count", "value", descending=True)
    categories = counts.filter(pl.col("count") >= fewest)["value"][1 : MOST_INDICATORS + 1]
    return Entered(cells.name, categories=tuple(categories)) if len(categories) else None


class Terms:
    """An intercept, and then the terms of up to `most` random columns, standardised as in the true table.

    `places[i]` holds the rows of `matrix` that belong to `columns[i]`.
    """

    def __init__(self, true: Table, most: int, rng: np.random.Generator) -> None:
        self.columns: list[Entered] = []
        self.places: list[np.ndarray] = []
        self._centres, self._spreads, self.count = [], [], 1
        for position in rng.permutation(true.cells.width):
            cells = true.cells.to_series(int(position))
            if len(self.columns) < most and (column := entered(cells)):
                values = column.values(cells)
                self.columns.append(column)
                self.places.append(self.count + np.arange(len(values)))
                self._centres.append(np.nanmean(values, axis=1, keepdims=True))
                self._spreads.append(np.nanstd(values, axis=1, keepdims=True))
                self.count += len(values)

    def pairs(self, term: int, others: np.ndarray) -> np.ndarray:
        """A number for the two columns of `term` and of each of the `others`, whichever comes first."""
        starts = [places[0] for places in self.places]
        column, other_columns = np.searchsorted(starts, term, "right"), np.searchsorted(starts, others, "right")
        return np.minimum(column, other_columns) * self.count + np.maximum(column, other_columns)

    def matrix(self, table: Table) -> np.ndarray:
        """Terms × rows, in 32 bits."""
        matrix = np.ones((self.count, table.cells.height), np.float32)
        for column, places, centre, spread in zip(self.columns, self.places, self._centres, self._spreads, strict=True):
            matrix[places] = (column.values(table.cells[column.name]) - centre) / spread
        return matrix
