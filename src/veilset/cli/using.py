"""The commands that use a finished run."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

import veilset
from veilset.cli import options as o
from veilset.cli.terminal import Bars, say

commands = typer.Typer()


@commands.command()
def show(run: o.Run) -> None:
    """Print a run's formulas or payload, and its verdict."""
    say(veilset.show(run))


@commands.command()
def apply(
    run: o.Run,
    data: o.Data,
    out: o.OutFile,
    force: o.Force = False,
    skip_broken: o.SkipBroken = False,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    header_row: o.HeaderRow = None,
    columns: o.Columns = None,
    sheet: o.Sheet = None,
) -> None:
    """Write the release of new rows or images."""
    reading = o.reading(encoding, separator, decimal, date_format, header_row, columns, sheet)
    veilset.apply(run, data, out, force=force, skip_broken=skip_broken, reading=reading, progress=Bars())
    say(f"Wrote {out}")


@commands.command()
def predict(
    run: o.Run,
    codes: Annotated[Path, Argument(metavar="CODES", help="What `veilset apply` wrote for images.")],
    out: o.OutFile,
) -> None:
    """Turn the codes of images into labels with probabilities."""
    veilset.predict(run, codes, out, progress=Bars())
    say(f"Wrote {out}")
