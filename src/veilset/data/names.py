"""Finding the columns that a user or a recipe names."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from veilset import limits
from veilset.errors import refuse


def plain(name: str) -> str:
    """A name without what people vary when they type it: letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def find_columns(wanted: Iterable[str], present: Sequence[str]) -> dict[str, str]:
    """Each wanted name's column in `present`. One error lists all that are missing, each with the nearest name."""
    spellings: dict[str, list[str]] = {}
    for column in present:
        spellings.setdefault(plain(column), []).append(column)
    column_of, problems = {}, []
    for name in wanted:
        matches = spellings.get(plain(name), [])
        if name in matches or len(matches) == 1:
            column_of[name] = name if name in matches else matches[0]
        elif matches:
            problems.append(f"'{name}' could be {listed(matches)}. Spell it exactly as in the header.")
        elif nearest := difflib.get_close_matches(plain(name), spellings, n=1):
            problems.append(f"There is no column '{name}'. Did you mean '{spellings[nearest[0]][0]}'?")
        else:
            problems.append(f"There is no column '{name}'. Add it, or check its spelling against the header.")
    refuse(problems)
    return column_of


def selected(frame: pl.DataFrame, wanted: Iterable[str]) -> pl.DataFrame:
    """The wanted columns, under the wanted spelling of their names."""
    column_of = find_columns(wanted, frame.columns)
    return pl.DataFrame([frame[column].alias(name) for name, column in column_of.items()])


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, with as many underscores after it as make it new."""
    return unused(f"{name}_", taken) if name in taken else name


def listed(names: Iterable[str], most: int = limits.LISTED) -> str:
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def among(wanted: Collection[str], present: Sequence[str]) -> set[str]:
    """The columns in `present` that are wanted. Names that it lacks are passed over."""
    loose = {plain(name) for name in wanted if name not in present}
    return {column for column in present if column in wanted or plain(column) in loose}


def unambiguous(wanted: Iterable[str], present: Sequence[str]) -> list[str]:
    """The wanted names that stand for exactly one column in `present`."""
    return [name for name in wanted if len(among([name], present)) == 1]


def escaped(name: str) -> str:
    """Polars takes ^name$ for a pattern. A space after it prevents that, and `plain` overlooks the space."""
    return f"{name} " if name.startswith("^") and name.endswith("$") else name


def unescaped(name: str) -> str:
    return name[:-1] if escaped(name[:-1]) == name else name
