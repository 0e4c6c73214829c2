"""Altering rows: keyed draws, and further attempts for the rows whose draws break a rule.

One attempt is a `Draft`. It can break a rule, as when a total leaves its range or a student gets a course twice. Such a
row is drawn again. If no draw will do, the cell at fault is left blank. docs/methods/structure.md has the rules.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from veilset.methods.columns.release.draft import Draft
from veilset.methods.columns.release.layout import RuleIndex
from veilset.methods.columns.release.relations import PERSON
from veilset.methods.columns.release.spec import Spec
from veilset.methods.columns.release.states import Arrays, column_of
from veilset.store.keyed import Key

SAME_STATES = 6  # a row's first attempts keep its states and draw only new values, which disturbs its tables least
ATTEMPTS = 48  # the 42 with new states all fail in one row of 2,000, if each holds one time in six
STRICT_ATTEMPTS = 12  # after these, a value just outside the fitted range will do. In format 3, the last of them stands
BLANKING_ROUNDS = 3  # after the attempts: a cell that is left blank can break the rule of a column that follows it
MOST_WORKERS = 4  # hashing holds the interpreter, so more would wait
ROWS_AT_ONCE = 2048  # so that the costs of all states stay in the processor's cache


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


@dataclass(frozen=True)
class _Attempts:
    """How far each row has got."""

    of_row: np.ndarray  # which of its own draws it uses
    of_person: np.ndarray  # and which of its person's
    blanks: Arrays  # for each column, the rows in which no draw would do

    def take(self, rows: np.ndarray) -> "_Attempts":
        blanks = {name: is_blank[rows] for name, is_blank in self.blanks.items()}
        return _Attempts(self.of_row[rows], self.of_person[rows], blanks)


@dataclass(frozen=True)
class Mechanism:
    """`alter` is a pure function of the key, the identities and the values.

    One that `makes_up` rows needs no value but those of the kept columns and the waves, and replaces every other cell.
    Its channels must set every variable that has more than one state, but for the spec's `followers`.
    """

    spec: Spec
    channels: Sequence[Any]  # one for each layout
    makes_up: bool = False

    @property
    def _is_current(self) -> bool:
        return self.spec.format > 3

    @cached_property
    def _altered(self) -> set[str]:
        return {name for layout in self.spec.layouts for name in layout.altered}

    @cached_property
    def _made_up(self) -> set[str]:
        return set(self.guarded) - set(self.spec.waves) if self.makes_up else set()

    @cached_property
    def _rules(self) -> dict[str, RuleIndex]:
        """For each variable that a channel draws, the states that are ruled out beside earlier ones."""
        sizes = {name: variable.size for name, variable in self.spec.variables.items()}
        steps = [step for layout in self.spec.layouts for step in layout.turns if step.rules and self._is_current]
        return {step.column: RuleIndex(step, sizes) for step in steps}

    @cached_property
    def drawn(self) -> list[str]:
        """The variables whose values may be drawn."""
        names = {name for name, variable in self.spec.variables.items() if variable.redrawn}
        if self._is_current:
            names = (names | self._made_up) - {*self.spec.followers, *self.spec.waves}
        return [name for name in self.spec.variables if name in names or name in self._altered]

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

    def confined(self, values: Arrays) -> tuple[Arrays, Arrays]:
        """The variables as the channels read them, and the cells that must not leave as they came."""
        return self.spec.confined(values)

    def alter(self, values: Arrays, key: Key, who: Identities, as_is: Sequence[str] = ()) -> tuple[Arrays, Arrays]:
        """The new values of the columns, and where they replace the cells."""
        count, fixed = len(who.rows), {*self.spec.kept, *as_is}
        new = {name: column.copy() for name, column in values.items() if name != PERSON}
        rewritten = {name: np.zeros(count, bool) for name in new}
        attempts = _Attempts(np.zeros(count, int), np.zeros(count, int), {name: np.zeros(count, bool) for name in new})
        values = values | {block.unit: block.units(values) for block in self.spec.blocks}

        def try_rows(rows: np.ndarray, number: int) -> np.ndarray:
            so_far = attempts.take(rows)
            old = {name: column[rows] for name, column in values.items()}
            draft = Draft(self.spec, old, fixed, self._made_up, so_far.blanks if number >= ATTEMPTS else {})
            self._attempt(draft, key, who.take(rows), so_far, is_lenient=number >= STRICT_ATTEMPTS)
            for name in new:
                new[name][rows], rewritten[name][rows] = draft.new[name], draft.moved[name]
            return self._advance(attempts, rows, draft, number)

        rounds = ATTEMPTS + BLANKING_ROUNDS if self._is_current else STRICT_ATTEMPTS
        until_all_hold(try_rows, rounds, values.get(PERSON, np.arange(count)))
        return new, rewritten

    def _attempt(self, draft: Draft, key: Key, who: Identities, attempts: _Attempts, *, is_lenient: bool) -> None:
        draws = dict(zip(self.drawn, self._draws(key, who, attempts) if self.drawn else (), strict=True))
        released = self._released_states(draft, {name: uniforms[0] for name, uniforms in draws.items()})
        for name, uniforms in draws.items():
            draft.draw_values(name, released[name], uniforms[1])
        draft.settle_columns()
        for relation in self.spec.relations:
            draft.follow(relation, is_lenient=is_lenient)
        for block in self.spec.blocks:
            names = who.people if who.people and block.unit in self.spec.per_person else who.rows
            draft.fill(block, key.apart(block.unit).uniform(names if block.multiples else [], 1)[:, 0])
        draft.check_orders()
        if self.spec.uniques and PERSON in draft.old:
            by_identity = np.argsort(np.argsort(np.array(who.rows, object), kind="stable")) / len(who.rows)
            draft.check_keys(attempts.of_row + by_identity)

    def _released_states(self, draft: Draft, uniforms: Arrays) -> Arrays:
        """As the channels choose them. Where the earlier cells have ruled all states out, that is a breach."""
        states, released = draft.states, dict(draft.states)
        for name in self._made_up.intersection(self.drawn) - self._altered:
            for piece in self.spec.variables[name].pieces[:1]:  # a variable with one state needs no channel
                released[name] = np.full_like(states[name], piece.state)
        for channel in self.channels:
            channel.run(states, released, np.array([uniforms[name] for name in channel.layout.altered]))
        for name, rules in self._rules.items():
            active = rules.active(released)
            if not self.makes_up:  # a cell may stay where the row came with the same breach
                active = np.where(released[name] == states[name], active & ~rules.active(states), active)
            if column_of(name) not in draft.fixed:
                draft.note((name,), rules.breaks(active, released[name]), needs_new_states=True)
        return released

    def _advance(self, attempts: _Attempts, rows: np.ndarray, draft: Draft, number: int) -> np.ndarray:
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
                free = [name for name in map(column_of, breach.columns) if name not in (*draft.fixed, *self.spec.waves)]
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
