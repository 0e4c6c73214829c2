"""Whether a researcher would find on the release what they would find on the table."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from veilset.audit.fidelity import Analyses
from veilset.data.dataset import Dataset
from veilset.methods.columns.fidelity.estimates import Z
from veilset.methods.columns.fidelity.regressions import named_regression, random_regressions
from veilset.methods.columns.fidelity.tables import Table, TableReader

CLEAR, NULL = 4, 2  # a finding's distance from zero, in standard errors
MOST_ROWS = 50_000


def tables(released: pl.DataFrame, data: Dataset) -> tuple[Table, Table]:
    """The original and the release as a researcher reads them, each with the targets. No rare category has a name."""
    rows = np.random.default_rng(0).permutation(released.height)[:MOST_ROWS]
    reader = TableReader.of(data, released.columns)
    return reader.true.take(rows), reader.read(released).take(rows)


def _tell_apart(before: pl.DataFrame, after: pl.DataFrame, rng: np.random.Generator) -> float:
    """Each row enters once, as it came or as it was released."""
    is_released = np.arange(before.height) % 2 == 1
    mixed = pl.concat([before.filter(~is_released), after.filter(is_released)])
    x = mixed.select(pl.all().rank("dense").fill_null(0)).to_numpy().astype(np.float32)
    categories = [not one.dtype.is_float() and one.n_unique() < 255 for one in mixed]
    y, (test, train) = np.sort(is_released), np.split(rng.permutation(len(x)), [len(x) // 3])
    model = HistGradientBoostingClassifier(max_iter=60, categorical_features=categories, random_state=0)
    return float(roc_auc_score(y[test], model.fit(x[train], y[train]).predict_proba(x[test])[:, 1]))


def analyses(before: Table, after: Table, formulas: Sequence[str] = ()) -> Analyses:
    """The overlap of two intervals is that of Karr et al. (2006)."""
    found = list(random_regressions(before, after, rng := np.random.default_rng(0)))
    old, error, new, new_error = np.hstack([np.zeros((4, 0)), *found])
    shared = np.minimum(old + Z * error, new + Z * new_error) - np.maximum(old - Z * error, new - Z * new_error)
    clear, null = np.abs(old) > CLEAR * error, np.abs(old) < NULL * error

    def mean(values: np.ndarray) -> float | None:
        return float(values.mean()) if len(values) else None

    return Analyses(
        regressions=len(found),
        overlap=mean(shared.clip(0) * (1 / error + 1 / np.maximum(new_error, 1e-300)) / (4 * Z)),
        lost=mean(new[clear] / old[clear] < 0.5),
        invented=mean((np.abs(new) > CLEAR * new_error)[null]),
        tell_apart=_tell_apart(before.cells, after.cells, rng),
        named=[named_regression(formula, before, after) for formula in formulas],
    )
