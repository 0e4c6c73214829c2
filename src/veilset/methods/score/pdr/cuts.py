"""Where a number is cut into bins. Each bin covers many people, and its edges are round numbers.

A *cut* is a place among the sorted distinct values: that of the first value above the edge.
"""

from bisect import bisect, insort
from collections.abc import Iterable, Sequence

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from veilset import limits
from veilset.methods.score.pdr.downstream import SIGNIFICANT, distinct_ranks
from veilset.methods.score.pdr.fitted import short

MOST_STEPS = 28  # leaves of the tree that finds where the target steps


def _round_between(below: float, above: float) -> float:
    """A number with few digits that is over `below` and at most `above`."""
    for digits in range(1, 17):
        for candidate in (short(above, digits), short((below + above) / 2, digits)):
            if below < candidate <= above and (candidate < above or above == round(above)):
                return candidate
    return short(above, 17)


def _well_filled(cuts: Iterable[int], people: np.ndarray) -> list[int]:
    """The cuts that leave enough people in every bin, sorted. `people` counts them by distinct value.

    Of two cuts that are too close, the earlier in `cuts` stays.
    """
    people_below = np.concatenate([[0], np.cumsum(people)])
    kept = [0, len(people)]
    for cut in cuts:
        place = min(bisect(kept, cut), len(kept) - 1)
        below, at, above = people_below[kept[place - 1]], people_below[cut], people_below[kept[place]]
        if min(at - below, above - at) >= limits.FEWEST_IN_BIN:
            kept.insert(place, int(cut))
    return kept[1:-1]


def _round_edges(distinct: np.ndarray, cuts: Sequence[int], rows: int) -> tuple[float, ...]:
    """Among many distinct values, an edge may move by a tenth of its bins for the sake of a rounder number."""
    bounds, rounded = [0, *cuts, len(distinct)], set()
    for start, cut, stop in zip(bounds, cuts, bounds[2:], strict=False):
        slack = min(cut - start, stop - cut) // 10 if len(distinct) > rows / 20 else 0
        rounded.add(_round_between(distinct[cut - 1 - slack], distinct[cut + slack]))
    return tuple(sorted(rounded))


def edges(values: np.ndarray, person: np.ndarray, bins: int, target: np.ndarray | None = None) -> tuple[float, ...]:
    """Edges of about `bins` bins with equally many rows, and further ones where `target` clearly steps."""
    distinct, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    cuts: list[int] = []
    if target is not None and len(distinct) > 2:
        tree = DecisionTreeRegressor(
            max_leaf_nodes=MOST_STEPS,
            min_samples_leaf=limits.FEWEST_IN_BIN,
            min_impurity_decrease=SIGNIFICANT * target.var() / len(values),
            random_state=0,
        ).fit(place[:, None], target)
        cuts += [int(threshold) + 1 for threshold in tree.tree_.threshold[tree.tree_.feature >= 0]]
    if len(distinct) <= bins:
        cuts += range(1, len(distinct))
    else:
        middle_rows = np.cumsum(counts) - counts / 2
        cuts += list(np.searchsorted(middle_rows, np.arange(1, bins) * len(values) / bins))
    first_rows = np.unique(person, return_index=True)[1]
    people = np.bincount(place[first_rows], minlength=len(distinct))
    return _round_edges(distinct, _well_filled(cuts, people), len(values))


def level_edges(values: np.ndarray, levels: int) -> tuple[float, ...]:
    """Edges at even steps of the `distinct_ranks`, for at most this many levels. `values` has one for each person.

    An edge may pass a twentieth of a level's people for the sake of a rounder number. The slack counts people and not
    distinct values, since one value that many share would otherwise change sides.
    """
    distinct, people = np.unique(values, return_counts=True)
    if len(distinct) <= levels:
        cuts = np.arange(1, len(distinct))
    else:
        cuts = np.unique(np.searchsorted(distinct_ranks(people), np.arange(1, levels) / levels))
    people_below = np.concatenate([[0], np.cumsum(people)])
    level_sizes = np.diff(people_below[[0, *cuts, len(distinct)]])
    slack = np.minimum(level_sizes[:-1], level_sizes[1:]) // 20
    lowest = np.searchsorted(people_below, people_below[cuts] - slack)
    highest = np.searchsorted(people_below, people_below[cuts] + slack, side="right") - 1
    rounded = list(map(_round_between, distinct[lowest - 1].tolist(), distinct[highest].tolist()))
    edge_at = dict(zip(np.searchsorted(distinct, rounded).tolist(), rounded, strict=True))
    return tuple(edge_at[cut] for cut in _well_filled(edge_at, people))


def best_cuts(cells: np.ndarray, target: np.ndarray, count: int) -> list[int]:
    """This many of the edges between ordered cells, by their places, as a regression tree would choose them.

    Each cut in turn is the one that explains most of the target, (rows, columns): with n rows and a mean of m on its
    two sides, n₁ n₂ / (n₁ + n₂) × |m₁ − m₂|².
    """
    rows_below = np.concatenate([[0], np.cumsum(np.bincount(cells))])
    sums = np.column_stack([np.bincount(cells, column) for column in target.T])
    sums_below = np.vstack([np.zeros(target.shape[1]), np.cumsum(sums, axis=0)])
    bounds = [0, len(sums)]
    for _ in range(min(count, len(sums) - 1)):
        free = np.setdiff1d(np.arange(len(sums)), bounds)
        above = np.searchsorted(bounds, free)
        start, stop = np.take(bounds, above - 1), np.take(bounds, above)
        left, right = rows_below[free] - rows_below[start], rows_below[stop] - rows_below[free]
        left_mean = (sums_below[free] - sums_below[start]) / left[:, None]
        right_mean = (sums_below[stop] - sums_below[free]) / right[:, None]
        explained = left * right / (left + right) * ((left_mean - right_mean) ** 2).sum(axis=1)
        insort(bounds, int(free[explained.argmax()]))
    return [bound - 1 for bound in bounds[1:-1]]
