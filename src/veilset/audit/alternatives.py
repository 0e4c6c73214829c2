"""The simple things that a user could do instead, measured on the same rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor

from veilset import parallel
from veilset.audit import attack, attackers
from veilset.audit.attackers.models import trees
from veilset.audit.attackers.task import MOST_ROWS, Task
from veilset.audit.features.readings import flat
from veilset.audit.features.views import Views
from veilset.audit.record import Point, Utility
from veilset.audit.utility import utility
from veilset.data.dataset import Dataset
from veilset.settings import Settings

DELETED = "delete the column"
SCORE_ALONE = "release only a model score"


def point(name: str, utilities: Sequence[Utility], outcomes: Sequence[attack.Outcome]) -> Point:
    worst = max(outcomes, key=lambda outcome: outcome.chosen.auc)
    return Point(
        name=name,
        utility=float(np.mean([measured.score for measured in utilities])),
        attack_auc=worst.chosen.auc,
        accuracy=utilities[0].accuracy,
        attack_accuracy=worst.accuracy,
    )


def measure(name: str, released: pl.DataFrame, data: Dataset, settings: Settings) -> Point:
    views, split, seed = flat(released), data.split, settings.seed
    outcomes = [attack.attack(views, label, split, seed, attackers.FAST) for label in data.sensitive]
    return point(name, [utility(views, label, split, seed) for label in data.targets], outcomes)


def model_scores(views: Views, data: Dataset) -> pl.DataFrame:
    """What boosted trees predict for each target."""
    matrix, categories = views.for_trees()
    columns: list[np.ndarray] = []
    for label in data.targets:
        rows = data.split.fit[label.known[data.split.fit]][:MOST_ROWS]
        known = views.row_of[rows]
        if label.values is None:
            task = Task(views, known, label.codes[rows], len(label.groups), np.arange(views.size), 0)
            columns += list(next(parallel.each(trees, [task]))[views.row_of, 1:].T)
        else:
            model = HistGradientBoostingRegressor(categorical_features=categories, random_state=0)
            job = model, matrix[known], label.values[rows]
            columns.append(next(parallel.each(lambda job: job[0].fit(*job[1:]).predict(matrix), [job]))[views.row_of])
    return pl.DataFrame({f"score {i}": column for i, column in enumerate(columns)})


def without_proxies(
    raw: pl.DataFrame, strengths: Sequence[Mapping[str, float]], count: int
) -> tuple[str, pl.DataFrame]:
    ranked = sorted(raw.columns, key=lambda name: -max(strength.get(name, 1) for strength in strengths))
    return f"delete it and {count} top {'proxy' if count == 1 else 'proxies'}", raw.drop(ranked[:count])
