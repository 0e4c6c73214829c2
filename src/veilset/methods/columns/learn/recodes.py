"""Finding the columns that follow from one other column."""

from collections.abc import Callable

import numpy as np

from veilset import limits
from veilset.methods.columns.learn.rounding import between
from veilset.methods.columns.learn.variables import FEW_VALUES, people_in
from veilset.methods.columns.release.relations import Recode
from veilset.methods.columns.release.states import Arrays, Variable, interval_of, tags_of

SCREENED_ROWS = 1_000
MOST_OF_CHANCE = 0.25  # a follower changes along its parent's order at most this often, against a shuffled column
MOST_EXCEPTIONS = 0.002  # of the rows, for typing errors
MOST_UNKNOWN = 0.25  # of the rows lie in runs too small to store. Over a person's rows, any id would pass for a parent
MOST_RARE = 0.02  # of a parent's rows. Its rare categories are not stored, so nothing can follow from them


def _follows(parent: np.ndarray, children: np.ndarray, change_rates: np.ndarray, most: float) -> np.ndarray:
    """For each row of `children`: whether it changes seldom along the parent's order, and not among equal parents.

    A child's change rate is the chance that two random rows differ in it.
    """
    order = np.argsort(parent, kind="stable")
    changes, is_same_parent = np.diff(children[:, order]) != 0, np.diff(parent[order]) == 0
    by_chance = change_rates * len(parent)
    exceptions = changes[:, is_same_parent].sum(axis=1)
    has_few_exceptions = exceptions <= np.minimum(2 * MOST_EXCEPTIONS * len(parent), 0.02 * by_chance)
    return has_few_exceptions & (changes.sum(axis=1) <= most * by_chance)


def _usual_values(parent: np.ndarray, child: np.ndarray, count: int) -> np.ndarray:
    """For each of the parent's `count` codes, the child's commonest code beside it, or −1."""
    width = child.max() + 1
    pairs, rows = np.unique(parent * width + child, return_counts=True)
    usual, from_rarest = np.full(count, -1), pairs[np.argsort(rows, kind="stable")]
    usual[from_rarest // width] = from_rarest % width  # the last assignment stands
    return usual


def _recode(column: str, parent: str, values: Arrays, variables: dict[str, Variable], person: np.ndarray) -> Recode:
    """One interval for each run of parent values with the same usual value of the column.

    Rare labels count as the one that stands for them all, so that their codes can be drawn like any other.
    """
    keys, key_of_row = np.unique(np.append(values[parent], np.nan), return_inverse=True)
    answers, answer_of_row = np.unique(values[column], return_inverse=True)
    usual = _usual_values(key_of_row[:-1], answer_of_row, len(keys))
    starts_run = np.append(True, np.diff(usual) != 0) | np.isnan(keys)
    if variables[parent].is_category:  # its rare categories are no run of anything
        starts_run |= keys == len(variables[parent].keys)
    run_of_key = np.cumsum(starts_run) - 1
    if variables[parent].is_category:  # its categories are stored anyway, so only a rare answer must stay out
        people = people_in(answer_of_row, person)[usual[starts_run]] * (usual[starts_run] >= 0)
    else:
        people = people_in(run_of_key[key_of_row[:-1]], person, run_of_key[-1] + 1)
    run_values = answers[usual[starts_run]]
    is_unknown = (people < limits.FEWEST_IN_BIN) | np.isinf(run_values)
    if variables[parent].is_category:
        is_unknown |= keys[starts_run] == len(variables[parent].keys)
    finite = np.clip(keys, -np.finfo(float).max, np.finfo(float).max)
    return Recode(
        column=column,
        parents=(parent,),
        edges=tuple(between(finite[start - 1], finite[start]) for start in np.flatnonzero(starts_run)[1:-1]),
        values=tuple(None if np.isnan(value) else value for value in np.where(is_unknown, np.nan, run_values)),
        unknown=tuple(np.flatnonzero(is_unknown).tolist()),
    )


def find_recodes(
    values: Arrays, variables: dict[str, Variable], person: np.ndarray, excluded: Callable[[str], set[str]]
) -> list[Recode]:
    """A parent has more values than its recode, and as few as will do.

    Of a label and its code, it is the code, which knows what is near. A column with several kinds of missing cell is
    no recode, since a lookup could not say which of them it has.
    """
    codes = {name: np.unique(column, return_inverse=True)[1] for name, column in values.items()}
    distinct = {name: column.max() + 1 for name, column in codes.items()}
    names = sorted(
        codes, key=lambda name: (-distinct[name], variables[name].is_category == (distinct[name] <= FEW_VALUES))
    )
    change_rates = np.array([1 - ((np.bincount(codes[name]) / len(person)) ** 2).sum() for name in names])
    sample = np.array([codes[name][:SCREENED_ROWS] for name in names], np.int32)
    may_follow = change_rates * len(person) >= 2 * limits.FEWEST_SHARING
    for place, name in enumerate(names):
        _, gaps = np.unique(tags_of(values[name])[np.isnan(values[name])], return_counts=True)
        has_one_gap = (gaps >= limits.FEWEST_IN_BIN).sum() <= 1
        may_follow[place] &= has_one_gap and distinct[name] <= len(person) / limits.FEWEST_IN_BIN
    recodes: dict[str, Recode] = {}
    for place, parent in enumerate(names):
        variable = variables[parent]
        is_known = values[parent] != len(variable.keys) if variable.is_category else np.ones(len(person), bool)
        if parent in recodes or is_known.mean() < 1 - MOST_RARE or np.isnan(values[parent]).all():
            continue
        later, rows = place + 1 + np.flatnonzero(may_follow[place + 1 :]), is_known[:SCREENED_ROWS]
        is_hopeful = _follows(sample[place, rows], sample[later][:, rows], change_rates[later], 3 * MOST_OF_CHANCE)
        for child in later[is_hopeful]:
            name = names[child]
            holds = _follows(codes[parent][is_known], codes[name][None, is_known], change_rates[child], MOST_OF_CHANCE)
            if holds[0] and parent not in excluded(name):
                recode = _recode(name, parent, values, variables, person)
                if np.isin(interval_of(recode.edges, values[parent]), recode.unknown).mean() <= MOST_UNKNOWN:
                    recodes[name] = recode
    return list(recodes.values())
