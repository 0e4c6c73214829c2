"""What holds between the columns of a row, and must still hold once its cells are altered."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from veilset.methods.columns.release.states import Arrays, differs, interval_of, part_of, rounded, tagged_nan, tags_of
from veilset.store.frozen import Frozen

Form = Literal["sum", "product", "log", "log1p", "centre", "total", "mean"]

FLOAT_ERROR = 1e-6  # relative, and enough for a column that was computed in 32 bits
NEAR_THE_RANGE = 0.05  # of its width. Not tuned: enough for an age that grows past the oldest one in the table
PERSON = part_of("", "person")  # among the values, where a rule spans rows: a number for each row's person


def rounding_error(values: np.ndarray, step: float) -> np.ndarray | float:
    """How far a stored value may lie from the one that was worked out."""
    return step / 2 * (1 + FLOAT_ERROR) if step else FLOAT_ERROR * np.abs(values)


def scored(places: np.ndarray, scores: Sequence[float]) -> np.ndarray:
    """The number that each category counts as. A rare one counts as not answered."""
    return np.append(scores, np.nan)[np.nan_to_num(places, nan=len(scores)).astype(int)]


class Recode(Frozen):
    """`column` follows from one other column, as a label does from its code or an age group from an age."""

    form: Literal["lookup"] = "lookup"
    column: str
    parents: tuple[str]
    edges: tuple[float, ...]
    values: tuple[float | None, ...]  # for each interval between the edges, and then for a missing parent
    unknown: tuple[int, ...] = ()  # intervals that hold too few people for their value to be stored

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.values) != len(self.edges) + 2:
            raise ValueError("a recode needs a value for each interval")
        return self

    def is_touched(self, old: Arrays, new: Arrays) -> np.ndarray:
        return differs(old[self.parents[0]], new[self.parents[0]])

    def follow(self, old: Arrays, new: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The column's values for the `new` parent, and whether each is a possible one."""
        before = interval_of(self.edges, old[self.parents[0]])
        after = interval_of(self.edges, new[self.parents[0]])
        known = ~np.isin(after, self.unknown)
        values = np.where(known, np.array(self.values, float)[after], new[self.column])
        return values, known | (before == after)


class Gaps(Frozen):
    """How a sum is scored where some of its items were not answered.

    With weights w, the sum is Σ w·fill + k × Σ w·(item − fill), the second sum being over the answered items. Where it
    is `prorated`, k = Σ|w| / Σ|w| of the answered, so a gap counts as the person's mean. Otherwise k = 1, and a gap
    counts as its fill.
    """

    fills: tuple[float, ...]
    prorated: bool
    fewest: int = Field(ge=0)  # answers, under which there is no sum

    def weighted_sum(self, items: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`items` is rows by items."""
        is_answered = ~np.isnan(items)
        beyond_fills = np.where(is_answered, weights * (items - self.fills), 0).sum(axis=1)
        if self.prorated:
            beyond_fills *= np.abs(weights).sum() / (is_answered * np.abs(weights)).sum(axis=1)
        return np.where(is_answered.sum(axis=1) >= self.fewest, weights @ self.fills + beyond_fills, np.nan)


class Arithmetic(Frozen):
    """`column` is, exactly or nearly, a function of its parents. By its form:

    - sum, log, log1p: a constant plus a weighted sum of the parents, or of their logarithms;
    - product: a constant times their powers;
    - centre: a number for each interval of one parent, as a point lies near its town;
    - total, mean: of one parent, over the rows of a person.

    What is left over is the mismatch: nothing for an exact total, the length of a stay for its last day. The release
    alters the mismatch in the column's place, so a row that was altered adds up as well as any other. Where the formula
    gives nothing, as when a parent is missing, the column takes the value of its `spare` variable, if it has one.
    """

    form: Form
    column: str
    parents: tuple[str, ...] = Field(min_length=1)
    weights: tuple[float, ...]  # factors, powers or centres
    edges: tuple[float, ...] = ()
    constant: float
    step: float = Field(ge=0)  # to which the column is rounded
    low: float
    high: float
    scores: dict[str, tuple[float, ...]] = Field(default_factory=dict)  # what each key counts, of a labelled parent
    gaps: Gaps | None = None
    skips_zero: bool = False  # whether a product of zero says nothing of the column, as last year's income of none
    has_spare: bool = False
    needs_value: bool = False  # whether the column is present even where the formula gives nothing

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.weights) != (len(self.edges) + 2 if self.form == "centre" else len(self.parents)):
            raise ValueError("a relation needs a weight for each of its columns or intervals")
        if self.gaps and len(self.gaps.fills) != len(self.parents):
            raise ValueError("a sum with gaps needs a fill for each of its columns")
        return self

    @property
    def spans_rows(self) -> bool:
        return self.form in ("total", "mean")

    @property
    def spare(self) -> str:
        return part_of(self.column, "spare")

    def terms(self, rows: Arrays) -> list[np.ndarray]:
        """The parents as numbers."""
        return [scored(rows[name], self.scores[name]) if name in self.scores else rows[name] for name in self.parents]

    def expected(self, rows: Arrays) -> np.ndarray:
        """What the formula gives, or NaN."""
        if self.form == "centre":
            return np.array(self.weights)[interval_of(self.edges, rows[self.parents[0]])]
        with np.errstate(all="ignore"):
            if self.spans_rows:
                return self._over_person(rows[self.parents[0]], rows[PERSON])
            result = self._within_row(self.terms(rows))
        is_defined = np.isfinite(result) & (result != 0) if self.skips_zero else np.isfinite(result)
        return np.where(is_defined, result, np.nan)

    def _over_person(self, values: np.ndarray, person: np.ndarray) -> np.ndarray:
        person = np.unique(person, return_inverse=True)[1]
        total = np.bincount(person, np.nan_to_num(values))
        return (total if self.form == "total" else total / np.bincount(person, ~np.isnan(values)))[person]

    def _within_row(self, parents: list[np.ndarray]) -> np.ndarray:
        if self.gaps:
            return self.constant + self.gaps.weighted_sum(np.column_stack(parents), np.array(self.weights))
        result = np.full(len(parents[0]), self.constant)
        for parent, weight in zip(parents, self.weights, strict=True):
            term = {"log": np.log, "log1p": np.log1p}.get(self.form, np.asarray)(parent)
            result = result * term**weight if self.form == "product" else result + weight * term
        return result

    def mismatch(self, rows: Arrays) -> np.ndarray:
        """0, or 1 for a product, where the relation holds up to rounding, or where it cannot be worked out."""
        values, expected = rows[self.column], self.expected(rows)
        with np.errstate(all="ignore"):
            holds = np.isnan(expected) | (np.abs(values - expected) <= rounding_error(values, self.step))
            left_over = values / expected if self.form == "product" else rounded(values - expected, self.step)
        return np.where(holds, float(self.form == "product"), np.where(np.isnan(values), values, left_over))

    def variables(self, rows: Arrays) -> Arrays:
        """What is altered in the column's place."""
        variables = {self.column: self.mismatch(rows)}
        if self.has_spare:
            variables[self.spare] = np.where(np.isnan(self.expected(rows)), rows[self.column], np.nan)
        return variables

    def is_touched(self, old: Arrays, new: Arrays) -> np.ndarray:
        return differs(self.expected(old), self.expected(new))

    def follow(self, old: Arrays, new: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The column's values for the `new` parents and mismatch, and whether each is a possible one."""
        before, expected, mismatch = old[self.column], self.expected(new), new[self.column]
        with np.errstate(all="ignore"):
            values = rounded(expected * mismatch if self.form == "product" else expected + mismatch, self.step)
        values = np.where(np.isnan(mismatch), mismatch, values)  # with the tag of its code
        is_undefined = np.isnan(expected)
        if self.has_spare:
            values = np.where(is_undefined, new[self.spare], values)
            is_lost = np.zeros_like(is_undefined)
        else:
            values = np.where(is_undefined & np.isnan(self.expected(old)), before, values)
            is_complete = ~np.isnan(self.terms(new)).any(axis=0)
            is_lost = is_undefined & is_complete & ~np.isnan(before)  # as by a division by zero
        if self.needs_value:
            is_lost |= is_undefined & np.isnan(values)
        is_outside = (values < np.fmin(self.low, before)) | (values > np.fmax(self.high, before))
        return values, ~is_outside & ~is_lost

    def is_plausible(self, values: np.ndarray) -> np.ndarray:
        """Whether values that may lie outside the fitted range lie so near it that they could still be real."""
        margin = NEAR_THE_RANGE * (self.high - self.low)
        lowest = max(self.low - margin, min(self.low, self.step)) if self.low >= 0 else self.low - margin
        return (values >= lowest) & (values <= self.high + margin)


class Line(Frozen):
    """In many rows `column` is exactly intercept + slope × parent, as a survivor is followed to a study's last day.

    Those cells are altered as a state of their own, which a NaN with this `tag` stands for, and are then put on the
    line again. The other cells are altered as they are, but never cross a line that they never crossed in the table.
    """

    form: Literal["line"] = "line"
    column: str
    parents: tuple[str]
    slope: float
    intercept: float
    step: float = Field(ge=0)  # to which the column is rounded
    low: float
    high: float
    side: Literal["above", "below", "either"] = "either"
    tag: int = Field(default=1, ge=1)

    def distance(self, rows: Arrays) -> np.ndarray:
        """How far each cell lies above the line, and exactly 0 where it is on it up to rounding."""
        values = rows[self.column]
        distance = values - (self.intercept + self.slope * rows[self.parents[0]])
        return np.where(np.abs(distance) <= rounding_error(values, self.step), 0, distance)

    def variables(self, rows: Arrays) -> Arrays:
        return {self.column: np.where(self.distance(rows) == 0, tagged_nan(np.array(self.tag)), rows[self.column])}

    def is_touched(self, old: Arrays, new: Arrays) -> np.ndarray:
        return differs(old[self.parents[0]], new[self.parents[0]])

    def _has_crossed(self, rows: Arrays) -> np.ndarray:
        return self.distance(rows) * {"above": -1, "below": 1, "either": 0}[self.side] > 0

    def follow(self, old: Arrays, new: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The column's values for the `new` parent, and whether each is a possible one."""
        before, is_on_line = old[self.column], tags_of(new[self.column]) == self.tag
        on_line = rounded(self.intercept + self.slope * new[self.parents[0]], self.step)
        values = np.where(is_on_line, np.where(np.isnan(on_line), np.nan, on_line), new[self.column])
        is_inside = (on_line >= np.fmin(self.low, before)) & (on_line <= np.fmax(self.high, before))
        has_crossed = self._has_crossed(new | {self.column: values}) & ~self._has_crossed(old)
        return values, np.where(is_on_line, is_inside, ~has_crossed)


def with_mismatches(values: Arrays, relations: Sequence[object]) -> Arrays:
    """What is altered in place of each column: the column itself, or its mismatch."""
    variables = dict(values)
    for relation in relations:
        if isinstance(relation, Arithmetic | Line):
            variables |= relation.variables(values)
    return variables


class Order(Frozen):
    """`first` is never above `second`, as a start is never after its end."""

    first: str
    second: str
    strict: bool  # nor equal to it

    @property
    def columns(self) -> tuple[str, ...]:
        return self.second, self.first

    def broken(self, rows: Arrays) -> np.ndarray:
        return rows[self.first] >= rows[self.second] if self.strict else rows[self.first] > rows[self.second]


class Parts(Frozen):
    """A column that is altered in parts: a date as its week, weekday and time, or a price as its units and cents.

    Each part is a variable like any other, so a fine part stays as it is unless it gives something away.
    """

    column: str
    periods: tuple[float, ...] = Field(min_length=1)  # the longest first
    step: float = Field(ge=0)
    low: float
    high: float

    @property
    def names(self) -> list[str]:
        """The coarse part goes by the column's name."""
        return [self.column, *(part_of(self.column, str(i)) for i in range(len(self.periods)))]

    def split(self, values: np.ndarray) -> Arrays:
        parts, rest = [], values.clip(-1e300, 1e300)
        for period in self.periods:
            parts.append(np.floor(rest / period) * period)
            rest = rounded(rest - parts[-1], self.step)
        coarse = np.where(np.isnan(values), values, parts[0])  # it alone carries the tag of a missing code
        fine = [np.where(np.isnan(values), np.nan, part) for part in (*parts[1:], rest)]
        return dict(zip(self.names, [coarse, *fine], strict=True))

    def join(self, parts: Arrays) -> np.ndarray:
        """The first and the last period are only partly within the range, so a value outside moves in by one."""
        values = np.sum([parts[name] for name in self.names], axis=0)
        inwards = (values < self.low).astype(int) - (values > self.high)
        joined = rounded(values + self.periods[0] * inwards, self.step)
        return np.where(np.isnan(parts[self.column]), parts[self.column], joined)
