"""How a column was written when it was audited, and bringing new cells to that.

An altered cell is always written the audited way. Any other spelling or rounding would show which cells are true.
"""

from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from veilset import limits
from veilset.data.types import dates
from veilset.data.types.inference import TEXT, Kind
from veilset.data.types.text import as_text, category_keys, encoded
from veilset.store.frozen import Frozen

Period = Literal["1y", "1mo", "1d"]
MOST_DECIMALS = 6  # a number that needs more counts as not rounded


def is_multiple(values: np.ndarray, step: float) -> np.ndarray:
    """Of a `step` with a fraction, a multiple may carry the relative error of a 32-bit float, 2e-7."""
    with np.errstate(invalid="ignore", over="ignore"):
        ratio = values / step
        tolerance = np.minimum(np.abs(ratio) * 2e-7, 0.01) if step % 1 else 0
        return np.abs(ratio - np.rint(ratio)) <= tolerance


def _stamps(days: pl.Series) -> pl.Series:
    return (days * dates.MICROSECONDS_A_DAY).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))


class Form(Frozen):
    # The spelling of each common category, by its key, and that of a blank under "".
    spellings: dict[str, str | None] = Field(default_factory=dict)
    step: float = 0  # that all numbers were rounded to
    period: Period | None = None  # that all dates began
    values: tuple[float, ...] | None = None  # the common numbers, where there are few enough to be codes
    tells: float = 0  # its `order_statistics.dependence` on a sensitive column, if it is a proxy

    def is_new(self, value: str | float) -> bool:
        """Whether a value that a whole batch shares is like a new wave's, and not a choice of people."""
        if isinstance(value, str):
            return value not in self.spellings
        return value not in self.values if self.values is not None else bool(self.period) or not self.tells

    def unlisted(self, typed: pl.Series) -> int:
        """How many cells hold a category or a code that was rare or unseen."""
        known = list(self.spellings) if typed.dtype == pl.String else self.values
        return 0 if known is None else int((~typed.is_in(pl.Series(known, dtype=typed.dtype).implode())).sum())

    def respelled(self, given: pl.Series, typed: pl.Series) -> pl.Series:
        """The cells with the audited spelling of each category, in the type that they came in."""
        if given.dtype not in TEXT:
            return given
        places, distinct = encoded(given.cast(pl.String))
        row_of = np.zeros(len(distinct), int)
        row_of[places] = np.arange(len(places))
        keys = _keys(distinct, typed.gather(row_of))
        spelled = pl.Series([self.spellings.get(*pair) for pair in zip(keys, distinct, strict=True)], dtype=pl.String)
        if spelled.equals(distinct):
            return given
        cells = spelled.gather(places).alias(given.name)
        if not isinstance(given.dtype, pl.Enum):
            return cells.cast(given.dtype)
        names = given.dtype.categories.replace(distinct.drop_nulls(), spelled.filter(distinct.is_not_null()))
        return cells.cast(pl.Enum(pl.concat([names, spelled]).drop_nulls().unique(maintain_order=True)))

    def rounded(self, given: pl.Series, typed: pl.Series, spelling: str) -> tuple[pl.Series, pl.Series]:
        """The cells and their values. `spelling` is the column's decimal mark or date format."""
        if self.period:
            return _cut_to_period(given, typed, self.period, spelling)
        return _rounded_to_step(given, typed, self.step, spelling) if self.step else (given, typed)


def _replaced(given: pl.Series, cells: pl.Series, where: pl.Series) -> pl.Series:
    given = given.cast(pl.String) if given.dtype in TEXT else given
    return cells.cast(given.dtype, strict=False).zip_with(where, given)


def _cut_to_period(given: pl.Series, typed: pl.Series, period: Period, spelling: str) -> tuple[pl.Series, pl.Series]:
    stamps = _stamps(typed).dt.truncate(period)
    values = dates.to_days(stamps).fill_null(typed)
    is_finer = values.ne_missing(typed)
    if not is_finer.any():
        return given, typed
    date_format = spelling.partition(dates.UP_TO)[0] if "%" in spelling else dates.DAYS[0]
    cells = stamps if given.dtype.is_temporal() else stamps.dt.to_string(date_format)
    return _replaced(given, cells, is_finer), values.zip_with(is_finer, typed)


def _rounded_to_step(given: pl.Series, typed: pl.Series, step: float, mark: str) -> tuple[pl.Series, pl.Series]:
    numbers = typed.to_numpy()
    is_finer = pl.Series(np.isfinite(numbers) & ~is_multiple(numbers, step))
    if not is_finer.any():
        return given, typed
    cells = values = ((typed / step).round() * step).round(MOST_DECIMALS) + 0.0  # −0 becomes 0
    if given.dtype in TEXT:
        cells = as_text(values).str.replace(".", "," if mark == "," else ".", literal=True)
    return _replaced(given, cells, is_finer), values.zip_with(is_finer, typed)


def _keys(given: pl.Series, typed: pl.Series) -> pl.Series:
    """A blank has the key "". A value that only counts as missing has none, and keeps its spelling."""
    return typed.set(category_keys(given).is_null(), "")


def _spellings(given: pl.Series, typed: pl.Series, person: np.ndarray, *, is_kept: bool) -> dict[str, str | None]:
    """The usual spelling of each category that enough people share. A kept column's several spellings all stay."""
    cells = pl.DataFrame({"key": _keys(given, typed), "text": as_text(given), "person": person}).drop_nulls("key")
    text = pl.col("text")
    by_key = cells.group_by("key").agg(text.mode().sort().first(), ways=text.n_unique(), people=pl.n_unique("person"))
    common = by_key.filter((pl.col("people") >= limits.FEWEST_SHARING) | (pl.col("key") == "")).sort("key")
    if is_kept:
        common = common.filter(pl.col("ways") == 1)
    return dict(common.select("key", "text").iter_rows())


def _step(values: np.ndarray, *, are_many: bool) -> float:
    """A few values that are all tens may be codes or years, so only many show a step above one."""
    for decimals in range(MOST_DECIMALS + 1):
        multiples = np.rint(values * 10**decimals)
        if np.abs(multiples).max() < 2**53 and is_multiple(values, 10.0**-decimals).all():
            return (int(np.gcd.reduce(multiples.astype(np.int64))) if are_many else 1) / 10**decimals
    return 0


def form_of(given: pl.Series, typed: pl.Series, kind: Kind, person: np.ndarray, *, is_kept: bool) -> Form:
    """It changes no number of these rows, and no cell of a kept column."""
    if typed.dtype == pl.String:
        return Form(spellings=_spellings(given, typed, person, is_kept=is_kept))
    cells = pl.DataFrame({"value": typed, "person": person}).filter(pl.col("value").is_finite())
    by_value = cells.group_by("value").agg(people=pl.n_unique("person")).sort("value")
    if cells.height < limits.FEWEST_SHARING:
        return Form()
    distinct, are_many = by_value["value"], by_value.height > limits.FEWEST_SHARING
    common = distinct.filter(by_value["people"] >= limits.FEWEST_SHARING)
    values = tuple(common) if by_value.height <= limits.CLASSES else None
    if kind == "date":
        periods: tuple[Period, ...] = ("1y", "1mo", "1d") if are_many else ("1d",)
        stamps = _stamps(distinct)
        longest = next((period for period in periods if stamps.dt.truncate(period).equals(stamps)), None)
        return Form(values=values, period=longest)
    # Zeros alone show no rounding.
    is_rounded = distinct.abs().sum() and not given.dtype.is_temporal()
    return Form(values=values, step=_step(distinct.to_numpy(), are_many=are_many) if is_rounded else 0)
