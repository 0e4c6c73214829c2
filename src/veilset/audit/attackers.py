"""The attackers. Each learns from a lesson and returns, for the rows asked about, a probability for each group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.neural_network import MLPClassifier

from veilset.audit.digits import telling_digits
from veilset.audit.views import Views

# Trees and counts learn from every row. Models whose cost grows faster learn from this many.
MOST_ROWS = 60_000
MOST_NEIGHBOURS = 20_000
FEW_DISTINCT = 512  # up to here, equal rows are merged into weights, which gives the same fit much sooner


@dataclass(frozen=True)
class Lesson:
    views: Views
    rows: np.ndarray  # of the views, to learn from
    codes: np.ndarray  # their groups
    groups: int
    asked: np.ndarray  # distinct rows of the views, to guess
    seed: int

    def prior(self) -> np.ndarray:
        return (np.bincount(self.codes, minlength=self.groups) + 0.5) / (len(self.codes) + self.groups / 2)

    def counts(self, cell: np.ndarray) -> np.ndarray:
        """Training rows by cell and group, where `cell` numbers each row of the views."""
        size = (cell.max() + 1) * self.groups
        return np.bincount(cell[self.rows] * self.groups + self.codes, minlength=size).reshape(-1, self.groups)

    def guess(self, model: Any, matrix: Any) -> np.ndarray:
        chances = np.zeros((len(self.asked), self.groups))
        chances[:, model.classes_] = model.predict_proba(matrix[self.asked])
        return chances

    def fit_and_guess(self, model: Any, matrix: Any) -> np.ndarray:
        if self.views.size > FEW_DISTINCT:
            return self.guess(model.fit(matrix[self.rows[:MOST_ROWS]], self.codes[:MOST_ROWS]), matrix)
        counts = self.counts(np.arange(self.views.size))
        rows, codes = np.nonzero(counts)
        return self.guess(model.fit(matrix[rows], codes, sample_weight=counts[rows, codes]), matrix)


def linear(lesson: Lesson) -> np.ndarray:
    matrix = lesson.views.scaled()
    return lesson.fit_and_guess(LogisticRegression(C=1.0 if len(lesson.rows) > 5000 else 0.2, max_iter=200), matrix)


def _boost(lesson: Lesson, matrix: np.ndarray, categories: np.ndarray | None = None) -> np.ndarray:
    many = len(lesson.rows) > 2000 and np.bincount(lesson.codes)[np.unique(lesson.codes)].min() >= 2
    model = HistGradientBoostingClassifier(
        learning_rate=0.12 if many else 0.06,
        max_leaf_nodes=24 if many else 10,
        min_samples_leaf=int(np.clip(len(lesson.rows) // 10, 2, 20)),
        max_iter=300 if many else 60,
        l2_regularization=1.0,
        early_stopping=bool(many),
        tol=1e-4,
        categorical_features=categories,
        random_state=lesson.seed,
    )
    return lesson.guess(model.fit(matrix[lesson.rows], lesson.codes), matrix)


def trees(lesson: Lesson) -> np.ndarray:
    return _boost(lesson, *lesson.views.for_trees())


def neighbours(lesson: Lesson) -> np.ndarray:
    """Votes of the nearest distinct rows, each with all the training rows that equal it."""
    matrix = lesson.views.ranked()
    counts = lesson.counts(np.arange(lesson.views.size))
    known = lesson.rows[np.sort(np.unique(lesson.rows, return_index=True)[1])][:MOST_NEIGHBOURS]
    voters = np.clip(np.sqrt(len(lesson.rows)) / 2, 5, 60)
    k = int(np.clip(voters * len(known) / counts[known].sum(), 1, len(known)))
    search = NearestNeighbors(n_neighbors=k, algorithm="brute" if matrix.shape[1] > 6 else "kd_tree").fit(matrix[known])
    nearest = known[search.kneighbors(matrix[lesson.asked], return_distance=False)]
    votes = sum((counts[nearest[:, rank]] / np.sqrt(rank + 1) for rank in range(k)), lesson.prior())
    return votes / votes.sum(axis=1, keepdims=True)


def _network(lesson: Lesson, matrix: np.ndarray) -> np.ndarray:
    if lesson.views.size <= FEW_DISTINCT or len(lesson.rows) < 200:
        small = MLPClassifier((32,), solver="lbfgs", alpha=1.0, max_iter=80, random_state=lesson.seed)
        return lesson.fit_and_guess(small, matrix)
    # Stopping goes by the loss on held-back rows. Accuracy would never move for a small group.
    rows, codes = lesson.rows[:MOST_ROWS], lesson.codes[:MOST_ROWS]
    held = len(rows) // 10
    x, batch = matrix[rows], int(np.clip(len(rows) // 40, 32, 512))
    model = MLPClassifier((128, 64), batch_size=batch, learning_rate_init=2e-3, random_state=lesson.seed)
    best, best_epoch, weights = np.inf, 0, None
    for epoch in range(60):
        model.partial_fit(x[held:], codes[held:], classes=np.arange(lesson.groups))
        loss = -np.log(model.predict_proba(x[:held])[np.arange(held), codes[:held]] + 1e-9).mean()
        if loss < best - 2e-4:
            best, best_epoch = loss, epoch
            weights = [w.copy() for w in model.coefs_], [b.copy() for b in model.intercepts_]
        elif epoch - best_epoch >= 4:
            break
    if weights:
        model.coefs_, model.intercepts_ = weights
    return lesson.guess(model, matrix)


def ranked_network(lesson: Lesson) -> np.ndarray:
    return _network(lesson, lesson.views.ranked())


def whitened_network(lesson: Lesson) -> np.ndarray:
    return _network(lesson, lesson.views.whitened())


def exact_values(lesson: Lesson) -> np.ndarray:
    """Looks up who had this very row, and this very value in each column, and weighs the look-ups."""
    cells, prior = lesson.views.exact(), lesson.prior()
    if cells.shape[1] == 2:
        counts = lesson.counts(cells[:, 0])[lesson.asked] + 4 * prior
        return counts / counts.sum(axis=1, keepdims=True)
    rows, codes = lesson.rows[:MOST_ROWS], lesson.codes[:MOST_ROWS]
    own = np.eye(lesson.groups)[codes]
    evidence = []
    for cell in cells.T:
        counts = lesson.counts(cell) + 4 * prior
        others, asked = counts[cell[rows]] - own, counts[cell[lesson.asked]]  # a row is no evidence about itself
        others, asked = (np.log(part / part.sum(axis=1, keepdims=True) / prior) for part in (others, asked))
        evidence.append(((others * (own - prior)).sum(), others.astype(np.float32), asked.astype(np.float32)))
        evidence = sorted(evidence, key=lambda item: -item[0])[:16]
    training, asked = (np.stack([item[part] for item in evidence], axis=2) for part in (1, 2))
    weights = np.full(len(evidence), 1 / len(evidence))
    scale = (training**2).mean(axis=(0, 1)) + 1e-9
    for _ in range(25):  # weights stay non-negative, or leaving a row out would itself give its label away
        error = own - softmax(np.log(prior) + training @ weights, axis=1)
        weights = np.maximum(weights + np.einsum("ng,ngk->k", error, training) / len(rows) / scale / len(weights), 0)
    return softmax(np.log(prior) + asked @ weights, axis=1)


def digits(lesson: Lesson) -> np.ndarray:
    """The most telling features come a second time as categories, for patterns such as odd and even."""
    features = telling_digits(lesson.views, lesson.rows, lesson.codes)
    matrix = np.hstack([features, features[:, :2]])
    return _boost(lesson, matrix, np.arange(matrix.shape[1]) >= features.shape[1])


def text(lesson: Lesson) -> np.ndarray:
    pieces = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), lowercase=False, n_features=2**15)
    return lesson.fit_and_guess(LogisticRegression(C=10, max_iter=60), pieces.transform(lesson.views.long_texts()))


Attacker = Callable[[Lesson], np.ndarray]

EXACT = "exact values"
TEXT = "pieces of text"
ALL: dict[str, Attacker] = {
    "network on whitened inputs": whitened_network,
    "network on ranks": ranked_network,
    "boosted trees": trees,
    "digits and missingness": digits,
    "nearest neighbours": neighbours,
    "linear": linear,
    EXACT: exact_values,
    TEXT: text,
}
FAST = ("boosted trees", "linear", EXACT)  # for screening candidates and placing alternatives, never for a verdict
