"""Which rows a run was fitted on, as keyed hashes. They hold no label, and no order."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.dataset import Batch, Dataset
from veilset.data.formats import vectors
from veilset.data.ids import ID_FORMAT, joined_ids
from veilset.data.labels.roles import Roles
from veilset.data.repeats import Repeats
from veilset.data.types.kinds import is_flat
from veilset.data.types.text import as_text, as_whole_numbers
from veilset.store.drift import FEW, exceeds
from veilset.store.keyed import Key, row_identities, spacing

MARKS = 16  # values of the mark that ties an id to its cells: enough to notice other ids, too few to look cells up


def _matrix(rows: Batch) -> np.ndarray | None:
    is_vectors = rows.pixels is None and not all(map(is_flat, rows.typed))
    return vectors.as_matrix(rows.typed.to_series(), positions=rows.positions) if is_vectors else None


def _hashed_cells(key: Key, rows: Batch, grid: float) -> np.ndarray:
    """Of each row's inputs: its pixels, its vector's cell in a grid with this step, or its cells in a table."""
    matrix = _matrix(rows)
    if rows.pixels is not None:
        count = len(rows.positions)
        parts = np.array_split(np.arange(count), count // 256 + 1)
        identities = [hashlib.blake2b(image.data).digest() for part in parts for image in rows.pixels[part]]
    elif matrix is not None:
        identities = key.grid_cells(matrix, grid) if grid else vectors.digests(matrix)
    else:
        identities = row_identities(pl.DataFrame(), rows.typed)
    return key.apart("fitted cells").digests(identities)


def _hashed_ids(key: Key, frame: pl.DataFrame, names: tuple[str, ...], id_format: int = ID_FORMAT) -> np.ndarray:
    """0 for a row without one."""
    if not names or not set(names) <= set(frame.columns):
        return np.zeros(frame.height, np.int64)
    ids = joined_ids(frame[list(names)], id_format)
    digests = key.apart("fitted ids").digests(ids.fill_null("").cast(pl.Binary).to_list())
    return np.where(ids.is_null().to_numpy(), 0, digests)


def _numbers_rows(frame: pl.DataFrame, names: tuple[str, ...]) -> bool:
    """Whether the id only counts the rows of its file, so that the next file gives it to other people."""
    numbers = as_whole_numbers(as_text(frame[names[0]])) if len(names) == 1 else None
    return numbers is not None and bool((numbers.sort().diff().drop_nulls() == 1).all())


@dataclass(frozen=True)
class FittedRows:
    key: Key
    roles: Roles
    # "cells": the sorted hashes of the rows' inputs, and "marks": a few bits of the id of each.
    # "people": the hashes of their groups or ids. "learned": the people, or else cells, that the learner saw.
    arrays: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, key: Key, rows: Batch, data: Dataset) -> Self:
        matrix, roles = _matrix(rows), data.roles
        grid = 0.0 if matrix is None else spacing(matrix)
        cells, people = _hashed_cells(key, rows, grid), _hashed_ids(key, data.frame, roles.group or roles.id)
        if _numbers_rows(data.frame, roles.group or roles.id):
            people = np.zeros_like(people)
        marks = (_hashed_ids(key, data.frame, roles.id) % MARKS).astype(np.uint8)
        order, seen = np.lexsort([marks, cells]), np.r_[data.split.fit, data.split.validation]
        arrays = {
            "cells": cells[order],
            "marks": marks[order],
            "people": np.setdiff1d(people, 0),
            "learned": np.setdiff1d(np.where(people, people, cells)[seen], 0),
            "grid": np.array(grid),
            "id_format": np.array(ID_FORMAT),
        }
        return cls(key, roles, arrays)

    @classmethod
    def unknown(cls, key: Key, roles: Roles) -> Self:
        """For a run that did not record its rows. It can still hash others."""
        return cls(key, roles, {"grid": np.array(0.0), "id_format": np.array(ID_FORMAT)})

    @property
    def _id_format(self) -> int:
        return int(self.arrays.get("id_format", 3))

    def cells(self, rows: Batch) -> np.ndarray:
        return _hashed_cells(self.key, rows, float(self.arrays["grid"]))

    def _people(self, frame: pl.DataFrame) -> np.ndarray:
        return _hashed_ids(self.key, frame, self.roles.group or self.roles.id, self._id_format)

    def named_people(self, frame: pl.DataFrame) -> np.ndarray:
        """The hashes of the people in `frame` whom another file would give the same id."""
        names = self.roles.group or self.roles.id
        if not set(names) <= set(frame.columns) or _numbers_rows(frame, names):
            return np.zeros(0, np.int64)
        return np.setdiff1d(self._people(frame), 0)

    def _copies(self, cells: np.ndarray) -> np.ndarray:
        """How many fitted rows have each of these cells."""
        first, last = (np.searchsorted(self.arrays["cells"], cells, side) for side in ("left", "right"))
        return last - first

    def beyond_chance(self, count: int, rows: int) -> bool:
        """Whether more rows equal a unique fitted row than other people's would.

        By the Good-Turing estimate, a new row equals a unique one as often as a fitted row has exactly one equal. Twice
        that share is allowed.
        """
        copies = self._copies(self.arrays["cells"])
        return exceeds(count, rows, 2 * (copies == 2).mean())

    def among(self, cells: np.ndarray, frame: pl.DataFrame) -> np.ndarray:
        """Marks the fitted people's rows. Equal cells count unless other people would share them as often."""
        copies = self._copies(cells)
        has_partner = self._have_partners(cells)
        one_holds_the_other = has_partner.sum() >= (1 - FEW) * min(len(cells), len(self.arrays["cells"]))
        cells_count = one_holds_the_other or self.beyond_chance((copies == 1).sum(), len(cells))
        return np.isin(self._people(frame), self.arrays["people"]) | (has_partner & cells_count)

    def _have_partners(self, cells: np.ndarray) -> np.ndarray:
        """Marks the rows that can be paired with an equal fitted row, each of which is used once."""
        return Repeats().count(pl.DataFrame({"cells": cells})) < self._copies(cells)

    def holds(self, rows: Batch) -> bool:
        """Whether all but a few of the rows are fitted ones."""
        cells = self.cells(rows)
        return bool(len(cells) and self._have_partners(cells).mean() >= 1 - FEW)

    def sharing_draws(self, call_rows: int) -> float:
        """The share of the fitted rows that would lack draws of their own, if sent in random calls of `call_rows`.

        The k-th of some equal rows gets the same draws in every call. So those rows have as many different draws as
        the call that holds most of them has rows.
        """
        cells = self.arrays["cells"]
        calls = np.random.default_rng(0).permutation(len(cells)) // call_rows
        in_each_call = pl.DataFrame({"cells": cells, "call": calls}).group_by("cells", "call").len()
        draws = in_each_call.group_by("cells").agg(pl.max("len"))["len"].sum()
        return 1 - float(draws) / len(cells)

    def learned(self, rows: Batch, frame: pl.DataFrame) -> np.ndarray:
        """Marks the rows that the learner saw."""
        return np.isin(self._people(frame), self.arrays["learned"]) | np.isin(self.cells(rows), self.arrays["learned"])

    def renamed(self, rows: Batch) -> int:
        """How many rows equal a unique fitted row, and have another id."""
        cells = self.cells(rows)
        unique = self._copies(cells) == 1
        marks = self.arrays["marks"][np.searchsorted(self.arrays["cells"], cells[unique])]
        return int(
            (_hashed_ids(self.key, rows.frame.filter(unique), self.roles.id, self._id_format) % MARKS != marks).sum()
        )

    def are_renamed(self, count: int, rows: int) -> bool:
        return count >= limits.FEWEST_SHARING and self.beyond_chance(count, rows) and exceeds(count, rows, FEW)
