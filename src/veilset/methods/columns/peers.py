"""Other ways of giving a table back without an attribute, and one measure of what each keeps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from scipy.stats import rankdata
from sklearn.linear_model import LinearRegression, Ridge

from veilset.audit import alternatives
from veilset.audit.features.views import Views, standardised
from veilset.data.dataset import Dataset
from veilset.data.labels.association import proxies
from veilset.data.synthesis import by_trees
from veilset.methods.columns.fidelity.bins import bins_of
from veilset.methods.columns.fidelity.measure import fidelity_of
from veilset.methods.columns.learn.variables import rough_states
from veilset.methods.erasure import leace
from veilset.methods.fitting import Peers
from veilset.settings import Settings

METRIC = "R² of the original columns"
REPLACED = (0.2, 0.5, 0.8)  # shares of the cells, in invariant PRAM
MOST_ROWS = 20_000  # on which the original columns are regressed


def _matrix(frame: pl.DataFrame) -> np.ndarray:
    """Standardised numbers, and indicators of categories and of missing cells."""
    views = Views(frame)
    return views.scaled()[views.row_of].astype(float)


def correlation_remover(matrix: np.ndarray, data: Dataset) -> np.ndarray:
    """Each column less its regression on the groups, as in fairlearn. It needs the sensitive columns in every row."""
    groups, fit = np.hstack([label.indicators() for label in data.sensitive]), data.split.fit
    return matrix - LinearRegression().fit(groups[fit], matrix[fit]).predict(groups)


def invariant_pram(given: pl.DataFrame, share: float, rng: np.random.Generator) -> pl.DataFrame:
    """Each cell is, with this probability, that of a random row. Each column keeps its distribution, and no more."""
    own = np.arange(given.height)
    return pl.DataFrame(
        column.gather(np.where(rng.random(given.height) < share, rng.permutation(own), own)) for column in given
    )


def synthetic_rows(given: pl.DataFrame, raw: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """From trees, as synthpop makes them. They are nobody's, so they cannot be joined to anything."""
    states = [
        rough_states(column.to_numpy()) if column.dtype.is_float() else bins_of(column, "category").of(column)
        for column in raw
    ]
    is_category = np.array([not dtype.is_float() for dtype in raw.dtypes])
    donors = by_trees(np.column_stack(states), is_category, np.zeros(raw.height, int), raw.height, rng)
    return pl.DataFrame(given[name].gather(rows) for name, rows in zip(raw.columns, donors.T, strict=True))


def _findings(data: Dataset, released: pl.DataFrame) -> dict[str, float | None]:
    if not set(data.inputs) <= set(released.columns):
        return {}
    fidelity = fidelity_of(released[list(data.inputs)], data)
    assert fidelity.analyses
    return {"overlap": fidelity.analyses.overlap, "cells_kept": 1 - fidelity.altered_far}


class Recovery:
    """How well a ridge regression on a release gives each original column: R² on validation rows, as a mean.

    Numbers count as their ranks. So a release in other columns, as from LEACE, is measured like one in the same.
    """

    def __init__(self, raw: pl.DataFrame, data: Dataset) -> None:
        self.fit, self.validation = data.split.fit[:MOST_ROWS], data.split.validation[:MOST_ROWS]
        self.outcomes = [self._outcome(column) for column in raw]

    @staticmethod
    def _outcome(column: pl.Series) -> np.ndarray:
        if not column.dtype.is_numeric():
            return _matrix(column.to_frame())
        return standardised(rankdata(column.fill_null(strategy="mean").to_numpy())[:, None])

    def __call__(self, released: pl.DataFrame) -> float:
        numbers = released.select(pl.selectors.numeric())
        ranks = [self._outcome(column) for column in numbers]
        matrix, outcomes = np.hstack([_matrix(released), *ranks]), np.hstack(self.outcomes)
        guesses = Ridge().fit(matrix[self.fit], outcomes[self.fit]).predict(matrix[self.validation])
        truth, starts = outcomes[self.validation], np.cumsum([0, *(outcome.shape[1] for outcome in self.outcomes[:-1])])
        errors = np.add.reduceat(((truth - guesses.reshape(truth.shape)) ** 2).mean(axis=0), starts)
        return float(np.mean(np.maximum(1 - errors / np.maximum(np.add.reduceat(truth.var(axis=0), starts), 1e-12), 0)))


def _releases(raw: pl.DataFrame, data: Dataset, seed: int) -> Iterator[tuple[str, pl.DataFrame]]:
    given, rng = data.frame[raw.columns], np.random.default_rng(seed)
    yield alternatives.DELETED, given
    strengths = [proxies(raw, label, data.split) for label in data.sensitive]
    for count in sorted({raw.width // 4, raw.width * 3 // 4} - {0}):
        yield alternatives.without_proxies(raw, strengths, count)
    matrix, fit = _matrix(raw), data.split.fit
    yield "LEACE", pl.DataFrame(leace(matrix[fit], [label.take(fit) for label in data.sensitive])(matrix))
    yield "CorrelationRemover", pl.DataFrame(correlation_remover(matrix, data))
    for share in REPLACED:
        yield f"invariant PRAM, {share:.0%}", invariant_pram(given, share, rng)
    yield "synthetic rows", synthetic_rows(given, raw, rng)


def peers(data: Dataset, settings: Settings) -> Peers:
    """With targets, utility is theirs."""
    raw = data.typed[list(data.inputs)]
    others = Peers(dict(_releases(raw, data, settings.seed)), METRIC, findings=partial(_findings, data))
    if data.targets:
        return replace(
            others, metric=", ".join(dict.fromkeys("AUC" if target.values is None else "R²" for target in data.targets))
        )
    return replace(others, utility=Recovery(raw, data))
