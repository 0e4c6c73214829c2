"""Trying a candidate on rows that it was not fitted on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from veilset.data.dataset import Batch, Dataset
from veilset.methods.score.release.recipe import Recipe
from veilset.search.protocol import Evaluate
from veilset.trial import Trial

FEW_VALIDATION_ROWS = 3_000  # among fewer, luck would decide between the candidates


def _halves(data: Dataset) -> list[Dataset]:
    """The people in two halves, each once the validation rows."""
    rows = np.r_[data.split.fit, data.split.validation]
    half = data.split.halves(rows)
    return [replace(data, split=replace(data.split, fit=rows[half != i], validation=rows[half == i])) for i in (0, 1)]


def _mean(trials: Sequence[Trial]) -> Trial:
    """Exposure is a lower bound, so the highest stands."""
    return Trial(
        utility=float(np.mean([trial.utility for trial in trials])),
        gain=float(np.mean([trial.gain for trial in trials])),
        group_aucs=tuple(np.mean(aucs, axis=0) for aucs in zip(*(trial.group_aucs for trial in trials), strict=True)),
        attack_aucs=tuple(np.mean([trial.attack_aucs for trial in trials], axis=0).tolist()),
        detail=max(trial.detail for trial in trials),
        exposure=max(trial.exposure for trial in trials),
        separations=tuple(separation for trial in trials for separation in trial.separations),
        rows=sum(trial.rows for trial in trials),
    )


class HeldOut:
    """Of a large table, the validation rows. Of a small one all rows, each released by a recipe made without it.

    The attackers then learn on one half of those rows and are scored on the other, both ways. Attacking each fold by
    itself would overstate the leak, as the best of several attackers on few rows is mostly the luckiest.
    """

    def __init__(self, data: Dataset, further_folds: int, evaluate: Evaluate) -> None:
        is_small = further_folds and len(data.split.validation) < FEW_VALIDATION_ROWS
        self.folds = [data, *(data.folds(further_folds) if is_small else ())]  # to make each candidate on
        self.splits = _halves(data) if len(self.folds) > 1 else [data]  # to attack it on
        self.evaluate = evaluate
        parts = [fold.split.validation for fold in self.folds]
        self._parts = [Batch(frame=data.frame[rows], typed=data.typed[rows], positions=rows) for rows in parts]
        self._order = np.argsort(np.concatenate(parts))

    def _released(self, recipes: Sequence[Recipe]) -> pl.DataFrame:
        if len(recipes) == 1:
            return recipes[0].transform(self.folds[0])[recipes[0].columns]
        parts = [recipe.transform(rows)[recipe.columns] for recipe, rows in zip(recipes, self._parts, strict=True)]
        return pl.concat(parts, how="vertical_relaxed")[self._order]

    def trial(self, recipes: Sequence[Recipe], *, thorough: bool = False) -> Trial:
        """`recipes` is one candidate, as made on each of the folds."""
        released = self._released(recipes)
        release = recipes[0] if thorough and len(recipes) == 1 else None
        return _mean([self.evaluate(released, data, release=release, thorough=thorough) for data in self.splits])
