"""Where a column nearly follows from others, the mismatch shows which rows were altered. No label is used here."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations_with_replacement, islice, permutations

import numpy as np
import polars as pl

from veilset.audit.features.views import Derived, standardised
from veilset.data.labels.splits import first_equal_row

SAMPLE = 2_000  # rows in which relations are sought
FEWEST_COMPLETE = 100
MOST_WIDTH = 600  # columns of numbers, well under the sample's rows
MOST_TRIED, MOST_FOUND = 16, 12  # columns tried as the result of others, and mismatches kept
MOST_FACTORS, MOST_TERMS = 10, 24
LEAST_EXPLAINED = 0.5  # of a column's variance, before outliers are set aside
NEAR = 0.05  # the mismatch of the closest third of the rows, in the column's own mean deviations
MOST_CODED = 40  # columns of which one may be a code for another
MOST_EXCEPTIONS = 0.4  # of the rows
SAME_MISMATCH = 0.98  # the rank correlation from which two mismatches count as one

Term = tuple[int, ...]  # the columns whose product it is


def _filled(matrix: np.ndarray) -> np.ndarray:
    known = np.isfinite(matrix)
    means = np.where(known, matrix, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return standardised(np.where(known, matrix, means))


def _precision(matrix: np.ndarray) -> np.ndarray:
    """The inverse P of the columns' correlations. The others explain 1 − 1 / P_ii of column i's variance."""
    filled = _filled(matrix)
    return np.linalg.inv(filled.T @ filled / len(filled) + 1e-9 * np.eye(matrix.shape[1]))


def _explained(matrix: np.ndarray) -> np.ndarray:
    """The share of each column's variance that the others explain."""
    return (1 - 1 / np.diag(_precision(matrix))) * _filled(matrix).any(axis=0)


def _robust_fit(result: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The terms that matter, and an intercept with their weights, if these fit many rows closely.

    Reweighting first approaches least absolute deviations, and then ignores the rows that do not fit.
    """
    precision = _precision(np.column_stack([result, terms]))
    partial_correlations = np.abs(precision[0, 1:]) / np.sqrt(precision[0, 0] * np.diag(precision)[1:])
    clear = int((partial_correlations > 4 / np.sqrt(len(result))).sum())  # four standard errors
    used = np.argsort(-partial_correlations)[: min(clear, MOST_TERMS)]
    complete = np.isfinite(result) & np.isfinite(terms[:, used]).all(axis=1)
    if not len(used) or complete.sum() < FEWEST_COMPLETE:
        return None
    x, y = terms[complete][:, used], result[complete]
    centre, scale, spread = x.mean(axis=0), x.std(axis=0) + 1e-300, np.abs(y - np.median(y)).mean()
    design, weights = np.column_stack([np.ones(len(y)), (x - centre) / scale]), np.ones(len(y))
    for step in range(24):
        weighted = design.T * weights
        solution = np.linalg.lstsq(weighted @ design, weighted @ y)[0]
        mismatch = np.abs(y - design @ solution)
        close = np.quantile(mismatch, 1 / 3)
        if not spread or (step >= 8 and close > NEAR * spread):
            return None
        floor = max(close, 1e-9 * spread)
        weights = (floor / np.maximum(mismatch, floor)) ** (1 if step < 8 else 2)
    return used, np.r_[solution[0] - solution[1:] @ (centre / scale), solution[1:] / scale]


def _mismatch(values: Sequence[np.ndarray], result: int, terms: Sequence[Term], weights: np.ndarray) -> np.ndarray:
    """In every row: the result less its fit. The first weight is the intercept."""
    products = (np.prod([values[factor] for factor in term], axis=0) for term in terms)
    fit = weights[0] + sum(weight * product for weight, product in zip(weights[1:], products, strict=True))
    mismatch = values[result] - fit
    return np.where(np.isfinite(mismatch), mismatch, np.nan)


def _numeric(columns: Sequence[Derived], sample: np.ndarray) -> Iterator[Derived]:
    """Sums; products, ratios and powers, which are sums of logarithms; and sums of products."""
    values = [column.to_physical().cast(pl.Float64).to_numpy() for _, column in columns]
    plain = np.column_stack([np.clip(column[sample], -1e70, 1e70) for column in values])
    logs, filled = np.log(np.abs(plain)), _filled(plain)
    explained = np.maximum(_explained(plain), _explained(logs))
    results = np.argsort(-explained, kind="stable")[: min(int((explained > LEAST_EXPLAINED).sum()), MOST_TRIED)]
    for result in results:
        singles: list[Term] = [(other,) for other in range(len(values)) if other != result]
        by_correlation = np.argsort(-np.abs(filled.T @ filled[:, result]))
        factors = [other for other in by_correlation if other != result][:MOST_FACTORS]
        with_products = [*singles, *combinations_with_replacement(factors, 2)]
        for matrix, terms in ((plain, singles), (logs, singles), (plain, with_products)):
            fit = _robust_fit(matrix[:, result], np.column_stack([matrix[:, term].prod(axis=1) for term in terms]))
            if fit is None:
                continue
            used = [terms[place] for place in fit[0]]
            involved = dict.fromkeys([result, *np.concatenate(used)])
            read = [
                np.log(np.abs(column)) if matrix is logs and place in involved else column
                for place, column in enumerate(values)
            ]
            names = tuple(dict.fromkeys(name for place in involved for name in columns[place][0]))
            yield names, pl.Series(_mismatch(read, result, used, fit[1]), nan_to_null=True)


def _agreement(code: np.ndarray, value: np.ndarray) -> np.ndarray:
    """For each row, the share of the rows with its code that also have its value."""
    _, pair, counts = np.unique(code * (value.max() + 1) + value, return_inverse=True, return_counts=True)
    return counts[pair] / np.bincount(code)[code]


def _coded(columns: Sequence[Derived], sample: np.ndarray) -> Iterator[Derived]:
    """Where one column is nearly a code for another: how common each row's value is among those with its code."""
    repeating = [(names, column) for names, column in columns if 2 < column[sample].n_unique() < len(sample) / 3]
    cells = [
        (names, np.unique(first_equal_row(column.to_frame()), return_inverse=True)[1])
        for names, column in repeating[:MOST_CODED]
    ]
    for (code_names, code), (value_names, value) in permutations(cells, 2):
        by_chance = (np.bincount(value[sample]) ** 2).sum() / len(sample) ** 2
        exceptions = 1 - _agreement(code[sample], value[sample]).mean()
        if 0 < exceptions < MOST_EXCEPTIONS * (1 - by_chance):
            yield code_names + value_names, pl.Series(_agreement(code, value))


def _distinct(candidates: Iterable[Derived], sample: np.ndarray) -> Iterator[Derived]:
    """One relation is found once for each of its columns. Mismatches that rank the rows alike count once."""
    seen: list[np.ndarray] = []
    for names, mismatch in candidates:
        ranks = mismatch[sample].abs().rank().fill_null(0).to_numpy()
        if all(np.corrcoef(ranks, other)[0, 1] < SAME_MISMATCH for other in seen):
            seen.append(ranks)
            yield names, mismatch


def mismatches(columns: Sequence[Derived]) -> list[Derived]:
    """Each mismatch and its size, of the closest relations."""
    sample = np.random.default_rng(0).permutation(len(columns[0][1]))[:SAMPLE]
    numbers = [(names, column) for names, column in columns if column.dtype.is_numeric() or column.dtype.is_temporal()]
    numbers = numbers[:MOST_WIDTH]
    derived: list[Derived] = []
    if 1 < len(numbers) < len(sample) / 3:
        with np.errstate(all="ignore"):  # logarithms of zero, and overflows, become gaps
            for names, mismatch in islice(_distinct(_numeric(numbers, sample), sample), MOST_FOUND):
                derived += [(names, mismatch), (names, mismatch.abs())]
    return [*derived, *islice(_coded(columns, sample), MOST_FOUND)]
