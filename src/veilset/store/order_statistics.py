"""How much a row's position says about a column, and whether chance could have given as much."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import chdtrc, gammaln

from veilset.statistics import chi_squared, chi_squared_of_means, cross_table
from veilset.store.profile import histogram_of

TELLING = 0.01  # the share of explained variance that counts: with two equal groups, an AUC of about 0.56
BY_CHANCE = 1e-5  # how often one test may fire on rows in a random order. A stream makes thousands of tests
STRETCHES = (2, 8, 32, 128, 512)  # equal parts of the file. Many short ones show a sort by a second key
PERIODS = (2, 10, 12)  # of rows that take turns, such as couples. With their divisors, all periods up to 6


def dependence(column: pl.Series, groups: np.ndarray) -> float:
    """Pearson's φ² = χ² / rows of a typed column's cells and the groups. −1 is no group.

    What chance gives is taken off, with three of its standard errors.
    """
    is_labelled = groups >= 0
    cells = histogram_of(column).places(column)[is_labelled]
    test = chi_squared(cross_table(cells, groups[is_labelled].astype(int)))
    return max(test.debiased - 3 * test.null_error, 0) / len(cells)


def explained_by_parts(signal: np.ndarray, parts: np.ndarray, by_chance: float) -> float:
    """The share of the variance of `signal` that lies between the `parts`, or 0 where chance could give as much.

    This is η² of a one-way analysis of variance. Over random orders, rows × η² is about χ² with (parts − 1) degrees
    of freedom, whose mean is taken off. `signal` and `parts` have one number for each row.
    """
    test = chi_squared_of_means(parts, (signal - signal.mean())[:, None])
    is_beyond_chance = test.freedom > 0 and chdtrc(test.freedom, test.statistic) < by_chance
    return test.debiased / len(signal) if is_beyond_chance else 0


def explained_by_position(
    signal: np.ndarray, positions: np.ndarray, by_chance: float = BY_CHANCE, stretches: Sequence[int] = STRETCHES
) -> float:
    """The most of the variance of `signal` that a row's stretch of the file, or its turn in a period, explains.

    `positions` rise. χ² holds only where each part expects five members of a rare group, whose share is about one over
    the kurtosis of `signal`. That bounds the number of parts.
    """
    rows = len(signal)
    if not rows or not np.ptp(signal):
        return 0
    kurtosis = np.mean((signal - signal.mean()) ** 4) / signal.var() ** 2
    most_parts = rows / (5 * kurtosis)
    layouts = [np.arange(rows) * count // rows for count in stretches if count <= most_parts]
    layouts += [positions % period for period in PERIODS if period <= most_parts]
    return max((explained_by_parts(signal, parts, by_chance) for parts in layouts), default=0)


def is_sorted(column: pl.Series) -> bool:
    """Whether numbers rise or fall throughout, or categories stand in blocks, as chance would hardly have it."""
    values = column.drop_nulls()
    counts = values.unique_counts().to_numpy()
    if values.dtype == pl.String:
        is_in_order, log_ways = len(counts) == len(values.rle()), gammaln(len(counts) + 1)
    else:
        is_in_order, log_ways = values.is_sorted() or values.is_sorted(descending=True), np.log(2)
    log_orders = gammaln(len(values) + 1) - gammaln(counts + 1).sum()  # the multinomial coefficient
    return bool(is_in_order and log_ways - log_orders < np.log(BY_CHANCE))


def is_second_key(column: pl.Series) -> bool:
    """Whether numbers are sorted within blocks of rows: nineteen in twenty of their steps go one way."""
    if column.dtype == pl.String:
        return False
    steps = np.diff(column.drop_nulls().to_numpy())
    up, down = (steps > 0).sum(), (steps < 0).sum()
    return bool(up + down > 20 * max(min(up, down), 1))
