"""Finding two columns that lie exactly on one line in many rows, though not in all.

Those who survive a study are followed from their entry to its last day. Many incomes are the same as in the wave
before. Such a line becomes a relation like any other. Its mismatch is zero in those rows, so that they have a state of
their own, and they are on the line again once they are altered.
"""

from collections.abc import Iterator

import numpy as np

from veilset import limits
from veilset.data.types.dates import MICROSECONDS_A_DAY
from veilset.methods.columns.learn.arithmetic import Formulas, holds_exactly, relation_of, shortened
from veilset.methods.columns.learn.variables import FEW_VALUES
from veilset.methods.columns.release.relations import Arithmetic
from veilset.methods.columns.release.states import significant

MOST_TRIED = 6  # of the most correlated columns, and as many dates
LEAST_SHARE = 0.05  # of the rows. A value that is rarer would not get a state of its own
SPIKE = 4  # the line holds so many times the rows of the fifth fullest one that is parallel to it
DAYS_IN = (1, 7, 30, 30.4, 30.44, 365.25 / 12, 365, 365.25, 1 / 24)  # the units in which a time is counted


def _background(residuals: np.ndarray) -> int:
    counts = np.sort(np.unique(residuals, return_counts=True)[1])
    return int(counts[-5:][0])


def _intercept(residuals: np.ndarray, step: float) -> float | None:
    """The value around which far more residuals lie, up to rounding, than around others."""
    ordered = np.sort(residuals)
    width = 0.999 * step or 1e-9 * np.abs(ordered).max()
    within = np.searchsorted(ordered, ordered + width, "right") - np.arange(len(ordered))
    if within.max() < LEAST_SHARE * len(ordered) or not width:
        return None
    if within.max() < SPIKE * _background(np.rint(ordered / width * 0.999)):
        return None
    window = ordered[within.argmax() :][: within.max()]
    is_exact = np.mean(window == np.median(window)) > 0.5
    return float(np.median(window) if is_exact else window[0] / 2 + window[-1] / 2)


def _slopes(is_date: bool, parent_is_date: bool) -> list[float]:
    if is_date == parent_is_date:
        return [1, -1] if is_date else [1, -1, -12, -1 / 12]
    if is_date:
        return []
    return [sign / (days * MICROSECONDS_A_DAY) for days in DAYS_IN for sign in (-1, 1)]


def _lines(formulas: Formulas, name: str, parent: str, y: np.ndarray, x: np.ndarray) -> Iterator[Arithmetic]:
    """A line through zero comes first: amounts change by a share, and one that is altered then stays positive."""
    values, step = formulas.values[name], formulas.steps[name]
    if not {name, parent} & set(formulas.dates) and min(x.min(), y.min()) >= 0 and (x * y).any():
        ratios = significant(y[x * y > 0] / x[x * y > 0], 4)
        distinct, counts = np.unique(ratios, return_counts=True)
        if counts.max() >= SPIKE * _background(ratios):
            for digits in (2, 4):
                (ratio,) = shortened([distinct[counts.argmax()]], digits)
                yield relation_of("product", name, values, [parent], [1], step, constant=ratio)
    for slope in _slopes(name in formulas.dates, parent in formulas.dates):
        intercept = _intercept(y - slope * x, step)
        if intercept is not None:
            yield relation_of("sum", name, values, [parent], [slope], step, constant=intercept)


def _best_line(formulas: Formulas, name: str, parent: str) -> tuple[float, Arithmetic] | None:
    """With the share of rows that are on it. Rows at a column's commonest value, such as two zeros, prove nothing."""
    y, x = formulas.rows[name], formulas.rows[parent]
    is_evidence = np.isfinite(x + y)
    for column in (x, y):
        distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        is_evidence &= column != distinct[counts.argmax()]
    if is_evidence.sum() < limits.FEWEST_ROWS:
        return None
    rows = {name: y[is_evidence], parent: x[is_evidence]}
    lines = [(holds_exactly(line, rows).sum(), line) for line in _lines(formulas, name, parent, *rows.values())]
    count, line = max(lines, key=lambda counted: counted[0], default=(0, None))
    is_many = count >= max(LEAST_SHARE * is_evidence.sum(), limits.FEWEST_SHARING)
    if not (line and is_many):
        return None
    is_sloped = len(np.unique(rows[name][holds_exactly(line, rows)])) >= limits.FEWEST_SHARING  # and no top code
    return (count / is_evidence.sum(), line) if is_sloped else None


def find_coincidences(formulas: Formulas) -> list[Arithmetic]:
    """From the line that holds most often. Those in which the later column follows the earlier come first."""
    names = [name for name in formulas.names if name not in formulas.scores and formulas.distinct[name] > FEW_VALUES]
    lines = []
    for name in names:
        closest = [other for other in formulas.closest(name, set()) if other in names]
        dates = [other for other in closest if other in formulas.dates]
        for parent in dict.fromkeys([*closest[:MOST_TRIED], *dates[:MOST_TRIED]]):
            if line := _best_line(formulas, name, parent):
                is_backwards = names.index(name) < names.index(parent)
                lines.append((is_backwards, -line[0], line[1]))
    return [line for *_, line in sorted(lines, key=lambda entry: entry[:2])]
