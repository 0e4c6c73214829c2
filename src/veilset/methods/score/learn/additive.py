"""The best additive model of one outcome, with each term's smoothness set by its own evidence (empirical Bayes)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import expit

from veilset.data.labels.label import Label
from veilset.methods.score.learn.terms import Term

NEWTON_STEPS = 5
LEAST_VARIANCE, MOST_VARIANCE = 1e-5, 9.0
RULE_VARIANCE = 0.05  # a rule was picked for looking strong on these rows, so its own evidence flatters it


@dataclass(frozen=True)
class Outcome:
    """One column to predict: a class against the rest, or a standardised number."""

    name: str
    values: np.ndarray
    known: np.ndarray
    is_class: bool
    trust: float = 1.0  # the weight of each row

    def take(self, rows: np.ndarray) -> "Outcome":
        return replace(self, values=self.values[rows], known=self.known[rows])

    def slopes(self, score: np.ndarray, noise: float) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the first derivative of the log-likelihood, and minus the second."""
        mean = expit(score) if self.is_class else score
        hessian = np.maximum(mean * (1 - mean), 1e-3) if self.is_class else 1 / noise
        return self.trust * self.known * (self.values - mean) / noise, self.trust * self.known * hessian


def outcomes_of(label: Label) -> list[Outcome]:
    if label.values is not None:
        return [Outcome(label.name, label.standardised()[:, 0], label.known, False)]
    order = [c for c in range(len(label.groups)) if label.counts()[c] >= min(10, np.sort(label.counts())[-2])]
    if len(order) == 2:
        return [Outcome(label.name, (label.codes == order[1]).astype(float), label.known, True)]
    return [
        Outcome(f"{label.name}_{i + 1}", (label.codes == c).astype(float), label.known, True)
        for i, c in enumerate(order)
    ]


@dataclass(frozen=True)
class Additive:
    weights: np.ndarray  # the intercept, then the cells of every term
    variances: np.ndarray  # of each term's prior
    curvature: np.ndarray  # of the likelihood
    noise: float  # the residual variance of a number; 1 for a class


def design(terms: Sequence[Term]) -> sparse.csr_array:
    """X, (rows, weights): a 1 for the intercept, and a 1 for the row's cell of each term."""
    starts = np.cumsum([1, *(term.size for term in terms)])
    rows = len(terms[0].cells)
    columns = np.column_stack(
        [np.zeros(rows, int), *(term.cells + at for term, at in zip(terms, starts, strict=False))]
    )
    pointers = np.arange(rows + 1) * columns.shape[1]
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), pointers), shape=(rows, starts[-1]))


def blocks(terms: Sequence[Term]) -> list[slice]:
    """Where each term's cells stand among the weights."""
    ends = np.cumsum([term.size for term in terms]) + 1
    return [slice(end - term.size, end) for term, end in zip(terms, ends, strict=True)]


def precision(terms: Sequence[Term], variances: np.ndarray) -> np.ndarray:
    """P, of the Gaussian prior on all weights: block by block, a term's roughness R_t over its variance τ_t."""
    return block_diag(1e-2, *(term.roughness() / variance for term, variance in zip(terms, variances, strict=True)))


def fit_additive(
    terms: Sequence[Term], matrix: sparse.csr_array, outcome: Outcome, start: Additive | None = None
) -> Additive:
    """Penalised Newton steps, alternating with MacKay's update of the prior ("Bayesian Interpolation", 1992).

    With the log-likelihood's gradient g and curvature H by row, and the score η = Xw, a step is
    w = Σ Xᵀ(Hη + g), with Σ = (XᵀHX + P)⁻¹. Term t then gets the variance τ_t = w_tᵀ R_t w_t / df_t, where
    df_t = cells − tr(Σ_tt R_t) / τ_t counts the weights that the rows determine.
    From `start`, a model on the first of the terms, one step is enough.
    """
    weights, variances = np.zeros(matrix.shape[1]), np.full(len(terms), 0.1 if outcome.is_class else 0.02)
    noise = 1.0 if outcome.is_class else 0.5
    if start:
        weights[: len(start.weights)], variances[: len(start.variances)] = start.weights, start.variances
    for step in range(NEWTON_STEPS - 1 if start else 0, NEWTON_STEPS):
        score = matrix @ weights
        if step and not outcome.is_class:
            noise = max(float(((outcome.values - score)[outcome.known] ** 2).mean()), 0.01)
        gradient, hessian = outcome.slopes(score, noise)
        curvature = (matrix.T @ (matrix * hessian[:, None])).toarray()
        working_moments = matrix.T @ (hessian * score + gradient)
        for _ in range(3 if step else 1):
            covariance = np.linalg.inv(curvature + precision(terms, variances))
            weights = covariance @ working_moments
            if not step:
                continue  # the first step starts from zero, and says little about the variances
            for i, (term, at) in enumerate(zip(terms, blocks(terms), strict=True)):
                roughness, most = term.roughness(), RULE_VARIANCE * noise if term.is_rule else MOST_VARIANCE
                freedom = term.size - (covariance[at, at] * roughness).sum() / variances[i]
                variances[i] = np.clip(weights[at] @ roughness @ weights[at] / max(freedom, 1e-6), LEAST_VARIANCE, most)
    return Additive(weights, variances, curvature, noise)
