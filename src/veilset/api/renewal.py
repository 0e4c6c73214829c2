"""`audit --run`: which of the given rows are new to a run, and what their audit changes about it."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from veilset.api.apply import read_batches
from veilset.api.run import Renewal, Run
from veilset.audit.record import RULES, Audit, Input
from veilset.data.dataset import Batch, Dataset, joined
from veilset.data.sources.rows import Rows
from veilset.data.sources.source import Source
from veilset.errors import InputError
from veilset.files import write_whole
from veilset.progress import Progress
from veilset.settings import ReadOptions
from veilset.store import run_folder
from veilset.store.contract import forms_of
from veilset.store.disguise import with_pseudonyms

FEWEST_NEW = 100  # rows that can be split for an audit of their own


@dataclass(frozen=True)
class Applied:
    """The rows that count, and what `apply` would write of them."""

    rows: Rows  # with all their columns, and with the order and the ids that they would leave with
    read: Batch
    as_learned: Batch | None
    released: pl.DataFrame
    are_new: bool
    differ: bool  # from all rows that were audited before


def applied(run: Run, source: Source, given: Input, reading: ReadOptions, progress: Progress) -> Applied:
    release, contract, fitted, rows = run.release, run.contract, run.fitted, source.rows
    intake, batches, parts, cells, learned = run.intake(), [], [], [], []
    for batch in map(intake.conform, read_batches(run, source.data, reading, progress)):
        learned.append(run.method.as_learned(release, batch))
        intake.see(batch, part := release.transform(learned[-1] or batch))
        cells.append(fitted.cells(batch) if fitted else np.zeros(0))
        batches.append(replace(batch, pixels=None))
        parts.append(part[list(release.columns)])
        learned[-1] = learned[-1] and replace(learned[-1], pixels=None)
    if drift := intake.drift():
        progress.notice(f"These rows differ from the audited ones {drift}. This verdict covers them.")

    if fitted:
        new = np.flatnonzero(~fitted.among(np.concatenate(cells), rows.frame))
    elif run.audit.provenance and run.audit.provenance.input.sha256 == given.sha256:
        new = np.zeros(0, int)
    else:
        new = np.arange(rows.frame.height)
        progress.notice("This run does not know its fitted rows. The verdict holds only if none of these was one.")
    are_new = len(new) >= min(FEWEST_NEW, rows.frame.height)
    if are_new and (known := rows.frame.height - len(new)):
        progress.notice(f"The run was fitted on the people of {known:,} rows. Only the other {len(new):,} count.")
    kept = new if are_new else np.arange(rows.frame.height)

    frame, positions = rows.frame[kept], rows.positions[kept]
    if contract.pseudonyms:
        frame = with_pseudonyms(frame, set(frame.columns) - set(release.ids), run.key, contract.id_format)
    if contract.shuffle:
        positions = np.random.default_rng(0).permutation(positions)
    return Applied(
        rows=replace(rows, frame=frame, positions=positions),
        read=joined(batches).rows(kept),
        as_learned=joined([one for one in learned if one]).rows(kept) if all(learned) else None,
        released=pl.concat(parts)[kept],
        are_new=are_new,
        differ=bool(drift or intake.breaches()),
    )


def renew(run: Run, audit: Audit, found: Applied, data: Dataset, progress: Progress) -> None:
    """Stores the verdict in the run's folder, if it answers the run's own question and replaces the standing one.

    A PASS does where none covered such rows, and the standing verdict only lacked rows. A FAIL of the release does
    where the rows are like the audited ones: others are refused anyway.
    """
    standing, contract = run.standing, run.contract
    roles = ("sensitive", "known", "id", "group")
    if any(set(getattr(data.roles, role)) != set(getattr(run.roles, role)) for role in roles):
        return
    has_pass = standing.verdict == "PASS" and standing.rules >= RULES
    is_final = standing.verdict == "FAIL" or any(
        cause.view == "validation" or cause.reason in ("useless", "findings") for cause in standing.causes
    )
    passes = audit.verdict == "PASS" and not is_final and (found.differ or not has_pass)
    fails = any(cause.verdict == "FAIL" and cause.reason not in ("id", "order") for cause in audit.causes)
    if not (passes or (fails and not found.differ)):
        return
    if passes:
        contract = contract.model_copy(update={"forms": contract.forms or forms_of(run.release, found.read, data)})
        earlier = contract.profiles if has_pass else ()
        profile = contract.profile(run.release, found.read, found.released, data)
        contract = contract.model_copy(update={"profiles": (*earlier, profile)})
    path = run.stored.folder / run_folder.RENEWAL
    try:
        write_whole(path, Renewal(audit=audit, contract=contract).model_dump_json(indent=1).encode())
    except (InputError, OSError):
        progress.tell(f"{path} cannot be written, so the run keeps its verdict. Audit a copy that you may write to.")
    else:
        progress.tell(f"This {audit.verdict} now stands for the run, in {path}.")
