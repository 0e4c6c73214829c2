"""Calibrating a release on the rows of its file: first the fitted ones, and then the rest in batches."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from veilset.data.dataset import Batch, Dataset
from veilset.methods.columns.calibration.balancing import Errors, add_rows, balance
from veilset.methods.columns.calibration.moments import Moments, Rows
from veilset.methods.columns.extend import TableRelease
from veilset.methods.columns.fidelity.tables import TableReader
from veilset.search.repeatable import repeatable

DRAWS = 4  # that each person may get. Each costs one pass over the rows
DRAWS_OF_STAND_INS = 32  # at most. They are further from the truth, and a small table has few to balance with
MOST_CANDIDATES = 100_000  # rows in all draws of the stand-ins together


class Calibrator:
    """It reads no sensitive label. It carries the error that is left from one batch to the next."""

    def __init__(self, release: TableRelease, rows: Batch, data: Dataset, formulas: Iterable[str]) -> None:
        """`rows` are those of `data`, as the release reads them."""
        self._rows, self._reader = rows, TableReader.of(data, release.columns)
        design = [name for name in (*data.roles.stratum, *data.roles.cluster) if name in release.columns]
        is_weighted = any(name in release.columns for name in data.roles.weight)
        self._moments = Moments(self._reader.true, release.columns, design, list(formulas), is_weighted=is_weighted)
        self._errors: Errors = {}

    def _read(self, rows: Batch, released: pl.DataFrame) -> Rows:
        """The true rows with these cells in place of their own. A named regression may need a target beside them."""
        return self._moments.read(self._reader.read_any(rows.frame.with_columns(released)))

    def _balanced(self, release: TableRelease, rows: Batch, count: int) -> TableRelease:
        """With a choice among `count` draws for everybody in `rows` who has none yet."""
        moments, choices, people = self._moments, release.choices, release.people(rows)
        first = self._read(rows, release.transform(rows))
        add_rows(self._errors, moments, first, 1)
        add_rows(self._errors, moments, self._read(rows, rows.frame), -1)
        free = np.flatnonzero(~choices.holds(people))
        if not len(free) or count == 1:
            return release
        free = free[np.argsort(people[free], kind="stable")]  # the hashes put people into a random order
        undecided, person = np.unique(people[free], return_inverse=True)
        free_rows = rows.rows(free)
        others = (release.with_choices(choices, draw).transform(free_rows) for draw in range(1, count))
        draws = [first.take(free), *(self._read(free_rows, released) for released in others)]
        with repeatable(0):
            chosen = balance(moments, draws, person, self._errors)
        return release.with_choices(choices.adding(undecided, chosen))

    def fitted_rows(self, release: TableRelease) -> TableRelease:
        self._errors = {}
        can_differ = release.alters or release.stand_in_share
        return self._balanced(release, self._rows, DRAWS if can_differ else 1)

    def stand_ins(self, release: TableRelease, share: float) -> TableRelease:
        """With so many stand-ins, which make up for the rows that they replace. Everybody else keeps their draw."""
        replaced = release.people(self._rows)[release.tickets(self._rows) < share]
        kept = release.choices.only(~np.isin(release.choices.people, replaced))
        count = int(np.clip(MOST_CANDIDATES // max(len(replaced), 1), DRAWS, DRAWS_OF_STAND_INS))
        self._errors = {}
        return self._balanced(release.with_stand_ins(share).with_choices(kept), self._rows, count)

    def other_rows(self, release: TableRelease, batches: Iterable[Batch]) -> TableRelease:
        """`batches` hold the whole file, as `apply` reads it. The fitted people are in it, and are counted already."""
        fitted = np.unique(release.people(self._rows))
        for batch in batches:
            others = np.flatnonzero(~np.isin(release.people(batch), fitted))
            if len(others):
                release = self._balanced(release, batch.rows(others), DRAWS)
        return release
