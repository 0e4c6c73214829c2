"""Which columns tell enough about the groups to be worth altering."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import chi2

from veilset.methods.columns.learn.groups import Groups
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.learn.teacher import Teacher
from veilset.statistics import chi_squared_of_means

ALWAYS_TRIED = 24  # beyond this many columns, one is altered only if its leak is beyond chance
CHANCE = 0.001  # the p-value for that
MOST_ROWS = 5_000  # that the teacher is tried on without some columns


class Leak(NamedTuple):
    """Of one column alone."""

    squared_distance: float  # between the groups, less what chance gives
    p_value: float


def leaks_of(structure: Structure, groups: Groups, names: Sequence[str]) -> dict[str, Leak]:
    """From the least telling column."""
    outcomes, leaks = groups.outcomes[groups.fit], {}
    centred, directions = outcomes - outcomes.mean(axis=0), outcomes.shape[1]
    for name in names:
        test = chi_squared_of_means(structure.states[name][groups.fit], centred)
        squared_distance = max(test.debiased, 0) * centred.var(axis=0).sum() / len(centred)
        leaks[name] = Leak(squared_distance, chi2.sf(test.statistic * directions, max(test.freedom, 1) * directions))
    return dict(sorted(leaks.items(), key=lambda item: item[1].squared_distance))


def _tell_together(structure: Structure, groups: Groups, names: Sequence[str], unseen: np.ndarray) -> bool:
    """Whether these columns' effects, each too faint to show alone, together foretell the groups on `unseen` rows."""
    outcomes, score = groups.outcomes, np.zeros(groups.outcomes[unseen].shape)
    for name in names:
        states, size = structure.states[name], structure.variables[name].size
        effects = np.column_stack(
            [np.bincount(states[groups.fit], outcome, size) for outcome in outcomes[groups.fit].T]
        )
        score += effects[states[unseen]]
    products = ((score - score.mean(axis=0)) * outcomes[unseen]).sum(axis=1)
    return bool(products.sum() > -ndtri(CHANCE) * np.linalg.norm(products))


def _relied_on(teacher: Teacher, names: list[str], unseen: np.ndarray, negligible: float) -> list[str]:
    """Those of `names` without which the teacher does worse, by the permutation importance of ever smaller halves."""
    groups, rows = teacher.groups, unseen[:MOST_ROWS]
    permuted, columns = teacher.matrix[rows], np.isin(teacher.names, names)
    permuted[:, columns] = permuted[::-1, columns]
    members = groups.indicators(groups.shares)[rows]
    errors_without = (teacher.predict(permuted) - members) * groups.scales
    errors_with = (teacher.probabilities[rows] - members) * groups.scales
    loss = (errors_without**2 - errors_with**2).sum(axis=1)
    if loss.mean() <= negligible + 2 * loss.std() / np.sqrt(len(rows)):
        return []
    halves = (names[::2], names[1::2]) if len(names) > 1 else ()
    return [name for half in halves for name in _relied_on(teacher, half, unseen, negligible)] or names[:ALWAYS_TRIED]


def telling_columns(leaks: dict[str, Leak], teacher: Teacher, unseen: np.ndarray, negligible: float) -> list[str]:
    """The columns to alter, from the least telling. The others together leak a `negligible` squared distance."""
    together = np.cumsum([leak.squared_distance for leak in leaks.values()])
    silent = [
        name
        for place, (name, leak) in enumerate(leaks.items())
        if together[place] <= negligible or (place < len(leaks) - ALWAYS_TRIED and leak.p_value > CHANCE)
    ]
    if len(leaks) > ALWAYS_TRIED and _tell_together(teacher.structure, teacher.groups, silent, unseen):
        return list(leaks)
    untouched = set(silent) - set(_relied_on(teacher, silent, unseen, negligible))
    return [name for name in leaks if name not in untouched]
