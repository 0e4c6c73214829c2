"""Target and sensitive columns as groups of rows."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.labels.splits import Split
from veilset.data.types.text import tidy
from veilset.errors import InputError

MOST_NUMERIC_CLASSES = 10
RARE = "(rare values)"


@dataclass(frozen=True)
class Label:
    """`codes` index `groups`, with -1 for no value. A continuous label has `values`, and quartiles as its groups."""

    name: str
    groups: tuple[str, ...]
    codes: np.ndarray
    values: np.ndarray | None = None
    reading_of: str | None = None  # the column, where this label is its second reading
    crossed: tuple[str, ...] = ()  # the columns, where its groups are their combinations
    parts: np.ndarray | None = None  # then each named group's code in each of them, shape (groups, columns)

    def take(self, rows: np.ndarray) -> "Label":
        return replace(self, codes=self.codes[rows], values=None if self.values is None else self.values[rows])

    @property
    def known(self) -> np.ndarray:
        return self.codes >= 0

    def counts(self) -> np.ndarray:
        return np.bincount(self.codes[self.known], minlength=len(self.groups))

    def count_people(self, split: Split, rows: np.ndarray) -> np.ndarray:
        """Among these rows, by group. Evidence is counted in people, as further rows of one person add little."""
        rows = rows[self.known[rows]]
        pairs = np.unique(split.person[rows] * len(self.groups) + self.codes[rows])
        return np.bincount(pairs % max(len(self.groups), 1), minlength=len(self.groups))

    def indicators(self) -> np.ndarray:
        """One column a group, and a row of zeros where the label has no value."""
        return (self.codes[:, None] == np.arange(len(self.groups))).astype(float)

    def standardised(self) -> np.ndarray:
        """The label as centred columns with a total variance of one, for least squares."""
        columns = self.indicators() if self.values is None else np.nan_to_num(self.values)[:, None]
        if self.values is None and len(self.groups) == 2:
            columns = columns[:, 1:]
        centred = (columns - columns[self.known].mean(axis=0)) * self.known[:, None]
        return centred / max(np.sqrt(centred.var(axis=0).sum()), 1e-300)


def measurable(counts: np.ndarray) -> np.ndarray:
    """The groups that count towards the mean. Where none has enough people, all that are present stand in."""
    enough = np.minimum(counts, counts.sum() - counts) >= limits.FEWEST_MEASURED
    return enough if enough.any() else (counts > 0) | (not counts.any())


def read_label(typed: pl.Series, written: pl.Series | None = None) -> Label:
    """`typed` comes from a Reader. `written` is the column as the user spelled it, for the groups' names."""
    if typed.dtype.is_float():
        values = typed.to_numpy()
        values = np.where(np.isfinite(values), values, np.nan)
        is_continuous = len(np.unique(values[~np.isnan(values)])) > MOST_NUMERIC_CLASSES
        return (_quartiles if is_continuous else _by_value)(typed.name, values)
    keys = tidy(typed).str.replace_all(r"\p{Cf}", "").str.replace_all(r"\s+", " ").str.replace(r"(\w)\.$", "$1")
    cells = pl.DataFrame({"key": keys, "spelling": tidy(typed if written is None else written)}).drop_nulls()
    names = cells.group_by("key").agg(pl.col("spelling").mode().min()).sort("key")
    if names.height > limits.CLASSES:
        raise InputError(
            f"Column '{typed.name}' has {names.height:,} different values, and at most {limits.CLASSES} can be "
            "classes or groups. Merge them into broader ones."
        )
    codes = keys.replace_strict(names["key"], np.arange(names.height), default=-1, return_dtype=pl.Int64).to_numpy()
    return _pool_rare(Label(typed.name, tuple(names["spelling"]), codes))


def _by_value(name: str, values: np.ndarray) -> Label:
    distinct = np.unique(values[~np.isnan(values)])
    codes = np.where(np.isnan(values), -1, np.searchsorted(distinct, values))
    return _pool_rare(Label(name, tuple(f"{value:.15g}" for value in distinct), codes))


def as_codes(label: Label) -> Label | None:
    """The second reading of a continuous label whose values are whole, and few enough to be codes for groups."""
    if label.values is None:
        return None
    distinct = np.unique(label.values[label.known])
    if len(distinct) > limits.CLASSES or np.any(distinct != np.rint(distinct)):
        return None
    codes = replace(_by_value(f"{label.name} (as codes)", label.values), reading_of=label.name)
    return None if problems_with(codes) else codes


def _quartiles(name: str, values: np.ndarray) -> Label:
    known = values[~np.isnan(values)]
    cuts = np.unique(np.quantile(known, [0.25, 0.5, 0.75], method="lower"))
    # Where one value fills the top quarter, cut just beneath it, so that there are always two groups.
    cuts = np.unique(np.minimum(cuts, known[known < known.max()].max()))
    middle = (f"{cuts[i]:.4g} to {cuts[i + 1]:.4g}" for i in range(len(cuts) - 1))
    groups = (f"up to {cuts[0]:.4g}", *middle, f"above {cuts[-1]:.4g}")
    return Label(name, groups, np.where(np.isnan(values), -1, np.searchsorted(cuts, values)), values)


def _pooled(label: Label, counts: np.ndarray) -> Label:
    is_named = (counts >= limits.FEWEST_NAMED) & np.array([group != RARE for group in label.groups], bool)
    if is_named.all():
        return label
    new_code = np.where(is_named, np.cumsum(is_named) - 1, is_named.sum())
    groups = (*(group for group, keeps_name in zip(label.groups, is_named, strict=True) if keeps_name), RARE)
    return replace(label, groups=groups, codes=np.where(label.known, new_code[label.codes], -1))


def _pool_rare(label: Label) -> Label:
    """A value that only a few rows hold could point at a person, so it loses its name."""
    return _pooled(label, label.counts())


def pooled_by_people(label: Label, split: Split) -> Label:
    """The same for a value that only a few people hold, however many rows they have."""
    if label.values is not None:
        return label
    return _pooled(label, label.count_people(split, np.arange(len(label.codes))))


def problems_with(label: Label) -> list[str]:
    if (label.counts() > 0).sum() < 2 or (len(label.groups) == 2 and RARE in label.groups):
        return [
            f"Column '{label.name}' has one class only, or none, with at least {limits.FEWEST_NAMED} rows. "
            "Give data in which it varies."
        ]
    if label.known.sum() < limits.FEWEST_ROWS:
        return [f"Column '{label.name}' has a value in too few rows. At least {limits.FEWEST_ROWS} are needed."]
    return []
