"""The steps by which a table's structure is found. `structure.find_structure` takes them in order."""

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.dataset import Dataset
from veilset.data.types.kinds import Kind
from veilset.methods.columns.learn import variables as cutting
from veilset.methods.columns.learn.arithmetic import Formulas, completed, find_centre
from veilset.methods.columns.learn.blocks import find_blocks, with_unit_states
from veilset.methods.columns.learn.lines import find_lines
from veilset.methods.columns.learn.people import People
from veilset.methods.columns.learn.recodes import find_recodes
from veilset.methods.columns.learn.rounding import ends_of, periods_of, precision_of, steps_of
from veilset.methods.columns.learn.spelling import describe, scores_of
from veilset.methods.columns.learn.summaries import find_summaries
from veilset.methods.columns.learn.support import TYPING_ERRORS, find_orders
from veilset.methods.columns.learn.ties import MOST_PARTNERS, closest
from veilset.methods.columns.release.blocks import Block
from veilset.methods.columns.release.cells import TEXT, as_floats
from veilset.methods.columns.release.clock import ZONE, Clock, digits_as_dates, zone_of
from veilset.methods.columns.release.panels import Monotone, Unique
from veilset.methods.columns.release.relations import PERSON, Arithmetic, Line, Order, Parts, Recode, with_mismatches
from veilset.methods.columns.release.spec import Relation
from veilset.methods.columns.release.states import Arrays, Variable, column_of
from veilset.methods.columns.release.summaries import Summary

TELLS = 2.5  # the z-score from which a column that could be a wave is taken to tell the groups, and may be altered


def _has_zone(given: pl.Series) -> bool:
    if given.dtype in TEXT:
        return given.cast(pl.String).str.contains(ZONE).any()
    return bool(getattr(given.dtype, "time_zone", None))


def _are_dates(numbers: pl.Series) -> bool:
    """But for one code, such as 99999999."""
    distinct = numbers.drop_nulls().unique()
    others = (digits_as_dates(distinct).is_null() | (distinct % 1 != 0)).sum()
    return len(distinct) >= limits.FEWEST_SHARING and others <= 1 + TYPING_ERRORS * len(distinct)


class _Relations:
    """Takes relations in, so that a column follows once at most and never from itself."""

    def __init__(self, values: Arrays, fixed: Sequence[str], people: People) -> None:
        self.names, self.fixed = set(values), fixed
        self.by_column: dict[str, Relation] = {}
        self.constant = {name for name in values if people.is_constant(values[name])}

    def excluded(self, name: str) -> set[str]:
        """The columns that it must not follow. What is constant within a person follows nothing that is not."""
        if name in self.by_column or column_of(name) in self.fixed:
            return self.names
        return self._descendants(name) | (self.names - self.constant if name in self.constant else set())

    def _descendants(self, name: str) -> set[str]:
        children = (child for child, relation in self.by_column.items() if name in relation.parents)
        return {name}.union(*map(self._descendants, children))

    def add(self, relations: Iterable[Relation | None]) -> None:
        for relation in filter(None, relations):
            name = relation.column
            is_total = isinstance(relation, Arithmetic) and relation.spans_rows
            is_free = name not in (*self.by_column, *self.fixed)
            excluded = self._descendants(name) if is_total and is_free else self.excluded(name)
            if not excluded.intersection(relation.parents):
                self.by_column[name] = relation

    def in_order(self) -> tuple[Relation, ...]:
        parents = {name: relation.parents for name, relation in self.by_column.items()}
        return tuple(self.by_column[name] for name in TopologicalSorter(parents).static_order() if name in parents)


class Finder:
    """The table while its structure is found. Each step changes `variables`, `values` and `steps`."""

    def __init__(self, data: Dataset, names: Sequence[str], groups: np.ndarray) -> None:
        self.data, self.groups, self.person, self.people = data, groups, data.split.person, People(data.split.person)
        self.design = (*data.roles.cluster, *data.roles.stratum)
        kinds = {name: data.kinds[name] for name in names}
        free = [name for name in names if name not in (*data.roles.keep, *self.design)]
        self.clock = Clock(
            zoned=tuple(name for name in free if kinds[name] == "date" and _has_zone(data.frame[name])),
            digits=tuple(name for name in free if kinds[name] == "number" and _are_dates(data.typed[name])),
        )
        self.given, typed = self.clock.local(data.frame, data.typed)
        kinds |= dict.fromkeys(self.clock.digits, "date")
        kinds |= dict.fromkeys(map(zone_of, self.clock.zoned), "category")
        self.variables = {name: self._variable(name, kind, typed[name]) for name, kind in kinds.items()}
        self.values = {name: as_floats(typed[name], variable) for name, variable in self.variables.items()}
        self.dates = [name for name, kind in kinds.items() if kind == "date"]
        numbers = [name for name, variable in self.variables.items() if not variable.is_category]
        self.steps = {name: steps_of(self.values[name], name in self.dates) for name in numbers}  # the finest first
        self.step = {name: float(steps[0]) for name, steps in self.steps.items()}
        for name in self.step.keys() - self.dates:
            self._update(name, precision=precision_of(self.values[name], self.step[name]))
        self.members: Arrays = {}  # the values of the blocks' members, which no later step sees

    def _variable(self, name: str, kind: Kind, typed: pl.Series) -> Variable:
        """A category with its states, or a number without them."""
        data, is_as_read = self.data, kind == self.data.kinds.get(name)
        declared = data.dictionary.columns.get(name) if is_as_read else None
        date_spelling = data.spellings.get(name, "") if is_as_read else ""
        is_design = name in self.design and 2 * typed.n_unique() <= self.people.person.max()
        fewest = 1 if is_design else limits.FEWEST_SHARING  # a sampling unit's name is no answer of anybody's
        variable = describe(kind, self.given[name], typed, self.person, declared, date_spelling, fewest)
        if not variable.is_category:
            return variable
        variable, ends = cutting.by_similar_groups(variable, as_floats(typed, variable), self.groups)
        variable = cutting.with_category_states(variable, as_floats(typed, variable), ends)
        return variable if name in data.kinds else variable.model_copy(update={"pooled": None})

    def _update(self, name: str, **fields: object) -> None:
        self.variables[name] = self.variables[name].model_copy(update=fields)

    def _varying_numbers(self) -> Arrays:
        numbers = {name: self.values[name] for name in self.steps}
        return {name: values for name, values in numbers.items() if len(np.unique(values[np.isfinite(values)])) > 1}

    def _rough_states(self) -> Arrays:
        return {
            name: self.variables[name].states(values) if name not in self.steps else cutting.rough_states(values)
            for name, values in self.values.items()
        }

    def blocks(self) -> tuple[Block, ...]:
        """Each block's unit takes the place of its members."""
        kept, blocks = self.data.roles.keep, []
        plain = {name: step for name, step in self.step.items() if name not in self.dates}
        found = find_blocks(self.values, plain, self.data.roles, self.person, self.groups)
        members = [name for block in found for name in block.members if name not in kept]
        others = {name: variable for name, variable in self.variables.items() if name not in members}
        for unordered in found:
            block, self.variables[unordered.unit] = with_unit_states(unordered, self.values, others, kept)
            self.values[block.unit] = block.units(self.values)
            blocks.append(block)
        for name in members:
            self.members[name] = self.values.pop(name)
            if self.steps.pop(name, None) is not None:
                self.variables[name] = cutting.with_one_state(self.variables[name], self.members[name])
        return tuple(blocks)

    def is_wave(self, name: str) -> bool:
        """For a key of a person's rows: whether it stays as it is. A course, or whatever tells the groups, does not."""
        if not (name in self.steps or self.people.is_dense(self.values[name])):
            return False
        return self.people.separation(cutting.rough_states(self.values[name]), self.groups) < TELLS

    def relations(self, fixed: Sequence[str], clocks: Sequence[str]) -> tuple[Relation, ...]:
        """From the most exact kind to the least, since a column can follow only once."""
        values, numbers = self.values, self._varying_numbers()
        relations = _Relations(values, fixed, self.people)
        recodes = find_recodes(values, self.variables, self.person, relations.excluded)
        scores = self._scores([recode.column for recode in recodes])
        formulas = Formulas(numbers | {name: values[name] for name in scores}, self.step, self.dates, scores)
        ranked = formulas.ranked(relations.excluded)
        # A bill can happen to tell its price and its quantity. They are no recodes of it.
        relations.add(formulas.still_free(filter(formulas.is_evident, ranked), relations.excluded))
        relations.add(recodes)
        relations.add(self.people.relations(numbers, self.step, clocks))
        relations.add(formulas.still_free(filter(formulas.is_exact, ranked), relations.excluded))
        ties = closest(self._rough_states())
        relations.add(find_summaries(values, self.variables, scores, ties, self.person, relations.excluded))
        relations.add(find_lines(formulas, self.variables))
        relations.add(formulas.still_free(ranked, relations.excluded))
        for name in numbers:
            parents = [other for other in ties[name][:4] if other not in relations.excluded(name)]
            relations.add([find_centre(name, parents, values, self.step[name])])
        rows = values | {PERSON: self.person}
        return tuple(
            completed(relation, rows) if isinstance(relation, Arithmetic) else relation
            for relation in relations.in_order()
        )

    def _scores(self, followers: Iterable[str]) -> dict[str, tuple[float, ...]]:
        """For the labelled items that a scale could be made of."""
        names = [name for name in self.values if name in self.data.kinds and name not in (*self.steps, *followers)]
        declared = self.data.dictionary.columns
        scores = {name: scores_of(self.variables[name], self.given[name], declared.get(name)) for name in names}
        return {name: of_keys for name, of_keys in scores.items() if of_keys and len(of_keys) > 1}

    def orders(self) -> tuple[Order, ...]:
        numbers = self._varying_numbers()
        dates = {name: numbers.pop(name) for name in self.dates if name in numbers}
        return (*find_orders(numbers), *find_orders(dates))

    def uniques(self, keys: Sequence[str], settled: set[str]) -> tuple[Unique, ...]:
        """`settled` are the columns that are never altered, or that follow from others."""
        if keys:
            return tuple(Unique(columns=(name,)) for name in keys if name not in settled)
        joint = self.people.joint_key(self.values)
        return (joint,) if joint else ()

    def monotones(self, clocks: Sequence[str], settled: set[str]) -> tuple[Monotone, ...]:
        along = next((name for name in clocks if not self.people.is_constant(self.values[name])), None)
        if along is None or not len(self.people.later):
            return ()
        ordered = [name for name in self.values if self.variables[name].ordered or len(self.variables[name].keys) == 2]
        names = [name for name in dict.fromkeys([*self.steps, *ordered]) if name != along and name not in settled]
        return tuple(self.people.monotones(self.values, along, names))

    def take_mismatches(self, relations: Sequence[Relation]) -> None:
        """Each column that is worked out from others gives way to its mismatch."""
        self.values = with_mismatches(self.values | {PERSON: self.person}, relations)
        del self.values[PERSON]
        for relation in relations:
            name = relation.column
            if isinstance(relation, Line):
                self._update(name, has_line=True)
            elif isinstance(relation, Arithmetic):
                if relation.has_spare:
                    self.variables[relation.spare] = self.variables[name].model_copy()
                    self.steps[relation.spare] = self.steps[name]
                self._update(name, calendar="any")
                if relation.form == "product":
                    self.steps[name] = np.zeros(1)

    def cut_numbers(self, relations: Sequence[Relation]) -> tuple[tuple[Parts, ...], dict[str, list[str]]]:
        """Gives each number its states, once it is split into any parts. Returns the parts, and the ties."""
        derived = {relation.column: relation for relation in relations}
        all_parts, listed = [], set()
        for name, values in self._varying_numbers().items():
            variable, is_date = self.variables[name], self.variables[name].kind == "date"
            if variable.calendar == "months" or name not in self.step:
                continue
            periods, lattice = periods_of(values, self.steps[name][0], is_date), variable.precision.lattice
            unit = lattice.unit if lattice else self.step[name]
            if not is_date and name not in derived and cutting.is_from_list(values, unit, *periods):
                listed.add(name)
            elif periods and not isinstance(derived.get(name), Recode | Summary):
                low, high = ends_of(np.sort(values[np.isfinite(values)]))
                all_parts.append(Parts(column=name, periods=periods, step=self.step[name], low=low, high=high))
                for part, part_values in all_parts[-1].split(values).items():
                    self.variables.setdefault(part, Variable(kind="number"))
                    self.values[part], self.steps[part] = part_values, steps_of(part_values, is_date)
        states = self._rough_states()
        ties = closest(states)
        for name, steps in self.steps.items():
            others = [*(states[other] for other in ties[name][: MOST_PARTNERS // 2]), self.groups.argmax(axis=1)]
            self.variables[name] = cutting.with_number_states(
                self.variables[name], self.values[name], self.person, steps, others, is_listed=name in listed
            )
        return tuple(all_parts), ties | {name: [] for name in self.members}
