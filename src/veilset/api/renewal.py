"""`audit --run`: which of the given rows are new to a run, and what their audit changes about it.

Every audit is recorded with the rows that it used. Each has a small chance of a false PASS, so trying again must not
be free: rows that gave no PASS count no more, and each further try needs as many rows as all failed ones together.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from veilset.api.apply import read_batches
from veilset.api.history import Renewal, UsedRows
from veilset.api.run import Run
from veilset.audit.record import Audit, Input
from veilset.data.dataset import Batch, Dataset, joined
from veilset.data.labels.roles import Roles
from veilset.data.sources.rows import Rows
from veilset.data.sources.source import Source
from veilset.errors import InputError
from veilset.progress import Progress
from veilset.settings import ReadOptions
from veilset.store.contract import Contract, forms_of
from veilset.store.disguise import with_pseudonyms
from veilset.store.fitted_rows import FittedRows
from veilset.store.keyed import Key

FEWEST_NEW = 100  # rows that can be split for an audit of their own


@dataclass(frozen=True)
class Applied:
    """The rows that count, and what `apply` would write of them."""

    rows: Rows  # with all their columns, and with the order and the ids that they would leave with
    read: Batch
    as_learned: Batch | None
    released: pl.DataFrame
    used: UsedRows
    are_new: bool
    differ: bool  # from all rows that were audited before


def applied(run: Run, source: Source, given: Input, reading: ReadOptions, progress: Progress) -> Applied:
    release, contract, rows = run.release, run.contract, source.rows
    # A run of format 1 or 2 has no fitted rows, and may have no key. It still knows the rows of its later audits.
    fitted = run.fitted or FittedRows.unknown(Key(bytes.fromhex(run.hash)), run.roles)
    intake, batches, learned_batches, parts, hashed_cells = run.intake(), [], [], [], []
    for batch in map(intake.conform, read_batches(run, source.data, reading, progress)):
        as_learned = run.method.as_learned(release, batch)
        released = release.transform(as_learned or batch)
        intake.see(batch, released)
        hashed_cells.append(fitted.cells(batch))
        batches.append(replace(batch, pixels=None))
        parts.append(released[list(release.columns)])
        if as_learned:
            learned_batches.append(replace(as_learned, pixels=None))
    if drift := intake.drift():
        progress.notice(f"These rows differ from the audited ones {drift}. This verdict covers them.")

    cells = np.concatenate(hashed_cells)
    counting, are_new = _rows_that_count(run, fitted, cells, rows.frame, given, progress)
    frame, positions = rows.frame[counting], rows.positions[counting]
    used = UsedRows.of(cells[counting], fitted.named_people(frame))
    if contract.pseudonyms:
        frame = with_pseudonyms(frame, set(frame.columns) - set(release.ids), run.key, contract.id_format)
    if contract.shuffle:
        positions = np.random.default_rng(0).permutation(positions)
    return Applied(
        rows=replace(rows, frame=frame, positions=positions),
        read=joined(batches).rows(counting),
        as_learned=joined(learned_batches).rows(counting) if len(learned_batches) == len(batches) else None,
        released=pl.concat(parts)[counting],
        used=used,
        are_new=are_new,
        differ=bool(drift or intake.breaches()),
    )


def _rows_that_count(
    run: Run, fitted: FittedRows, cells: np.ndarray, frame: pl.DataFrame, given: Input, progress: Progress
) -> tuple[np.ndarray, bool]:
    """The new rows, and True. Where those are too few, all rows and False: they can still show a leak."""
    if run.fitted:
        is_fitted = fitted.among(cells, frame)
    else:
        is_same_file = bool(run.audit.provenance and run.audit.provenance.input.sha256 == given.sha256)
        is_fitted = np.full(frame.height, is_same_file)
        if not is_same_file:
            progress.notice("This run does not know its fitted rows. The verdict holds only if none of these was one.")
    is_spent = np.zeros(frame.height, bool)
    for renewal in run.renewals:
        if renewal.rows and renewal.audit.verdict != "PASS" and not renewal.audit.on_fitted_rows:
            is_spent |= replace(fitted, arrays={**fitted.arrays, **renewal.rows.arrays}).among(cells, frame)
    is_spent &= ~is_fitted
    new = np.flatnonzero(~is_fitted & ~is_spent)
    are_new = len(new) >= min(FEWEST_NEW, frame.height)

    sentences = []
    if is_fitted.any() and are_new:
        sentences.append(f"The run was fitted on the people of {is_fitted.sum():,} rows.")
    if is_spent.any():
        sentences.append(f"An earlier audit of this run used {is_spent.sum():,} of these rows, and gave no PASS.")
    if sentences:
        outcome = f"Only the other {len(new):,} count." if are_new else "Like fitted rows, they cannot give one now."
        progress.notice(" ".join([*sentences, outcome]))
    return (new if are_new else np.arange(frame.height)), are_new


def _question(roles: Roles) -> tuple[set[str], ...]:
    """The roles that a verdict depends on. What a recipient could look up, they know."""
    return set(roles.sensitive), {*roles.known, *roles.quasi}, set(roles.id), set(roles.group)


def _withdraws(run: Run, audit: Audit, rows: Applied) -> bool:
    """A FAIL of the release does, on rows like the audited ones. Other rows, ids and orders are refused anyway."""
    fails = any(cause.verdict == "FAIL" and cause.reason not in ("id", "order") for cause in audit.causes)
    return fails and not rows.differ and run.verdict != "FAIL"


def _needs_a_pass(run: Run, rows: Applied) -> bool:
    """Whether no PASS covers such rows yet, and the standing verdict lacked nothing but rows."""
    is_final = run.verdict == "FAIL" or any(
        cause.view == "validation" or cause.reason in ("useless", "findings") for cause in run.standing.causes
    )
    return not is_final and (rows.differ or not run.has_pass)


def _rows_of_failed_tries(run: Run) -> int:
    """Since the last PASS that was granted."""
    rows = 0
    for renewal in run.renewals:
        if renewal.stands:
            rows = 0
        elif renewal.is_failed_try:
            rows += sum(renewal.audit.rows.values())
    return rows


def _widened(run: Run, rows: Applied, data: Dataset) -> Contract:
    """The contract that also covers rows like these."""
    contract = run.contract
    contract = contract.model_copy(update={"forms": contract.forms or forms_of(run.release, rows.read, data)})
    earlier = contract.profiles if run.has_pass else ()
    profile = contract.profile(run.release, rows.read, rows.released, data)
    return contract.model_copy(update={"profiles": (*earlier, profile)})


def record_of(
    run: Run, audit: Audit, rows: Applied, data: Dataset, max_exposure: float | None, progress: Progress
) -> Renewal:
    """Under the run's own roles and limits, the audit's verdict may replace the standing one.

    A FAIL under a looser limit is also one under the run's.
    """
    own_limit, own_exposure = run.limits
    has_own_roles = _question(data.roles) == _question(run.roles)
    has_own_limits = (audit.max_attack_auc, max_exposure) == run.limits
    is_no_stricter = audit.max_attack_auc >= own_limit and max_exposure in (None, own_exposure)
    is_try = has_own_roles and has_own_limits and rows.are_new and _needs_a_pass(run, rows)

    renewal = Renewal(audit=audit, rows=rows.used, stands=False, is_failed_try=is_try and audit.verdict != "PASS")
    if has_own_roles and is_no_stricter and _withdraws(run, audit, rows):
        renewal.stands = True
    elif is_try and audit.verdict == "PASS":
        needed = _rows_of_failed_tries(run)
        if rows.released.height >= needed:
            renewal.stands, renewal.contract = True, _widened(run, rows, data)
        else:
            progress.tell(
                f"This PASS does not renew the run. Earlier tries without a PASS used {needed:,} rows, so the next "
                "needs at least as many new ones."
            )
    return renewal


def add(run: Run, renewal: Renewal, progress: Progress, *, to_folder: bool) -> None:
    folder = run.stored.folder
    try:
        run.add_renewal(renewal, to_folder=to_folder)
    except (InputError, OSError):
        progress.tell(
            f"This audit cannot be recorded in {folder}, which keeps its verdict. Audit a copy that you may write to."
        )
        return
    if renewal.stands:
        place = f"the run in {folder}" if to_folder else "this Run object, and for a folder once you save it there"
        progress.tell(f"This {renewal.audit.verdict} now stands for {place}.")
