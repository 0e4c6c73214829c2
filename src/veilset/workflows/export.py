"""Taking a release to where the data lives."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from veilset.errors import InputError
from veilset.files import check_folder_is_free, whole_file, whole_folder
from veilset.progress import NO_BARS, Progress
from veilset.release import store
from veilset.workflows.run import PathLike, Run, as_run

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def to_sql(
    run: Run | PathLike, *, table: str, dialect: str = "duckdb", force: bool = False, progress: Progress = NO_BARS
) -> str:
    """One SELECT that gives what `apply` gives."""
    from veilset.deploy import sql

    run = as_run(run)
    query = sql.to_sql(run.recipe, dialect, table)
    run.check_verdict(force=force, progress=progress)
    return f"-- veilset release {run.hash}, verdict {run.verdict}\n{query}\n"


def apply_spark(
    run: Run | PathLike, frame: "DataFrame", *, force: bool = False, progress: Progress = NO_BARS
) -> "DataFrame":
    """What `apply` gives, as a PySpark DataFrame. No Python runs on the workers."""
    from veilset.deploy import spark

    run = as_run(run)
    run.check_verdict(force=force, progress=progress)
    return spark.transform(run.recipe, frame)


def export(
    run: Run | PathLike,
    *,
    to: Literal["sql", "onnx", "web"],
    out: PathLike,
    dialect: str = "duckdb",
    table: str | None = None,
    runtime: PathLike | None = None,
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = NO_BARS,
) -> list[Path]:
    """Returns the files written. `runtime` is the dist folder of onnxruntime-web; without it npm fetches one."""
    run, out = as_run(run), Path(out)
    if to not in ("sql", "onnx", "web"):
        raise InputError(f"--to cannot be '{to}'. Choose from: sql, onnx, web.")
    if to == "sql":
        if table is None:
            raise InputError("Name the table that the query reads with --table.")
        return _write({out: to_sql(run, table=table, dialect=dialect, force=force, progress=progress).encode()})

    from veilset.deploy import client_file, web_page

    obfuscator = run.obfuscator
    run.check_verdict(force=force, progress=progress)
    if to == "onnx":
        model = out if out.suffix.lower() == ".onnx" else out / store.CLIENT
        return _write(
            {
                model: client_file.model_file(obfuscator),
                model.with_suffix(".contract.md"): client_file.contract(obfuscator).encode(),
                model.with_suffix(".vectors.json"): client_file.vectors(obfuscator).encode(),
            }
        )
    check_folder_is_free(out, overwrite=overwrite, marker=web_page.MARKER)
    site = web_page.site(obfuscator, None if runtime is None else Path(runtime))
    with whole_folder(out, overwrite=overwrite, marker=web_page.MARKER) as folder:
        for name, content in site.items():
            (folder / name).write_bytes(content)
    return [out / name for name in site]


def _write(files: dict[Path, bytes]) -> list[Path]:
    """None takes its name before all are written."""
    for path in files:
        if (path.parent / store.MANIFEST).exists() and path.name in store.OWN_FILES:
            raise InputError(f"{path} is a part of a run, which would be lost. Choose another --out.")
    with ExitStack() as stack:
        for path, content in files.items():
            stack.enter_context(whole_file(path)).write_bytes(content)
    return list(files)
