"""What a recipient sees who holds a true cell beside the released one: whether it was altered, and which way."""

import polars as pl

from veilset.audit.features.readings import as_read
from veilset.audit.features.views import Derived
from veilset.data.types.dates import MICROSECONDS_A_DAY
from veilset.data.types.text import as_text, category_keys, encoded
from veilset.settings import ReadOptions


def _amounts(column: pl.Series) -> pl.Series | None:
    """Dates count in days, as a reader gives them."""
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("us")).to_physical() / MICROSECONDS_A_DAY
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    return column.cast(pl.Float64) if column.dtype.is_numeric() or column.dtype == pl.Boolean else None


def _keys(column: pl.Series) -> pl.Series:
    places, distinct = encoded(as_text(column))
    return category_keys(distinct, boolean=True).gather(places)


def change(released: pl.Series, true: pl.Series, reading: ReadOptions) -> pl.Series:
    """The difference of two amounts. Of other cells, 1 where they differ and 0 where they do not."""
    released = as_read(released, reading)
    after, before = _amounts(released), _amounts(true)
    if after is not None and before is not None:
        return (after - before).fill_nan(None)
    return _keys(released).ne_missing(_keys(true)).cast(pl.Float64)


def changes(released: pl.DataFrame, true: pl.DataFrame, reading: ReadOptions) -> list[Derived]:
    """Of each typed column of `true` that is also released."""
    shared = [name for name in true.columns if name in released and not released[name].dtype.is_nested()]
    return [((name,), change(released[name], true[name], reading)) for name in shared]
