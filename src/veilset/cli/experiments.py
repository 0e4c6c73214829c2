"""The commands that compare limits and methods."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import veilset
from veilset.cli import options as o
from veilset.cli.terminal import Bars, say

commands = typer.Typer()
study = typer.Typer(no_args_is_help=True, help="Ask people what reconstructed images give away.")
commands.add_typer(study, name="study")


@commands.command(cls=o.Command)
@o.with_flags(o.experiments, o.images, o.reading)
def compare(
    data: o.Data,
    out: o.OutFolder,
    sensitive: o.Sensitive = None,
    target: o.Target = None,
    release: o.Release = None,
    limits: Annotated[
        list[float] | None,
        o.flag(
            o.LIMITS, "A limit to try. Repeats; by default 0.55 to 0.8, and 0.6 for images.", "AUC", "--max-attack-auc"
        ),
    ] = None,
    effort: o.Effort = "normal",
    seed: o.Seed = 0,
    id: o.Id = None,
    keep: o.Keep = None,
    ignore: o.Ignore = None,
    group: o.Group = None,
    weight: o.Weight = None,
    overwrite: o.Overwrite = False,
    *,
    experiments: veilset.Experiments,
    images: veilset.ImageOptions,
    reading: veilset.ReadOptions,
) -> None:
    """Draw a table's trade-off at several limits, or compare the methods for images."""
    arguments = dict(locals())
    with Bars().during("Comparing") as progress:
        result = veilset.compare(**arguments, progress=progress)
    from veilset.report import comparison, text

    record = result.model_dump()
    lines = text.frontier_lines(record) if "releases" in record else comparison.lines(record)
    say("\n".join(["", *lines, f"Report: {out / 'report.html'}"]))


@study.command(cls=o.Command)
def create(
    comparison: Annotated[
        Path, Argument(metavar="COMPARISON", help="A folder written by `veilset compare` on images.")
    ],
    data: Annotated[Path, Argument(metavar="DATA", help="The images that it was run on.")],
    out: o.OutFolder,
    sensitive: Annotated[
        str | None, Option(metavar="COL", help="The column to ask about, if there are several.")
    ] = None,
    per_class: Annotated[int | None, Option(help="Images of each class. By default about 30 in all.")] = None,
    seed: Annotated[int, Option(help="Draws the sample and its order.")] = 0,
    device: o.Device = "auto",
    overwrite: o.Overwrite = False,
) -> None:
    """Write a page that shows reconstructions shuffled and blind, and its answer key."""
    page = veilset.create_study(**locals(), progress=Bars())
    say(f"Give participants {page} alone. It holds photos; the answer key beside it stays with you.")


@study.command(cls=o.Command)
def score(
    folder: Annotated[Path, Argument(metavar="STUDY", help="A folder written by `veilset study create`.")],
    answers: Annotated[
        list[Path], Argument(metavar="ANSWERS...", help="Files that the page saved, or folders of them, at any depth.")
    ],
    out: o.OutFolder,
    overwrite: o.Overwrite = False,
) -> None:
    """Turn answer files into shares of correct, wrong and cannot-judge answers for each method."""
    from veilset.report import text

    result = veilset.score_study(folder, answers, out=out, overwrite=overwrite, progress=Bars())
    say("\n".join([*text.study_lines(result.model_dump()), f"Report: {out / 'report.html'}"]))
