"""A column that sums up a battery of items by a rule that is no formula: their highest, or how many are "often"."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from veilset.methods.columns.release.relations import scored
from veilset.methods.columns.release.states import Arrays
from veilset.store.frozen import Frozen


def tallies(items: np.ndarray, answers: Sequence[float]) -> np.ndarray:
    """From rows by items: how many items reach each answer, how many are under it, their sum, and their mean.

    Any rule that treats the items alike is a function of the first of these. The others let a small tree express it.
    """
    reaching = [(items >= answer).sum(axis=1) for answer in answers]
    answered, total = reaching[0], np.nansum(items, axis=1)
    under = [answered - count for count in reaching[1:]]
    return np.column_stack([*reaching, *under, total, total / np.maximum(answered, 1)])


class Node(Frozen):
    """Rows go left where their tally is at most the threshold. A leaf has no children."""

    tally: int = Field(default=0, ge=0)
    threshold: float = 0
    children: tuple[int, int] | None = None
    value: float | None = None  # of a leaf
    is_known: bool = False  # whether the leaf's rows agree in the column


class Summary(Frozen):
    """`column` is what a decision tree gives for the `tallies` of its parents."""

    form: Literal["summary"] = "summary"
    column: str
    parents: tuple[str, ...] = Field(min_length=1)
    scores: dict[str, tuple[float, ...]]  # what each key counts, of a labelled parent
    answers: tuple[float, ...] = Field(min_length=1)  # that the items can have, rising
    nodes: tuple[Node, ...] = Field(min_length=1)  # each before its children

    @model_validator(mode="after")
    def _check(self) -> Self:
        for place, node in enumerate(self.nodes):
            if node.tally > 2 * len(self.answers) or not all(place < i < len(self.nodes) for i in node.children or ()):
                raise ValueError("a summary's tree is out of order")
        return self

    def _tallies(self, rows: Arrays) -> np.ndarray:
        items = [scored(rows[name], self.scores[name]) if name in self.scores else rows[name] for name in self.parents]
        return tallies(np.column_stack(items), self.answers)

    def is_touched(self, old: Arrays, new: Arrays) -> np.ndarray:
        return (self._tallies(old) != self._tallies(new)).any(axis=1)

    def follow(self, old: Arrays, new: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The column's values for the `new` items, and whether each is a possible one."""
        counts = self._tallies(new)
        values, is_known = new[self.column].copy(), np.zeros(len(counts), bool)
        pending = [(self.nodes[0], np.arange(len(counts)))]
        while pending:
            node, rows = pending.pop()
            if node.children and len(rows):
                goes_left = counts[rows, node.tally] <= node.threshold
                left, right = (self.nodes[child] for child in node.children)
                pending += [(left, rows[goes_left]), (right, rows[~goes_left])]
            elif node.is_known:
                values[rows], is_known[rows] = np.nan if node.value is None else node.value, True
        return values, is_known | ~self.is_touched(old, new)
