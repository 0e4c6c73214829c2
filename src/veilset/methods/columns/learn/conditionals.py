"""Two models of one column's states given its partners': a tree, and a regression for amounts.

Both end in the same form, which `release.stand_ins.TreeSampler` draws from:

    P(state | partners) ∝ odds[leaf, state] × exp Σ_p effects_p[state of partner p, state]
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, softmax
from sklearn.linear_model import RidgeCV
from sklearn.tree import DecisionTreeClassifier

from veilset import limits
from veilset.methods.columns.learn.raking import raked_logits
from veilset.methods.columns.release.stand_ins import LEAF, leaves_of
from veilset.statistics import cross_table

LEAST_VARIANCE = 0.005  # of a regression's residuals. Bins are no finer than that


@dataclass(frozen=True)
class Column:
    """What the models know of a column besides its rows."""

    shares: np.ndarray  # (states,)
    bins: int  # how many of its first states are in order: all but the blanks, or none

    @property
    def normal_scores(self) -> np.ndarray:
        """(states,): the normal quantile at the middle of each bin, and 0 for the other states."""
        ordered = self.shares[: self.bins] / max(self.shares[: self.bins].sum(), 1e-9)
        scores = ndtri((np.cumsum(ordered) - ordered / 2).clip(1e-4, 1 - 1e-4))
        return np.pad(scores, (0, len(self.shares) - self.bins))


@dataclass(frozen=True)
class Conditional:
    nodes: np.ndarray  # (nodes, 4): left child, right child, partner, and the last state that goes left
    odds: np.ndarray  # (nodes, states)
    effects: list[np.ndarray]  # for each partner: (its states, states)

    def log_likelihood(self, partners: np.ndarray, states: np.ndarray) -> float:
        """Of `states` (rows,) given `partners` (partners, rows)."""
        logits = np.log(self.odds[leaves_of(self.nodes, partners)] + 1e-12)
        logits += sum(effect[cells] for effect, cells in zip(self.effects, partners, strict=True))
        return float(np.log(softmax(logits, axis=1)[np.arange(len(states)), states] + 1e-9).sum())


class Tree:
    """A decision tree with at least twenty rows in each leaf."""

    def __init__(self, partners: np.ndarray, states: np.ndarray, columns: Sequence[Column], column: Column) -> None:
        """`partners` (partners, rows) hold the states of `columns`, and `states` (rows,) those of `column`."""
        model = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=limits.FEWEST_SHARING, random_state=0)
        tree, size = model.fit(partners.T, states).tree_, len(column.shares)
        splits = [tree.children_left, tree.children_right, tree.feature, np.floor(tree.threshold)]
        self.partners, self.nodes = partners, np.column_stack(splits).astype(np.int32)
        self.leaves = leaves_of(self.nodes, partners)
        self.counts = np.zeros((tree.node_count, size))
        self.counts[:, model.classes_] = tree.value[:, 0] * tree.n_node_samples[:, None]
        pairs = zip(partners, columns, strict=True)
        self.tables = [cross_table(cells, states, (len(partner.shares), size)) for cells, partner in pairs]

    def shrunk(self, prior_rows: float, ridge: float) -> Conditional:
        """Small leaves are mostly noise, so each node gets (counts + m × its parent's shares) / (rows + m).

        m is `prior_rows` (as in Agarwal et al., "Hierarchical Shrinkage", 2022). A tree can follow only a few partners
        at once, so one sweep of raking adds the effects of all, shrunk by `ridge`.
        """
        rows = self.counts.sum(axis=1, keepdims=True)
        shares, parents = self.counts / rows, np.flatnonzero(self.nodes[:1, 0] != LEAF)
        while len(parents):
            children = self.nodes[parents, :2].ravel()
            prior = prior_rows * shares[parents.repeat(2)]
            shares[children] = (self.counts[children] + prior) / (rows[children] + prior_rows)
            parents = children[self.nodes[children, 0] != LEAF]
        chances = shares[self.leaves].astype(np.float32)
        return Conditional(self.nodes, shares, raked_logits(chances, list(self.partners), self.tables, ridge, sweeps=1))


def regression(partners: np.ndarray, states: np.ndarray, columns: Sequence[Column], column: Column) -> Conditional:
    """A Gaussian copula: the column's normal score u has a variance σ², and a mean μ from a ridge regression.

    Beside a bin's share, which stands for N(0, 1), that gives the logit u μ / σ² − u² (1 / σ² − 1) / 2. It is a sum
    over the partners, as μ is. Few rows estimate it far better than a tree, where amounts go closely together.
    """
    terms = [partner.normal_scores[:, None] if partner.bins else np.eye(len(partner.shares)) for partner in columns]
    x, scores = np.hstack([table[cells] for table, cells in zip(terms, partners, strict=True)]), column.normal_scores
    model = RidgeCV(np.logspace(0, 3, 4)).fit(x, scores[states])
    variance = max(-model.best_score_, LEAST_VARIANCE)  # of the leave-one-out residuals
    weights = np.split(model.coef_, np.cumsum([table.shape[1] for table in terms])[:-1])
    effects = [np.outer(table @ weight, scores) / variance for table, weight in zip(terms, weights, strict=True)]
    effects[0] += scores * model.intercept_ / variance - scores**2 * (1 / variance - 1) / 2
    return Conditional(np.full((1, 4), LEAF, np.int32), column.shares[None], effects)
