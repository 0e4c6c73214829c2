"""Whether a researcher would find on the release what they would find on the table."""

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from veilset.audit.fidelity import Analyses
from veilset.methods.columns.fidelity.findings import TrueFindings
from veilset.methods.columns.fidelity.joins import joined_sizes
from veilset.methods.columns.fidelity.random_regressions import Moments, RandomRegressions
from veilset.methods.columns.fidelity.tables import Table

# Of the rows from which trees learn to tell a release apart. Under the fewest, chance moves the AUC by over 0.03.
FEWEST_ROWS, MOST_ROWS, MOST_CELLS = 1_000, 30_000, 1_000_000
MOST_CATEGORIES = 255  # that scikit-learn's trees take as such


def _tell_apart(true: pl.DataFrame, released: pl.DataFrame) -> float | None:
    """The AUC of boosted trees on a third of the rows. Each row enters once, as it came or as it was released."""
    if true.height < FEWEST_ROWS:
        return None
    most = min(max(MOST_CELLS // true.width, FEWEST_ROWS), MOST_ROWS)
    rng = np.random.default_rng(0)
    as_true, as_released = np.array_split(rng.permutation(true.height)[:most], 2)
    mixed = pl.concat([true[as_true], released[as_released]])
    is_released = np.arange(mixed.height) >= len(as_true)
    ranks = mixed.select(pl.all().rank("dense").fill_null(0)).to_numpy().astype(np.float32)
    are_categories = [not cells.dtype.is_float() and cells.n_unique() < MOST_CATEGORIES for cells in mixed]
    test, train = np.split(rng.permutation(mixed.height), [mixed.height // 3])
    trees = HistGradientBoostingClassifier(max_iter=60, categorical_features=are_categories, random_state=0)
    trees.fit(ranks[train], is_released[train])
    return float(roc_auc_score(is_released[test], trees.predict_proba(ranks[test])[:, 1]))


def analyses(true: Table, release: Table, later: Table | None = None) -> Analyses:
    """`release` and `later` hold the true rows in their order: as they are sent, and under fresh draws."""
    regressions = RandomRegressions(true)
    findings = TrueFindings.of(Moments(regressions, true))
    record = Analyses(
        **findings.compared_with(Moments(regressions, release)).model_dump(),
        tell_apart=_tell_apart(true.cells, release.cells),
    )
    if later is not None:
        record.later = findings.compared_with(Moments(regressions, later))
    if findings.usable:
        sizes = joined_sizes(findings, true, release)
        record.joined, record.joined_lost = float(np.mean(sizes.clip(0, 1))), float(np.mean(sizes < 0.5))
    return record
