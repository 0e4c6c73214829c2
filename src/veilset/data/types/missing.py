"""Values that stand for "no answer": those that the user names, and those that look like it."""

import re

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.names import among
from veilset.data.types.text import as_text, category_keys

CODE = re.compile(r"-?(9*[789]|9{2,}[0-6]|8{2,}|7{2,}|9+\.9+)|-1")  # 9, 98, 9999, 888, 99.9, -1, -9, -999
SURE_CODE = 9_990  # from here on such digits are no chance, however near the next value lies
GAP = 3  # a smaller code must lie this many times further out than the last real values lie apart
DATE_CODES = ("0001-01-01", "1753-01-01", "1899-12-30", "1900-01-01", "9999-09-09", "9999-12-31")  # databases' ends


def split(entry: str) -> tuple[str, str]:
    """The column ('' for all) and the value of one --missing."""
    column, _, value = entry.partition("=") if "=" in entry else ("", "", entry)
    return column.strip(), value.strip()


def values_for(name: str, entries: tuple[str, ...]) -> pl.Series:
    """The values that --missing names for one column."""
    values = [value for column, value in map(split, entries) if not column or among([column], [name])]
    return pl.Series(values, dtype=pl.String)


def blanked(column: pl.Series, entries: tuple[str, ...]) -> pl.Series:
    """Null where a cell is written as --missing names it, whatever its case."""
    values = values_for(column.name, entries)
    if values.is_empty() or column.dtype == pl.Duration:
        return column
    text = as_text(column).str.replace(r" 00:00:00(\.0+)?$", "")
    is_named = category_keys(text).is_in(category_keys(values).drop_nulls().implode())
    return pl.select(pl.when(~is_named.fill_null(False)).then(column)).to_series().alias(column.name)


def blanked_numbers(column: pl.Series, entries: tuple[str, ...]) -> pl.Series:
    """Null where a number is one that --missing names, so that 9999 also covers $9,999.00."""
    codes = values_for(column.name, entries).cast(pl.Float64, strict=False).drop_nulls()
    return column.set(column.is_in(codes.implode()).fill_null(False), None) if len(codes) else column


def likely_date_code(days: pl.Series) -> str | None:
    """A first or last date that several rows hold, and that programs write where they have none."""
    for end in (days.min(), days.max()):
        code = str(np.datetime64(int(end // 1), "D")) if isinstance(end, float) else None
        if code in DATE_CODES and (days == end).sum() >= limits.FEWEST_NAMED:
            return code
    return None


def likely_code(column: pl.Series) -> str | None:
    """A value such as 9999 or -1 that several rows hold, far out at one end of a column of numbers."""
    for sign, end in ((1, column.max()), (-1, column.min())):
        if not isinstance(end, float) or end * sign < 0 or not CODE.fullmatch(f"{end:.15g}"):
            continue
        values, counts = np.unique(column.drop_nulls().to_numpy() * sign, return_counts=True)  # that end comes last
        real = len(values) - 1  # how many of them are no codes
        while real and values[real - 1] >= values[-1] - 2 and CODE.fullmatch(f"{values[real - 1] * sign:.15g}"):
            real -= 1  # 97, 98 and 99 come together
        if real < 2 or counts[-1] < limits.FEWEST_NAMED:
            continue
        is_far = values[real] - values[real - 1] > GAP * np.diff(values[:real][-5:]).max()
        is_only_negative = sign < 0 and values[real - 1] <= 0 and real > 10
        if is_far or is_only_negative or abs(end) >= SURE_CODE:
            return f"{end:.15g}"
    return None
