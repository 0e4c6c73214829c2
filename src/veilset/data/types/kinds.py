"""Choosing each column's kind, and reading a column as a given kind.

Numbers and dates become Float64 (dates as days since 1970), categories and booleans become their lookup keys.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from veilset.data.names import among, find_columns, listed
from veilset.data.types import dates, missing, numbers
from veilset.data.types.inference import TEXT, Kind, cells_of, doubt_about_categories, infer_kind, is_flat
from veilset.data.types.text import NO_NUMBER, as_text, category_keys, encoded, tidy
from veilset.errors import InputError, refuse
from veilset.settings import DEFAULT_READING, ReadOptions

if TYPE_CHECKING:
    from veilset.data.formats.dictionary import Dictionary

__all__ = ["Kind", "Reader", "check_flags", "infer_kind", "is_flat", "kinds_of"]

WHOLE = "whole"  # the spelling of a column that has shown only whole numbers
NAMES = "names"  # the spelling of a column that was read by its declared names, and not by the codes behind them


def check_flags(frame: pl.DataFrame, options: ReadOptions) -> list[str]:
    """Refuses flags that name no column of the whole table, and returns a notice if --date-format fits none."""
    with_missing = [name for name, _ in map(missing.split, options.missing) if name]
    find_columns([*options.categories, *options.numbers, *with_missing], frame.columns)
    both = among(options.categories, frame.columns) & among(options.numbers, frame.columns)
    refuse(f"Column '{name}' is given as both --category and --number. It can be only one." for name in sorted(both))
    if options.date_format and not any(_fits_date_format(column, options) for column in frame):
        return [f"--date-format '{options.date_format}' fits no column, and was not used. Write it like %d/%m/%Y."]
    return []


def _fits_date_format(column: pl.Series, options: ReadOptions) -> bool:
    if not options.date_format or not (column.dtype in TEXT or column.dtype.is_numeric()):
        return False
    return dates.mostly_match(cells_of(missing.blanked(column, options.missing)).unique().sort(), options.date_format)


def kinds_of(
    frame: pl.DataFrame, names: Iterable[str], options: ReadOptions, exact: Collection[str] = ()
) -> dict[str, Kind]:
    """The flags decide first, and then the cells. Columns in `exact` pass through, so they must lose no digit."""
    categories, amounts = among(options.categories, frame.columns), among(options.numbers, frame.columns)
    marks = cache(lambda: {options.decimal} if options.decimal else numbers.table_marks(frame))

    def kind_of(column: pl.Series) -> Kind:
        if column.name in categories or not is_flat(column):
            return "category"
        if column.name in amounts:
            return "number"
        if _fits_date_format(column, options):
            return "date"
        column = missing.blanked(column, options.missing)
        kind = infer_kind(column)
        if column.name in exact and column.dtype.is_integer() and numbers.lose_digits(as_text(column)):
            return "category"  # or new rows that come as text would pass through a float
        if kind == "number" and column.dtype == pl.String and (column.name in exact or column.str.contains(",").any()):
            values = cells_of(column.unique())
            if numbers.is_tick_list(values) and marks() == {"."}:
                return "category"
            if column.name in exact and (numbers.lose_digits(values) or numbers.has_leading_zeros(values)):
                return "category"
        return kind

    return {name: kind_of(frame[name]) for name in names}


@dataclass
class Reader:
    """Reads batches of one table, and remembers how it spells numbers and dates.

    `spellings` may start with those of the table that a recipe was fitted on. They only settle what is ambiguous.
    """

    options: ReadOptions = DEFAULT_READING
    spellings: dict[str, str] = field(default_factory=dict)
    dictionary: "Dictionary | None" = None
    rows_before: int = 0
    marks: set[str] = field(default_factory=set)  # the decimal marks that the table has proved so far
    doubts: dict[str, None] = field(default_factory=dict)  # notices, each once
    counts: Counter[str] = field(default_factory=Counter)  # notices, each to follow its number of rows

    def __post_init__(self) -> None:
        self.is_choosing = not self.spellings  # a fitted run's kinds are settled, so doubts about them are of no use

    @property
    def notices(self) -> list[str]:
        """What the user should know about all batches so far."""
        counted = [
            f"{count:,} {'row has' if count == 1 else 'rows have'} {text}" for text, count in self.counts.items()
        ]
        return [*self.doubts, *counted]

    def learn_marks(self, frame: pl.DataFrame) -> None:
        """Learn the decimal mark from columns that will not be read."""
        self.marks |= numbers.table_marks(frame)

    def read(self, frame: pl.DataFrame, kinds: Mapping[str, Kind], positions: np.ndarray | None = None) -> pl.DataFrame:
        """`positions` are those of a sample's rows in their table, for messages."""
        self._positions = self.rows_before + np.arange(frame.height) if positions is None else positions
        refuse(
            f"Column '{name}' holds lists, records or bytes. Flatten it into plain columns."
            for name in kinds
            if not is_flat(frame[name])
        )
        given = {name: missing.blanked(frame[name], self.options.missing) for name in kinds}
        forced = among(self.options.numbers, frame.columns)
        texts = {
            name: numbers.without_unit(
                tidy(given[name], NO_NUMBER), numbers.ANY_UNIT if name in forced else numbers.UNIT
            )
            for name, kind in kinds.items()
            if kind == "number" and given[name].dtype in TEXT
        }
        self.marks |= {mark for text, _ in texts.values() for mark in numbers.shown_marks(text.unique())}
        columns, problems = [], []
        for name, kind in kinds.items():
            try:
                column = self._number(*texts[name], name in forced) if name in texts else self._other(given[name], kind)
                columns.append(self._checked(column, name in forced) if kind == "number" else column.alias(name))
            except InputError as error:
                problems.append(str(error))
        refuse(problems)
        self.spellings |= {name: NAMES for name in kinds if frame[name].dtype == pl.Enum}
        typed = pl.DataFrame(columns)
        if columns and all(column.has_nulls() for column in columns):
            empty = typed.select(pl.all_horizontal(pl.all().is_null())).to_series()
            self._count(empty, f"no value at all in {listed(kinds, 3)}. Remove such rows if they are no records.")
        self.rows_before += frame.height
        return typed

    def _count(self, rows: pl.Series, text: str) -> None:
        if count := int(rows.sum()):
            self.counts[text] += count

    def _doubt(self, text: str | None) -> None:
        if text:
            self.doubts[text] = None

    def _undeclared(self, column: pl.Series) -> pl.Series:
        """Without the values that the file itself declares missing, which need no notice."""
        declared = self.dictionary and self.dictionary.columns.get(column.name)
        return declared.blanked(column) if declared else column

    def _checked(self, column: pl.Series, is_forced: bool) -> pl.Series:
        """A column of numbers without its --missing values. `is_forced` says that --number names it."""
        name, column = column.name, missing.blanked_numbers(column, self.options.missing)
        self._count(column.is_infinite(), f"an infinite value in '{name}'. If it means none, name it with --missing.")
        code = None if is_forced else missing.likely_code(self._undeclared(column))
        if code:
            self._doubt(
                f"Column '{name}' has {code} far from its other values. If that stands for no answer, pass "
                f"--missing '{name}={code}'. If it is a real value, --number '{name}' ends this notice."
            )
        if self.is_choosing and not is_forced and dates.are_day_numbers(column):
            self._doubt(f"Column '{name}' is read as numbers. If they are a spreadsheet's dates, save them as dates.")
        if name not in self.spellings and column.count() and (column == column.round()).all():
            self.spellings[name] = WHOLE
        return column

    def _number(self, text: pl.Series, unit: str, is_forced: bool) -> pl.Series:
        name = text.name
        mark = self.options.decimal or self._decimal_mark(text, unit)
        if text.str.contains(r"[.,]").any():
            self.spellings[name] = mark
        values = numbers.parse(text, mark)
        if unit == "%":
            self._doubt(f"Column '{name}' is read in percent, so that 45% is 45 and not 0.45.")
        if is_forced:
            self._count(text.is_not_null() & values.is_null(), f"no number but other text in '{name}', read as empty.")
            return values.fill_nan(None)
        if self.is_choosing and not self.options.decimal and mark == "," and numbers.is_tick_list(text.unique()):
            self._doubt(f"In column '{name}', 1,2 is read as 1.2. If it lists ticked options, fit with --category.")
        if self.is_choosing and numbers.has_leading_zeros(text):
            self._doubt(
                f"Column '{name}' is read as amounts despite its leading zeros. For codes, fit with --category."
            )
        remedy = (
            f"Correct it, or name it with --missing '{name}=VALUE'. --number '{name}' reads all such cells as empty, "
            "and drops a unit. If the column holds codes, name it with --category or --ignore when fitting."
        )
        return self._complete(text, values, f"a plain number. {remedy}").fill_nan(None)

    def _decimal_mark(self, text: pl.Series, unit: str) -> str:
        """By the column's own cells, then the rest of the table, then the fitted table, and last by custom."""
        name, usual = text.name, self.spellings.get(text.name)
        elsewhere = self.marks or {usual or ""} & {","}  # a point is everyone's default, so it is little evidence
        if len(elsewhere) == 1 or numbers.shown_marks(text):
            return numbers.decimal_mark(text, elsewhere)
        used = [mark for mark in ".," if text.str.contains(mark, literal=True).any()]
        if numbers.is_currency(unit) and len(used) == 1:  # money seldom has three decimals
            if used == ["."] or unit not in "$£":
                self._doubt(f"In column '{name}', '{used[0]}' is read as grouping thousands. If not, pass --decimal.")
            return "," if used == ["."] else "."
        if usual != "." and "." not in elsewhere and numbers.has_lone_points(text):
            if usual == WHOLE or text.str.ends_with("0").all():
                raise numbers.ambiguous(name, text.is_not_null())
            self._doubt(f"In column '{name}', '.' is read as the decimal mark. For thousands, pass --decimal ','.")
        return numbers.decimal_mark(text, elsewhere)

    def _other(self, column: pl.Series, kind: Kind) -> pl.Series:
        """Any column but numbers that came as text."""
        if kind in ("category", "boolean"):
            places, distinct = encoded(as_text(column))
            is_declared = column.dtype == pl.Enum or among(self.options.categories, [column.name])
            if kind == "category" and self.is_choosing and not is_declared and distinct.str.contains(r"\d").any():
                self._doubt(doubt_about_categories(column))
            return category_keys(distinct, boolean=kind == "boolean").gather(places)
        is_stamp = column.dtype in (pl.Date, pl.Datetime)
        if kind == "date":
            days = dates.to_days(column) if is_stamp else self._date(tidy(column, NO_NUMBER))
            if code := missing.likely_date_code(days.filter(self._undeclared(column).is_not_null())):
                self._doubt(f"Column '{column.name}' has the date {code}. If it means none, name it with --missing.")
            return days
        if is_stamp:
            raise InputError(f"Column '{column.name}' holds dates, but numbers are needed. Check the export.")
        if column.dtype == pl.Duration:
            column = column.dt.total_microseconds()
        return column.cast(pl.Float64).fill_nan(None)

    def _date(self, text: pl.Series) -> pl.Series:
        name, given, usual = text.name, self.options.date_format, self.spellings.get(text.name)
        usual = None if usual in (NAMES, WHOLE) else usual
        spelling = self.spellings[name] = dates.spelling_of(text, usual, given)
        days = dates.parse(text, spelling)
        if spelling != usual:
            self._doubt(dates.doubt_about_century(days, spelling))
        expected = f"a date in --date-format '{given}'" if given and given in spelling else "a date like the others"
        remedy = (
            f"Correct it, name it with --missing '{name}=VALUE', or pass {'another ' if given else ''}--date-format."
        )
        return self._complete(text, days, f"{expected}. {remedy}")

    def _complete(self, text: pl.Series, values: pl.Series, expected: str) -> pl.Series:
        """`values`, unless a cell of `text` could not be read as what was `expected`."""
        unread = (text.is_not_null() & values.is_null()).arg_true()
        if len(unread):
            more = f" (and {len(unread) - 1:,} more)" if len(unread) > 1 else ""
            raise InputError(
                f"Data row {self._positions[unread[0]] + 1}{more} of column '{text.name}' is not {expected}"
            )
        return values
