"""Flags from a TOML file. Those on the command line take precedence."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated

import typer

from veilset import limits
from veilset.errors import InputError, refuse


def _plain(name: str) -> str:
    """--max-attack-auc and max_attack_auc are one flag."""
    return name.lstrip("-").replace("_", "-").lower()


def _read(context: typer.Context, path: Path | None) -> None:
    if path is None:
        return
    try:
        with path.open("rb") as file:
            content = file.read(limits.CONFIG_BYTES + 1)
        if len(content) > limits.CONFIG_BYTES:
            raise InputError(f"{path} is larger than the limit of {limits.CONFIG_BYTES:,} bytes. Check the path.")
        given = tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Write lines such as sensitive = ['sex'].") from error
    flags = {_plain(flag.opts[0]): flag for flag in context.command.params if flag.name != "config"}
    values, problems = {}, []
    for key, value in given.items():
        name = _plain(key)
        flag = flags.get(name)
        if flag is None:
            hint = "".join(f" Did you mean '{near}'?" for near in get_close_matches(name, flags, n=1))
            problems.append(f"{path} sets '{key}', which is no flag of `veilset {context.info_name}`.{hint}")
            continue
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, list | dict) for item in items) or not (flag.multiple or len(items) == 1):
            problems.append(f"In {path}, '{key}' takes {'a list of plain values' if flag.multiple else 'one value'}.")
        elif items:
            values[str(flag.name)] = list(map(str, items)) if flag.multiple else str(items[0])
    refuse(problems)
    context.default_map = values


def config(
    config: Annotated[
        Path | None,
        typer.Option(help="Flags in TOML, such as a run's config.toml.", metavar="FILE", callback=_read, is_eager=True),
    ] = None,
) -> None:
    """The flag, for `with_flags`. Its work is done before any other flag is parsed."""
