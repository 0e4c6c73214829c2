"""Stand-ins: made-up rows that take the place of some people's own.

A stand-in is drawn cell by cell from decision trees, as synthpop makes rows (Nowok, Raab and Dibben, "synthpop: Bespoke
Creation of Synthetic Data in R", 2016). Of its person's row it reads only the cells that leave unaltered anyway.
docs/methods/stand-ins.md proves what that does to every attacker.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field

from veilset.methods.columns.release.layout import Layout, RuleIndex, rule_indexes
from veilset.methods.columns.release.mechanism import Identities, Mechanism
from veilset.methods.columns.release.relations import PERSON
from veilset.methods.columns.release.spec import Spec
from veilset.methods.columns.release.states import Arrays, column_of
from veilset.store.frozen import Frozen
from veilset.store.keyed import Key

LEAF = -1  # in place of a node's left child


def leaves_of(nodes: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """The leaf of each row, from the `partners`' states (partners, rows)."""
    left, right, partner, last_left = nodes.T
    node = np.zeros(partners.shape[1], int)
    rows = np.flatnonzero(left[node] != LEAF)
    while len(rows):
        at = node[rows]
        node[rows] = np.where(partners[partner[at], rows] <= last_left[at], left[at], right[at])
        rows = rows[left[node[rows]] != LEAF]
    return node


@dataclass(frozen=True)
class TreeSampler:
    """A channel that ignores the row's own states: each is drawn from its leaf of a tree on the step's partners.

    For step i, `trees` holds "nodes.i" (nodes, 4): left child, right child, partner, and the last state that goes left;
    "odds.i" (nodes, states), in whole numbers; and "effects.i" (states of all partners, states), which add to their
    logs. A step may also have a tilt, which learn/covariances.py explains: "tilting.i", the places in the layout of the
    columns that it reads; "loadings.i" (their states, terms); and "terms.i" (states, terms).
    """

    layout: Layout
    sizes: Mapping[str, int]
    trees: Arrays

    @cached_property
    def _rules(self) -> list[RuleIndex | None]:
        return rule_indexes(self.layout, self.sizes)

    def _summed(self, table: np.ndarray, cells: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """The sum of the rows of `table` that stand for each row's `cells` (columns, rows) in these columns."""
        starts = np.cumsum([0, *(self.sizes[name] for name in names[:-1])])
        return table.take(cells + starts[:, None], axis=0).sum(axis=0, dtype=float)

    def odds(self, i: int, released: Arrays, count: int) -> np.ndarray:
        """(states, rows) of step i, for `count` rows."""
        step, rules, trees = self.layout.turns[i], self._rules[i], self.trees
        partners = np.array([released[name] for name in step.partners] or [np.zeros(count, int)])
        logits = self._summed(trees[f"effects.{i}"], partners, step.partners)
        if f"tilting.{i}" in trees:
            columns = self.layout.columns
            names = [columns[place] for place in trees[f"tilting.{i}"].tolist()]
            loadings = self._summed(trees[f"loadings.{i}"], np.array([released[name] for name in names]), names)
            logits += loadings @ trees[f"terms.{i}"].T
        factors = np.exp(np.maximum(logits - np.max(logits, axis=1, keepdims=True), -600))  # never quite 0
        table = trees[f"odds.{i}"]
        odds = (table[leaves_of(trees[f"nodes.{i}"], partners)] * factors).T
        if rules:  # where they forbid all that a leaf holds, the whole column's odds serve
            allowed = ~rules.forbidden(rules.active(released))
            for fallback in (odds * allowed, table[0][:, None] * allowed)[::-1]:
                odds = np.where(fallback.any(axis=0), fallback, odds)
        return odds

    def draw(self, i: int, released: Arrays, uniforms: np.ndarray) -> np.ndarray:
        below = self.odds(i, released, len(uniforms)).cumsum(axis=0)
        return (below < uniforms * below[-1]).sum(axis=0)

    def run(self, states: Arrays, released: Arrays, uniforms: np.ndarray) -> None:
        for i, name in enumerate(self.layout.altered):
            released[name] = self.draw(i, released, uniforms[i])


class StandInSpec(Frozen):
    share: float = Field(default=0, ge=0, le=1)  # of the people
    shared: tuple[str, ...]  # the columns whose cells a stand-in takes from its person
    layout: Layout


@dataclass(frozen=True)
class StandIns:
    spec: StandInSpec
    trees: Arrays
    table: Spec  # the variables and relations that a row must obey

    @cached_property
    def _maker(self) -> Mechanism:
        layout = self.spec.layout
        sampler = TreeSampler(layout, self.table.sizes, self.trees)
        return Mechanism(self.table.model_copy(update={"layouts": (layout,)}), [sampler], makes_up=True)

    def made_up(self, values: Arrays, key: Key, who: Identities, as_is: Sequence[str]) -> Arrays:
        """Values in place of those that are not shared. The maker is handed blanks for them, so it cannot read them."""
        replaced = [name for name in values if name != PERSON and column_of(name) not in (*self.spec.shared, *as_is)]
        blanks = {name: np.full(len(who.rows), np.nan) for name in replaced}
        new, _ = self._maker.alter(values | blanks, key.apart("stand-ins"), who, as_is)
        return {name: new[name] for name in replaced}
