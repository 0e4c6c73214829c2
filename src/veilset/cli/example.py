"""The command that writes the tutorial's data."""

import typer

from veilset.cli import options as o
from veilset.cli.terminal import say
from veilset.errors import InputError

commands = typer.Typer()


@commands.command(cls=o.Command)
def example(out: o.OutFile) -> None:
    """Write a made-up survey to try veilset on. Its sensitive column is `disability`."""
    from veilset.data import generated
    from veilset.data.formats.write import write_table

    if out.exists():
        raise InputError(f"{out} exists already, and the example would replace it. Give --out another name.")
    survey = generated.survey()
    write_table(out, [survey])
    say(f"Wrote {out}, with the answers of {survey.height:,} made-up people")
