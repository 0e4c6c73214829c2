"""The data dictionary of an SPSS, Stata or SAS file: what it declares about each column.

A value takes three forms, and `Declared` converts between them:

    stored   what the file holds: a number or text. Stata's and SAS's missing values .a, .b, ... (their "tags") are
             numbers far below zero, so that a column keeps one type.
    code     the stored value as a CSV file spells it: '8', 'm', '.a'.
    cell     what a frame holds: the label in a column of categories, a date in a column of dates, and otherwise the
             stored value.
"""

import re
from collections import Counter
from datetime import date
from functools import cached_property
from itertools import count
from string import ascii_lowercase
from typing import Any, Literal, Self

import polars as pl
from pydantic import BaseModel

from veilset.data.types import dates, numbers
from veilset.data.types.inference import TEXT
from veilset.data.types.text import MISSING, OTHER, as_text, category_keys, tidy

Program = Literal["spss", "stata", "sas"]
Storage = Literal["text", "integer", "single", "double"]
Clock = Literal["duration", "date", "datetime"]

# For each kind of temporal column: the display formats that mark it, and the microseconds in one stored unit.
CLOCKS: dict[Program, dict[Clock, tuple[str, int]]] = {
    "spss": {
        "duration": ("[DM]?TIME", 10**6),
        "date": ("[AEJS]?DATE|QYR|MOYR|WKYR", 10**6),
        "datetime": ("DATETIME|YMDHMS", 10**6),
    },
    "stata": {
        "duration": ("%-?t[cC][HhMmSsAa:._]+", 10**3),
        "date": ("%-?t?d.*", dates.MICROSECONDS_A_DAY),
        "datetime": ("%-?t[cC].*", 10**3),
    },
    "sas": {
        "duration": ("TIME|TIMEAMPM|HHMM|MMSS|TOD|(IS|E|B)8601TM", 10**6),
        "date": (
            "(MMDDYY|DDMMYY|YYMMDD)[BCDNPS]?|DATE|(WEEK|WORD)DAT[EX]|MONYY|(IS|E|B)8601DA",
            dates.MICROSECONDS_A_DAY,
        ),
        "datetime": ("DATETIME|DATEAMPM|MDYAMPM|DTDATE|(IS|E|B)8601D[TN]", 10**6),
    },
}
FIRST_TAG = -9_999_901  # stands for .a, and the numbers below it for .b to .z and ._. Single precision holds them all
FIRST_TAG_IN_DAYS = -99_901  # the same in a temporal column, where it must be a date that every library can hold


def _with_code(code: str, label: str) -> str:
    return f"[{code}] {label}".strip()


class Declared(BaseModel, frozen=True):
    """What a file declares about one column."""

    program: Program
    storage: Storage = "double"
    wording: str = ""  # the variable label, usually the question that was asked
    labels: dict[str, str] = {}  # by code
    ranges: tuple[tuple[str, str], ...] = ()  # the lowest and highest code of each range that SPSS declares missing
    format: str = ""  # the display format, such as F8.2 or %td
    measure: str = "unknown"
    width: int = 0  # in bytes
    display_width: int = 0

    def changed(self, **fields: Any) -> Self:
        """A copy with other fields. `model_copy` would keep the cached properties, which depend on them."""
        return self.model_validate(self.model_dump() | fields)

    # Dates and durations

    @cached_property
    def clock(self) -> Clock | None:
        """Which kind of time the display format marks, if any."""
        if self.storage == "text":
            return None
        for clock, (formats, _) in CLOCKS[self.program].items():
            if re.fullmatch(rf"({formats})[\d.]*", self.format):
                return clock
        return None

    @property
    def _unit(self) -> int:
        """Microseconds in one stored unit."""
        assert self.clock
        return CLOCKS[self.program][self.clock][1]

    @property
    def _origin(self) -> int:
        """Where the program starts to count, in stored units since 1970."""
        first_day = date(1582, 10, 14) if self.program == "spss" else date(1960, 1, 1)
        days = 0 if self.clock == "duration" else (first_day - date(1970, 1, 1)).days
        return days * dates.MICROSECONDS_A_DAY // self._unit

    def as_times(self, stored: pl.Series) -> pl.Series:
        """From stored values to the cells of a temporal column."""
        micros = ((stored.cast(pl.Float64) + self._origin) * self._unit).round().cast(pl.Int64, strict=False)
        times = micros.cast(pl.Duration("us") if self.clock == "duration" else pl.Datetime("us"))
        return times.dt.date() if self.clock == "date" else times

    def _stored_times(self, cells: pl.Series) -> pl.Series:
        times = cells.cast(pl.Duration("us") if cells.dtype in (pl.Duration, pl.Time) else pl.Datetime("us"))
        return (times.to_physical() - self._origin * self._unit) / self._unit

    # Missing values

    @cached_property
    def tags(self) -> dict[str, float]:
        """Stata's and SAS's missing values .a to .z and ._, and the stored number that stands for each."""
        if self.program == "spss" or self.storage == "text":
            return {}
        first, unit = (FIRST_TAG_IN_DAYS, dates.MICROSECONDS_A_DAY // self._unit) if self.clock else (FIRST_TAG, 1)
        return {f".{letter}": float(first - i) * unit for i, letter in enumerate(f"{ascii_lowercase}_")}

    @property
    def missing(self) -> tuple[str, ...]:
        """The declared missing values, worded for a reader."""
        ranges = (low if low == high else f"{low} to {high}" for low, high in self.ranges)
        ranges = (text.replace("-inf to", "up to").replace(" to inf", " and above") for text in ranges)
        return (*ranges, *(code for code in self.labels if code in self.tags))

    @cached_property
    def stored_ranges(self) -> tuple[tuple[Any, Any], ...]:
        """The lowest and highest stored value of each range of missing values, the range of the tags included."""
        if self.tags:
            return ((min(self.tags.values()), max(self.tags.values())),)
        return tuple(tuple(self.stored(pl.Series(ends))) for ends in self.ranges)

    @property
    def missing_intervals(self) -> tuple[tuple[float, float], ...]:
        """Those ranges in the units in which a `Reader` gives numbers: days for dates, microseconds for durations."""
        if self.storage == "text":
            return ()
        if not self.clock:
            return self.stored_ranges
        micros_a_unit = 1 if self.clock == "duration" else dates.MICROSECONDS_A_DAY
        return tuple(
            ((low + self._origin) * self._unit / micros_a_unit, (high + self._origin) * self._unit / micros_a_unit)
            for low, high in self.stored_ranges
        )

    def is_missing(self, stored: pl.Series) -> pl.Series:
        """Which stored values are empty or declared missing."""
        if not (stored.dtype.is_numeric() or self.storage == "text"):
            return pl.repeat(False, len(stored), eager=True)
        in_ranges = [pl.first().is_between(pl.lit(low), pl.lit(high)) for low, high in self.stored_ranges]
        return stored.to_frame().select(pl.any_horizontal(pl.first().is_null(), *in_ranges)).to_series()

    def blanked(self, cells: pl.Series) -> pl.Series:
        """The cells, with null where no answer was given. Pooled answers were given, and stay."""
        is_answer = ~self.is_missing(self.codes(cells)) | self.is_pooled(cells)
        return pl.select(pl.when(is_answer).then(cells)).to_series().alias(cells.name)

    # Labels

    @cached_property
    def names(self) -> dict[str, str]:
        """Each labelled code's cell: its label, or '[8] label' where the label alone could be misread.

        That is a label that two codes share, or that reads as a number, a date or an empty cell.
        """
        text = tidy(pl.Series(list(self.labels.values()), dtype=pl.String), MISSING)
        keys = category_keys(text)
        are_values = numbers.is_number(numbers.without_unit(text)[0]) | numbers.is_number(text) | dates.is_date(text)
        codes_with_key = Counter(keys)
        names = {}
        for (code, label), key, is_value in zip(self.labels.items(), keys, are_values, strict=True):
            is_clear = key and codes_with_key[key] == 1 and not is_value
            names[code] = label if is_clear or label == code else _with_code(code, label)
        return names

    @cached_property
    def other_code(self) -> str:
        """The code of the rare answers that a release pools: the first free one of .o, .p, ... or -998, -9998, ..."""
        for code, name in self.names.items():
            if name.lower() == OTHER:
                return code
        if self.tags:
            letters = "opqrstuvwxyzabcdefghijklmn"
            return next((f".{letter}" for letter in letters if f".{letter}" not in self.labels), "._")
        codes = (f"-{'9' * nines}8" for nines in count(2))
        return next(code for code in codes if code not in self.labels and (code, code) not in self.ranges)

    def is_pooled(self, cells: pl.Series) -> pl.Series:
        """Which cells stand for pooled answers, and have no code of the file's own. Text needs no code."""
        if self.storage == "text" or cells.dtype not in TEXT or self.other_code in self.labels:
            return pl.repeat(False, len(cells), eager=True)
        return cells.cast(pl.String).eq_missing(OTHER)

    def as_sent(self, cells: pl.Series) -> Self:
        """The declaration that may leave with these released cells.

        A label can be something that one person typed, so it leaves only if its answer does, or if it names a missing
        value. Pooled answers get a code that is declared missing, so that no mean counts it as a number.
        """
        if cells.dtype.is_temporal():
            return self
        codes = pl.Series(list(self.labels), dtype=pl.String)
        may_leave = set(self.as_codes(self.codes(cells.unique())))
        may_leave |= set(codes.filter(self.is_missing(self.stored(codes))))
        labels = {code: label for code, label in self.labels.items() if code in may_leave}
        ranges = self.ranges
        if self.is_pooled(cells).any():
            labels[self.other_code] = OTHER
            if not self.is_missing(self.stored(pl.Series([self.other_code])))[0]:
                ranges = (*ranges, (self.other_code, self.other_code))
        return self.changed(labels=labels, ranges=ranges)

    # From one form to another

    def stored(self, codes: pl.Series) -> pl.Series:
        """From codes to stored values. Null where a code is none that the column can store."""
        if self.storage == "text":
            return codes
        return codes.replace({tag: str(value) for tag, value in self.tags.items()}).cast(pl.Float64, strict=False)

    def as_codes(self, stored: pl.Series) -> pl.Series:
        """From stored values to codes."""
        return as_text(stored).replace({f"{value:.0f}": tag for tag, value in self.tags.items()})

    def codes(self, cells: pl.Series) -> pl.Series:
        """From cells, true or released, to stored values. Cells that the column cannot store stay as they are."""
        if cells.dtype.is_temporal():
            return self._in_precision(self._stored_times(cells)) if self.clock else cells
        if cells.dtype.is_numeric():
            return as_text(cells) if self.storage == "text" else self._in_precision(cells)
        text = cells.cast(pl.String)
        # A cell may still be '[1] Other' after `as_sent` has dropped the second 'Other' that called for the brackets.
        code_of_name = {_with_code(code, label): code for code, label in self.labels.items()}
        code_of_name |= {name: code for code, name in self.names.items()}
        if self.storage == "text":
            return text.replace(code_of_name)
        code_of_name[OTHER] = self.other_code
        keys = category_keys(pl.Series(list(code_of_name), dtype=pl.String))  # a run may spell a name its own way
        codes = category_keys(text).replace(dict(zip(keys, code_of_name.values(), strict=True)))
        stored = self.stored(codes)
        is_other_text = stored.null_count() > codes.null_count()  # such as pseudonyms
        return text if is_other_text else stored

    def _in_precision(self, stored: pl.Series) -> pl.Series:
        """Single precision holds 62.48 as 62.47999954. Among such values, a plain 62.48 would mark an altered cell."""
        if self.storage != "single" or stored.dtype != pl.Float64:
            return stored
        return stored.zip_with(self.is_missing(stored), stored.cast(pl.Float32).cast(pl.Float64))


class Dictionary(BaseModel, frozen=True):
    """Empty for a table that declares nothing."""

    title: str = ""
    columns: dict[str, Declared] = {}
