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

    fitted: Collection[str] | None = None  # for new rows: those that got them at fit
    also: Collection[str] = ()  # beside those, columns that are judged as they would be at fit
    but: Collection[str] = ()
    is_format2: bool = False  # whether the run is of format 1 or 2
    keeps_single_precision: bool = True  # runs before format 4 read a Stata float as a double, and key their draws so

    def chosen(self, columns: list[str]) -> set[str]:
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
    def of_codes(labels: dict, found: pl.Series, naming: Naming) -> "ValueLabels | None":
        """A code in `found` that has no label is its own name. None if the column holds amounts."""
        codes = pl.Series(list(labels), strict=False).cast(found.dtype, strict=False)
        own = ValueLabels.of_categories(pl.concat([codes, found]).drop_nulls().unique().sort())
        if not naming.is_fitted(found.name) and len(own.values) - codes.count() > MOST_UNLABELLED:
            return None
        named = dict(zip(codes, labels.values(), strict=True))
        names = [named.get(value, name) for value, name in zip(own.values, own.names, strict=True)]
        return ValueLabels(own.values, pl.Series(names, dtype=pl.String))

    def apply(self, column: pl.Series) -> pl.Series:
        if column.dtype in (pl.Categorical, pl.Enum):
            column = column.cast(pl.String)
        names = column.replace_strict(self.values, self.names, default=None, return_dtype=pl.String)
        return names.cast(pl.Enum(self.names.drop_nulls().unique(maintain_order=True)))
