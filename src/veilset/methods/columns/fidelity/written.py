"""The findings of a file, measured while `apply` writes it."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from veilset.audit.fidelity import Findings
from veilset.data.formats.dictionary import Dictionary
from veilset.data.types.kinds import Kind, Reader
from veilset.errors import InputError
from veilset.methods.columns.fidelity.findings import TrueFindings
from veilset.methods.columns.fidelity.random_regressions import MOST_COLUMNS, Moments, RandomRegressions
from veilset.methods.columns.fidelity.tables import TableReader

HELD_ROWS = 50_000  # are gathered before they are read. The first of them decide how each column enters


class FileFindings:
    """Give `see` every batch with its release, and then ask for the `result`. Memory does not grow with the rows.

    `kinds` are those of the released columns. `reader` and `dictionary` say how the true rows are spelled.
    """

    def __init__(
        self, kinds: Mapping[str, Kind], reader: Reader, dictionary: Dictionary, weight: str | None = None
    ) -> None:
        names = list(kinds)
        chosen = np.sort(np.random.default_rng(0).permutation(len(names))[:MOST_COLUMNS])
        self._kinds = {names[i]: kinds[names[i]] for i in chosen}
        self._spelling, self._weight = (reader, dictionary), weight if weight in kinds else None
        self._held: list[tuple[pl.DataFrame, pl.DataFrame]] = []
        self._started: tuple[TableReader, Moments, Moments] | None = None
        self._is_readable = True

    def see(self, true: pl.DataFrame, released: pl.DataFrame) -> None:
        if self._is_readable and true.height:
            names = [name for name in released.columns if name in self._kinds or name == self._weight]
            self._held.append((true[names], released[names]))
            if sum(true.height for true, _ in self._held) >= HELD_ROWS:
                self._read_held()

    def _read_held(self) -> None:
        true, released = (pl.concat(frames, how="vertical_relaxed") for frames in zip(*self._held, strict=True))
        self._held = []
        try:
            if self._started is None:
                kinds = {name: kind for name, kind in self._kinds.items() if name in true.columns}
                reader = TableReader(true, kinds, *self._spelling, self._weight)
                regressions = RandomRegressions(reader.true)
                self._started = reader, Moments(regressions, reader.true), Moments(regressions)
            else:
                self._started[1].add(self._started[0].read_any(true))
            self._started[2].add(self._started[0].read_any(released))
        except InputError:  # a kept column passes unread, so in new rows it may hold any text
            self._is_readable = False

    def result(self) -> Findings | None:
        """None where the file has too few rows for any regression, or cells that cannot be read."""
        if self._held:
            self._read_held()
        if self._started is None or not self._is_readable:
            return None
        _, true, release = self._started
        findings = TrueFindings.of(true).compared_with(release)
        return findings if findings.regressions else None
