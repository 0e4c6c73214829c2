"""What a row's cells say about its sensitive groups. Whatever the teacher misses, the channel cannot aim to hide."""

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit

from veilset import limits, parallel
from veilset.data.labels.label import Label
from veilset.methods.columns.learn.groups import Groups
from veilset.methods.columns.learn.structure import Structure

MOST_ROWS, MOST_TREES = 60_000, 1_500
ROWS_TO_STOP_EARLY = 2_000  # with fewer, none can be spared for it
TREND = 6  # the length of an ordered column's trend beside its indicators: the longer, the less it is shrunk


class Teacher:
    """The geometric mean of boosted trees and a logistic regression, on the states of the fitting rows."""

    def __init__(self, structure: Structure, groups: Groups, seed: int) -> None:
        self.structure, self.names, self.groups, self.seed = structure, structure.independent, groups, seed
        self.matrix = np.column_stack([structure.states[name] for name in self.names]).astype(np.uint8)
        self.models = list(parallel.each(self._fit, groups.labels))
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

    def _fit(self, label: Label) -> tuple[HistGradientBoostingClassifier, LogisticRegressionCV] | None:
        rows = self.groups.fit[label.known[self.groups.fit]][:MOST_ROWS]
        rows = rows[label.take(rows).counts()[label.codes[rows]] >= limits.FEWEST_NAMED]
        classes, stops_early = len(np.unique(label.codes[rows])), len(rows) > ROWS_TO_STOP_EARLY
        if classes < 2:
            return None
        trees = HistGradientBoostingClassifier(
            max_leaf_nodes=12,
            max_iter=min(200 if stops_early else 40, MOST_TREES // classes),
            l2_regularization=5,
            max_features=0.4,
            early_stopping=stops_early,
            categorical_features=[not self.structure.is_ordered(name) for name in self.names],
            random_state=self.seed,
        )
        folds = StratifiedShuffleSplit(1, test_size=0.3, random_state=self.seed)
        linear = LogisticRegressionCV(
            Cs=[0.003, 0.02, 0.1, 0.5], l1_ratios=[0], cv=folds, scoring="neg_log_loss", use_legacy_attributes=False
        )
        matrix, codes = self.matrix[rows], label.codes[rows]
        return trees.fit(matrix, codes), linear.fit(self._terms(matrix), codes)

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        """From states (rows, columns) to probabilities (rows, groups)."""
        probabilities, terms = np.tile(self.groups.shares, (len(matrix), 1)), self._terms(matrix)
        for models, start in zip(self.models, np.cumsum([0, *self.groups.sizes]), strict=False):
            if models:
                trees, linear = models
                both = np.sqrt(trees.predict_proba(matrix) * linear.predict_proba(terms)) + 1e-12
                probabilities[:, start + trees.classes_] = both / both.sum(axis=1, keepdims=True)
        return probabilities

    def auc(self, unseen: np.ndarray) -> float:
        """What the raw cells give away: the highest of any group, on `unseen` rows."""
        members = self.groups.indicators(np.zeros(1))[unseen]
        pairs = zip(members.T, self.probabilities[unseen].T, strict=True)
        return max((roc_auc_score(member, guess) for member, guess in pairs if member.std()), default=0.5)
