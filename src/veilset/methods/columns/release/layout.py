"""The order in which a row's cells are drawn, and which states the earlier cells rule out."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from veilset.methods.columns.release.states import Arrays
from veilset.store.frozen import Frozen


class Rule(Frozen):
    """Where each column of `when` is in one of its listed states, the column that is drawn is `never` in these."""

    when: dict[str, tuple[int, ...]]
    never: tuple[int, ...]


class Step(Frozen):
    """One autoregressive step: `column` is drawn given the cells before it."""

    column: str
    partners: tuple[str, ...]  # the earlier columns on which it depends most
    rules: tuple[Rule, ...]


class Layout(Frozen):
    """Which columns a channel reads and alters. Its embeddings have a row for each of their states, in this order."""

    context: tuple[str, ...]  # released before the first step
    turns: tuple[Step, ...] = Field(min_length=1)  # the steps, under their stored name
    groups: tuple[int, ...] = ()  # how many each sensitive column has
    known: tuple[str, ...] = ()  # the columns whose true cells a recipient could look up

    @property
    def altered(self) -> tuple[str, ...]:
        return tuple(step.column for step in self.turns)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.context + self.altered


def _bitsets(sets: Sequence[Sequence[int] | None], size: int) -> np.ndarray:
    """(words, states): for each state, one bit for each of the `sets` that holds it. None holds every state."""
    table = np.zeros((size, -(-len(sets) // 64) * 64), bool)
    for bit, states in enumerate(sets):
        table[slice(None) if states is None else list(states), bit] = True
    return np.packbits(table, axis=1).view(np.uint64).T.copy()


class RuleIndex:
    """The rules of one step as bits, so that a row is checked against 64 of them at once. It needs one at least."""

    def __init__(self, step: Step, sizes: Mapping[str, int]) -> None:
        conditions = {name for rule in step.rules for name in rule.when}
        self._met = {name: _bitsets([rule.when.get(name) for rule in step.rules], sizes[name]) for name in conditions}
        self._forbids = _bitsets([rule.never for rule in step.rules], sizes[step.column])

    def active(self, cells: Arrays) -> np.ndarray:
        """(words, rows): the rules whose conditions each row meets."""
        return np.bitwise_and.reduce([bits.take(cells[name], axis=1) for name, bits in self._met.items()])

    def forbidden(self, active: np.ndarray) -> np.ndarray:
        """(states, rows): the states that the `active` rules rule out."""
        by_word = [forbids[:, None] & word != 0 for forbids, word in zip(self._forbids, active, strict=True)]
        return np.logical_or.reduce(by_word)

    def breaks(self, active: np.ndarray, states: np.ndarray) -> np.ndarray:
        """(rows,): whether each row's own state is ruled out."""
        return (active & self._forbids.take(states, axis=1)).any(axis=0)


def rule_indexes(layout: Layout, sizes: Mapping[str, int]) -> list[RuleIndex | None]:
    """For each step, in their order. None for a step without rules."""
    return [RuleIndex(step, sizes) if step.rules else None for step in layout.turns]
