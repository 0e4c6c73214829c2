"""The commands that use a finished run."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import veilset
from veilset.cli import options as o
from veilset.cli.terminal import Bars, say

commands = typer.Typer()

IgnoreVerdict = Annotated[
    bool, o.switch(None, "Write although no PASS stands for the run. All other checks stay.", "--ignore-verdict")
]


@commands.command(cls=o.Command)
def show(run: o.Run) -> None:
    """Print a run's formulas or payload, and its verdict."""
    say(veilset.show(run))


@commands.command(cls=o.Command)
@o.with_flags(o.reading)
def apply(
    run: o.Run,
    data: o.Data,
    out: o.OutFile,
    force: o.Force = False,
    ignore_verdict: IgnoreVerdict = False,
    on_drift: Annotated[
        str, o.flag(None, "Rows unlike the audited ones exit 3 and write nothing, or get a notice.", "fail|warn")
    ] = "fail",
    shuffle: Annotated[bool, o.switch(None, "Write the rows in an order that tells nothing.", "--shuffle")] = False,
    skip_broken: o.SkipBroken = False,
    *,
    reading: veilset.ReadOptions,
) -> None:
    """Write the release of new rows or images, and a table's codebook beside it."""
    arguments = dict(locals())
    with Bars().during("Applying the run") as progress:
        arguments["run"] = loaded = veilset.load(run)
        veilset.apply(**arguments, progress=progress)
    has_codebook = loaded.audit.contents and out.is_file()
    say(f"Wrote {out} and {out.stem}.codebook.html" if has_codebook else f"Wrote {out}")


@commands.command(cls=o.Command)
def predict(
    run: o.Run,
    codes: Annotated[Path, Argument(metavar="CODES", help="What `veilset apply` wrote for images.")],
    out: o.OutFile,
) -> None:
    """Turn the codes of images into labels with probabilities."""
    veilset.predict(run, codes, out, progress=Bars())
    say(f"Wrote {out}")


@commands.command(cls=o.Command)
def export(
    run: o.Run,
    to: Annotated[
        str, Option(metavar="sql|onnx|web", help="sql for scores; onnx for vectors or images; web for images.")
    ],
    out: Annotated[Path, Option(help="The file to write, or for web the folder.")],
    dialect: Annotated[str, Option(help="duckdb, sqlite, postgres, spark, bigquery or snowflake.")] = "duckdb",
    table: Annotated[str | None, Option(help="The table that the query reads.")] = None,
    runtime: Annotated[
        Path | None, Option(help="The dist folder of onnxruntime-web. Without it, npm fetches one.")
    ] = None,
    force: o.Force = False,
    ignore_verdict: IgnoreVerdict = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Write a release as SQL, as an ONNX client, or as a page for the browser."""
    paths = veilset.export(**locals(), progress=Bars())
    for path in filter(Path.is_file, paths):  # not into a pipe that has just taken the query
        say(f"Wrote {path}")


@commands.command(cls=o.Command)
def serve(
    run: o.Run,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free port.")] = 8000,
    token: Annotated[str | None, Option(envvar="VEILSET_TOKEN", help="Require this bearer token.")] = None,
    web: Annotated[Path | None, Option(help="Also host this folder, written by `export --to web`.")] = None,
) -> None:
    """Answer payloads with labels and probabilities over HTTP."""
    veilset.serve(run, host=host, port=port, token=token, web=web, progress=Bars())
