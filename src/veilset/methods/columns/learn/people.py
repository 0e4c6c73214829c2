"""Finding what holds between the rows of one person or household."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import rankdata

from veilset import limits
from veilset.methods.columns.learn.arithmetic import relation_of
from veilset.methods.columns.learn.support import TYPING_ERRORS
from veilset.methods.columns.learn.ties import standardised_separation
from veilset.methods.columns.release.panels import Monotone, Unique
from veilset.methods.columns.release.relations import PERSON, Arithmetic
from veilset.methods.columns.release.states import Arrays, differs
from veilset.statistics import cross_table

PERSISTENT = 0.7  # a person's rows are alike in a column if they differ at most this much, against strangers' rows
MOST_PAIRS = 20_000  # of rows, on which two columns are tried as a key


class People:
    """Compares each row with another of its person's, and with a stranger's. The rows must be in random order."""

    def __init__(self, person: np.ndarray) -> None:
        _, first_rows, self.person = np.unique(person, return_index=True, return_inverse=True)
        self.later = np.flatnonzero(first_rows[self.person] != np.arange(len(person)))  # all but each person's first
        self.first = first_rows[self.person][self.later]  # for each of those, its person's first row
        self.stranger = np.roll(first_rows, 1)[self.person][self.later]  # and another person's

    def _variation(self, values: np.ndarray) -> float:
        """How often a person's rows differ, as a share of how often strangers' do."""
        within = differs(values[self.later], values[self.first]).sum()
        by_chance = differs(values[self.later], values[self.stranger]).sum()
        return within / by_chance if by_chance >= limits.FEWEST_IN_BIN else 1

    def _distance(self, values: np.ndarray) -> float:
        """The same, for how far they are apart."""
        within = np.nansum(np.abs(values[self.later] - values[self.first]))
        by_chance = np.nansum(np.abs(values[self.later] - values[self.stranger]))
        return within / by_chance if by_chance else 1

    def is_constant(self, values: np.ndarray) -> bool:
        return self._variation(values) <= TYPING_ERRORS

    def is_persistent(self, values: np.ndarray) -> bool:
        if not len(self.later):
            return False
        return min(self._variation(values), self._distance(rankdata(values, nan_policy="omit"))) <= PERSISTENT

    def counters(self, values: Arrays) -> list[str]:
        """The columns that count a person's rows, as the size of a household does."""
        rows = np.bincount(self.person)[self.person]
        return [name for name in values if len(self.later) and np.mean(values[name] != rows) <= TYPING_ERRORS]

    def is_dense(self, values: np.ndarray) -> bool:
        """Whether the average person has over half of a column's values, as most people have most waves."""
        return len(self.person) / (self.person.max() + 1) > len(np.unique(values)) / 2

    def separation(self, states: np.ndarray, groups: np.ndarray) -> float:
        """A z-score for how far the states that a person has tell their groups, beyond the number of their rows."""
        held, rows = cross_table(self.person, states), np.bincount(self.person)
        usual = cross_table(rows[self.person], states) / np.maximum(np.bincount(rows), 1)[:, None]
        return standardised_separation(held - usual[rows], groups[np.unique(self.person, return_index=True)[1]])

    def _never_repeats(self, values: np.ndarray) -> bool:
        within = (values[self.later] == values[self.first]).sum()
        by_chance = (values[self.later] == values[self.stranger]).sum()
        return by_chance >= limits.FEWEST_IN_BIN and within <= TYPING_ERRORS * by_chance

    def keys(self, values: Arrays) -> list[str]:
        """The columns that never repeat within a person, from the one with the fewest values. An age alone is none."""
        names = [name for name in values if self._never_repeats(values[name])]
        if len(names) == 1 and self.is_persistent(values[names[0]]):
            return []
        return sorted(names, key=lambda name: len(np.unique(values[name])))

    def joint_key(self, values: Arrays) -> Unique | None:
        """Two columns that never repeat together, as a course and its term, although independent ones often would."""
        later, first = self.later[:MOST_PAIRS], self.first[:MOST_PAIRS]
        if not len(later):
            return None
        repeats = np.array([column[later] == column[first] for column in values.values()], np.float32)
        by_chance = np.outer(repeats.sum(axis=1), repeats.mean(axis=1))
        by_chance[repeats @ repeats.T > TYPING_ERRORS * by_chance] = 0
        pair = np.unravel_index(by_chance.argmax(), by_chance.shape)
        return (
            Unique(columns=tuple(list(values)[i] for i in pair)) if by_chance.max() >= limits.FEWEST_SHARING else None
        )

    def monotones(self, values: Arrays, along: str, names: Sequence[str]) -> Iterator[Monotone]:
        """Those of `names` that often rise from one of a person's rows to the next, and never fall; or the reverse."""
        in_time = np.lexsort([values[along], self.person])
        is_step = (np.diff(self.person[in_time]) == 0) & (np.diff(values[along][in_time]) > 0)
        for name in names:
            changes = np.diff(values[name][in_time])[is_step]
            fewer, more = sorted([(changes > 0).sum(), (changes < 0).sum()])
            if more >= limits.FEWEST_SHARING and fewer <= TYPING_ERRORS * more:
                yield Monotone(column=name, along=along, rising=bool((changes > 0).sum() == more))

    def _totals(self, name: str, numbers: Arrays, step: float) -> Iterator[Arithmetic]:
        for other in numbers:
            for form in () if self.is_constant(numbers[other]) else ("total", "mean"):
                total = relation_of(form, name, numbers[name], [other], [1.0], step)
                if np.mean(total.mismatch(numbers | {PERSON: self.person}) == 0) >= 1 - 5 * TYPING_ERRORS:
                    yield total

    def _growths(self, name: str, numbers: Arrays, step: float, clocks: Sequence[str]) -> Iterator[Arithmetic]:
        values = numbers[name]
        for clock in clocks:
            grown = values[self.later] - values[self.first]
            passed = numbers[clock][self.later] - numbers[clock][self.first]
            is_known = np.isfinite(grown + passed) & (passed != 0)
            rate = float(f"{np.median(grown[is_known] / passed[is_known]):.3g}") if is_known.any() else 0
            if self._distance(values - rate * numbers[clock]) < self._distance(values) / 2:
                yield relation_of("sum", name, values, [clock], [rate], step)

    def relations(self, numbers: Arrays, steps: dict[str, float], clocks: Sequence[str]) -> Iterator[Arithmetic]:
        """Totals over a person's rows, and columns that grow with time as an age does, by one of the `clocks`."""
        if len(self.later) < limits.FEWEST_ROWS:
            return
        clocks = [name for name in clocks if name in numbers]
        for name, values in numbers.items():
            if self.is_constant(values):
                candidates = self._totals(name, numbers, steps[name])
            elif name not in clocks:
                candidates = self._growths(name, numbers, steps[name], clocks)
            else:
                continue
            if relation := next(candidates, None):
                yield relation
