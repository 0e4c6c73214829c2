"""Operators whose constants come from the fitting rows.

No constant may point at a person: each category and bin covers many people, and numbers are rounded.
"""

import numpy as np
import polars as pl

from veilset import limits
from veilset.methods.score.release.formula import Column, Formula, Lookup, Scale, Sum
from veilset.methods.score.release.operators import LARGEST, bounded

MOST_CATEGORIES = 200
SCALERS = ("standardise", "min_max", "robust")
WEIGHTED_SUMS = {"blend": 0.0, "temper": 0.5, "cancel": 1.0}  # with the share of its leak that each cancels


def short(value: float, digits: int = 4) -> float:
    return 0.0 if abs(value) < 1e-30 else float(f"{min(max(value, -LARGEST), LARGEST):.{digits}g}")


def common_categories(column: pl.Series, person: np.ndarray) -> list[str]:
    people = (
        pl.DataFrame({"key": column, "person": person}).drop_nulls().group_by("key").agg(pl.col("person").n_unique())
    )
    common = people.filter(pl.col("person") >= limits.FEWEST_SHARING).sort("person", "key", descending=[True, False])
    return sorted(common["key"][:MOST_CATEGORIES])


def as_number(column: pl.Series, target: np.ndarray, person: np.ndarray) -> Column | Lookup:
    """A number with its median for gaps, or a category as the mean of the target within it."""
    if column.dtype != pl.String:
        known = bounded(column.drop_nulls().to_numpy())
        return Column(column=column.name, fill=short(np.median(known)) if len(known) else 0)

    def mean(rows: pl.Series) -> float:
        inside = target[rows.fill_null(False).to_numpy()]
        return round(inside.sum() / (len(inside) + 10), 3) if len(inside) >= limits.FEWEST_SHARING else 0.0

    keys = common_categories(column, person)
    table = tuple((key, mean(column == key)) for key in keys)
    return Lookup(column=column.name, table=table, other=mean(~column.is_in(keys)), missing=mean(column.is_null()))


def scaler(name: str, arg: Formula, values: np.ndarray) -> Scale:
    """The min-max scaler takes the 1st and 99th percentiles, as the extremes are single people's values."""
    low, lower, median, upper, high = np.quantile(values, [0.01, 0.25, 0.5, 0.75, 0.99])
    shift, spread = {
        "standardise": (values.mean(), values.std()),
        "min_max": (low, high - low),
        "robust": (median, upper - lower),
    }[name]
    return Scale(arg=arg, shift=short(shift), factor=short(1 / spread if spread > 1e-30 else 1))


def _leading(moments: np.ndarray, inverse_gram: np.ndarray) -> np.ndarray:
    """Xᵀ(label), (terms,), for the combination of the label's columns that the terms X predict best."""
    return moments @ np.linalg.eigh(moments.T @ inverse_gram @ moments)[1][:, -1]


def sum_weights(terms: np.ndarray, target: np.ndarray, sensitive: np.ndarray, cancelled: float) -> np.ndarray:
    """Weights of the terms X, (terms, rows), that best predict the target while a share of their leak is cancelled.

    Least squares gives b = G⁻¹Xᵀy, with G = XᵀX, and its prediction covaries with the attribute by aᵀb, with a = Xᵀs.
    The best weights at (1 − cancelled) times that covariance are b − cancelled × G⁻¹a × aᵀb / aᵀG⁻¹a. Both labels are
    (rows, columns) and centred. Only the ratios of the weights matter: the strongest term's is 1.
    """
    spreads = np.maximum(terms.std(axis=1), 1e-30)
    standardised = (terms - terms.mean(axis=1, keepdims=True)) / spreads[:, None]
    inverse_gram = np.linalg.inv(standardised @ standardised.T + np.eye(len(terms)))
    weights = inverse_gram @ _leading(standardised @ target, inverse_gram)
    leak = _leading(standardised @ sensitive, inverse_gram)
    weights -= cancelled * inverse_gram @ leak * (leak @ weights) / max(leak @ inverse_gram @ leak, 1e-12)
    strongest = np.abs(weights).argmax()
    return weights / spreads * spreads[strongest] / (weights[strongest] or 1)


def _joined(lookups: list[tuple[float, Lookup]]) -> Lookup:
    """The weighted sum of lookups of one column, as one table."""
    first = lookups[0][1]
    total = sum(weight * np.array([*dict(node.table).values(), node.other, node.missing]) for weight, node in lookups)
    *values, other, missing = (short(value, 2) for value in np.ravel(total).tolist())
    table = tuple(zip(dict(first.table), values, strict=True))
    return Lookup(column=first.column, table=table, other=other, missing=missing)


def weighted_sum(terms: list[Formula], weights: np.ndarray) -> Formula:
    """With constants of two digits, and one table for each category."""
    lookups: dict[str, list[tuple[float, Lookup]]] = {}
    weighted: list[tuple[float, Formula]] = []
    for weight, term in zip(weights.tolist(), terms, strict=True):
        if isinstance(term, Lookup):
            lookups.setdefault(term.column, []).append((weight, term))
        elif short(weight):
            weighted.append((short(weight, 2), term))
    weighted += [(1.0, _joined(of_column)) for of_column in lookups.values()]
    if len(weighted) < 2:
        return weighted[0][1] if weighted else terms[0]
    return Sum(terms=tuple(sorted(weighted, key=lambda pair: pair[0] < 0)))
