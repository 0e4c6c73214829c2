"""One column of a `columns` release as a few states: which state a cell is in, and how a state's values are drawn.

Every kind of column is handled as floats: numbers as they are, dates as microseconds since 1970, and categories as
their place among the column's common ones. A missing cell is NaN. A declared missing code, such as "Refused", is a NaN
with a tag in its spare bits, as in R's haven package, so no sum or order can take it for a number.
"""

from functools import cached_property
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from veilset.data.types.dates import MICROSECONDS_A_DAY
from veilset.data.types.kinds import Kind
from veilset.store.frozen import Frozen

Arrays: TypeAlias = dict[str, np.ndarray]  # one array of rows for each column

MOST_DECIMALS = 9  # a number that needs more counts as not rounded
NAN_BITS = np.array(np.nan).view(np.int64)
TAG_BITS = 0xFF


def part_of(column: str, part: str) -> str:
    """The name of a variable that is only a part of a column."""
    return f"{column}\x1f{part}"


def column_of(variable: str) -> str:
    return variable.partition("\x1f")[0]


def tagged_nan(tags: np.ndarray) -> np.ndarray:
    """Missing values that carry these tags. Tag 0 is a plain NaN."""
    return (tags.astype(np.int64) | NAN_BITS).view(float)


def tags_of(values: np.ndarray) -> np.ndarray:
    """The tag of each missing value, and 0 for a value that is present."""
    return np.where(np.isnan(values), np.asarray(values, float).view(np.int64) & TAG_BITS, 0)


def differs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Like `!=`, but missing values are equal where their tags are."""
    both_missing = np.isnan(left) & np.isnan(right)
    return np.where(both_missing, tags_of(left) != tags_of(right), left != right)


def interval_of(edges: tuple[float, ...], values: np.ndarray) -> np.ndarray:
    """How many edges lie under each value. A missing value comes after the last interval."""
    return np.searchsorted(np.append(edges, np.inf), values)


def rounded(values: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    """To the nearest multiple of `step`, as a person would write it. A step of zero rounds nothing."""
    multiples = np.rint(np.where(step, values, 0) / np.where(step, step, 1)) * step
    return np.where(step, np.where(step % 1, multiples.round(MOST_DECIMALS), multiples), values) + 0.0


def significant(values: np.ndarray, digits: int) -> np.ndarray:
    """As they would be read back from text with this many significant digits, of which there are at most 15."""
    with np.errstate(all="ignore"):
        decimals = digits - 1 - np.floor(np.log10(np.abs(values)))
        scale = 10.0 ** np.abs(decimals)
        short = np.where(decimals >= 0, np.rint(values * scale) / scale, np.rint(values / scale) * scale)
    return np.where(np.isfinite(short), short, values)


class Piece(Frozen):
    """Values of one state: the multiples of `step` from `low` to `high`, or one value that many people share."""

    state: int = Field(ge=0)
    share: float = Field(gt=0)  # of the state's draws
    low: float
    high: float
    step: float = Field(default=0, ge=0)


class Lattice(Frozen):
    """The readings of an instrument in another unit: origin + k × unit for a whole k, rounded to `step`."""

    origin: float
    unit: float = Field(gt=0)
    step: float = Field(ge=0)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        return rounded(self.origin + np.rint((values - self.origin) / self.unit) * self.unit, self.step)


class Precision(Frozen):
    """How a column's true numbers were stored. An altered one is stored likewise, or its digits would mark it."""

    lattice: Lattice | None = None
    single: bool = False  # as a 32-bit float, which holds 62.48 as 62.47999954
    # Significant digits, where the numbers were written as text. The fewest just tell 32-bit floats apart.
    digits: Annotated[int, Field(ge=1, le=15)] | Literal["fewest"] | None = None

    def applied(self, values: np.ndarray) -> np.ndarray:
        stored = self.lattice.nearest(values) if self.lattice else values
        if self.single:
            with np.errstate(over="ignore"):
                stored = stored.astype(np.float32).astype(float)
        if self.digits == "fewest":
            stored = stored.astype(np.float32).astype(str).astype(float)
        elif self.digits:
            stored = significant(stored, self.digits)
        return np.where(np.isfinite(stored), stored, values)


class Variable(Frozen):
    """Its states are the intervals between `edges`, then each common missing code, and last the other missing cells."""

    kind: Kind
    keys: tuple[str, ...] = ()  # the common categories, as a Reader reads them
    spellings: tuple[str, ...] = ()  # how the fitted table wrote them
    ordered: bool = False  # whether the keys are in an order that means something
    pooled: str | None = None  # what stands for all other categories, where the column can hold text
    drops_levels: bool = False  # whether a type that lists its categories loses those that were pooled
    blank: str | None = None  # how the fitted table wrote a missing cell
    codes: tuple[float, ...] = ()  # numbers that its file declared to mean no answer
    code_ranges: tuple[tuple[float, float], ...] = ()  # the same as intervals, which also hold codes that nobody gave
    code_labels: dict[str, str] = Field(default_factory=dict)  # the same for categories: each key, and its spelling
    code_states: int = Field(default=0, ge=0, lt=TAG_BITS)  # so many of the first codes, or labels, have a state each
    has_line: bool = False  # whether a further state, after those of the codes, holds the cells that lie on a `Line`
    date_format: str = "%Y-%m-%d"  # of dates that come as text
    calendar: Literal["any", "weekdays", "months"] = "any"  # the days on which its dates fall
    precision: Precision = Precision()
    edges: tuple[float, ...] = ()
    pieces: tuple[Piece, ...] = ()  # in the order of their states
    redrawn: tuple[int, ...] = ()  # states whose exact values leak, so that even a cell that stays in one is drawn anew

    @model_validator(mode="after")
    def _check(self) -> Self:
        states = [piece.state for piece in self.pieces]
        in_order = states == sorted(states) and list(self.edges) == sorted(self.edges)
        if not in_order or not {*states, *self.redrawn} <= set(range(self.size)):
            raise ValueError("a column's states are out of order or out of range")
        if not len(set(self.keys)) == len(self.keys) == len(self.spellings):
            raise ValueError("each category needs one key and one spelling")
        if self.code_states > len(self.code_labels if self.is_category else self.codes):
            raise ValueError("a state of missing cells has no code")
        return self

    @property
    def size(self) -> int:
        return self.present_states + self.tags + 1

    @property
    def present_states(self) -> int:
        """How many states hold values. Those of missing cells come after them."""
        return len(self.edges) + 1

    @property
    def tags(self) -> int:
        """How many tags have a state each."""
        return self.code_states + self.has_line

    @property
    def is_category(self) -> bool:
        return self.kind in ("category", "boolean")

    def states(self, values: np.ndarray) -> np.ndarray:
        states = interval_of(self.edges, values)
        if not self.tags:
            return states
        tags = tags_of(values)
        missing = np.where((tags > 0) & (tags <= self.tags), self.present_states + tags - 1, self.size - 1)
        return np.where(np.isnan(values), missing, states)

    def is_code(self, values: np.ndarray) -> np.ndarray:
        """Which numbers the column's file declared to mean no answer."""
        is_code = np.isin(values, self.codes)
        for low, high in self.code_ranges:
            is_code |= (values >= low) & (values <= high)
        return is_code

    def confined(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values with none that a reader could single out, and where the cells must be written anew.

        Those are the rare categories, and the numbers that lie further from the fitted range than it is wide.
        """
        if self.is_category:
            return values, values == len(self.keys)
        if not self.pieces:
            is_present = ~np.isnan(values)
            return np.where(is_present, np.nan, values), is_present
        _, _, lows, highs, _ = self._pieces
        low, high = lows.min(), highs.max()
        stray = (values < 2 * low - high) | (values > 2 * high - low)
        return np.where(stray, values.clip(low, high), values), stray

    @cached_property
    def _pieces(self) -> np.ndarray:
        """5 by pieces: where each starts and how wide it is, counting each state as 1, then low, high and step."""
        table = np.array([(p.state, p.share, p.low, p.high, p.step) for p in self.pieces]).reshape(-1, 5)
        state, share = table[:, 0].astype(int), table[:, 1]
        width = share / np.bincount(state, share)[state]
        before = np.cumsum(width) - width
        before_in_state = before - before[np.searchsorted(state, state)]
        return np.vstack([state + before_in_state, width, table[:, 2:].T])

    def draw(self, states: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        """A value of each state, distributed and rounded as in the fitted table, by inverse transform sampling."""
        is_present = states < self.present_states
        has_tag = ~is_present & (states < self.size - 1)
        values = tagged_nan(np.where(has_tag, states - self.present_states + 1, 0))
        if not is_present.any() or not self.pieces:
            return values
        place = states[is_present] + uniforms[is_present]
        piece = np.maximum(np.searchsorted(self._pieces[0], place, side="right") - 1, 0)
        start, width, low, high, step = self._pieces[:, piece]
        within = low - step / 2 + (place - start) / width * (high - low + step)
        values[is_present] = self._on_calendar(np.clip(rounded(within, step), low, high))
        return values

    def as_stored(self, values: np.ndarray) -> np.ndarray:
        """New values with the precision of the true ones. One that many people share, such as a top code, stays."""
        if self.precision == Precision():
            return values
        shared = [piece.low for piece in self.pieces if piece.low == piece.high and not piece.step]
        return np.where(np.isin(values, shared), values, self.precision.applied(values))

    def _on_calendar(self, values: np.ndarray) -> np.ndarray:
        if self.calendar == "any":
            return values
        days, time = np.divmod(values, MICROSECONDS_A_DAY)
        dates = days.astype("M8[D]")
        if self.calendar == "months":
            moved = dates.astype("M8[M]").astype("M8[D]")
        else:  # a Saturday goes to the Friday, and a Sunday to the Monday
            moved = np.where(np.is_busday(dates - 1) & ~np.is_busday(dates), dates - 1, dates)
            moved = np.busday_offset(moved, 0, roll="forward")
        return moved.astype(np.int64) * float(MICROSECONDS_A_DAY) + time
