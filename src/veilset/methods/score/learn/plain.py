"""A plain model score: ridge regression on every column, with one penalty for all of them.

A scorecard picks its terms, and sets each one's smoothness, by their evidence on the fitting rows. Where rows are few
beside the columns, much of that evidence is luck. This model picks nothing, and its leave-one-out predictions show what
it will leak on new rows.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import rankdata

from veilset.data.labels.label import Label
from veilset.methods.score.learn.additive import Outcome
from veilset.methods.score.learn.scorecard import Goal, measured_groups
from veilset.methods.score.learn.terms import Term
from veilset.methods.score.pdr import downstream
from veilset.methods.score.release.formula import Bins

MOST_TERMS, MOST_WEIGHTS = 400, 1_200  # a recipe holds 1,000 terms, and the work is cubic in the weights
MOST_CELLS = 20_000_000  # of the design matrix; a larger table gives it fewer rows
BEND = 0.5  # the prior's spread for the square of a rank, beside that for the rank
PENALTIES = np.geomspace(1, 1e5, 26)
PRESSURES = np.r_[0, np.geomspace(0.03, 3e3, 50)]  # multipliers of the covariance with the groups, up to prohibitive


def _basis(term: Term) -> np.ndarray:
    """Cells by weights. Bins get a line and a parabola through their ranks, and each category its scoring weight."""
    if not isinstance(term.numbering, Bins) or term.size == 2:
        return np.array([[0.0], [2.0]]) if term.size == 2 else 2 * np.eye(term.size)
    counts = np.bincount(term.cells, minlength=term.size)
    rank = ((np.cumsum(counts) - counts / 2) / counts.sum() - 0.5) * np.sqrt(12)
    return np.column_stack([rank, BEND * rank**2])


def _strongest(terms: Sequence[Term], target: np.ndarray) -> list[Term]:
    order = np.argsort([-downstream.evidence(term.cells, target) for term in terms], kind="stable")[:MOST_TERMS]
    weights = np.cumsum([_basis(terms[i]).shape[1] for i in order])
    return [terms[i] for i in sorted(order[weights <= MOST_WEIGHTS])]


def _centred(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """With 0 where there is no label."""
    return np.where(known, values - values[known].sum() / max(known.sum(), 1), 0)


class PlainScores:
    """`mix` leads from scores to outcomes. To leak less, the same model's predictions of the groups are subtracted.

    With XᵀX = U diag(e) Uᵀ, ridge regression has the weights U diag(1 / (e + λ)) UᵀXᵀy, where λ maximises the marginal
    likelihood. Row i's prediction without row i is (ŷ_i − h_i y_i) / (1 − h_i), where h_i is its leverage.
    """

    def __init__(
        self, terms: Sequence[Term], outcomes: Sequence[Outcome], sensitive: Sequence[Label], mix: np.ndarray
    ) -> None:
        target = np.column_stack([_centred(outcome.values, outcome.known) for outcome in outcomes])
        target = (target / np.maximum(target.std(axis=0), 1e-9)) @ mix.T
        self.terms = _strongest(terms, target)
        bases = [_basis(term) for term in self.terms]
        rows = slice(MOST_CELLS // sum(basis.shape[1] for basis in bases))
        design = np.hstack([basis[term.cells[rows]] for term, basis in zip(self.terms, bases, strict=True)])
        design -= design.mean(axis=0)

        self.members = [measured_groups(label)[rows] for label in sensitive]
        groups = np.column_stack([_centred(group, part.sum(axis=1) > 0) for part in self.members for group in part.T])
        labels, scores = np.hstack([target[rows], groups / np.maximum(groups.std(axis=0), 1e-9)]), len(mix)
        spectrum, axes = np.linalg.eigh(design.T @ design)
        design = design @ axes
        moments = design.T @ labels

        def deviance(penalty: float) -> float:
            """Minus twice the log of the targets' marginal likelihood."""
            unexplained = (labels**2).sum(axis=0) - (moments**2 / (spectrum + penalty)[:, None]).sum(axis=0)
            return len(design) * np.log(unexplained[:scores] + 1e-9).mean() + np.log1p(spectrum / penalty).sum()

        shrinking = 1 / (spectrum + min(PENALTIES, key=deviance))
        leverage = np.einsum("ij,ij,j->i", design, design, shrinking)[:, None]
        left_out = (design @ (shrinking[:, None] * moments) - leverage * labels) / (1 - leverage)
        self._points = block_diag(0, *bases)[:, 1:] @ axes @ (shrinking[:, None] * moments)
        self._blends = _blends(left_out, labels[:, scores:], scores)
        self._left_out = left_out

    def _aucs(self, scores: np.ndarray) -> list[np.ndarray]:
        """Of each group of each sensitive column, by the score that tells most about it."""
        aucs = []
        for members in self.members:
            known = members.any(axis=1)
            inside = members[known].sum(axis=0)[:, None]
            wins = members[known].T @ rankdata(scores[known], axis=0) - inside * (known.sum() + 1) / 2
            aucs.append(0.5 + np.abs(wins / np.maximum(inside * (known.sum() - inside), 1)).max(axis=1))
        return aucs

    def pressures(self, goals: Sequence[Goal]) -> list[int]:
        """For each goal, the number of the least pressure that reaches it, or else of the one that comes closest."""
        leaks = [self._aucs(self._left_out @ blend) for blend in self._blends] if goals else []

        def excess(aucs: list[np.ndarray], goal: Goal) -> float:
            over = [by_group.mean() - most for by_group, most in zip(aucs, goal.aucs, strict=True)]
            return max(*over, *(by_group.max() - goal.group_auc for by_group in aucs), 0)

        return [int(np.argmin([excess(aucs, goal) for aucs in leaks])) for goal in goals]

    def weights(self, pressure: int) -> np.ndarray:
        """An intercept, then the cells of every term, by scores. Pressure 0 is none."""
        return self._points @ self._blends[pressure]


def _blends(predictions: np.ndarray, groups: np.ndarray, scores: int) -> list[np.ndarray]:
    """For each pressure, the blend of the predictions that stays near the scores and covaries little with the groups.

    The first `scores` predictions are those of the targets, and the others those of the groups. With those as
    T and C, the groups' indicators as S and the pressure p, the blend T + C b minimises |C b|² + p |Sᵀ(T + C b)|², each
    product averaged over the rows. `predictions` is (rows, scores + groups), and each blend (scores + groups, scores).
    """
    scoring, cancelling = predictions[:, :scores], predictions[:, scores:]
    leak, effect, cost = (
        a.T @ b / len(a) for a, b in ((groups, scoring), (groups, cancelling), (cancelling, cancelling))
    )
    return [
        np.vstack([np.eye(scores), -np.linalg.pinv(cost + p * effect.T @ effect, 1e-9) @ (p * effect.T @ leak)])
        for p in PRESSURES
    ]
