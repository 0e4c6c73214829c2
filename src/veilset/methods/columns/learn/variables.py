"""Cutting a column into states, and describing the values in each so that new ones can be drawn."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, xlogy
from sklearn.cluster import KMeans

from veilset import limits
from veilset.methods.columns.learn.rounding import between, ends_of, is_multiple, step_shares
from veilset.methods.columns.learn.spelling import MOST_CATEGORIES, people_by_value
from veilset.methods.columns.release.states import Piece, Variable, interval_of, rounded
from veilset.statistics import cross_table

MOST_BINS = 24  # so that a move within a bin, or into the next, passes few other rows
ROWS_A_BIN = 60
FEW_VALUES = 40  # up to here, each common number is a state
TAILS = (0.004, 0.015)  # further cuts at each end, where a few people can stand out
SHARED_STATES = 24  # for the categories beyond MOST_CATEGORIES
PIECES_A_STATE = 4
ALARM = 1e-6  # the p-value at which something is taken for real, among the thousands of things that are tested
# The share of values that occur only once is the chance that the next one is new (Good and Turing). Under these
# shares, of one state and of a whole column, a new value would stand out.
ALL_SEEN_IN_STATE, ALL_SEEN_IN_COLUMN = 0.1, 0.03


class _Range(NamedTuple):
    people: float
    low: float
    high: float
    step: float


def people_in(places: np.ndarray, person: np.ndarray, count: int = 0) -> np.ndarray:
    """How many people have a row at each place, from 0. A place of −1 counts nowhere."""
    pairs = np.unique(np.column_stack([places, person])[places >= 0], axis=0)
    return np.bincount(pairs[:, 0], minlength=count)


def clusters_of(profiles: np.ndarray, most: int, weights: np.ndarray | None = None) -> np.ndarray:
    """A cluster for each row of `profiles`, by k-means. They are numbered without gaps."""
    count = min(most, len(np.unique(profiles, axis=0)))
    clusters = KMeans(count, n_init=1, random_state=0).fit_predict(profiles, sample_weight=weights)
    return np.unique(clusters, return_inverse=True)[1]


def by_similar_groups(variable: Variable, values: np.ndarray, groups: np.ndarray) -> tuple[Variable, list[int]]:
    """The variable with its categories reordered so that each state is a run of them, and where the runs end.

    The commonest have a state each. The others share states with those that hold the sensitive groups in like shares.
    """
    count = len(variable.keys)
    if count <= MOST_CATEGORIES + SHARED_STATES:
        return variable, list(range(count))
    places = np.nan_to_num(values, nan=count).astype(int)
    rows = np.bincount(places, minlength=count + 1)[:count]
    profiles = np.column_stack([np.bincount(places, group, count + 1)[:count] for group in groups.T]) / rows[:, None]
    order = np.argsort(-rows, kind="stable")
    rarer = order[MOST_CATEGORIES:]
    clusters = clusters_of(profiles[rarer], SHARED_STATES)
    order[MOST_CATEGORIES:] = rarer[np.argsort(clusters, kind="stable")]
    update = {field: tuple(getattr(variable, field)[i] for i in order) for field in ("keys", "spellings")}
    ends = MOST_CATEGORIES - 1 + np.cumsum(np.bincount(clusters))
    return variable.model_copy(update=update), [*range(MOST_CATEGORIES), *ends]


def with_category_states(
    variable: Variable, values: np.ndarray, ends: Sequence[int], fewest: int = limits.FEWEST_IN_BIN
) -> Variable:
    """The state after the last run holds the rare and unseen categories, which are released as one."""
    rows = np.bincount(values[~np.isnan(values)].astype(int))
    pieces = [
        Piece(state=int(np.searchsorted(ends, place)), share=rows[place], low=place, high=place)
        for place in np.flatnonzero(rows >= fewest).tolist()
    ]
    return variable.model_copy(update={"edges": tuple(end + 0.5 for end in ends), "pieces": tuple(pieces)})


def _cuts(rows: np.ndarray, people: np.ndarray, *, each_value: bool = False) -> list[int]:
    """After which distinct values a state ends. A frequent value stands alone, and the others share the bins."""
    bins = int(np.clip(rows.sum() // ROWS_A_BIN, 4, MOST_BINS))
    wanted = np.arange(len(rows) - 1)
    if len(rows) > min(FEW_VALUES, 2 * bins) and not each_value:
        is_frequent = rows > rows.sum() / bins
        other_rows = rows[~is_frequent].sum()
        mass = np.minimum(rows, other_rows / (bins * 2 / 3)) if is_frequent.any() else rows
        ranks = (np.cumsum(mass) - mass / 2) / mass.sum()
        tails = [share for tail in TAILS for share in (tail, 1 - tail) if tail * other_rows >= ROWS_A_BIN]
        bin_of = np.searchsorted(np.sort([*np.arange(1, bins) / bins, *tails]), ranks)
        wanted = np.flatnonzero((np.diff(bin_of) > 0) | is_frequent[1:] | is_frequent[:-1])
    return _with_enough_people(wanted.tolist(), people)


def _with_enough_people(wanted: Sequence[int], people: np.ndarray) -> list[int]:
    """Those of the `wanted` cuts that leave enough people in each state."""
    below, cuts = np.cumsum(people), list[int]()
    for cut in wanted:
        since_last = below[cut] - (below[cuts[-1]] if cuts else 0)
        if min(since_last, below[-1] - below[cut]) >= limits.FEWEST_IN_BIN:
            cuts.append(cut)
    return cuts


def _log_likelihood(counts: np.ndarray) -> np.ndarray:
    """Of each row of counts, under its own shares: Σ n log(n / N)."""
    totals = counts.sum(axis=1)
    return xlogy(counts, counts).sum(axis=1) - xlogy(totals, totals)


def _best_cut(place: np.ndarray, people: np.ndarray, others: Sequence[np.ndarray]) -> tuple[float, int]:
    """The p-value of the sharpest change in another column along one bin, and after which of its values it comes.

    The test is the G-test of the other column's states, below the cut against above it.
    """
    below, best = np.cumsum(people), (1.0, 0)
    allowed = np.flatnonzero(np.minimum(below, below[-1] - below) >= limits.FEWEST_IN_BIN)
    allowed = allowed[:: len(allowed) // (2 * MOST_BINS) + 1]
    if not len(allowed):
        return best
    stretch = np.searchsorted(allowed, place)
    for other in others:
        counts = cross_table(stretch, other).cumsum(axis=0)
        lower, total = counts[:-1], counts[-1:]
        g = 2 * (_log_likelihood(lower) + _log_likelihood(total - lower) - _log_likelihood(total))
        freedom = max((total > 0).sum() - 1, 1)
        best = min(best, (chdtrc(freedom, g.max()), int(allowed[g.argmax()])))
    return best


def _with_thresholds(cuts: list[int], place: np.ndarray, people: np.ndarray, others: Sequence[np.ndarray]) -> list[int]:
    """With further cuts where other columns change within a bin, as at the age from which a question is asked."""

    def best_split(start: int, end: int) -> tuple[float, int, int, int]:
        rows = np.flatnonzero((place >= start) & (place < end))
        p_value, cut = _best_cut(place[rows] - start, people[start:end], [other[rows] for other in others])
        return p_value, start, start + cut + 1, end

    cuts = list(cuts)
    splits = [best_split(start + 1, end + 1) for start, end in pairwise([-1, *cuts, len(people) - 1])]
    while min(splits)[0] < ALARM and len(cuts) < 2 * MOST_BINS:
        sharpest = min(splits)
        splits.remove(sharpest)
        _, start, middle, end = sharpest
        cuts.append(middle - 1)
        splits += [best_split(start, middle), best_split(middle, end)]
    return sorted(cuts)


def _ranges(values: np.ndarray, bounds: tuple[float, float], steps: np.ndarray) -> list[_Range]:
    """The ranges that stand in for sorted `values`, which lie within `bounds`."""
    low, high = ends_of(values)
    # A range reaches to its bound, unless the values stop well short of it.
    low = bounds[0] if low - bounds[0] <= 3 * (low - values[0]) + steps[0] else low
    high = bounds[1] if bounds[1] - high <= 3 * (values[-1] - high) + steps[0] else high
    count = np.clip(len(values) // (2 * limits.FEWEST_IN_BIN), 1, PIECES_A_STATE)
    cuts = np.unique(np.searchsorted(values, values[np.arange(1, count) * len(values) // count]))
    cuts = cuts[(cuts >= limits.FEWEST_IN_BIN) & (cuts <= len(values) - limits.FEWEST_IN_BIN)]
    knots = np.clip([low, *(between(values[cut - 1], values[cut]) for cut in cuts), high], low, high)
    ranges = []
    for step, share in step_shares(values, steps).items():
        for (start, end), people in zip(pairwise(knots), np.diff([0, *cuts, len(values)]), strict=True):
            if step:
                start, end = rounded(np.array([np.ceil(start / step), np.floor(end / step)]) * step, step)
            if start <= end:
                ranges.append(_Range(share * people, start, end, step))
    middle = float(rounded(np.array(low / 2 + high / 2), steps[0]))
    return ranges or [_Range(len(values), middle, middle, 0)]


def _is_sparse(distinct: np.ndarray, step: float) -> bool:
    """Whether most numbers in their range do not occur, as among fares or postcodes."""
    return bool(2 * len(distinct) * step < np.ptp(distinct))


def is_from_list(values: np.ndarray, step: float, period: float = 0) -> bool:
    """Whether a column's numbers come from a closed list, such as a shop's prices, so that any other is impossible.

    Nearly all of them then repeat, and the middle half of the frequent ones has holes between them. Amounts
    that people round have holes too, but lie mostly on a far coarser step. With a `period`, holes count in those units.

    The commonest value is no evidence, and nor are holes among rare values, which chance leaves. An amount that is
    mostly zero, or a count with a long tail, would otherwise pass for a list and lose its other values.
    """
    distinct, rows = np.unique(values[np.isfinite(values)], return_counts=True)
    others = np.sort(rows)[:-1]
    is_closed = (others == 1).sum() < ALL_SEEN_IN_COLUMN * others.sum()
    if not is_closed or others[others >= limits.FEWEST_IN_BIN].sum() < others.sum() / 2:
        return False
    common = distinct[rows >= limits.FEWEST_IN_BIN]
    middle = distinct[(distinct >= common[len(common) // 4]) & (distinct <= common[-1 - len(common) // 4])]
    units = np.unique(middle // period) * period if period else middle
    has_holes = len(units) * (period or step) < 0.9 * np.ptp(units)
    is_heaped = step and is_multiple(distinct, 10 * step)[distinct != 0] @ rows[distinct != 0] > rows.sum() / 3
    return bool(has_holes and not is_heaped)


def rough_states(values: np.ndarray) -> np.ndarray:
    """Enough to see which columns a number goes with."""
    distinct, rows = np.unique(values[np.isfinite(values)], return_counts=True)
    return interval_of(tuple(distinct[_cuts(rows, rows)]) if len(rows) else (), values)


def with_one_state(variable: Variable, values: np.ndarray) -> Variable:
    """For a number that is never drawn itself, and needs only its range."""
    known = np.sort(values[np.isfinite(values)])
    if len(known) < limits.FEWEST_IN_BIN:
        return variable
    low, high = ends_of(known)
    return variable.model_copy(update={"pieces": (Piece(state=0, share=1, low=low, high=high),)})


def with_number_states(
    variable: Variable,
    values: np.ndarray,
    person: np.ndarray,
    steps: np.ndarray,
    others: Sequence[np.ndarray],
    *,
    is_listed: bool = False,
) -> Variable:
    """A value is stored only where enough people share it, and ranges stand in for the rest. `others` are states.

    Where the values come from a list, there are no ranges: a rare value lends its share to the nearest common one.
    """
    counts = people_by_value(np.where(np.isfinite(values), values, np.nan), person)
    distinct, rows, people = (column.to_numpy() for column in counts)
    if people.sum() < limits.FEWEST_IN_BIN:
        return variable
    is_common = people >= limits.FEWEST_IN_BIN
    is_short_list = len(distinct) <= MOST_CATEGORIES and is_common.mean() >= 0.5 and _is_sparse(distinct, steps[0])
    cuts = _cuts(rows, people, each_value=is_short_list)
    cuts = _with_thresholds(cuts, np.searchsorted(distinct, values), people, others)
    is_listed = is_listed and bool(is_common.any())
    if is_listed:
        cuts = _with_enough_people(cuts, people * is_common)
    edges = [between(distinct[cut], distinct[cut + 1]) for cut in cuts]
    pieces = []
    for state, bounds in enumerate(pairwise([-np.inf, *edges, np.inf])):
        inside = (distinct > bounds[0]) & (distinct <= bounds[1])
        common, rare = distinct[inside & is_common], inside & ~is_common
        is_closed = (
            len(common)
            and not variable.precision.lattice
            and _is_sparse(distinct[inside], steps[0])
            and (rows[inside] == 1).sum() < ALL_SEEN_IN_STATE * rows[inside].sum()
        )
        weights = rows[inside & is_common]
        if is_listed:
            nearest = np.searchsorted(common[:-1] / 2 + common[1:] / 2, distinct[inside])
            weights = np.bincount(nearest, rows[inside])
        ranges = [_Range(weight, value, value, 0.0) for value, weight in zip(common, weights, strict=True)]
        if people[rare].sum() >= limits.FEWEST_IN_BIN and not (is_listed or is_closed):
            ranges += _ranges(distinct[rare].repeat(people[rare]), bounds, steps)
        total = sum(piece.people for piece in ranges)
        pieces += [
            Piece(state=state, share=float(f"{weight / total:.3g}"), low=low, high=high, step=step)
            for weight, low, high, step in ranges
        ]
    return variable.model_copy(update={"edges": tuple(edges), "pieces": tuple(pieces)})
