"""One attempt at altering some rows: values for the drawn states, then the columns that follow, then the checks."""

from dataclasses import dataclass

import numpy as np

from veilset.methods.columns.release.blocks import Block
from veilset.methods.columns.release.cells import is_read_as_code
from veilset.methods.columns.release.panels import Monotone
from veilset.methods.columns.release.relations import PERSON, Arithmetic, Order, with_mismatches
from veilset.methods.columns.release.spec import Relation, Spec
from veilset.methods.columns.release.states import Arrays, column_of, differs


@dataclass(frozen=True)
class Breach:
    columns: tuple[str, ...]  # of the rule. The first that may be altered is left blank if no draw will do
    rows: np.ndarray
    needs_new_states: bool  # other values of the same states would not mend it


class Draft:
    """`new` starts as the variables of the `old` rows, and ends as their released columns.

    `moved` marks where it replaces a cell. `fixed` columns stay, `made_up` ones are replaced in every row, and `blanks`
    marks cells to leave empty. The methods are called in the order in which they stand.
    """

    def __init__(self, spec: Spec, old: Arrays, fixed: set[str], made_up: set[str], blanks: Arrays) -> None:
        self.spec, self.old, self.fixed, self.made_up, self.blanks = spec, old, fixed, made_up, blanks
        self.new, self.moved = spec.confined(old)
        self.states = {name: variable.states(self.new[name]) for name, variable in spec.variables.items()}
        self.breaches: list[Breach] = []

    def note(self, columns: tuple[str, ...], rows: np.ndarray, *, needs_new_states: bool = False) -> None:
        if rows.any():
            self.breaches.append(Breach(columns, rows, needs_new_states))

    def draw_values(self, name: str, states: np.ndarray, uniforms: np.ndarray) -> None:
        """A cell gets a new value where its state has changed, or is one whose exact values leak."""
        variable = self.spec.variables[name]
        is_drawn = (states != self.states[name]) | np.isin(states, variable.redrawn) | (name in self.made_up)
        self.new[name] = self.new[name].copy()
        self.new[name][is_drawn] = variable.draw(states[is_drawn], uniforms[is_drawn])
        self.moved[name] = self.moved[name] | is_drawn

    def settle_columns(self) -> None:
        """Joins the parts of columns, puts the fixed ones back, and finishes those that follow no other."""
        spec = self.spec
        wholes = with_mismatches(self.old, spec.relations) if spec.parts else {}
        for parts in spec.parts:
            moved = np.logical_or.reduce([self.moved[name] for name in parts.names])
            self.new[parts.column] = np.where(moved, parts.join(self.new), wholes[parts.column])
            self.moved[parts.column] = moved
        for name, values in self.old.items():
            if column_of(name) in self.fixed:
                self.new[name], self.moved[name] = values, np.zeros(len(values), bool)
        derived = {PERSON, *spec.followers, *(relation.column for relation in spec.relations)}
        clocks = {rule.along for rule in spec.monotones}
        for name in sorted(self.old.keys() - derived, key=lambda name: name not in clocks):
            self._finish(name)

    def _finish(self, name: str, parents: tuple[str, ...] = ()) -> None:
        """Makes a column's new values the ones that are released, before any other column follows from them."""
        if column_of(name) in self.fixed:
            return
        variable, values, moved = self.spec.variables[name], self.new[name], self.moved[name]
        if self.spec.format > 3 and moved.any():
            values = np.where(moved, variable.as_stored(values), values)
            self.note((name,), moved & is_read_as_code(values, variable))
        for rule in self.spec.monotones:
            # Values can change rows only if they follow nothing in their row but its time.
            if rule.column == name and set(parents) <= {rule.along} and PERSON in self.old:
                person = self.old[PERSON]
                is_altered = np.isin(person, person[moved | self.moved[rule.along]])
                in_order = np.where(is_altered, rule.rearranged(self.new | {name: values}), values)
                values, moved = in_order, moved | differs(in_order, values)
        if name in self.blanks:
            values, moved = np.where(self.blanks[name], np.nan, values), moved | self.blanks[name]
        self.new[name], self.moved[name] = values, moved

    def follow(self, relation: Relation, *, is_lenient: bool) -> None:
        """Works a column out anew in the rows in which it, or what it follows from, was altered."""
        name, old, new = relation.column, self.old, self.new
        if name in self.fixed:
            return
        values, is_possible = relation.follow(old, new)
        is_drawn = self.moved[name] | (name in self.made_up)
        if isinstance(relation, Arithmetic):
            is_drawn = is_drawn | self.moved.get(relation.spare, False)
            if is_lenient:
                is_possible = is_possible | relation.is_plausible(values)
        is_touched = is_drawn | relation.is_touched(old, new)
        self.note((name,), is_touched & ~is_possible & ~self.blanks.get(name, np.False_))
        new[name] = np.where(is_touched, values, old[name])
        # A category that was drawn or pooled is written anew even where it is the same, as its spelling may not be.
        is_respelled = is_drawn & (self.spec.variables[name].is_category or name in self.made_up)
        self.moved[name] = differs(new[name], old[name]) | is_respelled
        self._finish(name, relation.parents)

    def fill(self, block: Block, uniforms: np.ndarray) -> None:
        """Gives a block's members the cells of the new unit. Multiples also follow a new anchor."""
        has_moved = differs(self.new[block.unit], self.old[block.unit]) | (block.unit in self.made_up)
        is_rescaled = has_moved | block.always_drawn
        if block.anchor:
            is_rescaled = is_rescaled | self.moved[block.anchor]
        for name, values in block.cells(self.new, self.old, uniforms).items():
            if name not in self.fixed:
                is_new = has_moved if name in block.labels else is_rescaled
                self.new[name] = np.where(is_new, values, self.new[name])
                self.moved[name] = self.moved[name] | is_new
                self._finish(name)
            elif name in block.labels:  # a kept stratum, which the new cluster must lie in
                self.note((block.unit,), has_moved & differs(values, self.old[name]), needs_new_states=True)

    def check_orders(self) -> None:
        """Within a row, and over a person's rows. Rows that came with a breach may keep it."""
        orders: list[Order | Monotone] = [*self.spec.orders, *(self.spec.monotones if PERSON in self.old else ())]
        for order in orders:
            self.note(order.columns, order.broken(self.new) & ~order.broken(self.old))

    def check_keys(self, precedence: np.ndarray) -> None:
        """Of two equal rows, the one that gives way is one that has changed, and then that of higher `precedence`."""
        for unique in self.spec.uniques:
            has_changed = np.logical_or.reduce([differs(self.new[name], self.old[name]) for name in unique.columns])
            is_repeat = unique.repeated(self.new, np.where(has_changed, precedence, -1))
            self.note(unique.columns, is_repeat & has_changed, needs_new_states=True)
