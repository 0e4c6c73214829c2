"""What kind of values a column holds, judged from its cells."""

from typing import Literal

import polars as pl

from veilset.data.types import dates, numbers
from veilset.data.types.text import NO_NUMBER, category_keys, tidy

Kind = Literal["number", "date", "category", "boolean"]

TEXT = (pl.String, pl.Categorical, pl.Enum)
LONGEST_VALUE = 100  # characters. Where most cells are longer they are no numbers or dates, and are not searched.
MANY_VALUES = 10  # more distinct numbers than a rating scale has
NEARLY_ALL = 0.9  # of the cells. The rest are then taken for mistakes.


def is_flat(column: pl.Series) -> bool:
    """Whether each cell is one value, and no list, record or bytes."""
    return not (column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object))


def cells_of(column: pl.Series) -> pl.Series:
    """The tidy cells that hold something. None of long text."""
    if column.dtype == pl.String and (column.str.len_bytes() > LONGEST_VALUE).sum() > column.count() / 2:
        return column.clear()
    return tidy(column, NO_NUMBER).drop_nulls()


def infer_kind(column: pl.Series) -> Kind:
    """From all cells. A column of numbers with a few words in it is a number column, and reading it will say so."""
    if column.dtype == pl.Boolean:
        return "boolean"
    if column.dtype in (pl.Date, pl.Datetime):
        return "date"
    if column.dtype.is_numeric() or column.dtype in (pl.Duration, pl.Time):
        return "number"
    cells = cells_of(column)
    values = cells.unique()
    if values.is_empty() or (column.dtype == pl.Enum and len(values) < tidy(column.unique()).drop_nulls().n_unique()):
        return "category"  # "None" is an answer where it is declared as one
    if category_keys(column.unique()).drop_nulls().is_in(["true", "false"]).all():
        return "boolean"
    if numbers.has_leading_zeros(values):
        return "number" if numbers.are_padded_amounts(values) else "category"
    if numbers.is_tick_list(values) and values.str.contains(",.*,").any():
        return "category"
    tests: dict[Kind, pl.Series] = {"number": numbers.is_number(values), "date": dates.is_date(values)}
    for kind, matches in tests.items():
        nearly_all = _share(cells, values.filter(matches)) >= NEARLY_ALL and matches.sum() > MANY_VALUES
        if matches.all() or (nearly_all and column.dtype != pl.Enum):
            return kind
    if dates.are_unusual_dates(values):
        return "date"
    if numbers.is_number(numbers.without_unit(values)[0]).all():
        return "number"
    has_unit = len(values) > 2 * MANY_VALUES and column.dtype != pl.Enum and not tests["number"].any()
    if has_unit and numbers.is_number(numbers.without_unit(values, numbers.ANY_UNIT)[0]).all():
        return "number"
    return "category"


def _share(cells: pl.Series, values: pl.Series) -> float:
    return int(cells.is_in(values.implode()).sum()) / len(cells)


def doubt_about_categories(column: pl.Series) -> str | None:
    """A notice, if a column that is read as categories may be meant as numbers or dates."""
    cells = cells_of(column)
    values = cells.unique()
    if values.is_empty() or numbers.is_tick_list(values):
        return None
    start = f"Column '{column.name}' is read as categories, as it has"
    amounts = values.filter(numbers.is_number(numbers.without_unit(values)[0]))
    if len(amounts) == len(values):
        if len(values) > 2 * MANY_VALUES and numbers.has_leading_zeros(values):
            return f"{start} leading zeros. If it holds amounts, pass --number '{column.name}'."
        return None
    days = values.filter(dates.is_date(values) | values.str.contains(dates.SAS_SHAPE))
    remedy = f"If they mean no answer, name each with --missing '{column.name}=WORD'"
    for matching, text in (
        (amounts, f"numbers. {remedy}, or pass --number '{column.name}'"),
        (days, f"dates. {remedy}"),
    ):
        if (len(matching) > 2 and _share(cells, matching) >= 0.5) or len(matching) > max(MANY_VALUES, len(values) / 2):
            return f"{start} words among its {text}."
    return None
