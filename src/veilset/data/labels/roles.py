"""The part that each column plays."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import combinations
from typing import TypeAlias

import polars as pl

from veilset import limits
from veilset.data.names import find_columns, plain
from veilset.data.types.kinds import Kind
from veilset.errors import refuse

Names: TypeAlias = str | Iterable[str] | None

CONSTANT = "constant or empty"
SINGLE = ("weight", "stratum", "cluster")
GO_WITH_ANY = ("quasi", "stratum", "cluster")
MAY_ALSO_BE = {
    "ignore": ("target",),
    "group": ("id", "keep", "ignore"),
    "known": ("target", "id", "keep", "group"),
    "weight": ("keep", "ignore", "known"),
}


def as_names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(() if names is None else names))


@dataclass(frozen=True)
class Roles:
    """Each field is called like its flag."""

    target: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    known: tuple[str, ...] = ()
    weight: tuple[str, ...] = ()  # one at most
    quasi: tuple[str, ...] = ()  # it changes nothing about a column, so it goes with any other role
    stratum: tuple[str, ...] = ()  # of a survey's design. Like `quasi`, this and the next go with any other role
    cluster: tuple[str, ...] = ()

    @staticmethod
    def of(*names: Names) -> "Roles":
        """In the order of the fields."""
        return Roles(*map(as_names, names))

    def over(self, other: "Roles") -> "Roles":
        """With those of `other` for each role that has no column here."""
        return Roles(**{role: names or getattr(other, role) for role, names in vars(self).items()})

    @property
    def labels(self) -> tuple[str, ...]:
        return self.target + self.sensitive

    @property
    def named(self) -> tuple[str, ...]:
        return as_names(self.labels + self.id + self.keep + self.ignore + self.group + self.known + self.weight)

    def resolve(self, columns: Sequence[str]) -> "Roles":
        """The same roles under the table's own spelling of each name."""
        spelled = find_columns(as_names(self.named + self.quasi + self.stratum + self.cluster), columns)
        roles = {role.name: as_names(spelled[name] for name in getattr(self, role.name)) for role in fields(self)}
        problems = [] if self.sensitive else ["Name the attribute that must stay private with --sensitive."]
        problems += [f"--{role} takes one column." for role in SINGLE if len(roles[role]) > 1]
        for first, second in combinations(roles, 2):
            if second not in GO_WITH_ANY and first not in MAY_ALSO_BE.get(second, ()):
                problems += [
                    f"Column '{name}' is given as both --{first} and --{second}. It can be only one of them."
                    for name in roles[first]
                    if name in roles[second]
                ]
        refuse(problems)
        return Roles(**roles)


def why_unusable(column: pl.Series, kind: Kind) -> str | None:
    """Why a typed column should be no input to a formula, if there is a reason."""
    values = column.drop_nulls()
    distinct = values.n_unique()
    if column.n_unique() <= 1:
        return CONSTANT
    if kind == "category":
        common = values.unique_counts()
        shared = common.filter(common >= limits.FEWEST_SHARING).sum() / len(values)
        if distinct > len(values) / 2 and shared < 0.5:
            return "free text" if values.str.contains(r"\S \S+ \S").sum() > len(values) / 2 else "ID-like"
        if distinct > limits.FEWEST_SHARING and not shared:
            return f"without a category that {limits.FEWEST_SHARING} rows share"
    if kind == "number" and distinct > 0.95 * len(values) and distinct > 20 and (values == values.round()).all():
        ordered = values.sort()
        counts_rows = ordered[-1] - ordered[0] < 3 * len(values)
        words = plain(column.name).split()
        if counts_rows or values.is_sorted() or {"id", "key", "ssn", "phone", "index"} & set(words):
            return "ID-like"
    return None
