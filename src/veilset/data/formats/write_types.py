"""Columns in the few types that SPSS, Stata and Excel have: doubles, text, dates and durations."""

import polars as pl

from veilset.data.types.numbers import lose_digits
from veilset.data.types.text import as_text, as_whole_numbers
from veilset.errors import InputError

ISO_DATE = r"^\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?$"


def _parsed(text: pl.Series) -> pl.Series:
    """Text from a CSV file or a workbook as whole numbers or dates, where that changes no cell."""
    whole_numbers = as_whole_numbers(text)
    if whole_numbers is not None:
        return whole_numbers
    if text.str.contains(ISO_DATE).all():
        stamps = (text + " 00:00:00").str.head(19).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
        if stamps.count() == text.count():
            return stamps if text.str.contains(":").any() else stamps.dt.date()
    return text


def in_basic_type(column: pl.Series) -> pl.Series:
    """Integers too long for a double become text, and a time zone is dropped in favour of the wall clock."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise InputError(f"Column '{column.name}' holds lists, records or bytes. Let --out end in .parquet.")
    if column.dtype in (pl.Enum, pl.Categorical, pl.Null):
        column = column.cast(pl.String)
    if column.dtype == pl.String and column.count():
        column = _parsed(column)
    if column.dtype.is_integer() or column.dtype.is_decimal():
        text = as_text(column)
        return text if lose_digits(text) else column.cast(pl.Float64)
    return column.dt.replace_time_zone(None) if column.dtype == pl.Datetime else column
