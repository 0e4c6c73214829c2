"""What each column of a released table holds, for its codebook."""

import math
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import cast

import numpy as np
import polars as pl
from pydantic import BaseModel

from veilset import limits
from veilset.data.dataset import Dataset
from veilset.data.formats.dictionary import Declared, Dictionary
from veilset.data.labels.label import Label
from veilset.data.types.kinds import Kind, Reader
from veilset.data.types.text import as_text
from veilset.errors import InputError

MOST_LISTED = 20  # distinct numbers or dates. More are described by their range
CLEAR = 4  # standard errors from zero, at which a correlation gives a score its direction
WHOLE_NUMBER, DURATION = "whole number", "duration"  # the numbers that a codebook gives a kind of their own
RARE, BLANK, POOLED = "(rare values)", "(blank)", "rare categories, pooled"


class HighEnd(BaseModel):
    """What the high values of a score go with: a class of a target, or a high or low value of it."""

    target: str
    group: str | None = None  # None for a target that is a number
    is_rising: bool = True


class Distribution(BaseModel):
    """`shares` are of the rows, without weights, that hold each of `bins`. Values are spelled as a file holds them."""

    kind: str
    bins: list[str]  # beside a range, only the codes that are no amounts
    shares: list[float]
    range: tuple[str, str] | None = None
    wording: str = ""
    labels: dict[str, str] = {}  # by code
    missing: list[str] = []  # the codes that stand for no answer
    high_end: HighEnd | None = None

    @property
    def read_as(self) -> Kind:
        return "number" if self.kind in (WHOLE_NUMBER, DURATION) else cast(Kind, self.kind)


def _range(amounts: pl.Series, kind: str, *, exact: bool) -> tuple[str, str] | None:
    """Unless exact, it is rounded outwards, as each end may be one person's value."""
    finite = amounts.filter(amounts.is_finite()).sort()
    if finite.is_empty():
        return None
    low, high = finite[0], finite[-1]
    if not exact:
        step = 10.0 ** (math.floor(math.log10(high - low or abs(high) or 1)) - 1)
        low, high = step * math.floor(low / step), step * math.ceil(high / step)
    if kind == "date":
        epoch = date(1970, 1, 1)
        first, last = (date.min - epoch).days, (date.max - epoch).days
        return str(epoch + timedelta(max(low, first))), str(epoch + timedelta(min(high, last)))
    if kind == DURATION:  # which is read as microseconds
        shortest, longest = as_text(pl.Series([round(low), round(high)]).cast(pl.Duration("us")))
        return shortest, longest
    return f"{low:.15g}", f"{high:.15g}"


def _counted(answers: pl.DataFrame, labels: Mapping[str, str], order: pl.Expr) -> pl.DataFrame:
    """Each distinct `cell` with its `value` and its `rows`, and each labelled code even if no row has it."""
    counted = answers.group_by("cell").agg(pl.col("value").min(), rows=pl.len())
    labelled = pl.DataFrame({"cell": list(labels)}, schema={"cell": pl.String})
    counted = counted.join(labelled, on="cell", how="full", coalesce=True).with_columns(pl.col("rows").fill_null(0))
    return counted.sort(order, "rows", "cell", descending=[False, True, False], nulls_last=True)


def _shown_kind(written: pl.Series, typed: pl.Series, kind: Kind) -> str:
    if kind != "number":
        return kind
    if written.dtype == pl.Duration:
        return DURATION
    return WHOLE_NUMBER if (typed == typed.round()).all() else kind


def _described(
    written: pl.Series, typed: pl.Series, kind: Kind, declared: Declared | None, exact: bool
) -> Distribution:
    """`written` holds the cells as they are released, and `typed` as a Reader reads them."""
    cells, labels = as_text(written).replace("", None), dict[str, str]()
    if declared:
        is_pooled = declared.is_pooled(written).any()
        declared = declared.as_sent(written)  # a label leaves only with its answer
        labels = declared.labels | ({declared.other_code: POOLED} if is_pooled else {})
        if labels or declared.missing:
            cells = cells if written.dtype.is_temporal() else declared.as_codes(declared.codes(written))
            typed = typed.set(declared.blanked(written).is_null(), None)

    is_amount = kind in ("number", "date")
    answers = pl.DataFrame({"cell": cells, "value": typed}).drop_nulls("cell")
    if is_amount and typed.n_unique() > MOST_LISTED:
        answers = answers.filter(pl.col("value").is_null() | pl.col("cell").is_in(list(labels)))
    if is_amount:
        order = pl.col("value")
    else:
        has_own_order = written.dtype == pl.Enum and not labels
        order = pl.col("cell").cast(written.dtype if has_own_order else pl.Float64, strict=False)
    counted = _counted(answers, labels, order)

    fewest = 1 if exact and counted.height <= limits.CLASSES else limits.FEWEST_SHARING
    rows = {cell: count for cell, _, count in counted.iter_rows() if count >= fewest or cell in labels}
    unlisted = {RARE: answers.height - sum(rows.values()), BLANK: cells.null_count()}
    rows |= {name: count for name, count in unlisted.items() if count}
    no_answers = counted.filter(pl.col("value").is_null(), pl.col("rows") > 0)["cell"].sort()
    shown_kind = _shown_kind(written, typed, kind)
    return Distribution(
        kind=shown_kind,
        bins=list(rows),
        shares=[round(count / max(len(cells), 1), 4) for count in rows.values()],
        range=_range(typed.drop_nulls(), shown_kind, exact=exact) if is_amount else None,
        wording=declared.wording if declared else "",
        labels=labels,
        missing=list(declared.missing if declared else ()) or [cell for cell in no_answers if cell in rows],
    )


def describe(
    released: pl.DataFrame, kinds: Mapping[str, Kind], reader: Reader, dictionary: Dictionary, *, exact: bool = False
) -> dict[str, Distribution]:
    """A column without a kind holds a score. Only what travels with the rows themselves may be `exact`."""
    distributions: dict[str, Distribution] = {}
    for column in released:
        kind = kinds.get(column.name, "number")
        try:
            typed = reader.read(column.to_frame(), {column.name: kind})
        except InputError:  # a kept column passes unread, so in new rows it may hold any text
            kind = "category"
            typed = reader.read(column.to_frame(), {column.name: kind})
        declared = dictionary.columns.get(column.name)
        distributions[column.name] = _described(column, typed.to_series(), kind, declared, exact)
    return distributions


def _high_end(score: pl.Series, targets: Sequence[Label]) -> HighEnd | None:
    """By the strongest clear correlation with the score's own target, or with any where it is named for none."""
    own_targets = [target for target in targets if score.name.startswith(f"{target.name}_score")] or targets
    values, strengths = score.cast(pl.Float64).to_numpy(), []
    for target in own_targets:
        rows = target.known & np.isfinite(values)
        if target.values is not None:
            outcomes = [(HighEnd(target=target.name, is_rising=sign > 0), sign * target.values) for sign in (1, -1)]
        else:
            common = np.flatnonzero(target.counts() >= limits.FEWEST_SHARING)
            outcomes = [(HighEnd(target=target.name, group=target.groups[i]), target.codes == i) for i in common]
        for end, outcome in outcomes:
            if rows.any() and values[rows].std() > 0 and outcome[rows].std() > 0:
                strengths.append((np.corrcoef(values[rows], outcome[rows])[0, 1] * np.sqrt(rows.sum()), end))
    z_score, strongest = max(strengths, key=lambda pair: pair[0], default=(0, None))
    return strongest if z_score > CLEAR else None


def of_release(released: pl.DataFrame, data: Dataset) -> dict[str, Distribution]:
    distributions = describe(released, data.kinds, Reader(data.reading, dict(data.spellings)), data.dictionary)
    for column in released:
        if column.name not in data.kinds and column.dtype.is_numeric():
            distributions[column.name].high_end = _high_end(column, data.targets)
    return distributions
