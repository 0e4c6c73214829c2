"""The `veilset` command, and its exit codes."""

import signal
import sys
from typing import Annotated

import typer

from veilset import __version__
from veilset.cli import example, experiments, learning, using
from veilset.cli.terminal import complain, prepare_streams, say
from veilset.errors import DriftError, InputError

BAD_INPUT = 2

# Typer's own tracebacks would print local variables, and with them rows.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(example.commands)
app.add_typer(learning.commands)
app.add_typer(using.commands)
app.add_typer(experiments.commands)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"veilset {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[
        bool, typer.Option("--version", metavar=" ", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Share data that still does its job, without the attribute that must stay private.

    Exit codes: 0 done (PASS); 2 bad input; 3 no PASS, or apply refused the rows.
    """


def main(arguments: list[str] | None = None) -> None:
    prepare_streams()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed, as on Ctrl-C
    try:
        app(arguments, prog_name="veilset", windows_expand_args=False)  # the readers expand patterns themselves
    except InputError as error:
        for problem in str(error).splitlines():
            complain("Error", problem, "bold red")
        sys.exit(learning.NOT_PASSED if isinstance(error, DriftError) else BAD_INPUT)
    except MemoryError:
        complain(
            "Error", "There is not enough free memory. Give fewer rows or columns, or close other programs.", "bold red"
        )
        sys.exit(BAD_INPUT)
    except OSError as error:
        where = f": {error.filename}" if error.filename else ""
        complain(
            "Error",
            f"{error.strerror or error}{where}. Check the path, its permissions and the free disk space.",
            "bold red",
        )
        sys.exit(BAD_INPUT)
