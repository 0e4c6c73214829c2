"""The sums over a table's rows that a researcher's findings depend on.

A least-squares coefficient depends on the rows only through the sums of the products of its terms. So each *moment
table* here is Σ_i a_i b_iᵀ, for two vectors a_i and b_i of row i, and a release whose moment tables are the real ones
gives the real coefficients. With t_i the terms of a row, the pairs (a_i, b_i) are:

    (t_i, t_i)               means, cross tables and covariances
    (w_i t_i, t_i)           the same under a sampling weight w, or among the rows that have a value in some number
    (cluster of i, t_i)      each cluster's totals, on which design-based standard errors depend
    (x_i, r_i)               the score of a named regression with terms x and residual r: 0 at the real coefficients
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from veilset import limits
from veilset.methods.columns.fidelity.named import NamedModel
from veilset.methods.columns.fidelity.tables import Table

MOST_TERMS = 160  # the work for a row grows with their square. A wider table gets one for each column
MOST_CATEGORIES = 12  # of one column that become terms, the commonest first
MOST_WEIGHTINGS = 2  # by numbers with many blanks. Each costs as much as the plain table
MOST_CLUSTERS = 1_024  # that are told apart. More share their totals
RIDGE = 0.2  # added to the terms' variances of 1 before whitening, so that near copies do not magnify their noise
CONSTANT = 2.0  # the size of the constant term: a mean then counts four times as much as a product
CLIPPED = 0.005  # of a number's values at each end. One extreme value would otherwise outweigh all other rows

Factors: TypeAlias = tuple[np.ndarray, np.ndarray]  # a (rows, p) and b (rows, q)


@dataclass(frozen=True)
class Rows:
    """Rows as the moment tables read them. Every array has one entry for each row."""

    terms: np.ndarray  # (rows, terms), whitened
    weights: dict[str, np.ndarray]
    clusters: np.ndarray | None  # numbered
    scores: dict[str, np.ndarray]  # for each formula: its whitened terms, and last its residual

    def take(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(
            self.terms[rows],
            {name: values[rows] for name, values in self.weights.items()},
            None if self.clusters is None else self.clusters[rows],
            {name: values[rows] for name, values in self.scores.items()},
        )


def _terms_of(column: pl.Series) -> Iterator[pl.Expr]:
    """How a researcher may enter a column, the likeliest first."""
    cell, present = pl.col(column.name), column.drop_nulls()
    counts = present.rename("value").value_counts().sort("count", "value", descending=True)
    common = counts.filter(pl.col("count") >= limits.FEWEST_SHARING)["value"]
    is_amount = column.dtype.is_float() and counts.height > 2
    if is_amount:
        low, middle, high = (present.quantile(share) for share in (CLIPPED, 0.5, 1 - CLIPPED))
        yield cell.clip(low, high).fill_null(middle) - middle
    if column.null_count() >= limits.FEWEST_SHARING:
        yield cell.is_null()
    if is_amount and counts.height > MOST_CATEGORIES:
        quartiles = dict.fromkeys(present.quantile(share) for share in (0.5, 0.25, 0.75))
        yield from (cell > quartile for quartile in quartiles)
    else:  # the commonest is the reference
        yield from (cell == value for value in common[1:MOST_CATEGORIES])


def _whitening(values: np.ndarray, ridge: float) -> np.ndarray:
    """W such that values @ W has the second moments I, but for the `ridge` on the scale of correlations."""
    scale = np.sqrt(np.square(values).mean(axis=0, dtype=float)) + 1e-300
    variances, directions = np.linalg.eigh((values / scale).T @ (values / scale) / len(values))
    return directions / np.sqrt(variances.clip(0) + ridge) / scale[:, None]


class Moments:
    """Fixes the terms on the `true` table, and then reads any table in those terms.

    The terms are whitened, so that the squared distance between two moment tables counts sampling errors.
    """

    def __init__(
        self, true: Table, columns: Sequence[str], design: Sequence[str], formulas: Sequence[str], *, is_weighted: bool
    ) -> None:
        """`columns` are the released ones. `design` names the stratum and the cluster among them."""
        cells = true.cells[list(columns)]
        ranked = [(rank, term) for column in cells for rank, term in enumerate(_terms_of(column))]
        ranked.sort(key=lambda pair: pair[0])
        self._expressions = [term for _, term in ranked[: max(MOST_TERMS, cells.width)]]
        values = self._values(cells)
        self._mean = values.mean(axis=0)
        self._whitening = _whitening(values - self._mean, RIDGE)

        self._mean_weight = true.weights.mean() if is_weighted else None
        numbers = [column for column in cells if column.dtype.is_float() and column.null_count() > cells.height / 20]
        self._incomplete = [column.name for column in sorted(numbers, key=pl.Series.null_count)[-MOST_WEIGHTINGS:]]
        self._design = list(design)
        self._clusters = np.unique(self._cluster_hashes(cells)) if design else np.zeros(0)
        self._models = {formula: NamedModel(formula, true) for formula in formulas}
        self._score_scales = {formula: self._score_scale(model, true) for formula, model in self._models.items()}

    def _values(self, cells: pl.DataFrame) -> np.ndarray:
        terms = [term.cast(pl.Float64).fill_null(0).alias(str(i)) for i, term in enumerate(self._expressions)]
        return cells.select(terms).to_numpy() if terms else np.zeros((cells.height, 0))

    def _cluster_hashes(self, cells: pl.DataFrame) -> np.ndarray:
        return cells[self._design].hash_rows().to_numpy()

    @staticmethod
    def _score_scale(model: NamedModel, true: Table) -> np.ndarray:
        """Whitens the model's terms, and scales its residual by itself."""
        values = np.nan_to_num(model.terms_and_residual(true))
        scale = np.zeros((values.shape[1],) * 2)
        scale[:-1, :-1], scale[-1:, -1:] = _whitening(values[:, :-1], 1e-9), _whitening(values[:, -1:], 1e-9)
        return scale

    def read(self, table: Table) -> Rows:
        cells = table.cells
        whitened = (self._values(cells) - self._mean) @ self._whitening
        terms = np.column_stack([whitened.astype(np.float32), np.full(cells.height, CONSTANT, np.float32)])
        weight = table.weights / self._mean_weight if self._mean_weight else np.ones(cells.height)
        weights = {f"with {name}": cells[name].is_not_null().to_numpy() for name in self._incomplete}
        if self._mean_weight:
            weights["weighted"] = weight
        clusters = np.searchsorted(self._clusters, self._cluster_hashes(cells)) if self._design else None
        scores = {}
        for formula, model in self._models.items():
            if set(model.columns) <= set(cells.columns):
                values = np.nan_to_num(model.terms_and_residual(table)) @ self._score_scales[formula]
                values[:, -1] *= weight
                scores[formula] = values.astype(np.float32)
        return Rows(terms, {name: values.astype(np.float32) for name, values in weights.items()}, clusters, scores)

    def factors(self, rows: Rows) -> dict[str, Factors]:
        """(a, b) of each moment table, by its name. Each is scaled so that a row's a bᵀ has a length of about 1."""
        width = rows.terms.shape[1]
        terms = rows.terms / np.float32(np.sqrt(width))
        tables = {"plain": (terms, terms)}
        tables |= {name: (weight[:, None] * terms, terms) for name, weight in rows.weights.items()}
        if rows.clusters is not None:
            count = min(len(self._clusters) + 1, MOST_CLUSTERS)
            members = np.zeros((len(terms), count), np.float32)
            members[np.arange(len(terms)), rows.clusters % count] = rows.weights.get("weighted", 1)
            tables["clusters"] = (members, terms)
        for formula, values in rows.scores.items():
            tables[formula] = (values[:, :-1] / np.float32(np.sqrt(values.shape[1])), values[:, -1:])
        return tables
