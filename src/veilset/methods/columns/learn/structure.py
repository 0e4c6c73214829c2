"""What a release must preserve: each column's values and rounding, and the relations between columns.

docs/methods/structure.md describes each step of `find_structure`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import sparse

from veilset import limits
from veilset.data.dataset import Dataset
from veilset.methods.columns.learn.finder import Finder
from veilset.methods.columns.release.clock import Clock
from veilset.methods.columns.release.relations import Recode
from veilset.methods.columns.release.spec import Spec
from veilset.methods.columns.release.states import Arrays, Variable, column_of
from veilset.methods.columns.release.summaries import Summary


@dataclass(frozen=True)
class Structure:
    spec: Spec  # without a channel
    clock: Clock
    given: pl.DataFrame  # the cells as they are spelled
    values: Arrays  # of each variable: mismatches stand in for sums and products, and parts for whole dates
    ties: dict[str, list[str]]  # for each variable, the others from the most closely tied
    fixed: list[str]  # columns that no channel alters

    @property
    def variables(self) -> dict[str, Variable]:
        return self.spec.variables

    @cached_property
    def states(self) -> Arrays:
        return {name: variable.states(self.values[name]) for name, variable in self.variables.items()}

    @cached_property
    def counts(self) -> Arrays:
        return {name: np.bincount(self.states[name], minlength=self.variables[name].size) for name in self.variables}

    @cached_property
    def shares(self) -> Arrays:
        return {name: counts / counts.sum() for name, counts in self.counts.items()}

    @cached_property
    def drawable(self) -> Arrays:
        """Which states a cell may move into."""
        drawable = {}
        for name, variable in self.variables.items():
            states = np.arange(variable.size)
            is_common_gap = (states >= variable.present_states) & (self.counts[name] >= limits.FEWEST_IN_BIN)
            drawable[name] = is_common_gap | np.isin(states, [piece.state for piece in variable.pieces])
        return drawable

    @cached_property
    def independent(self) -> list[str]:
        """The variables that vary, and whose values do not simply follow from others'."""
        followers = self.spec.followers
        return [name for name in self.variables if name not in followers and self.shares[name].max() < 1]

    @cached_property
    def alterable(self) -> list[str]:
        return [name for name in self.independent if column_of(name) not in self.fixed and self.drawable[name].any()]

    def one_hot(self, states: Arrays) -> sparse.csr_array:
        """Rows by the states of all these variables."""
        ends = np.cumsum([0, *(self.variables[name].size for name in states)], dtype=np.int32)
        places = np.column_stack(list(states.values())).astype(np.int32) + ends[:-1]
        starts = np.arange(0, places.size + 1, len(states), dtype=np.int32)
        return sparse.csr_array((np.ones(places.size, np.float32), places.ravel(), starts), (len(places), ends[-1]))

    def recodes_of(self, name: str) -> list[str]:
        recodes = (relation for relation in self.spec.relations if isinstance(relation, Recode))
        return [recode.column for recode in recodes if recode.parents == (name,)]

    def is_ordered(self, name: str) -> bool:
        """Whether neighbouring states hold near values. Those of missing and pooled cells are near nothing."""
        return not self.variables[name].is_category or self.variables[name].ordered

    def is_nominal(self, name: str) -> bool:
        """Whether a model must tell each state from its neighbours: of a category, or of a number that codes one.

        An area's population density is such a number. Its order says what is near, and little of who lives there.
        """
        filled = np.count_nonzero(self.counts[name])
        labels = (recode for recode in self.recodes_of(name) if not self.is_ordered(recode))
        return not self.is_ordered(name) or any(np.count_nonzero(self.counts[label]) >= filled for label in labels)


def find_structure(data: Dataset, names: Sequence[str], groups: np.ndarray) -> Structure:
    """The rows must be in random order. `groups` has a column of ones and zeros for each sensitive group."""
    finder = Finder(data, names, groups)
    people, blocks = finder.people, finder.blocks()
    keys = people.keys(finder.values)
    waves = [*people.counters(finder.values), *filter(finder.is_wave, keys[:1])]
    fixed = [*data.roles.keep, *waves]
    clocks = list(dict.fromkeys([*keys[:1], *(name for name in finder.dates if name in finder.values)]))
    relations = finder.relations(fixed, clocks)
    looked_up = {relation.column for relation in relations if isinstance(relation, Recode | Summary)}
    orders = finder.orders()
    uniques = finder.uniques(keys, {*fixed, *(relation.column for relation in relations)})
    monotones = finder.monotones(clocks, {*fixed, *looked_up})
    finder.take_mismatches(relations)
    # A column that follows its clock exactly, as an age does, cannot fall.
    monotones = tuple(rule for rule in monotones if not people.is_constant(finder.values[rule.column]))
    parts, ties = finder.cut_numbers(relations)
    spec = Spec(
        format=4,
        variables=finder.variables,
        relations=relations,
        orders=orders,
        parts=parts,
        blocks=blocks,
        uniques=uniques,
        monotones=monotones,
        kept=data.roles.keep,
        waves=tuple(waves),
        per_person=tuple(name for name, values in finder.values.items() if people.is_constant(values)),
        persistent=tuple(name for name, values in finder.values.items() if people.is_persistent(values)),
    )
    return Structure(spec, finder.clock, finder.given, finder.values | finder.members, ties, fixed)
