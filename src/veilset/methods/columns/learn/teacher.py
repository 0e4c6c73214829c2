"""What a row's cells say about its sensitive groups. Whatever the teacher misses, the channel cannot aim to hide.

The audit's informed attacker has a teacher of its own. With this one, it would be blind exactly where the channel is.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.neural_network import MLPClassifier

from veilset import limits, parallel
from veilset.data.labels.label import Label
from veilset.methods.columns.learn.groups import Groups
from veilset.methods.columns.learn.structure import Structure

MOST_ROWS, MOST_TREES = 60_000, 1_500
ROWS_TO_STOP_EARLY = 2_000  # with fewer, none can be spared for it
TREND = 6  # the length of an ordered column's trend beside its indicators: the longer, the less it is shrunk
EPOCHS, BATCHES = 12, 60  # of the network. A fixed number of batches bounds its time on a wide table
WEIGHT_SPREAD = 0.3  # the prior standard deviation of a model's weight, around an equal share


def stacking_weights(log_probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The weights w ≥ 0 for which softmax(Σ w × log_probabilities) best foretells `classes`.

    This is stacking. `log_probabilities` is (models, rows, classes), on rows that no model has seen.
    With few rows, the weights stay near those of the geometric mean.
    """
    equal = np.full(len(log_probabilities), 1 / len(log_probabilities))

    def loss(weights: np.ndarray) -> float:
        stacked = log_softmax(np.tensordot(weights, log_probabilities, 1), axis=1)
        return np.square((weights - equal) / WEIGHT_SPREAD).sum() / 2 - stacked[np.arange(len(classes)), classes].sum()

    return minimize(loss, equal, bounds=[(0, None)] * len(equal)).x


@dataclass(frozen=True)
class _Models:
    """Of one sensitive column."""

    trees: HistGradientBoostingClassifier
    on_terms: tuple[Any, ...]

    def log_probabilities(self, matrix: np.ndarray, terms: sparse.csr_array) -> np.ndarray:
        """(models, rows, classes)."""
        by_model = [self.trees.predict_proba(matrix), *(model.predict_proba(terms) for model in self.on_terms)]
        return np.log(np.array(by_model, float) + 1e-9)


class Teacher:
    """Boosted trees, a logistic regression and a small network, on the states of the fitting rows.

    Each wins on some tables, so the `validation` rows choose their weights.
    """

    def __init__(self, structure: Structure, groups: Groups, validation: np.ndarray, seed: int) -> None:
        self.structure, self.names, self.groups = structure, structure.independent, groups
        self.validation, self.seed = validation, seed
        self.matrix = np.column_stack([structure.states[name] for name in self.names]).astype(np.uint8)
        self.stacks = list(parallel.each(self._fit, groups.labels))
        self.probabilities = self.predict(self.matrix)

    def _terms(self, matrix: np.ndarray) -> sparse.csr_array:
        """An indicator for each state, and the centred rank in each ordered column."""
        structure, trends = self.structure, []
        for name, states in zip(self.names, matrix.T, strict=True):
            if structure.is_ordered(name):
                variable = structure.variables[name]
                present, ranks = structure.shares[name][: variable.present_states], np.zeros(variable.size, np.float32)
                ranks[: len(present)] = np.cumsum(present) - present / 2 - present.sum() / 2
                trends.append(TREND * ranks[states, None])
        cells = structure.one_hot(dict(zip(self.names, matrix.T, strict=True)))
        return sparse.hstack([cells, sparse.csr_array(np.hstack(trends))], format="csr") if trends else cells

    def _fit(self, label: Label) -> tuple[_Models, np.ndarray] | None:
        """The models and their weights. None where the rows hold a single group."""
        rows = self.groups.fit[label.known[self.groups.fit]][:MOST_ROWS]
        rows = rows[label.take(rows).counts()[label.codes[rows]] >= limits.FEWEST_NAMED]
        classes, stops_early = np.unique(label.codes[rows]), len(rows) > ROWS_TO_STOP_EARLY
        if len(classes) < 2:
            return None
        trees = HistGradientBoostingClassifier(
            max_leaf_nodes=12,
            max_iter=min(200 if stops_early else 40, MOST_TREES // len(classes)),
            l2_regularization=5,
            max_features=0.4,
            early_stopping=stops_early,
            categorical_features=[self.structure.is_nominal(name) for name in self.names],
            random_state=self.seed,
        )
        folds = StratifiedShuffleSplit(1, test_size=0.3, random_state=self.seed)
        linear = LogisticRegressionCV(
            Cs=[0.003, 0.02, 0.1, 0.5], l1_ratios=[0], cv=folds, scoring="neg_log_loss", use_legacy_attributes=False
        )
        batch = -(-len(rows) // BATCHES)
        network = MLPClassifier((128,), alpha=0.2, batch_size=batch, max_iter=EPOCHS, random_state=self.seed)
        matrix, terms, codes = self.matrix[rows], self._terms(self.matrix[rows]), label.codes[rows]
        models = _Models(trees.fit(matrix, codes), (linear.fit(terms, codes), network.fit(terms, codes)))

        unseen = self.matrix[self.validation]
        codes = label.codes[self.validation]
        is_learned = np.isin(codes, classes)
        log_probabilities = models.log_probabilities(unseen, self._terms(unseen))[:, is_learned]
        return models, stacking_weights(log_probabilities, np.searchsorted(classes, codes[is_learned]))

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        """From states (rows, columns) to probabilities (rows, groups)."""
        probabilities, terms = np.tile(self.groups.shares, (len(matrix), 1)), self._terms(matrix)
        for stack, start in zip(self.stacks, np.cumsum([0, *self.groups.sizes]), strict=False):
            if stack:
                models, weights = stack
                logits = np.tensordot(weights, models.log_probabilities(matrix, terms), 1)
                probabilities[:, start + models.trees.classes_] = softmax(logits, axis=1)
        return probabilities

    def auc(self) -> float:
        """What the raw cells give away: the highest of any group, on the validation rows."""
        members = self.groups.indicators(np.zeros(1))[self.validation]
        pairs = zip(members.T, self.probabilities[self.validation].T, strict=True)
        return max((roc_auc_score(member, guess) for member, guess in pairs if member.std()), default=0.5)
