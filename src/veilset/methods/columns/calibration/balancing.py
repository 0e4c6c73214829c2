"""Balancing: one draw for each person, such that the errors of all draws cancel.

Person u has the alternative draws k = 0 … K − 1, and draw k adds A_uk = Σ a bᵀ over their rows to a moment table. The
error of the table is R = Σ_u A_uk(u) − (the real table), and the aim is to minimise Σ |R|² over all moment tables. A
switch of one person's draw adds Δ = A_uk − A_uk(u) to R, and so lowers |R|² by

    gain = −2 ⟨R, Δ⟩ − |Δ|²,        where ⟨R, a bᵀ⟩ = aᵀ R b and ⟨a bᵀ, a' b'ᵀ⟩ = (a · a') (b · b').

Block by block, the switch with the highest gain is made, until no sweep over all blocks gains much. This is greedy
herding (Welling, "Herding Dynamical Weights to Learn", 2009), with the aim of balanced sampling (Deville and Tillé,
"Efficient Balanced Sampling: The Cube Method", 2004). A gain depends on the true rows only through their sum.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from veilset.methods.columns.calibration.moments import Factors, Moments, Rows

BLOCK = 1_024  # candidate rows whose gains are kept up to date after each switch
SWITCHED = 1 / 8  # of a block's people in one sweep at most, so that the work is spread over all people
MOST_SWEEPS = 40
LEAST_PROGRESS = 0.03  # the share of |R|² that a sweep must take away for another to follow

Errors: TypeAlias = dict[str, np.ndarray]  # R of each moment table


def add_rows(errors: Errors, moments: Moments, rows: Rows, sign: int) -> None:
    """Adds these rows' moment tables to `errors`, or with the sign −1 takes them away."""
    for start in range(0, len(rows.terms), 8 * BLOCK):
        for name, (left, right) in moments.factors(rows.take(slice(start, start + 8 * BLOCK))).items():
            errors[name] = errors.get(name, 0) + sign * (left.T @ right).astype(float)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", first, second)


class _Block:
    """Some people with all their draws. Each factor is (draws, rows, width), with a person's rows together."""

    def __init__(self, tables: dict[str, Factors], starts: np.ndarray) -> None:
        self.tables, self.starts, self.sizes = tables, starts[:-1], np.diff(starts)

    def _by_person(self, values: np.ndarray) -> np.ndarray:
        """From (draws, rows) to (draws, people)."""
        return np.add.reduceat(values, self.starts, axis=1) if values.shape[1] > len(self.starts) else values

    def _alignments(self, errors: Errors) -> np.ndarray:
        """⟨R, A_uk⟩, as (draws, people)."""
        parts = [_dot(left @ errors[name].astype(np.float32), right) for name, (left, right) in self.tables.items()]
        return self._by_person(np.sum(parts, axis=0))

    def _lengths(self, chosen: np.ndarray) -> np.ndarray:
        """|Δ|², as (draws, people). The products between two rows of one person are left out."""
        now = chosen.repeat(self.sizes), np.arange(self.sizes.sum())
        parts = []
        for left, right in self.tables.values():
            squares = _dot(left, left) * _dot(right, right)
            parts.append(squares + squares[now] - 2 * _dot(left, left[now]) * _dot(right, right[now]))
        return self._by_person(np.sum(parts, axis=0))

    def _switch(self, person: int, old: int, new: int) -> dict[str, Factors]:
        """The factors of Δ: the new rows, and the old ones with a minus."""
        rows = slice(self.starts[person], self.starts[person] + self.sizes[person])
        return {
            name: (np.vstack([left[new, rows], -left[old, rows]]), np.vstack([right[new, rows], right[old, rows]]))
            for name, (left, right) in self.tables.items()
        }

    def _overlaps(self, switch: dict[str, Factors]) -> np.ndarray:
        """⟨Δ, A_uk⟩, as (draws, people)."""
        parts = [
            _dot(left @ switch[name][0].T, right @ switch[name][1].T) for name, (left, right) in self.tables.items()
        ]
        return self._by_person(np.sum(parts, axis=0))

    def improve(self, chosen: np.ndarray, errors: Errors) -> None:
        """Makes the best switches. It updates `chosen` and `errors` in place."""
        alignments, lengths = self._alignments(errors), self._lengths(chosen)
        people, switches = np.arange(len(chosen)), []
        for _ in range(int(SWITCHED * len(chosen)) + 1):
            gains = 2 * (alignments[chosen, people] - alignments) - lengths
            new, person = divmod(int(gains.argmax()), len(chosen))
            if gains[new, person] <= 1e-4:  # less is rounding
                break
            old = chosen[person]
            switch = self._switch(person, old, new)
            overlaps = self._overlaps(switch)
            exact_length = overlaps[new, person] - overlaps[old, person]
            if 2 * (alignments[old, person] - alignments[new, person]) > exact_length:
                alignments += overlaps
                chosen[person] = new
                switches.append(switch)
            lengths[:, person] = np.inf  # one try for each person in a sweep
        for name in self.tables if switches else ():
            left, right = (np.vstack([switch[name][side] for switch in switches]) for side in (0, 1))
            errors[name] += left.T @ right


def _size(errors: Errors) -> float:
    return sum(float(np.square(error).sum()) for error in errors.values())


def balance(moments: Moments, draws: Sequence[Rows], person: np.ndarray, errors: Errors) -> np.ndarray:
    """The draw for each person. `errors` holds R for draw 0 of everybody, and is updated in place.

    draws: the same rows under each draw. person: (rows,), rising from 0 in a random order of the people.
    """
    starts = np.searchsorted(person, np.arange(person[-1] + 2))
    edges = np.unique([*person[:: max(BLOCK // len(draws), 1)], person[-1] + 1])
    chosen = np.zeros(person[-1] + 1, int)
    for _ in range(MOST_SWEEPS):
        before = _size(errors)
        for first, last in pairwise(edges):
            by_draw = [moments.factors(rows.take(slice(starts[first], starts[last]))) for rows in draws]
            tables = {
                name: (np.stack([each[name][0] for each in by_draw]), np.stack([each[name][1] for each in by_draw]))
                for name in by_draw[0]
            }
            _Block(tables, starts[first : last + 1] - starts[first]).improve(chosen[first:last], errors)
        if _size(errors) >= (1 - LEAST_PROGRESS) * before:
            break
    return chosen
