"""What holds across the rows of one person, and must still hold once their cells are altered."""

import numpy as np
from pydantic import Field

from veilset.methods.columns.release.relations import PERSON
from veilset.methods.columns.release.states import Arrays
from veilset.store.frozen import Frozen


class Unique(Frozen):
    """No two rows of a person agree in all these columns, as no student takes a course twice."""

    columns: tuple[str, ...] = Field(min_length=1)

    def repeated(self, rows: Arrays, precedence: np.ndarray) -> np.ndarray:
        """The rows that repeat one with a lower `precedence`. A missing cell repeats nothing."""
        keys = [rows[PERSON], *(rows[name] for name in self.columns)]
        order = np.lexsort([precedence, *keys[::-1]])
        repeated = np.zeros(len(order), bool)
        repeated[order[1:]] = np.logical_and.reduce([key[order[1:]] == key[order[:-1]] for key in keys])
        return repeated


class Monotone(Frozen):
    """Over a person's rows, `column` never falls as `along` grows, as a count of births so far. Or it never rises."""

    column: str
    along: str
    rising: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return self.column, self.along

    def _in_time(self, rows: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have both cells, by person and then by time; and the values, with the sign that rises."""
        values = rows[self.column] if self.rising else -rows[self.column]
        known = np.flatnonzero(~np.isnan(values + rows[self.along]))
        return known[np.lexsort([values[known], rows[self.along][known], rows[PERSON][known]])], values

    def rearranged(self, rows: Arrays) -> np.ndarray:
        """Each person's values in order. That keeps the column's distribution, and moves its cells least."""
        in_time, values = self._in_time(rows)
        by_value = in_time[np.lexsort([values[in_time], rows[PERSON][in_time]])]
        rearranged = rows[self.column].copy()
        rearranged[in_time] = rows[self.column][by_value]
        return rearranged

    def broken(self, rows: Arrays) -> np.ndarray:
        """All rows of the people whose values are out of order."""
        in_time, values = self._in_time(rows)
        person = rows[PERSON][in_time]
        falls = (np.diff(values[in_time]) < 0) & (np.diff(person) == 0)
        return np.isin(rows[PERSON], person[1:][falls])
