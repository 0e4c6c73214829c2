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
    """Reads the `true` rows once, and then any release, under the same category names.

    A category that few of the true rows share is called "(other)" in all tables, so that no figure or term can name it.
    `weight` names the sampling weight, which need not be among the `kinds` of the tables' columns.
    """

    def __init__(
        self,
        given: pl.DataFrame,
        kinds: Mapping[str, Kind],
        reader: Reader,
        dictionary: Dictionary,
        weight: str | None = None,
    ) -> None:
        self._kinds, self._reader, self._dictionary, self._weight = kinds, reader, dictionary, weight
        written = self._written(given)
        typed = self._typed(written)
        categories = [keys for keys in typed if not keys.dtype.is_float()]
        self._names = {keys.name: _common_names(keys, written[keys.name]) for keys in categories}
        self.true = Table(self._named(typed), self._weights(given))

    @classmethod
    def of(cls, data: Dataset, columns: Sequence[str]) -> Self:
        """For all rows of `data`. The tables hold the released `columns`, and the targets."""
        kinds = {name: data.kinds[name] for name in columns} | kinds_of(data.frame, data.roles.target, data.reading)
        reader = Reader(data.reading, dict(data.spellings))
        return cls(data.frame, kinds, reader, data.dictionary, next(iter(data.roles.weight), None))

    def read(self, released: pl.DataFrame) -> Table:
        """`released` has a row for each true row. A column that it lacks keeps its true cells. Ids are left out."""
        table = self.read_any(released)
        weights = table.weights if self._weight in released.columns else self.true.weights
        return Table(self.true.cells.with_columns(table.cells), weights)

    def read_any(self, frame: pl.DataFrame) -> Table:
        """Any rows, true or released, with those of the columns that they have. Without the weight, all weigh one."""
        return Table(self._named(self._typed(self._written(frame))), self._weights(frame))

    def _weights(self, frame: pl.DataFrame) -> np.ndarray:
        if self._weight is None or self._weight not in frame.columns:
            return np.ones(frame.height)
        reader = Reader(self._reader.options, dict(self._reader.spellings))
        weights = reader.read(self._without_missing_codes(frame[[self._weight]]), {self._weight: "number"})
        return weights.to_series().fill_null(0).to_numpy()

    def _written(self, frame: pl.DataFrame) -> pl.DataFrame:
        return self._without_missing_codes(frame.select(frame[name] for name in self._kinds if name in frame.columns))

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


def _common_names(keys: pl.Series, written: pl.Series) -> pl.DataFrame:
    """The lookup `key` of each category that enough rows share, and its most usual spelling as its `name`."""
    cells = pl.DataFrame({"key": keys, "name": as_text(written)}).drop_nulls("key")
    categories = cells.group_by("key").agg(pl.col("name").mode().min(), rows=pl.len())
    return categories.filter(pl.col("rows") >= limits.FEWEST_SHARING)
