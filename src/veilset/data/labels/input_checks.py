"""Columns that seem to have the wrong role, found before any training."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
from scipy.stats import spearmanr

from veilset import limits
from veilset.data.dataset import Dataset
from veilset.data.labels.association import proxies
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Split, first_equal_row
from veilset.data.names import listed

NEAR_COPY = 0.95  # the AUC of one column by itself, which honest predictors seldom reach
TELLING_GAP = 0.5  # the difference between two classes in the share of a column that is missing
SAME_PERSON = 0.95  # of the way from chance to certainty that rows of one value agree on the attribute
MOST_VISITS = 200  # rows for each value, on average. More often, a value is a category and no person


def _names_people(column: pl.Series, label: Label) -> bool:
    """Whether it has many values that repeat, and a person's attribute stays the same within each."""
    rows = np.flatnonzero(label.known & column.is_not_null().to_numpy())
    if not max(limits.FEWEST_ROWS, len(rows) / MOST_VISITS) <= column.n_unique() <= 0.9 * len(rows):
        return False
    first, codes = first_equal_row(column[rows].to_frame()), label.codes[rows]
    if label.values is not None and abs(spearmanr(column[rows].rank(), label.values[rows]).statistic) > NEAR_COPY:
        return False  # the same amount in other units
    repeats, by_chance = first != np.arange(len(rows)), ((np.bincount(codes) / len(rows)) ** 2).sum()
    return bool((codes == codes[first])[repeats].mean() > by_chance + SAME_PERSON * (1 - by_chance))


def _gap_tells(column: pl.Series, label: Label) -> bool:
    """Whether it is filled in for one class and next to never for another, or the other way round."""
    is_missing = column.is_null().to_numpy()
    classes = np.flatnonzero(label.counts() >= limits.FEWEST_MEASURED)
    shares = [is_missing[label.codes == c].mean() for c in classes] or [0]
    return max(shares) - min(shares) >= TELLING_GAP and (min(shares) < 0.01 or max(shares) > 0.99)


def _copies(column: pl.Series, label: Label, split: Split) -> bool:
    """Whether it all but tells the label, in all rows or in those where it is filled."""
    is_filled, splits = column.is_not_null().to_numpy(), [split]
    fit, validation = (rows[is_filled[rows]] for rows in (split.fit, split.validation))
    if column.has_nulls() and (label.take(validation).counts() >= limits.FEWEST_MEASURED).sum() > 1:
        splits.append(replace(split, fit=fit, validation=validation))
    return any(proxies(column.to_frame(), label, rows)[column.name] >= NEAR_COPY for rows in splits)


def _repeating_ids(frame: pl.DataFrame, label: Label, data: Dataset) -> list[str]:
    free = [] if data.roles.group else [column for column in frame if column.name not in data.roles.named]
    return [column.name for column in free if _names_people(column, label)]


def near_copies(typed: pl.DataFrame, data: Dataset) -> dict[str, str]:
    """The columns that copy a sensitive one, each with the reason for leaving it out. No audit row is read."""
    rows, split = data.split.before_audit()
    reasons: dict[str, str] = {}
    for label in (label.take(rows) for label in data.sensitive if not label.reading_of):
        copies = pl.DataFrame([column[rows] for column in typed if _copies(column[rows], label, split)])
        ids = _repeating_ids(copies, label, data)
        why = f"nearly a copy of '{label.name}' (--keep would release it)"
        reasons |= {name: why for name in copies.columns if name not in ids}
    return reasons


def notices(data: Dataset, limit: float) -> Iterator[str]:
    inputs = data.typed[list(data.inputs)].select(~pl.selectors.nested())
    for label in data.sensitive:
        if data.targets and (strongest := max(proxies(data.target_frame(), label, data.split).values())) > limit:
            yield (
                f"The target alone gives '{label.name}' away at AUC {strongest:.3f}, above the limit of {limit:g}. "
                "The limit will cost utility."
            )
    if not inputs.width:
        return
    for label in (label for label in data.sensitive if not label.reading_of):
        if kept := [
            name for name in inputs.columns if name in data.roles.keep and _copies(inputs[name], label, data.split)
        ]:
            yield f"{listed(kept)} is nearly a copy of '{label.name}', and --keep releases it as it is. Expect a FAIL."
        if ids := _repeating_ids(data.typed.select(~pl.selectors.nested()), label, data):
            yield (
                f"{listed(ids)} looks like an id that repeats: rows of one value share their '{label.name}'. If it "
                "names a person, pass it as --group, so that it is no predictor and nobody is on both sides of a split."
            )
    for label in data.targets:
        alone = proxies(inputs, label, data.split)
        for name in (name for name in alone if alone[name] >= NEAR_COPY or _gap_tells(inputs[name], label)):
            how = "by being missing" if _gap_tells(inputs[name], label) else f"at AUC {alone[name]:.3f}"
            yield (
                f"Column '{name}' by itself gives the target '{label.name}' away {how}. If it is only known "
                "afterwards, leave it out with --ignore, or the utility will be too good to be true."
            )
