"""Taking a release to where the data lives."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from veilset.api.apply import read_batches
from veilset.api.guards import Guards
from veilset.api.run import PathLike, Run, as_run, go_ahead
from veilset.errors import InputError
from veilset.files import check_folder_is_free, whole_file, whole_folder
from veilset.progress import NO_BARS, Progress
from veilset.settings import DEFAULT_READING, OnDrift
from veilset.store import run_folder

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

SQL_OPENING = "-- veilset release "


def to_sql(
    run: Run | PathLike,
    *,
    table: str,
    dialect: str = "duckdb",
    force: bool = False,
    ignore_verdict: bool = False,
    progress: Progress = NO_BARS,
) -> str:
    """Write scores as SQL.

    Args:
        run: A `Run`, or its folder.
        table: The table that the query reads.
        dialect: duckdb, sqlite, postgres, spark, bigquery or snowflake.
        force: Go ahead although the verdict is no PASS, or the audit found the ids or the order to tell.
        ignore_verdict: Go ahead although the verdict is no PASS, or is from earlier rules. All other checks stay.
        progress: Receives stages and notices.

    Returns:
        One SELECT that gives what `apply` gives.

    Example:
        import veilset

        assert "SELECT" in veilset.to_sql("run", table="loans", dialect="postgres")
    """
    run = as_run(run)
    contract, sql = run.contract, run.method.exports.sql
    if not sql:
        raise _lacks(run, "SQL")
    if contract.pseudonyms:
        raise InputError("A query that writes pseudonyms would hold the secret key. Use `veilset apply`, or Spark.")
    select = sql(run.release, dialect, table, contract.reader())
    run.check_verdict(force=force or ignore_verdict, progress=progress)
    go_ahead(run.giveaways(shuffle=contract.shuffle, pseudonyms=False), force=force, progress=progress)
    if contract.shuffle:  # rows that are sorted by all that they hold say nothing by their order
        width = len(run.release.ids) + len(run.release.columns)
        select += f" ORDER BY {', '.join(map(str, range(1, width + 1)))}"
    progress.notice("A query checks no rows. Try a sample of each new table with `veilset apply` first.")
    return f"{SQL_OPENING}{run.hash}, verdict {run.verdict}\n{select}\n"


def _lacks(run: Run, form: str) -> InputError:
    return InputError(f"This is {run.described}, which has no {form} form. {run.method.exports.others}")


def apply_spark(
    run: Run | PathLike,
    frame: "DataFrame",
    *,
    force: bool = False,
    ignore_verdict: bool = False,
    on_drift: OnDrift = "fail",
    shuffle: bool = False,
    progress: Progress = NO_BARS,
) -> "DataFrame":
    """Release the rows of a PySpark DataFrame. For scores, no Python runs on the workers; the other kinds need veilset.

    Args:
        run: A `Run`, or its folder.
        frame: New rows. A sample of them is checked against the run's contract at once.
        force: Go ahead whichever check fails: of the verdict, or of these rows, their ids and their order.
        ignore_verdict: Go ahead although the verdict is no PASS, or is from earlier rules. All other checks stay.
        on_drift: Rows that are unlike the audited ones raise `DriftError`, or with "warn" get a notice.
        shuffle: Give the rows in an order that tells nothing, also where `fit` was not asked to.
        progress: Receives stages and notices.

    Returns:
        What `apply` gives, as a PySpark DataFrame.

    Example:
        import veilset

        released = veilset.apply_spark("run", spark.read.csv("loans.csv", header=True))
        assert released.columns == ["customer", "repaid_score"]
    """
    from veilset.deploy import spark

    run = as_run(run)
    release, contract = run.release, run.contract
    if release.image_size:
        raise InputError(f"Spark releases tables and vectors, and this is {run.described}. Use `veilset apply`.")
    shuffle = shuffle or contract.shuffle
    guards = Guards(run, progress, force, ignore_verdict, on_drift, how_to_shuffle="Pass shuffle=True.")
    guards.check_verdict()
    guards.check_giveaways(shuffle=shuffle)
    intake = run.intake()
    if frame.isStreaming:
        problem = "The rows of a stream cannot be checked. Call this on each batch in writeStream.foreachBatch."
        go_ahead([problem], force=force, progress=progress)
    else:
        optional = (*run.roles.sensitive, *run.roles.group)
        sample, positions = spark.sample(release, contract, frame, optional)
        for batch in read_batches(run, sample, DEFAULT_READING, NO_BARS):
            intake.released(replace(batch, positions=positions[batch.positions]))
        # Counting costs a pass over the data, so it is left out where even the sample is large enough.
        call_rows = frame.count() if intake.shares_draws(intake.rows) else intake.rows
        guards.check_rows(intake, call_rows=call_rows, in_order=not shuffle)
    if run.method.exports.sql and not (contract.pseudonyms or +intake.conformed):
        released = spark.transform(run.recipe, frame, contract.reader())
    else:
        workers = spark.OnWorkers(release, contract, intake.waves, run.key if contract.pseudonyms else None)
        released = workers.transform(frame, draws_by_row=run.method.gives_back)
    return spark.shuffled(released) if shuffle else released


def export(
    run: Run | PathLike,
    *,
    to: Literal["sql", "onnx", "web"],
    out: PathLike,
    dialect: str = "duckdb",
    table: str | None = None,
    runtime: PathLike | None = None,
    force: bool = False,
    ignore_verdict: bool = False,
    overwrite: bool = False,
    progress: Progress = NO_BARS,
) -> list[Path]:
    """Write a release as SQL, as an ONNX model, or as a page for the browser.

    Args:
        run: A `Run`, or its folder.
        to: "sql" for scores, "onnx" for vectors and images, or "web" for images.
        out: The file, or for the web the folder.
        dialect: duckdb, sqlite, postgres, spark, bigquery or snowflake.
        table: The table that the query reads.
        runtime: The dist folder of onnxruntime-web. Without it, npm fetches one.
        force: Go ahead although the verdict is no PASS, or the audit found the ids or the order to tell.
        ignore_verdict: Go ahead although the verdict is no PASS, or is from earlier rules. All other checks stay.
        overwrite: Replace any file. Without it, only an earlier export to SQL or ONNX is replaced.
        progress: Receives stages and notices.

    Returns:
        The files that were written.

    Example:
        import veilset

        files = veilset.export("image-run", to="onnx", out="client.onnx")
        assert files[0].name == "client.onnx"
    """
    run, out = as_run(run), Path(out)
    if to not in ("sql", "onnx", "web"):
        raise InputError(f"--to cannot be '{to}'. Choose from: sql, onnx, web.")
    if to == "sql":
        if table is None:
            raise InputError("Name the table that the query reads with --table.")
        query = to_sql(run, table=table, dialect=dialect, force=force, ignore_verdict=ignore_verdict, progress=progress)
        return _write({out: query.encode()}, _is_query, overwrite=overwrite)

    exports = run.method.exports
    if not (exports.onnx if to == "onnx" else exports.web):
        raise _lacks(run, {"onnx": "ONNX", "web": "web"}[to])
    run.check_verdict(force=force or ignore_verdict, progress=progress)
    if to == "onnx" and exports.onnx:
        model = exports.onnx(run.release, run.hash)
        for notice in model.notices:
            progress.notice(notice)
        path = out if out.suffix.lower() == ".onnx" else out / model.name
        beside = {path.with_suffix(ending): content for ending, content in model.beside.items()}
        return _write({path: model.content, **beside}, model.is_exported, overwrite=overwrite)

    from veilset.deploy import web_page

    check_folder_is_free(out, overwrite=overwrite, marker=web_page.MARKER)
    site = web_page.site(run.obfuscator, None if runtime is None else Path(runtime))
    with whole_folder(out, overwrite=overwrite, marker=web_page.MARKER) as folder:
        for name, content in site.items():
            (folder / name).write_bytes(content)
    return [out / name for name in site]


def _is_query(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQL_OPENING)) == SQL_OPENING.encode()


def _write(files: dict[Path, bytes], is_exported: Callable[[Path], bool], *, overwrite: bool) -> list[Path]:
    """None takes its name before all are written."""
    for path in files:
        real = Path(os.path.realpath(path))
        if real.name in run_folder.own_files(real.parent):
            raise InputError(f"{path} is a part of a run, which would be lost. Choose another --out.")
        if not overwrite and path.is_file() and path.stat().st_size and not is_exported(path):
            raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(whole_file(path)).write_bytes(content)
    return list(files)
