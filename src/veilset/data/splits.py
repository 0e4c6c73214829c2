"""Which rows fit a release, which choose it, and which audit it."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from veilset import limits
from veilset.errors import InputError


@dataclass(frozen=True)
class Split:
    """Row numbers in random order, and each row's person."""

    fit: np.ndarray
    validation: np.ndarray
    audit: np.ndarray
    person: np.ndarray

    def before_audit(self) -> tuple[np.ndarray, "Split"]:
        """The rows that a learner may see, and their split counted within those rows."""
        rows = np.concatenate([self.fit, self.validation])
        within = np.arange(len(rows))
        return rows, Split(within[: len(self.fit)], within[len(self.fit) :], within[:0], self.person[rows])


def first_equal_row(frame: pl.DataFrame) -> np.ndarray:
    """For each row, the number of the first row that equals it."""
    keys = [f"key{i}" for i in range(frame.width)]
    numbered = frame.rename(dict(zip(frame.columns, keys, strict=True))).with_row_index()
    return numbered.select(pl.col("index").min().over(keys)).to_series().to_numpy().astype(np.int64)


def copies(frame: pl.DataFrame, *, released: bool = False) -> np.ndarray:
    """For each row, the first row that it is a copy of.

    Equal rows are not always copies: in a coarse table many people share a row, and keeping them together would hide
    that row from the attackers. So large sets count as copies only where rows are too detailed to meet by chance.
    A release is coarse by design, so there a set must be small and the rows detailed.
    """
    first, own = first_equal_row(frame), np.arange(frame.height)
    distinct = frame.filter(first == own)
    chance = np.prod([((column.unique_counts().to_numpy() / len(column)) ** 2).sum() for column in distinct])
    detailed = bool(chance * distinct.height < 0.05)
    small = np.bincount(first)[first] < limits.FEWEST_SHARING
    return np.where(small & detailed if released else small | detailed, first, own)


def people(copy_of: np.ndarray, group: pl.DataFrame) -> np.ndarray:
    """For each row, the first row of its person. Rows are one person's if they are copies or share a `--group`."""
    own = np.arange(len(copy_of))
    if not group.width:
        return copy_of
    mate = np.where(group.select(pl.any_horizontal(pl.all().is_null())).to_series(), own, first_equal_row(group))
    links = coo_array((np.ones(2 * len(own)), (np.tile(own, 2), np.concatenate([copy_of, mate]))), (len(own),) * 2)
    component = connected_components(links, directed=False)[1]
    return np.unique(component, return_index=True)[1][component]


def split_rows(person: np.ndarray, shares: tuple[float, float], seed: int) -> Split:
    """`shares` are for fitting and validation; the audit gets the rest.

    A person goes where the position of their first row sends them, so no value in any row can move another row.
    """
    count = len(np.unique(person))
    if count < limits.FEWEST_ROWS:
        counted = "rows" if count == len(person) else "distinct people (copies and rows of one --group count once)"
        raise InputError(f"Too few rows: {count} {counted}. At least {limits.FEWEST_ROWS} are needed.")
    place = np.random.default_rng(seed).permutation(len(person))
    side = np.searchsorted(np.cumsum(shares) * len(person), place[person], side="right")
    order = np.argsort(place)
    fit, validation, audit = (order[side[order] == part] for part in range(3))
    if min(len(fit), len(validation), len(audit)) < 4:
        raise InputError("Too few distinct people to split into fitting, validation and audit rows. Give more data.")
    return Split(fit, validation, audit, person)
