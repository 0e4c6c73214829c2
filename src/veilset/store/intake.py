"""New rows on their way through a release: brought to its contract, and checked against it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.dataset import Batch
from veilset.data.ids import joined_ids
from veilset.data.labels.roles import Roles
from veilset.data.names import among, listed
from veilset.data.repeats import Repeats, row_hashes
from veilset.store.contract import Contract
from veilset.store.drift import FEW, Drift, exceeds
from veilset.store.fitted_rows import FittedRows
from veilset.store.order import OrderWatch
from veilset.store.profile import id_hashes, rows_per_id, watched
from veilset.store.protocol import Release

SAMPLE = 10_000  # rows of each batch that are compared with the audited ones
# The share of rows that may get the draws of an equal row in another call. Chosen on a generated table of four coarse
# columns: a lookup among 38,000 labelled rows reached AUC 0.57 at a share of 0, 0.60 at 0.38 and 0.70 at 0.84.
MOST_SHARING_DRAWS = 0.1


def _sampled_rows(batch: Batch) -> np.ndarray:
    rows = np.arange(len(batch.positions)) if batch.broken is None else np.flatnonzero(~batch.broken)
    return rows if len(rows) <= SAMPLE else np.sort(np.random.default_rng(0).choice(rows, SAMPLE, replace=False))


def in_words(changes: Mapping[str, str]) -> str:
    return f"in {listed(changes)}: {'; '.join(list(changes.values())[: limits.LISTED])}"


class Intake:
    """Of one input. Give `released` all its batches in order, and then ask what was found."""

    def __init__(self, release: Release, contract: Contract, fitted: FittedRows | None, roles: Roles) -> None:
        self.release, self.contract = release, contract
        self.fitted = fitted if contract.counted else None  # they matter where each row has draws of its own
        self.order = OrderWatch(contract.profiles[-1], contract.proxies, roles)
        self.waves: dict[str, Any] = {}  # new values that all rows share, and that leave as they came
        self.conformed = Counter[str]()  # by column, the cells that were spelled or rounded anew
        self.rows = 0

        self._drifts = [Drift(profile, contract.proxies) for profile in contract.profiles]
        self._repeats = Repeats()
        self._constant: dict[str, Any] = {}  # the value of each input that all rows so far have
        self._strays, self._unfamiliar = Counter[str](), Counter[str]()
        self._first_sample: Batch | None = None
        self._unread: list[str] = []
        self._rows_without_id = 0
        self._compared = self._renamed = 0  # rows that were looked up among the fitted ones; those under another id
        # For each column of people, arrays of three lines: hashes of the id, of the released row, of the id as written.
        self._people: dict[str, list[np.ndarray]] = {name: [] for name in contract.profiles[-1].rows_per_id}

    def released(self, given: Batch) -> pl.DataFrame:
        batch = self.conform(given)
        released = self.release.transform(batch)
        self.see(batch, released)
        return released

    def conform(self, given: Batch) -> Batch:
        """Spelled and rounded as the audited rows were, and with equal rows counted."""
        self._find_constants(given)
        self.rows += len(given.positions)
        batch = self.contract.conformed(given, self.release.columns, self.waves)
        for name in (name for name in self.release.columns if name in self.contract.forms):
            before, after = given.frame[name], batch.frame[name]
            if not after.equals(before):
                self.conformed[name] += int(after.cast(pl.String).ne_missing(before.cast(pl.String)).sum())
        if not self.contract.counted:
            return batch
        ids = pl.DataFrame([batch.frame[name] for name in self.release.ids])
        self._rows_without_id += joined_ids(ids).null_count() if ids.width else batch.frame.height
        equal_by = batch.typed[list(self.contract.counted)].with_columns(ids)
        return replace(batch, earlier_equals=self._repeats.count(equal_by))

    def _find_constants(self, batch: Batch) -> None:
        typed, forms, is_first = batch.typed, self.contract.forms, not self.rows
        if is_first and batch.frame.height:
            self._constant = {name: typed[name][0] for name in forms or self.release.inputs if name in typed.columns}
        self._constant = {name: value for name, value in self._constant.items() if typed[name].eq_missing(value).all()}
        if is_first and batch.frame.height >= limits.FEWEST_SHARING:
            filled = {name: value for name, value in self._constant.items() if name in forms and value is not None}
            self.waves = {name: value for name, value in filled.items() if forms[name].is_new(value)}

    def see(self, batch: Batch, released: pl.DataFrame) -> None:
        """Takes note of a conformed batch and of its release."""
        strays = self.release.strays(batch)
        self._strays.update(strays)
        self._unfamiliar.update(self.contract.unfamiliar(batch, self.release.columns, strays))
        self._unread = list(batch.unread)

        rows, released = _sampled_rows(batch), released[list(self.release.columns)]
        sample = batch.rows(rows)
        self._first_sample = self._first_sample or sample
        self.order.see(sample)
        watched_columns = watched(sample.typed, released[rows])
        for drift in self._drifts:
            drift.see(watched_columns)
        if self.fitted and self.release.ids:
            self._renamed += self.fitted.renamed(sample)
            self._compared += len(rows)

        for name in (name for name in self._people if name in batch.frame.columns):  # an array has no ids
            hashes, has_id = id_hashes(batch.frame[name])
            lines = np.stack([hashes, row_hashes(released), row_hashes(batch.frame[[name]])])
            self._people[name].append(lines[:, has_id])

    def notices(self) -> list[str]:
        counted = {
            "Cells were spelled or rounded as the audited ones were": +self.conformed,
            "Rare and unseen values were treated like their column's other rare ones": +self._strays,
            "Ids that differ only in letter case, spaces or zeros were taken for the same": +self._respelled_ids(),
        }
        notices = [
            f"{text}: {', '.join(f'{count:,} in {listed([name])}' for name, count in counts.items())}."
            for text, counts in counted.items()
            if counts
        ]
        known = among(self.contract.table, self._unread)
        if self.contract.table and (new := [name for name in self._unread if name not in known]):
            notices.append(
                f"Left out, as the run lacks them: {listed(new)}. To add them, fit with --extend and this run: "
                "a second release of the same people would give the attribute away."
            )
        return notices

    def _respelled_ids(self) -> Counter[str]:
        respelled = Counter[str]()
        for name, parts in self._people.items():
            if parts and (self.contract.counted or self.contract.pseudonyms):  # else ids only pass through
                ids, _, as_written = np.hstack(parts)
                respelled[name] = pl.Series(as_written).n_unique() - pl.Series(ids).n_unique()
        return respelled

    def changes(self) -> dict[str, str]:
        """By column, how the rows differ from the last audit's. Empty if they are like those of any that stands."""
        forms, is_few = self.contract.forms, self.rows < limits.FEWEST_SHARING
        exempt = [
            name
            for name, value in self._constant.items()
            if is_few or name in self.waves or (value is not None and name in forms and not forms[name].tells)
        ]
        broken_waves = {
            name: f"'{name}' has a new value in many rows"
            for name in self.waves
            if name not in self._constant and name in self.release.columns
        }
        by_audit = [drift.changes(self._unfamiliar, self.rows, exempt) | broken_waves for drift in self._drifts]
        return by_audit[-1] if all(by_audit) else {}

    def drift(self) -> str | None:
        """The `changes` in words."""
        changes = self.changes()
        return in_words(changes) if changes else None

    def are_fitted_rows(self) -> bool:
        """Whether the rows are some of those that the run was fitted on."""
        return bool(self.fitted and self._first_sample and self.fitted.holds(self._first_sample))

    def breaches(self) -> list[str]:
        """What a recipient could average."""
        breaches = []
        for name, parts in self._people.items():
            if not parts:
                continue
            ids, released, _ = np.hstack(parts)
            counts = rows_per_id(ids, released)
            most = max(profile.rows_per_id.get(name, 0) for profile in self.contract.profiles)
            if exceeds((counts > most).sum(), len(counts), FEW):
                breaches.append(
                    f"Up to {counts.max():,} rows share a value of '{name}', and the audit covers {most:,}. A "
                    "recipient could put them together. Audit rows like these with --run, or fit on them."
                )
        if self.fitted and self.fitted.are_renamed(self._renamed, self._compared):
            breaches.append(
                f"The fitted rows come with other values in {listed(self.release.ids)}, so they would get new draws, "
                "which a recipient could average with the first. Give them the ids that they had."
            )
        return breaches

    def shares_draws(self, call_rows: int) -> bool:
        """Whether calls of this many rows would give too many equal rows the same draws.

        Rows without an id are told apart by a count of equal rows, which starts again in each call. Equal rows with
        the same draws leave alike, so a recipient who knows the attribute of one can look up the others.
        """
        if not self.fitted or not self._rows_without_id:
            return False
        share_without_id = self._rows_without_id / self.rows
        return share_without_id * self.fitted.sharing_draws(call_rows) > MOST_SHARING_DRAWS
