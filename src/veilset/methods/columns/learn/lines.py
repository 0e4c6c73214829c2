"""Finding two columns that lie exactly on one line in many rows, though not in all.

Those who survive a study are followed from their entry to its last day. Many incomes are the same as in the wave
before, and many people pay just what their bill says. No table of states can keep such a coincidence.
"""

from collections.abc import Iterator

import numpy as np

from veilset import limits
from veilset.data.types.dates import MICROSECONDS_A_DAY
from veilset.methods.columns.learn.arithmetic import Formulas, relation_of, shortened
from veilset.methods.columns.learn.rounding import ends_of
from veilset.methods.columns.learn.support import TYPING_ERRORS
from veilset.methods.columns.learn.variables import FEW_VALUES
from veilset.methods.columns.release.relations import Arithmetic, Line
from veilset.methods.columns.release.states import Arrays, Variable, significant

MOST_TRIED = 6  # of the most correlated columns, and as many dates
LEAST_SHARE = 0.05  # of the rows lie on a line
SPIKE = 4  # it holds so many times the rows of the lines beside it, and of the fifth fullest one that is parallel
DAYS_IN = (1, 7, 30, 30.4, 30.44, 365.25 / 12, 365, 365.25, 1 / 24)  # the units in which a time is counted
MOST_HEAPED = 0.1  # of the rows off a line may lie at common values, which a ratio to an altered parent would lose


def _slopes(y: np.ndarray, x: np.ndarray, is_date: bool, parent_is_date: bool) -> list[float]:
    """Those of a sum or a difference, in the usual units of time; and the commonest ratio of two amounts."""
    if is_date:
        return [1, -1] if parent_is_date else []
    if parent_is_date:
        return [sign / (days * MICROSECONDS_A_DAY) for days in DAYS_IN for sign in (-1, 1)]
    ratios, counts = np.unique(significant(y[x * y != 0] / x[x * y != 0], 3), return_counts=True)
    commonest = ratios[np.argsort(counts)[-1:]]
    return list(dict.fromkeys([1, -1, -12, -1 / 12, *shortened(commonest, 2), *commonest.tolist()]))


def _intercept(residuals: np.ndarray, step: float) -> float | None:
    """The value at which far more residuals lie, up to rounding, than beside it or at others."""
    ordered = np.sort(residuals)
    width = step or 1e-9 * max(np.abs(ordered).max(), 1)
    within = np.searchsorted(ordered, ordered + 0.999 * width) - np.arange(len(ordered))
    if within.max() < max(LEAST_SHARE * len(ordered), limits.FEWEST_SHARING):
        return None
    window = ordered[within.argmax() :][: within.max()]
    is_exact = np.mean(window == np.median(window)) > 0.5
    intercept = float(np.median(window) if is_exact else window[0] / 2 + window[-1] / 2)
    offsets, counts = np.unique(np.rint((ordered - intercept) / width), return_counts=True)
    background = max(np.sort(counts)[-5:][0], counts[np.abs(offsets) == 1].max(initial=0))
    return intercept if len(window) >= SPIKE * background else None


def _lines(formulas: Formulas, name: str, parent: str) -> Iterator[tuple[float, Line]]:
    """With the share of rows on each. Rows at a column's commonest value, such as two zeros, prove nothing."""
    y, x, step = formulas.rows[name], formulas.rows[parent], formulas.steps[name]
    is_evidence = np.isfinite(x + y)
    for column in (x, y):
        distinct, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        is_evidence &= column != distinct[counts.argmax()]
    y, x = y[is_evidence], x[is_evidence]
    if len(y) < limits.FEWEST_ROWS:
        return
    for slope in _slopes(y, x, name in formulas.dates, parent in formulas.dates):
        intercept = _intercept(y - slope * x, step)
        if intercept is None:
            continue
        low, high = ends_of(np.sort(formulas.values[name][np.isfinite(formulas.values[name])]))
        line = Line(column=name, parents=(parent,), slope=slope, intercept=intercept, step=step, low=low, high=high)
        is_on_line = line.distance({name: y, parent: x}) == 0
        if len(np.unique(y[is_on_line])) >= limits.FEWEST_SHARING:  # or it would only be a top code
            yield float(is_on_line.mean()), line


def _as_ratio(line: Line, values: Arrays) -> Arithmetic | None:
    """Where the other rows stay near a line through zero, as incomes from wave to wave, their ratios are kept too."""
    y, x = values[line.column], values[line.parents[0]]
    is_off = (y > 0) & (x > 0) & np.isfinite(x + y) & (line.distance(values) != 0)
    if line.intercept or line.slope <= 0 or (x < 0).any() or (y < 0).any() or is_off.sum() < limits.FEWEST_ROWS:
        return None
    counts = np.unique(y[is_off], return_counts=True)[1]
    is_heaped = counts[counts >= limits.FEWEST_IN_BIN].sum() > MOST_HEAPED * counts.sum()
    if is_heaped or np.log(y[is_off] / x[is_off]).std() > np.log(y[is_off]).std() / 2:
        return None
    return relation_of("product", line.column, y, line.parents, [1], line.step, constant=line.slope)


def _with_side(line: Line, values: Arrays, variable: Variable) -> Line:
    distances = line.distance(values)
    above, below = (distances > 0).sum(), (distances < 0).sum()
    side = "either" if min(above, below) > TYPING_ERRORS * max(above, below) else "above" if above > below else "below"
    return line.model_copy(update={"side": side, "tag": variable.code_states + 1})


def find_lines(formulas: Formulas, variables: dict[str, Variable]) -> list[Line | Arithmetic]:
    """From the line that holds most often. Those in which the later column follows the earlier come first."""
    names = [name for name in formulas.names if name not in formulas.scores and formulas.distinct[name] > FEW_VALUES]
    ranked = []
    for name in names:
        closest = [other for other in formulas.closest(name, set()) if other in names]
        dates = [other for other in closest if other in formulas.dates]
        for parent in dict.fromkeys([*closest[:MOST_TRIED], *dates[:MOST_TRIED]]):
            share, line = max(_lines(formulas, name, parent), key=lambda pair: pair[0], default=(0, None))
            if line:
                is_backwards = names.index(name) < names.index(parent)
                relation = _as_ratio(line, formulas.values) or _with_side(line, formulas.values, variables[name])
                ranked.append((is_backwards, -share, relation))
    return [relation for *_, relation in sorted(ranked, key=lambda entry: entry[:2])]
