"""Cells as the floats that a mechanism alters, and drawn floats as cells in their column's own type."""

import numpy as np
import polars as pl

from veilset.data.types.dates import MICROSECONDS_A_DAY
from veilset.data.types.text import category_keys
from veilset.errors import InputError
from veilset.methods.columns.release.states import Variable, tagged_nan, tags_of

TEXT = (pl.String, pl.Categorical, pl.Enum, pl.Null)
TIME_OF_DAY = " %H:%M:%S%.f"


def as_floats(typed: pl.Series, variable: Variable) -> np.ndarray:
    """Any category that is not among the variable's keys takes the place after them."""
    values = _places(typed, variable) if variable.is_category else _numbers(typed, variable)
    codes = list(variable.code_labels) if variable.is_category else variable.codes
    for tag, code in enumerate(codes[: variable.code_states], start=1):
        values[(typed == code).fill_null(False).to_numpy()] = tagged_nan(np.array(tag))
    return values


def _places(typed: pl.Series, variable: Variable) -> np.ndarray:
    places = typed.cast(pl.Enum(variable.keys), strict=False).to_physical().cast(pl.Float64)
    is_missing = typed.cast(pl.String).is_in(list(variable.code_labels)).fill_null(True)
    return np.where(is_missing.to_numpy(), np.nan, places.fill_null(len(variable.keys)).to_numpy())


def _numbers(typed: pl.Series, variable: Variable) -> np.ndarray:
    numbers = typed.to_numpy()
    is_missing = np.isnan(numbers) | variable.is_code(numbers)
    return np.where(is_missing, np.nan, _in_microseconds(numbers) if variable.kind == "date" else numbers)


def _in_microseconds(days: np.ndarray) -> np.ndarray:
    return np.rint(days * MICROSECONDS_A_DAY)


def is_read_as_code(values: np.ndarray, variable: Variable) -> np.ndarray:
    """Which of these values the column's file could not hold, because it declares them missing."""
    return variable.is_code(values / MICROSECONDS_A_DAY if variable.kind == "date" else values)


def _dates_as_text(micros: pl.Series, spelling: str) -> pl.Series:
    stamps = micros.round().cast(pl.Int64).cast(pl.Datetime("us"))
    text = stamps.dt.to_string(spelling)
    has_time = (stamps.to_physical() % MICROSECONDS_A_DAY != 0).fill_null(False)
    if "%M" in spelling or not has_time.any():
        return text
    return stamps.dt.to_string(spelling + TIME_OF_DAY).zip_with(has_time, text)


def unaltered(given: pl.Series, typed: pl.Series, variable: Variable, *, whole: bool) -> pl.Series:
    """The column as it is released where nothing is altered.

    Numbers that came as text become numbers, and dates that came as text are all spelled one way. Otherwise '1.50' or
    '1/2/2020' would show that a cell was not altered. Codes for a missing cell, such as 9999, stay.
    """
    if given.dtype not in TEXT:
        return given.fill_nan(None) if given.dtype.is_float() else given
    if variable.is_category:
        levels = list(given.dtype.categories) if isinstance(given.dtype, pl.Enum) else []
        if variable.pooled and variable.pooled not in levels and set(levels) - set(variable.spellings):
            return given.cast(pl.String).cast(pl.Enum([*levels, variable.pooled]))
        return given.cast(pl.String) if given.dtype == pl.Null else given
    text = given.cast(pl.String)
    if variable.kind == "date":
        return _dates_as_text(typed * MICROSECONDS_A_DAY, variable.date_format).fill_null(text)
    numbers = typed.fill_null(text.cast(pl.Float64, strict=False).fill_nan(None)) if typed.has_nulls() else typed
    if not whole:
        return numbers
    exact = text.cast(pl.Int64, strict=False)  # a float would lose digits beyond 2⁵³
    integers = numbers.round().cast(pl.Int64, strict=False)
    return exact.fill_null(integers).set(integers.is_null(), None)


def _with_codes(values: np.ndarray, variable: Variable) -> np.ndarray:
    """With each tagged missing value as its code. The labels of codes take the places after the pooled categories."""
    if variable.is_category:
        codes = len(variable.keys) + 1.0 + np.arange(variable.code_states)
    else:
        codes = np.array(variable.codes[: variable.code_states])
        codes = _in_microseconds(codes) if variable.kind == "date" else codes
    tags = tags_of(values)
    has_code = (tags > 0) & (tags <= variable.code_states)
    values = values.copy()
    values[has_code] = codes[tags[has_code] - 1]
    return values


def _cells(values: np.ndarray, variable: Variable, dtype: pl.DataType) -> pl.Series:
    """Null where a value is missing without a code, or does not fit the type."""
    cells = pl.Series(_with_codes(values, variable), nan_to_null=True)
    if variable.is_category:
        if variable.kind == "boolean" and dtype not in TEXT and not variable.code_labels:
            answers = pl.Series([*(key == "true" for key in variable.keys), None], dtype=pl.Boolean)
            return answers.cast(dtype).gather(cells.cast(pl.UInt32))
        spellings = pl.Series([*variable.spellings, variable.pooled, *variable.code_labels.values()], dtype=pl.String)
        typed = spellings.str.to_datetime(strict=False) if dtype in (pl.Date, pl.Datetime) else spellings
        return typed.cast(dtype, strict=False).gather(cells.cast(pl.UInt32))
    if variable.kind == "date" and not dtype.is_temporal():
        return _dates_as_text(cells, variable.date_format).cast(dtype, strict=False)
    if dtype.is_float() or dtype.is_decimal():
        return cells.cast(dtype, strict=False)
    whole = cells.round().cast(pl.Int64, strict=False)
    if dtype == pl.Time:
        whole *= 1000
    elif isinstance(dtype, pl.Datetime) and dtype.time_zone:
        whole = whole.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(dtype.time_zone)
    elif dtype in (pl.Date, pl.Datetime, pl.Duration):
        whole = whole.cast(pl.Duration("us") if dtype == pl.Duration else pl.Datetime("us"))
    return whole.cast(dtype, strict=False)


def with_values(column: pl.Series, variable: Variable, values: np.ndarray, rewritten: np.ndarray) -> pl.Series:
    """`column`, with `values` in the rows that are `rewritten`."""
    column = _rewritten(column, variable, values, rewritten)
    if variable.drops_levels and isinstance(column.dtype, pl.Enum):
        return _without_rare_levels(column, column.dtype.categories, variable, values)
    return column


def _without_rare_levels(column: pl.Series, levels: pl.Series, variable: Variable, values: np.ndarray) -> pl.Series:
    """An Enum lists its levels, and Parquet and pandas pass that list on, with every typed answer that was pooled."""
    named = [*variable.spellings, *variable.code_labels.values(), variable.pooled, variable.blank]
    in_use = column.filter(~np.isnan(values)).cast(pl.String).unique()
    shown = category_keys(pl.concat([pl.Series(named, dtype=pl.String), in_use.alias("")]))
    is_shown = category_keys(levels).is_in(shown.implode()).fill_null(True)
    return column if is_shown.all() else column.cast(pl.String).cast(pl.Enum(levels.filter(is_shown)), strict=False)


def _rewritten(column: pl.Series, variable: Variable, values: np.ndarray, rewritten: np.ndarray) -> pl.Series:
    if not rewritten.any():
        return column
    cells = _cells(values[rewritten], variable, column.dtype)
    may_be_blank = np.isnan(values[rewritten]) | (variable.is_category & (values[rewritten] == len(variable.keys)))
    if (cells.is_null().to_numpy() & ~may_be_blank).any():
        raise InputError(
            f"Column '{column.name}' has a type that cannot hold all the values that it had when the release was "
            "fitted. Give it the type that it had then."
        )
    if variable.blank is not None and (column.dtype in TEXT or column.dtype.is_numeric()):
        blank = pl.Series([variable.blank]).cast(column.dtype, strict=False)
        cells = cells.zip_with(cells.is_not_null(), blank.fill_nan(None) if blank.dtype.is_float() else blank)
    places = np.arange(len(column))
    places[rewritten] = len(column) + np.arange(len(cells))
    return pl.concat([column, cells.alias(column.name)]).gather(places)
