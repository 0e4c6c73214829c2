"""Columns that a file or frame declares to be categories, as Polars enums with their names and order."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from veilset.data.names import among
from veilset.data.types.text import as_text

MOST_UNLABELLED = 20  # with more values that have no label, a column holds amounts and only special codes are labelled


@dataclass(frozen=True)
class Naming:
    """Which declared columns get their names. The others keep the values that are stored."""

    fitted: Collection[str] | None = None  # for new rows of a run: the columns that got their names at fit. None: all
    also: Collection[str] = ()  # further columns of new rows, which get their names if they would have at fit
    but: Collection[str] = ()  # columns that never do, as --number names them
    is_format2: bool = False  # whether the run is of format 1 or 2
    keeps_single_precision: bool = True  # runs before format 4 read a Stata float as a double, and key their draws so

    def chosen(self, columns: list[str]) -> set[str]:
        """Those of `columns` that get their names, unless they turn out to hold amounts."""
        wanted = set(columns) if self.fitted is None else among([*self.fitted, *self.also], columns)
        return wanted - among(self.but, columns)

    def is_fitted(self, name: str) -> bool:
        return bool(among(self.fitted or (), [name]))


ALL = Naming()


@dataclass(frozen=True)
class ValueLabels:
    """Stored values, in their order, and the name of each."""

    values: pl.Series
    names: pl.Series

    @staticmethod
    def of_categories(values: pl.Series) -> "ValueLabels":
        """Each value is its own name. 2.0 keeps its point beside 1.125, which could otherwise pass for thousands."""
        has_fractions = values.dtype.is_float() and (values != values.round()).any()
        return ValueLabels(values, values.cast(pl.String) if has_fractions else as_text(values))

    @staticmethod
    def of_codes(labels: dict, stored: pl.Series, naming: Naming) -> "ValueLabels | None":
        """A code in `stored` that has no label is its own name. None if the column holds amounts."""
        codes = pl.Series(list(labels), strict=False).cast(stored.dtype, strict=False)
        unlabelled = ValueLabels.of_categories(pl.concat([codes, stored]).drop_nulls().unique().sort())
        if not naming.is_fitted(stored.name) and len(unlabelled.values) - codes.count() > MOST_UNLABELLED:
            return None
        label_of = dict(zip(codes, labels.values(), strict=True))
        names = [label_of.get(value, name) for value, name in zip(unlabelled.values, unlabelled.names, strict=True)]
        return ValueLabels(unlabelled.values, pl.Series(names, dtype=pl.String))

    def apply(self, column: pl.Series) -> pl.Series:
        if column.dtype in (pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
        names = column.replace_strict(self.values, self.names, default=None, return_dtype=pl.String)
        return names.cast(pl.Enum(self.names.drop_nulls().unique(maintain_order=True)))
