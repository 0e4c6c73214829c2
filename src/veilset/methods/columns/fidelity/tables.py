"""A table and its releases as a researcher reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.dataset import Dataset
from veilset.data.formats.dictionary import Dictionary
from veilset.data.types.kinds import Kind, Reader, kinds_of
from veilset.data.types.text import OTHER, as_text


@dataclass(frozen=True)
class Table:
    """Numbers and dates are floats, and categories are text. Blanks and declared missing codes are null."""

    cells: pl.DataFrame
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Table":
        return Table(self.cells[rows], self.weights[rows])


class TableReader:
    """Reads the `true` rows once, and then any release of them, row for row and under the same category names.

    A category that few rows share is called "(other)" in all of them, so that no figure or term can name it.
    `weight` names the sampling weight. Where it is not among `kinds`, all tables get the `fixed_weights`.
    """

    def __init__(
        self,
        given: pl.DataFrame,
        kinds: Mapping[str, Kind],
        reader: Reader,
        dictionary: Dictionary,
        weight: str | None = None,
        fixed_weights: np.ndarray | None = None,
    ) -> None:
        self._kinds, self._reader, self._dictionary = kinds, reader, dictionary
        self._weight = weight if weight in kinds else None
        self._fixed_weights = np.ones(given.height) if fixed_weights is None else fixed_weights
        written = self._without_missing_codes(given[list(kinds)])
        typed = self._typed(written)
        self._names = {
            keys.name: _common_names(keys, written[keys.name]) for keys in typed if not keys.dtype.is_float()
        }
        self.true = self._table(self._named(typed))

    @classmethod
    def of(cls, data: Dataset, columns: Sequence[str]) -> Self:
        """For all rows of `data`. The tables hold the released `columns`, and the targets."""
        kinds = {name: data.kinds[name] for name in columns} | kinds_of(data.frame, data.roles.target, data.reading)
        reader = Reader(data.reading, dict(data.spellings))
        return cls(data.frame, kinds, reader, data.dictionary, next(iter(data.roles.weight), None), data.weights)

    def read(self, released: pl.DataFrame) -> Table:
        """`released` has a row for each true row. A column that it lacks keeps its true cells. Ids are left out."""
        written = self._without_missing_codes(released[[name for name in released.columns if name in self._kinds]])
        return self._table(self.true.cells.with_columns(self._named(self._typed(written))))

    def _without_missing_codes(self, written: pl.DataFrame) -> pl.DataFrame:
        declared = self._dictionary.columns
        return written.with_columns(declared[cells.name].blanked(cells) for cells in written if cells.name in declared)

    def _typed(self, written: pl.DataFrame) -> pl.DataFrame:
        reader = Reader(self._reader.options, dict(self._reader.spellings))
        return reader.read(written, {name: self._kinds[name] for name in written.columns})

    def _named(self, typed: pl.DataFrame) -> pl.DataFrame:
        return typed.with_columns(
            pl.when(pl.col(name).is_not_null()).then(
                pl.col(name).replace_strict(common["key"], common["name"], default=OTHER, return_dtype=pl.String)
            )
            for name, common in self._names.items()
            if name in typed
        )

    def _table(self, cells: pl.DataFrame) -> Table:
        return Table(cells, cells[self._weight].fill_null(0).to_numpy() if self._weight else self._fixed_weights)


def _common_names(keys: pl.Series, written: pl.Series) -> pl.DataFrame:
    """The lookup `key` of each category that enough rows share, and its most usual spelling as its `name`."""
    cells = pl.DataFrame({"key": keys, "name": as_text(written)}).drop_nulls("key")
    categories = cells.group_by("key").agg(pl.col("name").mode().min(), rows=pl.len())
    return categories.filter(pl.col("rows") >= limits.FEWEST_SHARING)
