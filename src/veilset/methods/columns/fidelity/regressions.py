"""Regressions as a researcher runs them: random ones, and those that the owner names."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from veilset import limits
from veilset.audit.fidelity import Regression
from veilset.methods.columns.fidelity.estimates import regress
from veilset.methods.columns.fidelity.named import NamedModel
from veilset.methods.columns.fidelity.tables import Table

RANDOM_REGRESSIONS, PREDICTORS = 200, 4


def _estimate(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    estimates = regress(x, y, weights)
    return None if estimates is None else np.array([estimates.coefficients, estimates.errors])


def _entered(before: pl.Series, after: pl.Series) -> list[np.ndarray]:
    """A number without its extremes, or indicators of a few categories beside the commonest."""
    if before.dtype.is_float():
        ends = before.quantile(0.005), before.quantile(0.995)
        return [(one.clip(*ends) - ends[0]).to_numpy()[:, None] for one in (before, after)]
    counts = before.drop_nulls().rename("value").value_counts().sort("count", "value", descending=True)
    common = counts.filter(pl.col("count") >= 2 * limits.FEWEST_ROWS)["value"][1 : PREDICTORS + 2]
    return [np.array([one.eq_missing(key) for key in common], float).reshape(-1, len(one)).T for one in (before, after)]


def random_regressions(before: Table, after: Table, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """For each, rows of the coefficients and standard errors on the table, and then of those on the release."""
    filled = [column.name for column in before.cells if column.count() >= limits.FEWEST_ROWS]
    pairs = [_entered(before.cells[name], after.cells[name]) for name in rng.permutation(filled)[:RANDOM_REGRESSIONS]]
    pairs = [pair for pair in pairs if pair[0].size and np.nanstd(pair[0]) > 0]
    for _ in range(RANDOM_REGRESSIONS if len(pairs) > 1 else 0):
        outcome, *others = (pairs[i] for i in rng.permutation(len(pairs))[: 1 + rng.integers(1, PREDICTORS + 1)])
        old, new = (
            _estimate(np.column_stack([np.ones(len(w)), *(one[side] for one in others)]), outcome[side][:, 0], w)
            for side, w in enumerate((before.weights, after.weights))
        )
        if old is not None and (old[1] > 1e-4 * np.abs(old[0]).max() / len(before.weights)).all():  # no identity
            yield np.vstack([old, old * [[0], [1]] if new is None else new])[:, 1:]


def named_regression(formula: str, before: Table, after: Table) -> Regression:
    return NamedModel(formula, before).compared_with(after)
