"""What the audit will probably find of some channels. It only aims the release: the audit alone decides.

A student learns the pool's soft labels from its released states, and is scored on the validation rows, each released
several times so that the luck of the draws averages out.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score

from veilset import limits, parallel
from veilset.data.dataset import Dataset
from veilset.methods.columns.learn.groups import Groups
from veilset.methods.columns.learn.pool import Pool
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.release.channel import Channel
from veilset.methods.columns.release.states import Arrays

SCORED_ROWS = 25_000  # draws of the validation rows
DRAWS = 2  # of the pool. With one, the student finds a tenth less on Adult
ROUNDS, FEWEST_ROUNDS = 120, 40  # of boosting: for all groups together, and for each
# Of the advantage that an informed attacker reaches, on Adult and the census. The rest lies in what the teacher misses,
# which a student of that teacher cannot see.
STUDENTS_SHARE = 0.6


def _released(channels: Sequence[Channel], states: Arrays, rng: np.random.Generator) -> Arrays:
    released, count = dict(states), len(next(iter(states.values())))
    for channel in channels:
        channel.run(states, released, rng.random((len(channel.layout.turns), count)))
    return released


def _guesses(x: np.ndarray, is_category: Sequence[bool], soft_labels: np.ndarray) -> np.ndarray:
    """(other rows, groups): the first rows of `x` have `soft_labels`."""
    rounds = max(ROUNDS // soft_labels.shape[1], FEWEST_ROUNDS)

    def student(soft_label: np.ndarray) -> np.ndarray:
        model = HistGradientBoostingRegressor(
            learning_rate=max(10 / rounds, 0.15),
            max_iter=rounds,
            max_leaf_nodes=96,
            min_samples_leaf=60,
            l2_regularization=5,
            categorical_features=is_category,
            early_stopping=False,
        )
        return model.fit(x[: len(soft_label)], soft_label).predict(x[len(soft_label) :])

    return np.column_stack(list(parallel.each(student, soft_labels.T)))


def forecast(
    channels: Sequence[Channel],
    structure: Structure,
    pool: Pool,
    groups: Groups,
    data: Dataset,
    rng: np.random.Generator,
) -> float:
    """The attack AUC of the worst sensitive column, alone or as what it adds to the known cells."""
    validation, taught = data.split.validation, np.tile(np.flatnonzero(~pool.held_out), DRAWS)
    copies = max(SCORED_ROWS // len(validation), 1)
    scored = np.tile(validation, copies)
    states = {name: cells[np.concatenate([taught, scored])] for name, cells in pool.states.items()}
    released, known = _released(channels, states, rng), channels[-1].layout.known

    # Of two groups, one tells the other.
    attribute = np.arange(len(groups.sizes)).repeat(groups.sizes)
    members = groups.indicators(np.zeros(1))
    is_measured = members[validation].sum(axis=0) >= limits.FEWEST_MEASURED / 2
    is_measured[np.cumsum(groups.sizes)[np.array(groups.sizes) == 2] - 1] = False
    if not is_measured.any():
        return 0.5
    # A recipient who can link a person's rows adds up what each tells.
    person = np.unique(data.split.person[validation], return_inverse=True)[1]
    person = person if data.split.links else np.arange(len(validation))
    linked = (person + np.arange(copies)[:, None] * len(validation)).ravel()

    def aucs(cells: list[tuple[str, np.ndarray]], hints: np.ndarray) -> np.ndarray:
        x = np.column_stack([*(column for _, column in cells), *hints]).astype(np.float32)
        is_category = [structure.is_nominal(name) for name, _ in cells] + [False] * len(hints)
        guesses = _guesses(x, is_category, pool.probabilities[taught][:, is_measured])
        guesses = np.column_stack([np.bincount(linked, guess - guess.mean())[linked] for guess in guesses.T])
        pairs = zip(members[scored][:, is_measured].T, guesses.T, strict=True)
        return np.array([roc_auc_score(member, guess) if member.std() else 0.5 for member, guess in pairs])

    hints = channels[-1].signals(released)[""]  # what the released row would tell, if it were true
    views = [aucs(list(released.items()), hints)]
    if known:
        true_cells = [(name, states[name]) for name in known]
        alone = np.maximum(aucs(true_cells, hints[:0]), 0.5)
        together = aucs([*released.items(), *true_cells], hints)
        views.append(0.5 + (together - alone) / (2 * np.maximum(1 - alone, 0.05)))
    worst = max(float(view[attribute[is_measured] == i].mean()) for view in views for i in set(attribute[is_measured]))
    return 0.5 + (worst - 0.5) / STUDENTS_SHARE
