"""What kind of values a column holds, and reading a column as a given kind.

Numbers and dates become Float64 (dates as days since 1970), categories and booleans become their lookup keys.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from veilset.data import dates, numbers
from veilset.data.text import NO_NUMBER, as_text, category_keys, encoded, tidy
from veilset.errors import InputError, refuse
from veilset.settings import DEFAULT_READING, ReadOptions

Kind = Literal["number", "date", "category", "boolean"]

WITH_UNIT = r"^([$€£¥] ?[-+]?[\d.,]+|[-+]?[\d.,]+ ?([$€£¥%]|\p{L}{1,5}))$"


def is_flat(column: pl.Series) -> bool:
    return not (column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object))


def infer_kind(column: pl.Series) -> Kind:
    """From all cells. A column of numbers with a few words in it is a number column, and reading it will say so."""
    if column.dtype == pl.Boolean:
        return "boolean"
    if column.dtype in (pl.Date, pl.Datetime):
        return "date"
    if column.dtype.is_numeric() or column.dtype in (pl.Duration, pl.Time):
        return "number"
    cells = tidy(column, NO_NUMBER).drop_nulls()
    values = cells.unique()
    if values.is_empty():
        return "category"
    if category_keys(column.unique()).drop_nulls().is_in(["true", "false"]).all():
        return "boolean"
    if values.str.contains(r"^0\d+$").any():  # codes with leading zeros
        return "category"
    tests: dict[Kind, pl.Series] = {"number": numbers.is_number(values), "date": dates.is_date(values)}
    for kind, matches in tests.items():
        share = cells.is_in(values.filter(matches).implode()).sum() / len(cells)
        if matches.all() or (share >= 0.9 and matches.sum() > 10):
            return kind
    units = values.str.replace_all(r"[-+\d., ]", "")
    return (
        "number" if len(values) > 20 and values.str.contains(WITH_UNIT).all() and units.n_unique() == 1 else "category"
    )


@dataclass
class Reader:
    """Reads batches of one table, and remembers how it spells numbers and dates.

    `spellings` may start with those of the table that a recipe was fitted on. They only settle what is ambiguous.
    """

    options: ReadOptions = DEFAULT_READING
    spellings: dict[str, str] = field(default_factory=dict)
    rows_before: int = 0
    marks: set[str] = field(default_factory=set)  # the decimal marks that the table has proved so far

    def glance(self, frame: pl.DataFrame) -> None:
        """Learn the decimal mark from columns that will not be read."""
        for column in frame.head(200).select(pl.col(pl.String)):
            if numbers.is_number(text := tidy(column, NO_NUMBER)).all():
                self.marks |= numbers.shown_marks(text)

    def read(self, frame: pl.DataFrame, kinds: Mapping[str, Kind]) -> pl.DataFrame:
        texts = {
            name: tidy(frame[name], NO_NUMBER)
            for name, kind in kinds.items()
            if kind == "number" and frame[name].dtype in (pl.String, pl.Categorical, pl.Enum)
        }
        self.marks |= {mark for text in texts.values() for mark in numbers.shown_marks(text.unique())}
        columns, problems = [], []
        for name, kind in kinds.items():
            try:
                column = self._number(texts[name]) if name in texts else self._other(frame[name], kind)
                columns.append(column.alias(name))
            except InputError as error:
                problems.append(str(error))
        refuse(problems)
        self.rows_before += frame.height
        return pl.DataFrame(columns)

    def _number(self, text: pl.Series) -> pl.Series:
        usual = {self.spellings.get(text.name, "")} & {","}  # a point is everyone's default, so it is no evidence
        mark = self.options.decimal or numbers.decimal_mark(text, self.marks or usual)
        if text.str.contains(r"[.,]").any():
            self.spellings[text.name] = mark
        remedy = "Correct or empty it. If the column holds codes, name it with --category or --ignore when fitting."
        return self._complete(text, numbers.parse(text, mark), f"a plain number. {remedy}").fill_nan(None)

    def _other(self, column: pl.Series, kind: Kind) -> pl.Series:
        if not is_flat(column):
            raise InputError(f"Column '{column.name}' holds lists, records or bytes. Flatten it into plain columns.")
        if kind in ("category", "boolean"):
            places, distinct = encoded(as_text(column))
            return category_keys(distinct, boolean=kind == "boolean").gather(places)
        is_stamp = column.dtype in (pl.Date, pl.Datetime)
        if kind == "date" and not is_stamp:
            text = tidy(column, NO_NUMBER)
            spelling = self.options.date_format or dates.spelling_of(text, self.spellings.get(column.name))
            self.spellings[column.name] = spelling
            remedy = "a date like the others. Correct or empty it, or pass --date-format."
            return self._complete(text, dates.parse(text, spelling), remedy)
        if is_stamp and kind == "number":
            raise InputError(f"Column '{column.name}' holds dates, but numbers are needed. Check the export.")
        if column.dtype == pl.Duration:
            column = column.dt.total_microseconds()
        return dates.to_days(column) if is_stamp else column.cast(pl.Float64).fill_nan(None)

    def _complete(self, text: pl.Series, values: pl.Series, expected: str) -> pl.Series:
        unread = (text.is_not_null() & values.is_null()).arg_true()
        if len(unread):
            more = f" (and {len(unread) - 1:,} more)" if len(unread) > 1 else ""
            raise InputError(
                f"Data row {self.rows_before + unread[0] + 1}{more} of column '{text.name}' is not {expected}"
            )
        return values
