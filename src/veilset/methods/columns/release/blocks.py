"""Columns that move as one, because they all describe the unit that a row belongs to.

A survey's design is such a block: a stratum, a cluster, and any number of replicate weights. One variable, the unit,
is altered in their place. A row that moves takes all these cells from its new unit, as hot-deck imputation takes them
from a donor, so every rule among them holds, known or not.
"""

from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from veilset.methods.columns.release.states import Arrays, rounded
from veilset.store.frozen import Frozen

# Factors are compared as multiples of this, up to LARGEST_FACTOR. Their products then add up exactly in any order, so a
# row has the same unit in a batch of any size.
GRID, LARGEST_FACTOR = 2.0**-10, 2.0**10


def factors_of(rows: Arrays, members: list[str], anchor: str | None) -> np.ndarray:
    """Rows by members: each cell as a multiple of the row's anchor. NaN where that cannot be worked out."""
    cells = np.column_stack([rows[name] for name in members])
    with np.errstate(all="ignore"):
        factors = cells / rows[anchor][:, None] if anchor else cells
    return np.where(np.isfinite(factors), factors, np.nan)


def nearest_centre(factors: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """For each row of `factors`, the row of `centres` at the least Euclidean distance. NaN for a row without any."""
    rows, centres = (
        np.rint(np.nan_to_num(matrix).clip(-LARGEST_FACTOR, LARGEST_FACTOR) / GRID) for matrix in (factors, centres)
    )
    lengths = (centres**2).sum(axis=1)
    nearest = [(lengths - 2 * part @ centres.T).argmin(axis=1) for part in np.array_split(rows, len(rows) // 4096 + 1)]
    return np.where(np.isnan(factors).all(axis=1), np.nan, np.concatenate(nearest))


class Multiples(Frozen):
    """A member that is a multiple of the block's anchor, as a replicate weight is of the weight."""

    step: float = Field(ge=0)  # to which it is rounded
    factors: tuple[tuple[float, ...], ...]  # for each unit: its one factor, or quantiles where its rows differ

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """All factors in a row, where each unit's start, and how many it has."""
        counts = np.array([len(factors) for factors in self.factors])
        return np.concatenate(self.factors), np.cumsum(counts) - counts, counts

    @property
    def centres(self) -> np.ndarray:
        factors, starts, counts = self._table
        return np.add.reduceat(factors, starts) / counts

    def draw(self, units: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        factors, starts, counts = self._table
        return factors[starts[units] + (uniforms * counts[units]).astype(int)]


class Block(Frozen):
    """A row's unit is the one with its `labels` or, where there are none, the one with the nearest factors."""

    unit: str  # the variable, whose values number the units
    labels: dict[str, tuple[float | None, ...]] = Field(default_factory=dict)  # a column's value in each unit
    multiples: dict[str, Multiples] = Field(default_factory=dict)
    anchor: str | None = None  # without one, the multiples are the factors themselves
    always_drawn: bool = False  # whether a row's own factors leak beyond its unit, so that they never leave

    @model_validator(mode="after")
    def _check(self) -> Self:
        factors = [member.factors for member in self.multiples.values()]
        if len({len(units) for units in (*self.labels.values(), *factors)}) != 1 or not all(map(all, factors)):
            raise ValueError("each column of a block needs a value for each unit")
        return self

    @property
    def members(self) -> list[str]:
        return [*self.labels, *self.multiples]

    @cached_property
    def _labels(self) -> Arrays:
        return {name: np.array(values, float) for name, values in self.labels.items()}

    @cached_property
    def _centres(self) -> np.ndarray:
        return np.column_stack([member.centres for member in self.multiples.values()])

    @property
    def count(self) -> int:
        return len(next(iter(self.labels.values()))) if self.labels else len(self._centres)

    def units(self, rows: Arrays) -> np.ndarray:
        """Labels that the fit never saw give the place after the last unit, and a row without any gives NaN."""
        if not self.labels:
            return nearest_centre(factors_of(rows, list(self.multiples), self.anchor), self._centres)
        known = pl.DataFrame(list(self._labels.values()), nan_to_null=True)
        given = pl.DataFrame([rows[name] for name in self.labels], nan_to_null=True)
        matched = given.join(known.with_row_index(), known.columns, "left", nulls_equal=True, maintain_order="left")
        is_blank = np.logical_and.reduce([np.isnan(rows[name]) for name in self.labels])
        return np.where(is_blank, np.nan, matched["index"].fill_null(self.count).to_numpy())

    def cells(self, new: Arrays, own: Arrays, uniforms: np.ndarray) -> Arrays:
        """The members for the `new` unit and anchor. A row of no known unit has its `own` labels and factors."""
        has_unit = new[self.unit] < self.count
        units = np.where(has_unit, new[self.unit], 0).astype(int)
        is_unseen = new[self.unit] == self.count
        cells = {}
        for name, labels in self._labels.items():
            cells[name] = np.where(has_unit, labels[units], np.where(is_unseen, own[name], np.nan))
        for place, (name, member) in enumerate(self.multiples.items()):
            own_factors = np.where(is_unseen, factors_of(own, [name], self.anchor)[:, 0], np.nan)
            factors = np.where(has_unit, member.draw(units, _another(uniforms, place)), own_factors)
            cells[name] = rounded(factors * new[self.anchor] if self.anchor else factors, member.step)
        return cells


def _another(uniforms: np.ndarray, number: int) -> np.ndarray:
    """Further uniforms from the keyed ones, by SplitMix64 (Steele, Lea and Flood, 2014), so 80 columns need one."""
    state = (uniforms * 2**32).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15 * (number + 1) % 2**64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return (state >> np.uint64(32)) / 2**32
