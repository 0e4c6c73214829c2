"""The commands that train and attack."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer import Argument, Option

import veilset
from veilset.cli import config
from veilset.cli import options as o
from veilset.cli.terminal import Bars, say

if TYPE_CHECKING:
    from veilset.audit.record import Audit

NOT_PASSED = 3

commands = typer.Typer()


def _conclude(audit: "Audit", out: Path, run: Path | None) -> None:
    """`run` is the folder that the next command would name, if there is one."""
    from veilset.report.text import summary

    say("\n".join(["", *summary(audit.model_dump(), str(run or "RUN")), f"Report: {out / 'report.html'}"]))
    if audit.verdict != "PASS":
        raise typer.Exit(NOT_PASSED)


@commands.command(cls=o.Command)
def demo(
    kind: Annotated[str, Argument(metavar="[tables|images]")] = "tables",
    out: Annotated[Path | None, Option(help="The run folder to write. By default a new veilset-demo folder.")] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Fit and audit on generated data, in about a minute."""
    if out is None:
        out, number = Path("veilset-demo"), 1
        while out.exists() and not overwrite:
            number += 1
            out = Path(f"veilset-demo-{number}")
    with Bars().during("Running the demo") as progress:
        run = veilset.demo(cast(Any, kind), out, overwrite=overwrite, progress=progress)
    _conclude(run.audit, out, run=out)


@commands.command(
    cls=o.Command, short_help="Learn a release of a table, vectors or images, audit it, and write the report."
)
@o.with_flags(o.reading, o.images, config.config)
def fit(
    data: o.Data,
    out: o.OutFolder,
    sensitive: o.Sensitive = None,
    target: o.Target = None,
    id: o.Id = None,
    keep: o.Keep = None,
    ignore: o.Ignore = None,
    group: o.Group = None,
    weight: o.Weight = None,
    stratum: o.Stratum = None,
    cluster: o.Cluster = None,
    labels: o.Labels = None,
    release: o.Release = None,
    max_attack_auc: o.Limit = None,
    max_exposure: o.Exposure = None,
    known: o.Known = None,
    quasi: o.Quasi = None,
    analysis: Annotated[
        list[str] | None, o.flag(o.RECIPIENT, "A regression to show before and after. Repeats.", "'y ~ a + b'")
    ] = None,
    shuffle: Annotated[
        bool, o.switch(o.RECIPIENT, "Send the rows in an order that tells nothing.", "--shuffle")
    ] = False,
    pseudonyms: Annotated[bool, o.switch(o.RECIPIENT, "Send a pseudonym in place of each id.", "--pseudonyms")] = False,
    extend: Annotated[Path | None, o.flag(o.RECIPIENT, "Add columns to the table that this run sent.", "RUN")] = None,
    effort: o.Effort = "normal",
    margin: Annotated[
        float | None, o.flag(o.SEARCH, "Aim this far under the limit, and audit only that release.", "AUC")
    ] = None,
    method: Annotated[
        str, o.flag(o.SEARCH, "auto for veilset's own, or paper for the published one.", "NAME")
    ] = "auto",
    use_sensitive: Annotated[
        bool,
        o.switch(
            o.SEARCH,
            "With --release features or --method paper: formulas may read the sensitive column.",
            "--use-sensitive",
        ),
    ] = False,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    *,
    images: veilset.ImageOptions,
    reading: veilset.ReadOptions,
) -> None:
    """Learn a release, audit it, and write the report. `veilset apply` then writes the file to send.

    A survey's own columns, for researchers:
      veilset fit survey.sav --sensitive religion --weight w --out run
    A score that predicts one column:
      veilset fit loans.csv --sensitive sex --target repaid --out run
    A few readable features, for the recipient's own model:
      veilset fit loans.csv --sensitive sex --target repaid --release features --out run
    Embeddings, with their labels in a second file:
      veilset fit faces.npy --labels people.csv --sensitive race --out run
    """
    arguments = dict(locals())
    with Bars().during("Fitting") as progress:
        run = veilset.fit(**arguments, progress=progress)
    _conclude(run.audit, out, run=out)


@commands.command(cls=o.Command, short_help="Attack any table, whichever tool made it, and give a verdict.")
@o.with_flags(o.reading, config.config)
def audit(
    data: Annotated[Path, Argument(metavar="DATA", help="The released columns, or with --run the original rows.")],
    out: o.OutFolder,
    sensitive: o.Sensitive = None,
    target: o.Target = None,
    id: o.Id = None,
    ignore: o.Ignore = None,
    group: o.Group = None,
    labels: o.Labels = None,
    run: Annotated[
        Path | None, o.flag(None, "Apply this run to DATA and audit that, with its roles and limits.", "RUN")
    ] = None,
    max_attack_auc: o.Limit = None,
    max_exposure: o.Exposure = None,
    known: o.Known = None,
    quasi: o.Quasi = None,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    *,
    reading: veilset.ReadOptions,
) -> None:
    """Attack any table, whichever tool made it, and give a verdict.

    Another tool's release, with the labels in a second file:
      veilset audit sent.csv --labels people.csv --id pid --sensitive race --out audit
    A run on new rows:
      veilset audit wave2.sav --run run --out audit
    """
    arguments = dict(locals())
    with Bars().during("Auditing") as progress:
        record = veilset.audit_table(**arguments, progress=progress)
    _conclude(record, out, run)
