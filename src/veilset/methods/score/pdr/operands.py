"""The fitting rows as the numbers that formulas are built from and scored on."""

from functools import cached_property

import numpy as np

from veilset.data.dataset import Dataset
from veilset.methods.score.learn.additive import outcomes_of
from veilset.methods.score.pdr import fitted
from veilset.methods.score.release.formula import Formula


class Operands:
    """Of the first `count` fitting rows, which are a sample since their order is random."""

    def __init__(self, data: Dataset, count: int) -> None:
        self.data, rows = data, data.split.fit[:count]
        self.only_inside = [name for name in data.roles.sensitive if name in data.kinds]  # never released bare
        self.inputs = data.typed[[*sorted(data.inputs), *self.only_inside]][rows]
        self.person = data.split.person[rows]
        self.kept = [name for name in data.roles.keep if name in data.inputs]
        self.targets = [label.take(rows) for label in data.targets]
        self.sensitive = [label.take(rows) for label in data.sensitive]
        self.outcomes = [outcome.take(rows) for label in data.targets for outcome in outcomes_of(label)]
        # The same labels as centred matrices, (rows, columns), for least squares
        self.target = np.hstack([label.standardised() for label in self.targets])
        self.private = np.hstack([label.standardised() for label in self.sensitive])

    @cached_property
    def numbers(self) -> dict[str, Formula]:
        """Each input as a number. A sensitive category is numbered by itself, as the target may not tell its groups."""
        goal = {name: self.private if name in self.only_inside else self.target for name in self.inputs.columns}
        return {column.name: fitted.as_number(column, goal[column.name][:, 0], self.person) for column in self.inputs}

    @cached_property
    def proxies(self) -> dict[str, Formula]:
        """Each input as a number that keeps what it tells of the attribute: a category is numbered by that."""
        return {column.name: fitted.as_number(column, self.private[:, 0], self.person) for column in self.inputs}
