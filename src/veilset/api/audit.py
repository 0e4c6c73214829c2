"""The audit of any release, whichever tool made it, and of a saved one on new rows."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from veilset import limits
from veilset.api import renewal
from veilset.api.run import PathLike, Run, as_run, limits_of
from veilset.audit import provenance
from veilset.audit.baseline import Baseline
from veilset.audit.features.readings import as_read
from veilset.audit.record import Audit
from veilset.audit.release import Extras, audit_release
from veilset.audit.statistics.power import forecast
from veilset.data.formats import vectors
from veilset.data.formats.tables import Data, as_path
from veilset.data.labels import splits
from veilset.data.labels.association import proxies
from veilset.data.labels.joins import read_labels
from veilset.data.labels.roles import Names, Roles
from veilset.data.names import among, listed, selected
from veilset.data.sources.rows import read_rows
from veilset.data.sources.source import open_source
from veilset.data.sources.table_source import dataset_of, with_copies
from veilset.data.types.kinds import is_flat
from veilset.errors import InputError
from veilset.files import check_folder_is_free, whole_folder
from veilset.progress import NO_BARS, Notices, Progress
from veilset.report.folder import rendered
from veilset.report.verdict import worded
from veilset.settings import DEFAULT_READING, ReadOptions, Settings
from veilset.store import run_folder


def audit_table(
    data: Data,
    *,
    sensitive: Names = None,
    target: Names = None,
    out: PathLike | None = None,
    labels: Data | None = None,
    run: Run | PathLike | None = None,
    known: Names = None,
    quasi: Names = None,
    max_attack_auc: float | None = None,
    max_exposure: float | None = None,
    seed: int = 0,
    id: Names = None,
    ignore: Names = None,
    group: Names = None,
    overwrite: bool = False,
    reading: ReadOptions = DEFAULT_READING,
    progress: Progress = NO_BARS,
) -> Audit:
    """Attack a release, and give a verdict. Every column without a role counts as released, and so does a target.

    Args:
        data: A path, a frame or an array. With `run`, new rows to apply it to.
        sensitive: The columns that must stay private.
        target: Columns to measure utility on. One that stands in `data` is released, unless it is also in `ignore`.
        out: A folder for audit.json, report.html and config.toml.
        labels: A second table that holds the columns with a role. It is joined on `id`, or else by position.
        run: A `Run`, or its folder. Its roles and limits hold where none are given here, and only rows that it was
            not fitted on count. The audit is recorded in the folder or the `Run` that you give. Under just those roles
            and limits, a PASS may renew its verdict, and a FAIL withdraws it.
        known: Columns that the recipient already has. What the release adds to them is judged too.
        quasi: Columns that a recipient could look up. They count as known, and the report says who they single out.
        max_attack_auc: The most leakage that you accept, by default 0.60. 0.5 is a coin toss.
        max_exposure: The most that the odds may move for anyone, by default 10 up to a limit of 0.60.
        seed: Draws the split.
        id: Columns that travel with the release for joins.
        ignore: Columns that are not released.
        group: Columns that name each row's person, and are not released.
        overwrite: Replace an earlier audit in `out`.
        reading: Answers for an ambiguous file.
        progress: Receives stages and notices.

    Returns:
        The `Audit`.

    Example:
        import veilset

        audit = veilset.audit_table("loans.csv", run="run")
        assert audit.release_hash == audit.earlier.release_hash
        print(audit.summary)
    """
    if out is not None:
        if (Path(out) / run_folder.MANIFEST).exists():
            raise InputError(f"{out} holds a run, whose own audit must stay with it. Choose another --out.")
        check_folder_is_free(Path(out), overwrite=overwrite, marker=run_folder.AUDIT)
    roles = Roles.of(target, sensitive, id, (), ignore, group, known, (), quasi)
    notices, saved = Notices(progress), None if run is None else as_run(run)
    if saved:
        roles, reading = roles.over(saved.roles), saved.reading(reading, saved.roles.labels)
    limit, max_exposure = limits_of(saved, max_attack_auc, max_exposure)
    settings = Settings(limit, seed=seed, max_exposure=max_exposure)
    label_table = read_labels(labels, roles, reading)

    if saved:
        expected, wanted = saved.contract.expected(saved.release), saved.method.flag
        source = open_source(data, roles, reading, wanted=wanted, fitted=expected, labels=label_table, progress=notices)
        roles.resolve(source.frame.columns)
        data_input = provenance.input_of(data, source.frame)
        applied = renewal.applied(saved, source, data_input, reading, notices)
        rows, released = applied.rows, applied.released
        extras = Extras(
            records={"on_fitted_rows": not applied.are_new},
            white_box=(saved.release, applied.as_learned) if applied.as_learned else None,
        )
    else:
        rows = read_rows(data, roles, reading, label_table, notices)
        data_input, extras = provenance.input_of(data, rows.frame), Extras()
        released = _released(rows.frame, label_table, roles, notices)
        _check_widths(released)
        _check_read_as_stored(data, released)

    prepared = dataset_of(rows, roles, reading, splits.SHARES_OF_AUDIT, seed, notices)
    equal_by = selected(rows.frame, saved.release.inputs) if saved else released
    prepared = replace(with_copies(prepared, equal_by) if equal_by.width else prepared, is_fitted=False)
    for label in prepared.sensitive:
        for outlook in forecast(label, prepared.split, limit, is_fitted=False):
            progress.tell(outlook)

    flat = pl.DataFrame([as_read(column, reading) for column in released if is_flat(column)])
    alone = {label.name: proxies(flat, label, prepared.split.plain()) for label in prepared.sensitive if flat.width}
    audit = worded(audit_release(released, prepared, settings, Baseline(proxies=alone), extras, notices), notices)

    inputs = data_input, None if label_table is None else provenance.input_of(labels, label_table)
    run_flag = {"run": saved.stored.folder.name or None} if saved else {}
    audit.provenance = provenance.record(inputs, prepared, settings, None, **run_flag)
    for role in ("keep", "stratum", "cluster"):  # they come from the run, and are no flags here
        audit.provenance.settings.pop(role, None)
    audit.settings, audit.notices = {"seed": seed}, notices.texts
    if saved:
        audit.release_hash, audit.release, audit.earlier = saved.hash, saved.audit.release, saved.audit
        is_folder = not isinstance(run, Run)
        if is_folder:
            saved.reread_renewals()
        record = renewal.record_of(saved, audit, applied, prepared, max_exposure, progress)
        renewal.add(saved, record, progress, to_folder=is_folder)
    elif flat.width == released.width:
        writable = flat.with_columns(pl.selectors.duration().dt.total_microseconds())
        audit.release_hash = run_folder.digest(writable.write_csv().encode())
    else:
        audit.release_hash = provenance.digest_of(released)
    if out is not None:
        _save(audit, Path(out), overwrite=overwrite)
    return audit


def _save(audit: Audit, out: Path, *, overwrite: bool) -> None:
    texts = {run_folder.AUDIT: audit.model_dump_json(indent=1), **rendered(audit.model_dump())}
    with whole_folder(out, overwrite=overwrite, marker=run_folder.AUDIT) as folder:
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")


def _released(frame: pl.DataFrame, labels: pl.DataFrame | None, roles: Roles, progress: Progress) -> pl.DataFrame:
    """The columns without a role, and the targets that stand in the audited file itself."""
    roles = roles.resolve(frame.columns)
    from_labels = among([] if labels is None else labels.columns, frame.columns)
    targets = [name for name in roles.target if name not in (*from_labels, *roles.ignore, *roles.known)]
    # Where both files hold a label, the audited file's own column has been renamed.
    ignored_twins = [f"{name} (in the data)" for name in roles.ignore if name in from_labels]
    withheld = [name for name in (*roles.named, *ignored_twins) if name not in targets]
    names = sorted(name for name in frame.columns if name not in withheld)
    if not names:
        raise InputError("No column is left to audit. Give a table that holds the released columns beside the labels.")
    if targets:
        progress.notice(
            f"Counted as released, as the audited file holds them: {listed(targets)}. If a target stays behind, name "
            "it with --ignore too, or give it in --labels."
        )
    if others := [name for name in roles.named if name not in (*roles.sensitive, *roles.known, *from_labels, *targets)]:
        progress.notice(f"Not counted as released, so remove them before sharing or audit them too: {listed(others)}.")
    return frame[names]


def _check_widths(released: pl.DataFrame) -> None:
    for column in filter(vectors.holds_vectors, released):
        if column.dtype == pl.String:
            lengths = column.str.count_matches(r"[0-9.]+([eE][-+]?[0-9]+)?")
        else:
            lengths = column.arr.len() if column.dtype == pl.Array else column.list.len()
        width = lengths.fill_null(0).to_numpy().max()
        if width > limits.VECTOR_WIDTH:
            raise InputError(
                f"Column '{column.name}' has vectors of {width:,} numbers, and the limit is {limits.VECTOR_WIDTH:,}. "
                "Shorten them."
            )


def _check_read_as_stored(data: Data, released: pl.DataFrame) -> None:
    """pyreadstat reads all missing codes of an SPSS portable file as one blank, and a recipient can tell them apart."""
    is_portable = (path := as_path(data)) is not None and path.suffix.lower() == ".por"
    if is_portable and (blank := [column.name for column in released if column.has_nulls()]):
        raise InputError(
            f"The missing codes in {listed(blank)} cannot be read from a .por file, so they cannot be attacked. "
            "Save it as .sav, and audit that."
        )
