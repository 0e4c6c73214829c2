"""The attackers that are general-purpose classifiers."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier

from veilset.audit.attackers.task import FEW_DISTINCT, MOST_ROWS, Task

MOST_NEIGHBOURS = 20_000  # known rows, as the search is quadratic


def linear(task: Task) -> np.ndarray:
    matrix = task.views.scaled()
    return task.fit_predict(LogisticRegression(C=1.0 if len(task.rows) > 5000 else 0.2, max_iter=200), matrix)


def bits(task: Task) -> np.ndarray:
    """A linear model of the bits of whole numbers, which may be flags or a packed binary embedding."""
    matrix = task.views.bits().astype(np.float32) - 0.5
    return task.fit_predict(LogisticRegression(C=min(4 / matrix.shape[1], 1), max_iter=100), matrix)


def boost(task: Task, matrix: np.ndarray, categories: np.ndarray | None = None) -> np.ndarray:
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


def neighbours(task: Task) -> np.ndarray:
    """Votes of the nearest distinct rows, each with all the training rows that equal it."""
    matrix = task.views.ranked()
    counts = task.counts(np.arange(task.views.size))
    known = task.rows[np.sort(np.unique(task.rows, return_index=True)[1])][:MOST_NEIGHBOURS]
    voters = np.clip(np.sqrt(len(task.rows)) / 2, 5, 60)
    k = int(np.clip(voters * len(known) / counts[known].sum(), 1, len(known)))
    search = NearestNeighbors(n_neighbors=k, algorithm="brute" if matrix.shape[1] > 6 else "kd_tree").fit(matrix[known])
    nearest = known[search.kneighbors(matrix[task.asked], return_distance=False)]
    votes = sum((counts[nearest[:, rank]] / np.sqrt(rank + 1) for rank in range(k)), task.prior())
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
