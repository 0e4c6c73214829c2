"""Using a release on new data. Nothing here imports torch."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from veilset.api.guards import Guards
from veilset.api.run import PathLike, Run, as_run
from veilset.data.dataset import Batch, joined
from veilset.data.formats.dictionary import Dictionary
from veilset.data.formats.frames import in_library_of
from veilset.data.formats.tables import Data, dictionary_of, is_read_from
from veilset.data.formats.write import check_format, check_room, write_table
from veilset.data.sources.source import SOURCES
from veilset.errors import InputError
from veilset.progress import NO_BARS, Progress
from veilset.settings import DEFAULT_READING, OnDrift, ReadOptions
from veilset.store import disguise, run_folder

if TYPE_CHECKING:
    from veilset.methods.columns.fidelity.written import FileFindings


def apply(
    run: Run | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    force: bool = False,
    ignore_verdict: bool = False,
    on_drift: OnDrift = "fail",
    shuffle: bool = False,
    skip_broken: bool = False,
    reading: ReadOptions = DEFAULT_READING,
    progress: Progress = NO_BARS,
) -> Any:
    """Release new rows: one for each row, vector or image, in order unless shuffled. It needs no label or torch.

    Args:
        run: A `Run`, or its folder.
        data: A path, a frame or an array, of the kind that the run was fitted on.
        out: The file that rows stream to, whole or not at all. A table's codebook is written beside it.
        force: Go ahead whichever check fails: of the verdict, or of these rows, their ids and their order.
        ignore_verdict: Go ahead although the verdict is no PASS, or is from earlier rules. All other checks stay.
        on_drift: Rows that are unlike the audited ones raise `DriftError`, or with "warn" get a notice.
        shuffle: Write the rows in an order that tells nothing, also where `fit` was not asked to.
        skip_broken: Give an empty row for an image that cannot be read.
        reading: Answers for an ambiguous file.
        progress: Receives stages and notices.

    Returns:
        None with `out`. Otherwise a frame of the library that `data` is of, or of Polars for a path.

    Example:
        import veilset

        released = veilset.apply("run", "loans.csv")
        assert released.columns == ["customer", "repaid_score"]
    """
    run = as_run(run)
    check_out(out, data)
    contract, shuffle = run.contract, shuffle or run.contract.shuffle
    guards = Guards(run, progress, force, ignore_verdict, on_drift)
    guards.check_verdict()
    guards.check_giveaways(shuffle=shuffle)
    if out is None and not shuffle:
        guards.check_index(data)
    if out is not None:
        check_room(Path(out), data, run.release.needs, reading)
    dictionary = Dictionary() if out is None else _dictionary(run, data, reading)
    has_codebook = out is not None and _gets_codebook(run, Path(out))
    findings = _findings(run, dictionary, reading) if has_codebook else None

    batches = read_batches(run, data, reading, progress, skip_broken=skip_broken)
    released = guards.checked(run.intake(), batches, in_order=not shuffle, findings=findings)
    if contract.pseudonyms:
        columns, id_format = run.release.columns, contract.id_format
        released = (disguise.with_pseudonyms(batch, columns, run.key, id_format) for batch in released)
    if shuffle:
        released = disguise.shuffled(released, int(run.hash[:8], 16))

    if out is None:
        return in_library_of(data, pl.concat(released), with_index=not shuffle, common=contract.common_categories)
    metadata = {run_folder.RELEASE_KEY: run.hash}
    if not has_codebook:
        return write_table(Path(out), released, metadata, progress, dictionary=dictionary)

    from veilset.report.codebook import Codebook

    book = Codebook()
    write_table(Path(out), book.watch(released), metadata, progress, dictionary=dictionary)
    audit = run.as_it_stands()
    if shuffle and audit["provenance"]:
        audit["provenance"]["settings"]["shuffle"] = True
    measured = findings.result() if findings else None
    book.write(Path(out), audit, dictionary, contract.reader(reading), forced=guards.is_overridden, findings=measured)
    return None


def _gets_codebook(run: Run, out: Path) -> bool:
    """A table does, unless it goes into a pipe or a device."""
    return bool(run.audit.contents) and (out.is_file() or not out.exists())


def _findings(run: Run, dictionary: Dictionary, reading: ReadOptions) -> "FileFindings | None":
    """Measures how far the findings of the written file lie from those of the true rows, where columns come back."""
    if not run.audit.fidelity:
        return None

    from veilset.methods.columns.fidelity.written import FileFindings

    kinds = {name: kind for name, kind in run.release.inputs.items() if name in run.release.columns}
    return FileFindings(kinds, run.contract.reader(reading), dictionary, weight=run.audit.fidelity.weight)


def _dictionary(run: Run, data: Data, reading: ReadOptions) -> Dictionary:
    """What a statistics file declares, as far as it leaves with the rows."""
    dictionary = dictionary_of(data, reading) if run.contract.format > 2 else Dictionary()
    if not run.contract.pseudonyms:
        return dictionary
    # The value labels of an id may be people's names.
    declared = {name: column for name, column in dictionary.columns.items() if name in run.release.columns}
    return dictionary.model_copy(update={"columns": declared})


def check_out(out: PathLike | None, data: Data) -> None:
    if out is not None:
        check_format(Path(out))
        if is_read_from(data, Path(out)):
            raise InputError(f"{out} is the input, which would be lost. Choose another --out.")


def read_batches(
    run: Run, data: Data, reading: ReadOptions, progress: Progress, *, skip_broken: bool = False
) -> Iterator[Batch]:
    """With the columns that the release needs. The sensitive ones and the groups judge the order, if they are there."""
    reader, if_present = run.contract.reader(reading), (*run.roles.sensitive, *run.roles.group)
    expected = run.contract.expected(run.release, skip_broken=skip_broken, if_present=if_present)
    batches = SOURCES[run.method.source].batches(data, expected, reader, progress)
    yield from [joined(list(batches))] if run.release.together else batches
    for notice in reader.notices:
        progress.notice(notice)
