"""Altering rows: states from the channels, values from the states, then the columns that follow from others.

A drawn row can still break a rule, as when a total leaves its range or a student gets a course twice. Such a row is
drawn again. docs/methods/structure.md says what the rules are, and what happens to a row whose draws all fail.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from joblib import cpu_count
from pydantic import Field, model_validator
from threadpoolctl import threadpool_limits

from veilset.methods.columns.release.blocks import Block
from veilset.methods.columns.release.cells import is_read_as_code
from veilset.methods.columns.release.layout import Layout
from veilset.methods.columns.release.panels import Monotone, Unique
from veilset.methods.columns.release.relations import PERSON, Arithmetic, Line, Order, Parts, Recode, with_mismatches
from veilset.methods.columns.release.states import Arrays, Variable, column_of, differs
from veilset.methods.columns.release.summaries import Summary
from veilset.store.frozen import Frozen
from veilset.store.keyed import Key

SAME_STATES = 6  # a row's first attempts keep its states and draw only new values, which disturbs its tables least
ATTEMPTS = 48  # a draw that holds one time in six then fails them all in one row of 2,000
STRICT_ATTEMPTS = 12  # after these, a value just outside the fitted range will do. In format 3, the last of them stands
BLANKING_ROUNDS = 3  # after the attempts: a cell that is left blank can break the rule of a column that follows it
MOST_WORKERS = 4  # hashing holds the interpreter, so more would wait
ROWS_AT_ONCE = 2048  # so that the costs of all states stay in the processor's cache

Relation: TypeAlias = Recode | Summary | Arithmetic | Line


@dataclass(frozen=True)
class Identities:
    rows: list[bytes]
    people: list[bytes]  # empty where each person has one row

    def take(self, places: np.ndarray) -> "Identities":
        wanted = places.tolist()
        return Identities([self.rows[i] for i in wanted], [self.people[i] for i in wanted] if self.people else [])


def until_all_hold(try_rows: Callable[[np.ndarray, int], np.ndarray], rounds: int, person: np.ndarray) -> None:
    """Calls `try_rows(rows, round)` on a few rows at a time, and again on the people whose rows it marks as failed."""

    def still_pending(rows: np.ndarray, number: int) -> np.ndarray:
        failed = try_rows(rows, number)
        return rows[np.isin(person[rows], person[rows[failed]])]

    pending = np.argsort(person, kind="stable")
    # Not `parallel.each`, whose import of scikit-learn would slow the start of every `apply`.
    with threadpool_limits(1), ThreadPoolExecutor(min(cpu_count(), MOST_WORKERS)) as pool:
        for number in range(rounds):
            if not len(pending):
                break
            starts = np.unique(np.searchsorted(person[pending], person[pending[::ROWS_AT_ONCE]]))
            parts = np.split(pending, starts[1:])
            pending = np.concatenate(list(pool.map(still_pending, parts, [number] * len(parts))))


class Spec(Frozen):
    """The variables of a table, the rules among them, and which of them the channels alter."""

    format: Literal[3, 4] = 3
    variables: dict[str, Variable]
    relations: tuple[Annotated[Relation, Field(discriminator="form")], ...] = ()  # each after its parents'
    orders: tuple[Order, ...] = ()
    parts: tuple[Parts, ...] = ()
    blocks: tuple[Block, ...] = ()
    uniques: tuple[Unique, ...] = ()
    monotones: tuple[Monotone, ...] = ()
    layouts: tuple[Layout, ...] = ()
    kept: tuple[str, ...] = ()  # columns that leave exactly as they came
    waves: tuple[str, ...] = ()  # columns that number or count a person's rows, and are never drawn
    per_person: tuple[str, ...] = ()  # variables that do not vary within a person
    persistent: tuple[str, ...] = ()  # those in which a person's rows are alike, and which they draw alike

    @model_validator(mode="after")
    def _check(self) -> Self:
        used = {name for rule in (*self.uniques, *self.monotones) for name in rule.columns}
        used |= {name for block in self.blocks for name in (block.unit, block.anchor, *block.members) if name}
        used |= {rule.spare for rule in self.relations if isinstance(rule, Arithmetic) and rule.has_spare}
        if not used <= set(self.variables):
            raise ValueError("a rule names a column that is not among the variables")
        return self

    @property
    def followers(self) -> set[str]:
        """The columns that have no states of their own to alter: recodes, summaries, and the members of blocks."""
        looked_up = {relation.column for relation in self.relations if isinstance(relation, Recode | Summary)}
        return looked_up | {name for block in self.blocks for name in block.members}

    @property
    def spans_rows(self) -> bool:
        """Whether a rule can only be kept where all of a person's rows are altered together."""
        has_total = any(isinstance(relation, Arithmetic) and relation.spans_rows for relation in self.relations)
        scopes = [self.scope(order.columns) for order in self.orders if self.format > 3]
        return has_total or bool(self.uniques or self.monotones) or "both" in scopes

    def sources(self, columns: Iterable[str]) -> set[str]:
        """These columns, and all that they follow from."""
        names = set(columns)
        for relation in reversed(self.relations):
            if relation.column in names:
                names.update(relation.parents)
        return names

    def scope(self, columns: Iterable[str]) -> Literal["row", "person", "both"]:
        """Whose draws decide these columns: a row's, its person's, or both."""
        is_constant = {name in self.per_person for name in self.sources(columns)}
        return "both" if len(is_constant) == 2 else "person" if True in is_constant else "row"


@dataclass(frozen=True)
class _Attempts:
    """How far each row has got."""

    of_row: np.ndarray  # which of its own draws it uses
    of_person: np.ndarray  # and which of its person's
    blanks: Arrays  # for a column, the rows in which no draw would do

    def take(self, rows: np.ndarray) -> "_Attempts":
        blanks = {name: is_blank[rows] for name, is_blank in self.blanks.items()}
        return _Attempts(self.of_row[rows], self.of_person[rows], blanks)


@dataclass(frozen=True)
class _Breach:
    columns: tuple[str, ...]  # of the rule. The first that may be altered is left blank if no draw will do
    rows: np.ndarray
    needs_new_states: bool = False


@dataclass
class _Draft:
    """One attempt at some rows."""

    old: Arrays
    new: Arrays
    moved: Arrays  # where `new` replaces a cell
    fixed: set[str]
    blanks: Arrays
    breaches: list[_Breach] = field(default_factory=list)

    def note(self, columns: tuple[str, ...], rows: np.ndarray, *, needs_new_states: bool = False) -> None:
        if rows.any():
            self.breaches.append(_Breach(columns, rows, needs_new_states))


@dataclass(frozen=True)
class Mechanism:
    """`alter` is a pure function of the key, the identities and the values.

    One that `makes_up` rows needs no value but those of the kept columns and the waves, and replaces every other cell.
    Its channels must set every variable that has more than one state, but for the `followers`.
    """

    spec: Spec
    channels: Sequence[Any]  # one for each layout
    makes_up: bool = False

    @cached_property
    def _altered(self) -> set[str]:
        return {name for layout in self.spec.layouts for name in layout.altered}

    @cached_property
    def drawn(self) -> list[str]:
        """The variables whose values may be drawn."""
        names = self._altered | {name for name, variable in self.spec.variables.items() if variable.redrawn}
        if self._is_current:
            names = (names | self._made_up) - {*self.spec.followers, *self.spec.waves} | self._altered
        return [name for name in self.spec.variables if name in names]

    @cached_property
    def changing(self) -> list[str]:
        """The drawn columns, and those that follow from them."""
        names = {*self.drawn, *map(column_of, self.drawn)}
        for relation in self.spec.relations:
            if names & set(relation.parents):
                names.add(relation.column)
        for block in self.spec.blocks:
            if block.unit in names:
                names.update(block.members)
            elif block.anchor in names or block.always_drawn:
                names.update(block.multiples)
        return [name for name in self.spec.variables if name in names]

    @cached_property
    def guarded(self) -> list[str]:
        """Those in which any cell may be written anew."""
        return [name for name in self.spec.variables if column_of(name) not in self.spec.kept]

    @property
    def _is_current(self) -> bool:
        return self.spec.format > 3

    @cached_property
    def _made_up(self) -> set[str]:
        return set(self.guarded) - set(self.spec.waves) if self.makes_up else set()

    def confined(self, values: Arrays) -> tuple[Arrays, Arrays]:
        """The variables as the channels read them, and the cells that must not leave as they came."""
        units = {block.unit: block.units(values) for block in self.spec.blocks if block.unit not in values}
        variables, stray = with_mismatches(values | units, self.spec.relations), {}
        for parts in self.spec.parts:
            variables |= parts.split(variables[parts.column])
        for name, variable in self.spec.variables.items():
            variables[name], stray[name] = variable.confined(variables[name])
        return variables, stray

    def alter(self, values: Arrays, key: Key, who: Identities, as_is: Sequence[str] = ()) -> tuple[Arrays, Arrays]:
        """The new values of the columns, and where they replace the cells."""
        count, fixed = len(who.rows), {*self.spec.kept, *as_is}
        new = {name: column.copy() for name, column in values.items() if name != PERSON}
        rewritten = {name: np.zeros(count, bool) for name in new}
        attempts = _Attempts(np.zeros(count, int), np.zeros(count, int), {name: np.zeros(count, bool) for name in new})
        values = values | {block.unit: block.units(values) for block in self.spec.blocks}

        def try_rows(rows: np.ndarray, number: int) -> np.ndarray:
            old = {name: column[rows] for name, column in values.items()}
            draft = self._attempt(key, fixed, old, who.take(rows), attempts.take(rows), number)
            for name in new:
                new[name][rows], rewritten[name][rows] = draft.new[name], draft.moved[name]
            return self._advance(attempts, rows, draft, number)

        rounds = ATTEMPTS + BLANKING_ROUNDS if self._is_current else STRICT_ATTEMPTS
        until_all_hold(try_rows, rounds, values.get(PERSON, np.arange(count)))
        return new, rewritten

    def _advance(self, attempts: _Attempts, rows: np.ndarray, draft: _Draft, number: int) -> np.ndarray:
        """Gives new draws to the rows that broke a rule, or blanks once their attempts are spent. Marks those rows."""
        failed, new_states, new_person = np.zeros((3, len(rows)), bool)
        for breach in draft.breaches:
            failed |= breach.rows
            new_states |= breach.rows & breach.needs_new_states
            scope = self.spec.scope(breach.columns)
            # A person's draws must be the same in all their rows. One row cannot change them unless the others see it.
            if scope == "person" or (scope == "both" and PERSON in draft.old and number >= SAME_STATES // 2):
                new_person |= breach.rows
            if number >= ATTEMPTS - 1:
                free = [name for name in breach.columns if name not in (*draft.fixed, *self.spec.waves)]
                for name in free[:1]:
                    attempts.blanks[name][rows[breach.rows]] = True
        if not self._is_current:
            attempts.of_row[rows] += 1
        elif number < ATTEMPTS - 1:
            person = draft.old.get(PERSON, rows)
            attempts.of_person[rows] += np.isin(person, person[new_person])
            attempts.of_row[rows] = np.maximum(attempts.of_row[rows] + failed, SAME_STATES * new_states)
        return failed

    def _draws(self, key: Key, who: Identities, attempts: _Attempts) -> np.ndarray:
        """Variables by 2 by rows: the uniforms that choose each drawn variable's states, and then its values.

        Where a person's rows are alike, they get the same draws, so that they move together and averaging gains little.
        """

        def uniforms(names: Iterable[bytes], numbers: np.ndarray) -> np.ndarray:
            numbered = [name + bytes([number]) for name, number in zip(names, numbers.tolist(), strict=True)]
            return key.uniform(numbered, 2 * len(self.drawn)).T.reshape(len(self.drawn), 2, len(numbered))

        draws, has_first_states = uniforms(who.rows, attempts.of_row), attempts.of_row < SAME_STATES
        if attempts.of_row.any():
            first = uniforms(who.rows, np.zeros_like(attempts.of_row))
            draws[:, 0] = np.where(has_first_states, first[:, 0], draws[:, 0])
        if not who.people:
            return draws
        is_constant = np.isin(self.drawn, self.spec.per_person)[:, None]
        is_alike = np.isin(self.drawn, self.spec.persistent)[:, None]
        shares_states = is_constant | is_alike & has_first_states
        shares_values = is_constant | is_alike & (attempts.of_row == 0)
        of_person = uniforms((b"person" + person for person in who.people), attempts.of_person)
        return np.where(np.stack([shares_states, shares_values], axis=1), of_person, draws)

    def _attempt(
        self, key: Key, fixed: set[str], old: Arrays, who: Identities, attempts: _Attempts, number: int
    ) -> _Draft:
        new, moved = self.confined(old)
        draft = _Draft(old, new, moved, fixed, attempts.blanks if number >= ATTEMPTS else {})
        draws = self._draws(key, who, attempts) if self.drawn else ()
        self._draw_variables(draft, dict(zip(self.drawn, draws, strict=True)))
        self._join_parts(draft)
        for name in old:
            if column_of(name) in fixed:
                new[name], moved[name] = old[name], np.zeros(len(who.rows), bool)
        derived = self.spec.followers | {relation.column for relation in self.spec.relations}
        alongs = {rule.along for rule in self.spec.monotones}
        for name in sorted(old.keys() - derived - {PERSON}, key=lambda name: name not in alongs):
            self._finish(draft, name)
        for relation in self.spec.relations:
            if relation.column not in fixed:
                self._follow(draft, relation, is_lenient=number >= STRICT_ATTEMPTS)
        for block in self.spec.blocks:
            self._fill_block(draft, block, key.apart(block.unit), who)
        self._check(draft, who, attempts)
        return draft

    def _draw_variables(self, draft: _Draft, draws: Arrays) -> None:
        """The channels choose states. A cell gets a new value where its state has changed, or is always redrawn."""
        variables = self.spec.variables
        states = {name: variable.states(draft.new[name]) for name, variable in variables.items()}
        released = dict(states)
        for name in self._made_up.intersection(self.drawn) - self._altered:
            for piece in variables[name].pieces[:1]:  # a variable with one state needs no channel
                released[name] = np.full_like(states[name], piece.state)
        for channel in self.channels:
            channel.run(states, released, np.array([draws[name][0] for name in channel.layout.altered]))
        for name, (_, uniforms) in draws.items():
            state = released[name]
            is_drawn = (state != states[name]) | np.isin(state, variables[name].redrawn) | (name in self._made_up)
            draft.new[name] = draft.new[name].copy()
            draft.new[name][is_drawn] = variables[name].draw(state[is_drawn], uniforms[is_drawn])
            draft.moved[name] = draft.moved[name] | is_drawn

    def _join_parts(self, draft: _Draft) -> None:
        wholes = with_mismatches(draft.old, self.spec.relations) if self.spec.parts else {}
        for parts in self.spec.parts:
            moved = np.logical_or.reduce([draft.moved[name] for name in parts.names])
            draft.new[parts.column] = np.where(moved, parts.join(draft.new), wholes[parts.column])
            draft.moved[parts.column] = moved

    def _finish(self, draft: _Draft, name: str, parents: tuple[str, ...] = ()) -> None:
        """Makes a column's new values the ones that are released, before any other column follows from them."""
        if column_of(name) in draft.fixed:
            return
        variable, values, moved = self.spec.variables[name], draft.new[name], draft.moved[name]
        if self._is_current and moved.any():
            values = np.where(moved, variable.as_stored(values), values)
            draft.note((name,), moved & is_read_as_code(values, variable))
        for rule in self.spec.monotones:
            if rule.column == name and set(parents) <= {rule.along} and PERSON in draft.old:
                person = draft.old[PERSON]
                is_altered = np.isin(person, person[moved | draft.moved[rule.along]])
                in_order = np.where(is_altered, rule.rearranged(draft.new | {name: values}), values)
                values, moved = in_order, moved | differs(in_order, values)
        if name in draft.blanks:
            values, moved = np.where(draft.blanks[name], np.nan, values), moved | draft.blanks[name]
        draft.new[name], draft.moved[name] = values, moved

    def _follow(self, draft: _Draft, relation: Relation, *, is_lenient: bool) -> None:
        name, old, new = relation.column, draft.old, draft.new
        values, is_possible = relation.follow(old, new)
        is_drawn = draft.moved[name] | (name in self._made_up)
        if isinstance(relation, Arithmetic):
            is_drawn = is_drawn | draft.moved.get(relation.spare, False)
            if is_lenient:
                is_possible = is_possible | relation.is_plausible(values)
        is_touched = is_drawn | relation.is_touched(old, new)
        draft.note((name,), is_touched & ~is_possible & ~draft.blanks.get(name, np.False_))
        new[name] = np.where(is_touched, values, old[name])
        # A category that was drawn or pooled is written anew even where it is the same, as its spelling may not be.
        is_respelled = is_drawn & (self.spec.variables[name].is_category or name in self._made_up)
        draft.moved[name] = differs(new[name], old[name]) | is_respelled
        self._finish(draft, name, relation.parents)

    def _fill_block(self, draft: _Draft, block: Block, key: Key, who: Identities) -> None:
        has_moved = differs(draft.new[block.unit], draft.old[block.unit]) | (block.unit in self._made_up)
        is_rescaled = has_moved | block.always_drawn
        if block.anchor:
            is_rescaled = is_rescaled | draft.moved[block.anchor]
        names = who.people if who.people and block.unit in self.spec.per_person else who.rows
        uniforms = key.uniform(names, 1)[:, 0] if block.multiples else np.zeros(0)
        for name, values in block.cells(draft.new, draft.old, uniforms).items():
            is_new = has_moved if name in block.labels else is_rescaled
            if name in draft.fixed:
                if name in block.labels:
                    draft.note(tuple(block.labels), has_moved & differs(values, draft.old[name]))
                continue
            draft.new[name] = np.where(is_new, values, draft.new[name])
            draft.moved[name] = draft.moved[name] | is_new
            self._finish(draft, name)

    def _check(self, draft: _Draft, who: Identities, attempts: _Attempts) -> None:
        """A row that came with a breach may keep it."""
        old, new = draft.old, draft.new
        for order in self.spec.orders:
            draft.note(order.columns, order.broken(new) & ~order.broken(old))
        if PERSON not in old:
            return
        for monotone in self.spec.monotones:
            draft.note(monotone.columns, monotone.broken(new) & ~monotone.broken(old))
        for unique in self.spec.uniques:
            # Of two equal rows, the one that gives way is one that has changed, and then the one that tried more often.
            has_changed = np.logical_or.reduce([differs(new[name], old[name]) for name in unique.columns])
            by_identity = np.argsort(np.argsort(np.array(who.rows, object), kind="stable")) / len(who.rows)
            precedence = has_changed * (1 + attempts.of_row) + by_identity
            draft.note(unique.columns, unique.repeated(new, precedence) & has_changed, needs_new_states=True)
