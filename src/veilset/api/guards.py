"""The checks between a run and its recipient. `apply`, the transformer and Spark all pass through them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from veilset.api.run import Run, go_ahead
from veilset.data.dataset import Batch
from veilset.data.formats import frames
from veilset.data.names import listed
from veilset.errors import DriftError, InputError
from veilset.progress import Progress
from veilset.settings import OnDrift, check_on_drift
from veilset.store.intake import Intake, in_words

if TYPE_CHECKING:
    from veilset.methods.columns.fidelity.written import FileFindings

RESET_INDEX = "Call reset_index(drop=True) first. To send an id, make it a column and fit with --id."
FILTER_AFTERWARDS = (
    "Choosing rows by their true values tells those values. Apply the run to the whole table, and filter the "
    "released file."
)


@dataclass
class Guards:
    """Of one call. Each check raises, unless the caller has overridden it; then it leaves a notice."""

    run: Run
    progress: Progress
    force: bool = False
    ignore_verdict: bool = False
    on_drift: OnDrift = "fail"
    how_to_shuffle: str = "Pass --shuffle."
    is_overridden: bool = False  # whether a check of the rows, their ids or their order has failed
    _row_numbers: np.ndarray | None = None  # of an index that comes back with the rows

    def __post_init__(self) -> None:
        check_on_drift(self.on_drift)

    def _go_ahead(self, problems: Sequence[str], error: type[InputError] = InputError) -> None:
        go_ahead(problems, force=self.force, progress=self.progress, error=error)
        self.is_overridden |= bool(problems)

    def check_verdict(self) -> None:
        self.run.check_verdict(force=self.force or self.ignore_verdict, progress=self.progress)

    def check_giveaways(self, *, shuffle: bool) -> None:
        """What an audit found the order of rows and their ids to tell."""
        self._go_ahead(self.run.giveaways(shuffle=shuffle, pseudonyms=self.run.contract.pseudonyms))

    def check_index(self, data: Any) -> None:
        """For a pandas index that comes back with the rows. It may number them, or repeat an id that leaves anyway."""
        index, ids = frames.index_of(data), self.run.release.ids
        if index is None or (not self.run.contract.pseudonyms and frames.repeats_a_column(data, ids)):
            return
        self._row_numbers = None if index.name in ids else frames.as_row_numbers(index)
        if self._row_numbers is None:
            problem = "The index of the frame does more than number its rows. It would come back with them, unaudited."
            self._go_ahead([f"{problem} {RESET_INDEX}"])

    def checked(
        self, intake: Intake, batches: Iterable[Batch], *, in_order: bool, findings: "FileFindings | None" = None
    ) -> Iterator[pl.DataFrame]:
        """The released rows. It raises after the last batch if they break the contract, so none may leave before."""
        for batch in batches:
            released = intake.released(batch)
            if findings:
                findings.see(batch.frame, released)
            yield released
        self.check_rows(intake, call_rows=intake.rows, in_order=in_order)

    def check_rows(self, intake: Intake, *, call_rows: int, in_order: bool) -> None:
        """`intake` has seen the `call_rows` rows, or a sample of them. `in_order`: a recipient will see their order."""
        for notice in intake.notices():
            self.progress.notice(notice)
        problems = intake.breaches()
        changes = intake.changes()
        is_subgroup = bool(changes) and intake.are_fitted_rows()
        is_refused_as_subgroup = is_subgroup and self.on_drift == "fail"  # an id would not help it
        if intake.shares_draws(call_rows) and not is_refused_as_subgroup:
            problems.append(
                f"Many rows of this table are equal, and without an id they get the same draws in every call. Sent "
                f"{call_rows:,} at a time, they could be looked up. Fit with --id, or apply the run to all rows so far "
                "in one call, with the new ones last."
            )
        if in_order:
            problems += self._order_problems(intake)
        if changes and self.on_drift == "warn":
            self.progress.notice(_drift_problem(changes, is_subgroup=is_subgroup))
            self.is_overridden = True
        elif changes:
            problems.append(_drift_problem(changes, is_subgroup=is_subgroup))
        self._go_ahead(problems, DriftError)

    def _order_problems(self, intake: Intake) -> list[str]:
        """An index holds the order that the rows had before they were sampled or shuffled."""
        if causes := intake.order.causes():
            return [f"{cause} {self.how_to_shuffle}" for cause in causes]
        for notice in intake.order.notices():
            self.progress.notice(f"{notice} {self.how_to_shuffle}")
        numbers = self._row_numbers
        if numbers is None or (np.diff(numbers) == 1).all():
            return []
        opening = "The index of the frame holds the order that the rows once had."
        return [f"{opening} {cause} {RESET_INDEX}" for cause in intake.order.causes(numbers)]


def _drift_problem(changes: Mapping[str, str], *, is_subgroup: bool) -> str:
    if is_subgroup:
        return f"These rows are a part of the fitted ones, unlike the whole in {listed(changes)}. {FILTER_AFTERWARDS}"
    return (
        f"These rows differ from the audited ones {in_words(changes)}. The verdict does not cover them. Check the "
        f"export, and then audit them with --run, or fit again. Are they a subgroup? {FILTER_AFTERWARDS}"
    )
