"""Leaks within a state, which no change of state can hide: exact values, digits, rounding and spelling."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.stats import chi2, rankdata

from veilset.methods.columns.learn.rounding import is_multiple, steps_of
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.learn.variables import ALARM

FINE_BINS = 100


def _features(structure: Structure, name: str) -> Iterator[np.ndarray]:
    """Each is constant within a state that has nothing to give away."""
    variable, values = structure.variables[name], structure.values[name]
    yield values
    if name in structure.given and not structure.given[name].dtype.is_temporal():  # spellings, and codes for no answer
        is_spelled = values != len(variable.keys) if variable.is_category else np.isnan(values)
        yield structure.given[name].cast(pl.String).rank("dense").fill_null(0).to_numpy() * is_spelled
    if not variable.is_category:
        finite, steps = np.nan_to_num(values, posinf=0, neginf=0), steps_of(values, variable.kind == "date")
        yield rankdata(finite, "min") * FINE_BINS // len(values)
        is_single = finite.clip(-1e38, 1e38).astype(np.float32) == finite
        yield sum((is_multiple(finite, step) for step in steps[1:]), is_single * 100)
        for place in (1, 10, 100) if steps[0] else ():
            yield np.rint(finite / steps[0]) // place % 10
    yield from (structure.values[child] for child in structure.recodes_of(name))


def _p_value(statistic: np.ndarray, variance: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Of a statistic with mean 0 and this `variance` by chance, shaped like a χ² of so many degrees of `freedom`."""
    freedom = np.maximum(freedom, 1)
    return chi2.sf(freedom + statistic * np.sqrt(2 * freedom / np.maximum(variance, 1e-12)), freedom)


def _explained(states: np.ndarray, size: int, feature: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """(size,): for each state, the variance of the outcomes that `feature` explains within it, if beyond chance.

    states, feature: (rows,). outcomes: (rows, directions). A *cell* holds the rows of one state with one value of the
    feature. With y centred within its state, a cell of n rows adds the U-statistic Σ_(i≠j) y_i y_j / (n − 1). That has
    the mean 0 where the feature tells nothing, even for cells of two rows, and the variance 2 Σ_(i≠j) y_i² y_j² / (n −
    1)².
    """
    cell = np.unique(np.unique(feature, return_inverse=True)[1] * size + states, return_inverse=True)[1]
    cell_rows, state_of_cell = np.bincount(cell), np.zeros(cell.max() + 1, int)
    state_of_cell[cell] = states
    state_rows, others = np.maximum(np.bincount(states, minlength=size), 1), np.maximum(cell_rows - 1, 1)
    statistic, variance = np.zeros((2, size))
    for outcome in outcomes.T:
        centred = outcome - (np.bincount(states, outcome, size) / state_rows)[states]
        sums, squares, fourths = (np.bincount(cell, power) for power in (centred, centred**2, (centred**2) ** 2))
        statistic += np.bincount(state_of_cell, (sums**2 - squares) / others, size)
        variance += np.bincount(state_of_cell, 2 * (squares**2 - fourths) / others**2, size)
    freedom = np.bincount(state_of_cell, cell_rows > 1, size)

    # A leak may be too faint to show in one state, and clear in the whole column. Each state then gets half of both.
    varies = np.bincount(state_of_cell, minlength=size) > 1
    in_state, in_column = statistic / state_rows, statistic[varies].sum() / max(state_rows[varies].sum(), 1)
    is_clear_in_state = _p_value(statistic, variance, freedom) < ALARM
    is_clear_in_column = _p_value(statistic[varies].sum(), variance[varies].sum(), freedom[varies].sum()) < ALARM * size
    return varies * np.where(is_clear_in_state, in_state, is_clear_in_column * np.maximum(in_state + in_column, 0) / 2)


def find_details(structure: Structure, name: str, rows: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """For each state, the variance of the outcomes that its details explain. `rows` holds one row of each person."""
    states, size = structure.states[name][rows], structure.variables[name].size
    by_feature = [_explained(states, size, feature[rows], outcomes[rows]) for feature in _features(structure, name)]
    return np.max(by_feature, axis=0)
