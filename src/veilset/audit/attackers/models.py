"""The attackers that are general-purpose classifiers."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier

from veilset.audit.attackers.task import FEW_DISTINCT, MOST_ROWS, Task

MOST_NEIGHBOURS = 20_000  # known rows, as the search is quadratic
MOST_FOR_TREE = 6  # columns. With more, a k-d tree is slower than trying all rows
BUNDLE = 12  # known rows. Only the speed depends on it


def linear(task: Task) -> np.ndarray:
    matrix = task.views.scaled()
    return task.fit_predict(LogisticRegression(C=1.0 if len(task.rows) > 5000 else 0.2, max_iter=200), matrix)


def bits(task: Task) -> np.ndarray:
    """A linear model of the bits of whole numbers, which may be flags or a packed binary embedding."""
    matrix = task.views.bits().astype(np.float32) - 0.5
    return task.fit_predict(LogisticRegression(C=min(4 / matrix.shape[1], 1), max_iter=100), matrix)


def boost(task: Task, matrix: np.ndarray, categories: np.ndarray | None = None) -> np.ndarray:
    """Boosted trees. With rows enough to hold some back, they are larger and stop early."""
    many = len(task.rows) > 2000 and np.bincount(task.codes)[np.unique(task.codes)].min() >= 2
    model = HistGradientBoostingClassifier(
        learning_rate=0.12 if many else 0.06,
        max_leaf_nodes=24 if many else 10,
        min_samples_leaf=int(np.clip(len(task.rows) // 10, 2, 20)),
        max_iter=300 if many else 60,
        l2_regularization=1.0,
        early_stopping=bool(many),
        tol=1e-4,
        categorical_features=categories,
        random_state=task.seed,
    )
    return task.predict(model.fit(matrix[task.rows], task.codes), matrix)


def trees(task: Task) -> np.ndarray:
    return boost(task, *task.views.for_trees())


def _nearest(known: np.ndarray, asked: np.ndarray, count: int) -> np.ndarray:
    """For each asked row, the places of so many nearest known rows, the nearest first.

    The nearest row has the highest a·k − ‖k‖² / 2, which one matrix product gives for many rows. Selecting among all
    of them would take longer than that. So the known rows form bundles, and only the `count` bundles with the highest
    best are searched: no other can hold one of the nearest.
    """
    if known.shape[1] <= MOST_FOR_TREE or len(known) < 2 * BUNDLE * count:
        algorithm = "kd_tree" if known.shape[1] <= MOST_FOR_TREE else "brute"
        return NearestNeighbors(n_neighbors=count, algorithm=algorithm).fit(known).kneighbors(asked, None, False)
    bundles = -(-len(known) // BUNDLE)
    weights = np.zeros((known.shape[1] + 1, BUNDLE * bundles), np.float32)
    weights[-1] = -1e30  # what fills the last bundles is never near
    weights[:, : len(known)] = np.vstack([known.T, -np.square(known).sum(axis=1) / 2])
    nearest = []
    for block in np.array_split(np.column_stack([asked, np.ones(len(asked), np.float32)]), len(asked) // 128 + 1):
        closeness = block @ weights
        best = closeness.reshape(len(block), BUNDLE, bundles).max(axis=1)
        searched = np.argpartition(-best, count, axis=1)[:, None, :count]
        places = (searched + bundles * np.arange(BUNDLE)[:, None]).reshape(len(block), -1)
        distance = -np.take_along_axis(closeness, places, axis=1)
        chosen = np.argpartition(distance, count, axis=1)[:, :count]
        order = np.take_along_axis(chosen, np.take_along_axis(distance, chosen, axis=1).argsort(axis=1), axis=1)
        nearest.append(np.take_along_axis(places, order, axis=1))
    return np.vstack(nearest)


def neighbours(task: Task) -> np.ndarray:
    """Votes of the nearest distinct rows, each with all the training rows that equal it. Nearer ones weigh more."""
    matrix = task.views.ranked()
    counts = task.counts(np.arange(task.views.size))
    known = task.rows[np.sort(np.unique(task.rows, return_index=True)[1])][:MOST_NEIGHBOURS]
    voters = np.clip(np.sqrt(len(task.rows)) / 2, 5, 60)
    count = int(np.clip(voters * len(known) / counts[known].sum(), 1, len(known)))
    nearest = known[_nearest(matrix[known], matrix[task.asked], count)]
    votes = sum((counts[nearest[:, rank]] / np.sqrt(rank + 1) for rank in range(count)), task.prior())
    return votes / votes.sum(axis=1, keepdims=True)


def _network(task: Task, matrix: np.ndarray) -> np.ndarray:
    if task.views.size <= FEW_DISTINCT or len(task.rows) < 200:
        small = MLPClassifier((32,), solver="lbfgs", alpha=1.0, max_iter=80, random_state=task.seed)
        return task.fit_predict(small, matrix)
    # Stopping goes by the loss on held-back rows. Accuracy would never move for a small group.
    rows, codes = task.rows[:MOST_ROWS], task.codes[:MOST_ROWS]
    held = len(rows) // 10
    x, batch = matrix[rows], int(np.clip(len(rows) // 40, 32, 512))
    model = MLPClassifier((128, 64), batch_size=batch, learning_rate_init=2e-3, random_state=task.seed)
    best, best_epoch, weights = np.inf, 0, None
    for epoch in range(60):
        model.partial_fit(x[held:], codes[held:], classes=np.arange(task.groups))
        loss = -np.log(model.predict_proba(x[:held])[np.arange(held), codes[:held]] + 1e-9).mean()
        if loss < best - 2e-4:
            best, best_epoch = loss, epoch
            weights = [w.copy() for w in model.coefs_], [b.copy() for b in model.intercepts_]
        elif epoch - best_epoch >= 4:
            break
    if weights:
        model.coefs_, model.intercepts_ = weights
    return task.predict(model, matrix)


def ranked_network(task: Task) -> np.ndarray:
    return _network(task, task.views.ranked())


def whitened_network(task: Task) -> np.ndarray:
    return _network(task, task.views.whitened())


def text(task: Task) -> np.ndarray:
    pieces = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), lowercase=False, n_features=2**15)
    matrix = task.views.once("pieces", lambda: pieces.transform(task.views.once("texts", task.views.long_texts)))
    return task.fit_predict(LogisticRegression(C=10, max_iter=60), matrix)
