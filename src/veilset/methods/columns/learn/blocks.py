"""Finding the columns that move as a block, and the units that their rows belong to."""

import heapq
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from veilset import limits
from veilset.data.labels.roles import Roles
from veilset.methods.columns.learn.spelling import MOST_CATEGORIES
from veilset.methods.columns.learn.ties import SAMPLE, standardised_separation
from veilset.methods.columns.learn.variables import clusters_of, people_in, rough_states, with_category_states
from veilset.methods.columns.release.blocks import Block, Multiples, factors_of, nearest_centre
from veilset.methods.columns.release.states import Arrays, Variable, part_of, significant

FEWEST_REPLICATES, FEWEST_UNNAMED, MANY = 3, 8, 30  # columns: beside a named weight, without one, and where they differ
LIKE_TOTAL = 2.1  # a replicate's total lies within this factor of the weight's, as no weight is more than doubled
DISTINCT_FACTORS = 0.25  # two units differ by at least this in one factor. Fay's 0.7 and 1.3 are the closest in use
MOST_UNITS, ROWS_A_UNIT = 1_000, 8  # that are told by their factors alone. Successive differences have 780
QUANTILES = 10  # of a factor, where the rows of one unit differ in it
EXPLAINED = 0.9  # the share of the factors' variance that lies between the units of a design
MOST_STATES, ROWS_A_STATE = 64, 150
BEYOND_CHANCE = 4  # standard errors


@dataclass(frozen=True)
class _Replicates:
    anchor: str
    members: list[str]
    factors: np.ndarray  # rows by members


def _unit_means(units: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Units by columns."""
    membership = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    return membership @ matrix / np.maximum(membership.sum(axis=1), 1)[:, None]


def _explained(units: np.ndarray, factors: np.ndarray) -> float:
    """The share of the factors' variance that lies between the units: the adjusted R² of an analysis of variance."""
    within = ((factors - _unit_means(units, factors)[units]) ** 2).sum() / max(len(units) - units.max() - 1, 1)
    return 1 - within / max(factors.var(axis=0).sum(), 1e-12)


def _correlations(matrix: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each column of `matrix` with `other`, which is one column or as many."""
    matrix, other = matrix - matrix.mean(axis=0), other - other.mean(axis=0)
    lengths = np.linalg.norm(matrix, axis=0) * np.linalg.norm(other, axis=0)
    return (matrix * other).sum(axis=0) / np.maximum(lengths, 1e-150)


def _multiples_of(anchor: str, candidates: Sequence[str], numbers: Arrays) -> list[str]:
    """The candidates that are the anchor times a factor which does not depend on it.

    The factor of an unrelated column falls as the anchor grows. A shuffled column shows by how much.
    """
    weights = numbers[anchor][:SAMPLE]
    cells = np.nan_to_num(np.column_stack([numbers[name][:SAMPLE] for name in candidates]))[weights > 0]
    weights = weights[weights > 0, None]
    if len(weights) < limits.FEWEST_ROWS:
        return []
    dependence = np.abs(_correlations(cells / weights, 1 / weights))
    by_chance = np.abs(_correlations(cells[::-1] / weights, 1 / weights))
    is_alike = np.abs(np.log(np.maximum(cells.mean(axis=0) / weights.mean(), 1e-9))) < np.log(LIKE_TOTAL)
    return np.array(candidates)[is_alike & (dependence < by_chance / 2)].tolist()


def _best_split(factors: np.ndarray) -> tuple[float, np.ndarray]:
    """Cuts the column that varies most in two: the sum of squares that this explains, and the rows below the cut."""
    column = factors[:, factors.var(axis=0).argmax()]
    ordered, below = np.sort(column), np.arange(1, len(column))
    sums = np.cumsum(ordered)[:-1]
    distances = (ordered.sum() - sums) / below[::-1] - sums / below
    is_allowed = (np.minimum(below, below[::-1]) >= 2) & (np.diff(ordered) > 0) & (distances >= DISTINCT_FACTORS)
    gains = is_allowed * distances**2 * below * below[::-1] / len(column)
    return (gains.max(), column <= ordered[gains.argmax()]) if len(gains) else (0.0, np.ones(len(column), bool))


def _units_by_factors(factors: np.ndarray) -> np.ndarray:
    """Each row's unit, by divisive clustering: the group that gains most is split, until all are alike within."""

    def entry(rows: np.ndarray) -> tuple[float, int, np.ndarray, np.ndarray]:
        gain, is_below = _best_split(factors[rows])
        return -gain, rows[0], rows, is_below

    groups = [entry(np.arange(min(len(factors), 4 * SAMPLE)))]
    while groups[0][0] < 0 and len(groups) < min(MOST_UNITS, len(factors) // ROWS_A_UNIT):
        _, _, rows, is_below = heapq.heappop(groups)
        heapq.heappush(groups, entry(rows[is_below]))
        heapq.heappush(groups, entry(rows[~is_below]))
    centres = np.array([factors[rows].mean(axis=0) for _, _, rows, _ in groups])
    return np.unique(nearest_centre(factors, centres), return_inverse=True)[1]


def _is_design(factors: np.ndarray) -> bool:
    """For multiples of a column that nobody named as the weight, and that could be amounts from month to month.

    Replicates take few patterns. Or else they are many, and neighbours are no more alike than any others.
    """
    if factors.shape[1] >= MANY and factors.std(axis=0).mean() > DISTINCT_FACTORS:
        return bool(np.median(np.abs(_correlations(factors[:, 1:], factors[:, :-1]))) < 1 / 3)
    units = _units_by_factors(factors)
    return units.max() < len(units) / 50 and _explained(units, factors) >= EXPLAINED


def _families(names: Sequence[str]) -> list[list[str]]:
    """Columns whose names differ only in their numbers, or in what follows the last underscore. This is only a hint."""
    families: dict[str, list[str]] = {}
    for name in names:
        stem = re.sub(r"\d+", "", name) if re.search(r"\d", name) else name.rpartition("_")[0] or name
        families.setdefault(stem, []).append(name)
    return list(families.values())


def _could_be_weights(column: np.ndarray) -> bool:
    return bool((column >= 0).mean() > 0.5 and np.nanmax(np.abs(column)) < 1e100 and np.nanmean(column) > 1e-100)


def _find_replicates(numbers: Arrays, free: Sequence[str], weights: Sequence[str]) -> Iterator[_Replicates]:
    """Sets of replicate weights. The weight that a set belongs to is the column that is nearest to its mean."""
    amounts = [name for name, column in numbers.items() if _could_be_weights(column)]
    sample = {name: np.nan_to_num(numbers[name][: SAMPLE // 5]) for name in amounts}
    for family in _families([name for name in amounts if name in free]):
        if len(family) < FEWEST_REPLICATES or not sample.keys() >= set(family):
            continue
        mean = np.mean([sample[name] for name in family], axis=0)
        distances = {name: np.abs(column - mean).mean() for name, column in sample.items()}
        anchor = min(distances, key=lambda name: distances[name] / (2 if name in weights else 1))
        fewest = FEWEST_REPLICATES if anchor in weights else FEWEST_UNNAMED
        members = _multiples_of(anchor, [name for name in family if name != anchor], numbers)
        if len(members) < fewest:
            continue
        factors = factors_of(numbers, members, anchor)
        if anchor in weights or _is_design(np.nan_to_num(factors[~np.isnan(factors).all(axis=1)])):
            yield _Replicates(anchor, members, factors)
            sample = {name: column for name, column in sample.items() if name not in members}


def _unit_factors(cells: np.ndarray, weights: np.ndarray, steps: np.ndarray) -> list[tuple[float, ...]]:
    """For each member: the shortest factor that gives a unit's cells back, up to rounding, or else quantiles.

    `cells` is rows by members. Each member's quantiles are sorted apart from the others', so they form nobody's row.
    """
    factors = cells / weights[:, None]
    heaviest = weights >= np.median(weights)
    estimate, exact = np.median(factors[heaviest], axis=0), np.full(cells.shape[1], np.nan)
    for digits in range(1, 10):
        short = significant(estimate, digits)
        allowed = steps / 2 * (1 + np.abs(short)) + 1e-6 * np.abs(cells)
        fits = (np.abs(cells - short * weights[:, None]) <= allowed).all(axis=0)
        exact = np.where(np.isnan(exact) & fits, short, exact)
        if not np.isnan(exact).any():
            return [(factor,) for factor in exact.tolist()]
    count = min(len(cells), QUANTILES)
    quantiles = significant(np.sort(factors, axis=0)[(2 * np.arange(count) + 1) * len(cells) // (2 * count)], 3)
    return [tuple(row) if np.isnan(factor) else (factor,) for factor, row in zip(exact, quantiles.T, strict=True)]


def _multiples(
    replicates: _Replicates, units: np.ndarray, values: Arrays, steps: dict[str, float], groups: np.ndarray
) -> dict[str, object]:
    """The fields of a `Block` that hold these replicates."""
    weights, members = values[replicates.anchor], replicates.members
    cells = np.nan_to_num(np.column_stack([values[name] for name in members]))
    member_steps = np.array([steps[name] for name in members])
    known = np.flatnonzero((weights > 0) & (units >= 0))
    by_unit = known[np.argsort(units[known], kind="stable")]
    factors = [
        _unit_factors(cells[rows], weights[rows], member_steps) if len(rows) else [(1.0,)] * len(members)
        for rows in np.split(by_unit, np.cumsum(np.bincount(units[known], minlength=units.max() + 1))[:-1])
    ]
    multiples = {
        name: Multiples(step=steps[name], factors=of_units)
        for name, of_units in zip(members, zip(*factors, strict=True), strict=True)
    }
    own_factors = np.nan_to_num(replicates.factors[known])
    deviations = own_factors - _unit_means(units[known], own_factors)[units[known]]
    is_noisy = any(len(of_unit) > 1 for member in multiples.values() for of_unit in member.factors)
    leaks = is_noisy and standardised_separation(deviations, groups[known]) > BEYOND_CHANCE
    return {"anchor": replicates.anchor, "multiples": multiples, "always_drawn": leaks}


def _patterns(values: Arrays, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of these columns, and each row's place among them. A row without any cell has place −1."""
    cells = np.column_stack([values[name] for name in names])
    is_blank = np.isnan(cells).all(axis=1)
    patterns, places = np.unique(np.nan_to_num(cells[~is_blank], nan=np.inf), axis=0, return_inverse=True)
    units = np.full(len(cells), -1)
    units[~is_blank] = places
    return np.where(np.isinf(patterns), np.nan, patterns), units


def _labels(names: Sequence[str], patterns: np.ndarray) -> dict[str, tuple[float | None, ...]]:
    return {
        name: tuple(None if np.isnan(value) else value for value in column)
        for name, column in zip(names, patterns.T.tolist(), strict=True)
    }


def _find_patterns(values: Arrays, names: Sequence[str], person: np.ndarray) -> Iterator[Block]:
    """Columns with a common name that take few patterns together: replicate factors, or a category's indicators.

    Only the patterns that enough people share are stored.
    """
    for members in _families(names):
        if len(members) < FEWEST_UNNAMED // 2 or max(len(np.unique(values[name])) for name in members) > QUANTILES:
            continue
        patterns, units = _patterns(values, members)
        is_common = people_in(units, person) >= limits.FEWEST_IN_BIN
        shuffled = {name: np.roll(values[name], 37 * i) for i, name in enumerate(members)}
        is_few = is_common.sum() <= 2 * len(members) + 2 or len(members) >= 2 * FEWEST_UNNAMED
        is_tied = 2 * len(patterns) <= len(_patterns(shuffled, members)[0])
        if is_common.sum() > 1 and is_few and is_tied and is_common[units[units >= 0]].mean() >= 0.98:
            yield Block(unit=part_of(members[0], "unit"), labels=_labels(members, patterns[is_common]))


def design_columns(values: Arrays, roles: Roles, person: np.ndarray) -> list[str]:
    """The named cluster and stratum, if the first of them may be altered. A cluster for each person is no design."""
    names = [name for name in (*roles.cluster, *roles.stratum) if name in values and not np.isnan(values[name]).all()]
    names = [name for name in names if 2 * len(np.unique(values[name])) <= len(np.unique(person))]
    return names if names and names[0] not in roles.keep else []


def find_blocks(
    values: Arrays, steps: dict[str, float], roles: Roles, person: np.ndarray, groups: np.ndarray
) -> list[Block]:
    """`steps` has the rounding of each column of plain numbers."""
    design, blocks = design_columns(values, roles, person), []
    free = [name for name in values if name not in (*roles.keep, *roles.weight, *design)]
    numbers = {name: values[name] for name in steps if name not in design}
    patterns, design_units = _patterns(values, design) if design else (np.zeros((0, 0)), np.full(len(person), -1))
    of_design: dict[str, object] = {}
    for replicates in _find_replicates(numbers, free, roles.weight):
        is_known = ~np.isnan(replicates.factors).all(axis=1)
        factors, units = np.nan_to_num(replicates.factors), np.full(len(person), -1)
        both = is_known & (design_units >= 0)
        if both.any() and not of_design and _explained(design_units[both], factors[both]) >= EXPLAINED:
            of_design = _multiples(replicates, design_units, values, steps, groups)
        else:
            units[is_known] = _units_by_factors(factors[is_known])
            fields = _multiples(replicates, units, values, steps, groups)
            blocks.append(Block.model_validate({"unit": part_of(replicates.members[0], "unit"), **fields}))
        free = [name for name in free if name not in (replicates.anchor, *replicates.members)]
    if design:
        fields = {"unit": part_of(design[0], "unit"), "labels": _labels(design, patterns), **of_design}
        blocks.append(Block.model_validate(fields))
    return [*blocks, *_find_patterns(values, free, person)]


def _profiles(units: np.ndarray, values: Arrays, variables: dict[str, Variable]) -> np.ndarray:
    """Units by features: the means of the other columns, each scaled by the share of it that is more than noise.

    That share is the reliability 1 − 1/F, with F from the analysis of variance. No label is read.
    """
    features = []
    for name, column in values.items():
        variable = variables[name]
        if variable.is_category and not variable.ordered:
            features += [column == place for place in range(min(len(variable.keys), QUANTILES))]
        else:
            states, is_missing = rough_states(column), np.isnan(column)
            features += [np.where(is_missing, np.median(states), states), is_missing]
    matrix = np.column_stack([*features, np.zeros(len(units))]).astype(np.float32)
    matrix = (matrix - matrix.mean(axis=0)) / np.maximum(matrix.std(axis=0), 1e-9)
    means, rows = _unit_means(units, matrix), np.bincount(units)
    between = rows @ means**2
    within = np.maximum(len(units) - between, 1e-9) / max(len(units) - len(rows), 1)
    return means * (1 - 1 / np.maximum(between / len(rows) / within, 1.01))


def with_unit_states(
    block: Block, values: Arrays, variables: dict[str, Variable], kept: Sequence[str]
) -> tuple[Block, Variable]:
    """The block with its units reordered so that each state is a run of them, and the variable of those units.

    Units share a state where the other columns have like means in them. A row that moves within a state then leaves
    the spread between the units' means as it was, and design-based standard errors come from that spread. Where a
    stratum is kept, rows can only move within it, so each stratum is a state.
    """
    units = block.units(values)
    has_unit = units < block.count
    count = int(np.clip(len(units) // ROWS_A_STATE, 4, MOST_STATES))
    strata = [np.array(block.labels[name], float) for name in block.labels if name in kept]
    if strata:
        states = np.unique(strata[0], return_inverse=True)[1] % MOST_CATEGORIES
    elif block.count <= count:
        states = np.arange(block.count)
    else:
        others = {name: values[name][has_unit] for name in variables if name not in block.members}
        seen, places = np.unique(units[has_unit].astype(int), return_inverse=True)
        of_seen = _profiles(places, others, variables)
        profiles = np.zeros((block.count, of_seen.shape[1]))
        profiles[seen] = of_seen
        states = clusters_of(profiles, count, np.bincount(units[has_unit].astype(int), minlength=block.count) + 1e-9)
    order = np.argsort(states, kind="stable")
    labels = {name: tuple(column[i] for i in order) for name, column in block.labels.items()}
    multiples = {
        name: Multiples(step=member.step, factors=tuple(member.factors[i] for i in order))
        for name, member in block.multiples.items()
    }
    block = Block(
        unit=block.unit, labels=labels, multiples=multiples, anchor=block.anchor, always_drawn=block.always_drawn
    )
    keys = tuple(map(str, range(block.count)))
    units = block.units(values)
    ends = (np.cumsum(np.bincount(states)) - 1).tolist()
    variable = Variable(kind="category", keys=keys, spellings=keys)
    return block, with_category_states(variable, units[units < block.count], ends, fewest=1)
