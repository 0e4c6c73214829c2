"""Using a release on new data. Nothing here imports torch."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from veilset.api.run import PathLike, Run, as_run, go_ahead
from veilset.data.dataset import Batch, joined
from veilset.data.formats.dictionary import Dictionary
from veilset.data.formats.frames import in_library_of
from veilset.data.formats.tables import Data, dictionary_of, is_read_from
from veilset.data.formats.write import check_format, write_table
from veilset.data.names import listed
from veilset.data.sources.source import SOURCES
from veilset.errors import DriftError, InputError
from veilset.progress import NO_BARS, Progress
from veilset.settings import DEFAULT_READING, OnDrift, ReadOptions, check_on_drift
from veilset.store import disguise, run_folder
from veilset.store.intake import Intake


def apply(
    run: Run | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    force: bool = False,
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
        force: Go ahead although the verdict is no PASS, or does not cover these rows.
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
    run.check_verdict(force=force, progress=progress)
    go_ahead(
        giveaways := run.giveaways(shuffle=shuffle, pseudonyms=contract.pseudonyms), force=force, progress=progress
    )
    intake = run.intake()
    batches = read_batches(run, data, reading, progress, skip_broken=skip_broken)
    released = checked(intake, batches, progress, force=force, on_drift=on_drift, in_order=not shuffle)
    if contract.pseudonyms:
        released = (
            disguise.with_pseudonyms(batch, run.release.columns, run.key, contract.id_format) for batch in released
        )
    if shuffle:
        released = disguise.shuffled(released, int(run.hash[:8], 16))
    if out is None:  # after a shuffle, the index of a pandas frame would name other rows
        like = data.reset_index(drop=True) if shuffle and hasattr(data, "reset_index") else data
        return in_library_of(like, pl.concat(released))
    dictionary = dictionary_of(data, reading) if contract.format > 2 else Dictionary()
    if contract.pseudonyms:  # the value labels of an id may be people's names
        declared = {name: one for name, one in dictionary.columns.items() if name in run.release.columns}
        dictionary = dictionary.model_copy(update={"columns": declared})
    if not (run.audit.contents and (Path(out).is_file() or not Path(out).exists())):
        return write_table(Path(out), released, {run_folder.RELEASE_KEY: run.hash}, progress, dictionary=dictionary)

    from veilset.report.codebook import Codebook

    book = Codebook()
    write_table(Path(out), book.watch(released), {run_folder.RELEASE_KEY: run.hash}, progress, dictionary=dictionary)
    audit = run.audit.model_dump() | run.standing.model_dump(include={"rules", "verdict", "summary", "sensitive"})
    if shuffle and audit["provenance"]:
        audit["provenance"]["settings"]["shuffle"] = True
    forced = (force or on_drift == "warn") and bool(
        giveaways or intake.drift() or intake.breaches() or (not shuffle and intake.order_tells())
    )
    book.write(Path(out), audit, dictionary, contract.reader(reading), forced=forced)
    return None


def check_out(out: PathLike | None, data: Data) -> None:
    if out is not None:
        check_format(Path(out))
        if is_read_from(data, Path(out)):
            raise InputError(f"{out} is the input, which would be lost. Choose another --out.")


def read_batches(
    run: Run, data: Data, reading: ReadOptions, progress: Progress, *, skip_broken: bool = False
) -> Iterator[Batch]:
    reader, expected = run.contract.reader(reading), run.contract.expected(run.release, skip_broken=skip_broken)
    batches = SOURCES[run.method.source].batches(data, expected, reader, progress)
    yield from [joined(list(batches))] if run.release.together else batches
    for notice in reader.notices:
        progress.notice(notice)


def checked(
    intake: Intake,
    batches: Iterable[Batch],
    progress: Progress,
    *,
    force: bool,
    on_drift: OnDrift,
    in_order: bool = False,
) -> Iterator[pl.DataFrame]:
    """The released rows. It raises after the last batch if they break the contract, so none may leave before that.

    `in_order` says that a recipient will see their order.
    """
    check_on_drift(on_drift)
    yield from map(intake.released, batches)
    for notice in intake.notices():
        progress.notice(notice)
    problems = intake.breaches()
    if in_order and intake.order_tells():
        problems.append(
            "These rows seem to be sorted by the sensitive attribute, which their order would tell. Pass --shuffle."
        )
    elif in_order and (names := [name for name in intake.sorted_by() if name in intake.contract.proxies]):
        progress.notice(
            f"The rows are sorted by {listed(names)}, so their order tells its true values. Pass --shuffle."
        )
    if drift := intake.drift():
        text = (
            f"These rows differ from the audited ones {drift}. The verdict does not cover them. Check the export, and "
            "then audit them with --run, or fit again."
        )
        if on_drift == "warn":
            progress.notice(text)
        else:
            problems.append(text)
    go_ahead(problems, force=force, progress=progress, error=DriftError)
