"""What the informed attacker learns from: rows that could be real, with a teacher's probabilities for each group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from veilset import parallel
from veilset.audit.features.views import Views, standardised
from veilset.data import synthesis
from veilset.data.dataset import Batch
from veilset.data.formats import vectors

WIDEST_MIXUP = 0.7  # the angle by which a vector is turned towards another, in radians
MOST_COPIES = 20  # of a real row
TEACHERS = 3  # of a table. Each labels the rows that the others learned from


@dataclass(frozen=True)
class Labelled:
    """The real rows that an informed attacker has. Each array has one entry a row."""

    rows: Batch
    known: pl.DataFrame  # the typed columns that a recipient has, if any
    codes: np.ndarray
    person: np.ndarray
    is_fresh: np.ndarray  # a release was trained to look clean on its fitting rows, and a recipient's are none of those
    groups: int
    naming: tuple[str, ...]  # the columns that name a person


@dataclass(frozen=True)
class DistillationSet:
    """Raw rows for the release to read, with soft labels."""

    rows: Batch
    cells: pl.DataFrame  # typed: what a recipient knows of these rows and, of a table, all other inputs
    probabilities: np.ndarray  # (rows, groups)

    def __len__(self) -> int:
        return len(self.probabilities)


@dataclass(frozen=True)
class DistillationSets:
    made_up: DistillationSet
    real: DistillationSet | None = None  # each row many times
    smooth: DistillationSet | None = None


def teacher(rows: int, is_category: np.ndarray, seed: int) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        max_iter=int(np.clip(rows**0.5 / 2, 30, 80)),
        learning_rate=0.12,
        max_leaf_nodes=12,
        max_features=0.5,
        l2_regularization=5,
        categorical_features=is_category,
        early_stopping=False,
        random_state=seed,
    )


def soft_labels(model: Any, matrix: np.ndarray, groups: int) -> np.ndarray:
    """Shape (rows, groups), with 0 for a group that the model never met."""
    probabilities = np.zeros((len(matrix), groups), np.float32)
    if len(matrix):
        probabilities[:, model.classes_] = model.predict_proba(matrix)
    return probabilities


def _as_strangers(frame: pl.DataFrame, typed: pl.DataFrame, naming: tuple[str, ...]) -> Batch:
    """Each row is a person of its own."""
    numbers = pl.int_range(pl.len())
    frame = frame.with_columns(numbers.alias(name) for name in naming if name in frame and name not in typed)
    return Batch(frame=frame, typed=typed, positions=np.arange(typed.height))


def _repeated(real: Labelled, count: int) -> tuple[np.ndarray, Batch]:
    """About `count` rows, half fresh ones and half fitting rows: their numbers among the real rows, and the rows.

    Each copy of a person is another person, and so gets draws of its own.
    """
    parts = [np.flatnonzero(marks) for marks in (real.is_fresh, ~real.is_fresh) if marks.any()]
    copies = [part for part in parts for _ in range(np.clip(round(count / len(parts) / len(part)), 1, MOST_COPIES))]
    rows = np.concatenate(copies)
    offsets = pl.Series(np.repeat(np.arange(len(copies)), [len(part) for part in copies]) * (len(real.codes) + 1))
    frame, typed = real.rows.frame, real.rows.typed
    renumbered = (
        (frame[name].rank("dense").gather(rows) + offsets).alias(name)
        for name in dict.fromkeys(real.naming)
        if name in frame and name not in typed
    )
    frame = frame[rows].with_columns(renumbered)
    return rows, Batch(frame=frame, typed=typed[rows], positions=np.arange(len(rows)), as_is=real.rows.as_is)


def of_table(real: Labelled, count: int, seed: int) -> DistillationSets:
    """The real rows, each labelled by a teacher that did not see its person, and `count` rows from each maker."""
    cells = real.rows.typed.with_columns(column for column in real.known if column.name not in real.rows.typed)
    views = Views(cells)
    matrix, is_category = views.for_trees()
    matrix, names = matrix[views.row_of], [views.sources[place][0] for place in views.order_for_trees()]
    real_fold = np.unique(real.person, return_inverse=True)[1] % TEACHERS

    def trained_without(fold: int) -> HistGradientBoostingClassifier:
        others = real_fold != fold
        return teacher(len(matrix), is_category, seed).fit(matrix[others], real.codes[others])

    teachers = list(parallel.each(trained_without, range(TEACHERS)))

    def labelled(rows: np.ndarray, folds: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(rows), real.groups), np.float32)
        for fold, model in enumerate(teachers):
            probabilities[folds == fold] = soft_labels(model, rows[folds == fold], real.groups)
        return probabilities

    def made_by(maker: Callable[..., np.ndarray]) -> DistillationSet:
        donors = maker(matrix, is_category, real.codes, count, np.random.default_rng(seed))
        donors_of = dict(zip(names, donors.T, strict=True))
        frame, made = (
            pl.DataFrame([column.gather(donors_of.get(column.name, donors[:, 0])) for column in table])
            for table in (real.rows.frame, cells)
        )
        probabilities = labelled(np.take_along_axis(matrix, donors, axis=0), np.arange(count) % TEACHERS)
        return DistillationSet(_as_strangers(frame, made[real.rows.typed.columns], real.naming), made, probabilities)

    rows, batch = _repeated(real, count)
    repeated = DistillationSet(batch, cells[rows], labelled(matrix, real_fold)[rows])
    made_up, smooth = parallel.each(made_by, (synthesis.by_trees, synthesis.by_regressions))
    return DistillationSets(made_up, repeated, smooth)


def of_vectors(real: Labelled, count: int, seed: int) -> DistillationSets:
    """Each made-up vector is cos(θ) a + sin(θ) b, of two real, centred vectors. That keeps their mean and covariance.

    Half of the real vectors that are drawn are fresh ones. A made-up row takes all its other cells from that of a.
    """
    rng, matrix = np.random.default_rng(seed), vectors.as_matrix(real.rows.typed.to_series())
    scaled = standardised(matrix).astype(np.float32)
    weights = 1 / np.bincount(real.is_fresh)[real.is_fresh.astype(int)]
    first, second = rng.choice(len(matrix), (2, count), p=weights / weights.sum())
    angle = rng.uniform(0, WIDEST_MIXUP, (count, 1)).astype(np.float32)
    made = np.cos(angle) * scaled[first]
    made += np.sin(angle) * scaled[second]

    teachers_read, asked = scaled, made
    if real.known.width:
        views = Views(real.known)
        known = views.scaled()[views.row_of]
        teachers_read, asked = np.hstack([scaled, known]), np.hstack([made, known[first]])
    teachers = (
        LogisticRegression(C=1 / scaled.shape[1], max_iter=100),
        MLPClassifier((128,), alpha=0.3, max_iter=8, random_state=seed),
    )
    labels = parallel.each(
        lambda model: soft_labels(model.fit(teachers_read, real.codes), asked, real.groups), teachers
    )
    probabilities = np.mean(list(labels), axis=0)

    made *= matrix.std(axis=0)
    made += matrix.mean(axis=0)
    frame = pl.DataFrame([column.gather(first) for column in real.rows.frame if not column.dtype.is_nested()])
    rows = _as_strangers(frame, vectors.as_column(made).to_frame(), real.naming)
    cells = pl.DataFrame([column.gather(first) for column in real.known])
    return DistillationSets(DistillationSet(rows, cells, probabilities))
