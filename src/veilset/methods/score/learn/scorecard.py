"""Scorecards: a sum of points for binned columns and formulas, tuned to leak little."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import solve_triangular

from veilset import parallel
from veilset.data.labels.label import Label
from veilset.methods.score.learn import additive, leak, points
from veilset.methods.score.learn.terms import Term

MOST_SCORES = 4
CANCELLING = 0.1  # a proxy's freedom to cancel others, as a share of its prior variance in a model of the attribute
FEWEST_TUNED = 30  # rows of a group whose leak is tuned
# Of the augmented Lagrangian. Constraints are AUCs and weights are whitened, so none depends on a table's units.
PENALTY, MULTIPLIER_RATE, LARGEST_MULTIPLIER = 8, 1.5, 10
FIRST_RATE, MOMENTUM, LONGEST_GRADIENT = 0.08, 0.7, 0.3


@dataclass(frozen=True)
class Goal:
    """The attack AUC to reach on the fitting rows, for each sensitive column, and the most for any one group."""

    aucs: Sequence[float]
    group_auc: float


def measured_groups(label: Label) -> np.ndarray:
    """Indicators of the groups that are large enough to tune on, and at least of two."""
    return label.indicators()[:, label.counts() >= min(FEWEST_TUNED, np.sort(label.counts())[-2])]


class Scorecards:
    """Starts at the most useful additive scores. `tighten` then moves them along the trade-off.

    `mix` leads from scores to outcomes. Unless it is given, many outcomes share their principal components.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        outcomes: list[additive.Outcome],
        sensitive: Sequence[Label],
        context: np.ndarray,
        mix: np.ndarray | None = None,
    ) -> None:
        self.terms, self.matrix, self.outcomes = terms, additive.design(terms), outcomes
        private = [outcome for label in sensitive for outcome in additive.outcomes_of(label)[:8]]
        models = list(
            parallel.each(lambda outcome: additive.fit_additive(terms, self.matrix, outcome), self.outcomes + private)
        )
        of_target, of_attribute = models[: len(self.outcomes)], models[len(self.outcomes) :]
        rows = self.matrix.shape[0]

        weights = np.column_stack([model.weights for model in of_target])
        self.mix = np.eye(len(of_target)) if mix is None else mix
        if len(self.mix) > MOST_SCORES:
            scores = self.matrix @ weights
            self.mix = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)[2][:MOST_SCORES]
        self.offset = weights[0] - weights[0] @ self.mix.T @ self.mix
        self.weights = weights @ self.mix.T
        self.noise = np.array([model.noise for model in of_target])

        variances = np.max([model.variances for model in of_target], axis=0)
        as_proxies = np.minimum(np.max([model.variances for model in of_attribute], axis=0), 1)
        variances += CANCELLING * self.noise.mean() * as_proxies
        self.weight = rows * np.mean([outcome.trust for outcome in outcomes])  # so that the loss is that of one row
        self.prior = additive.precision(terms, variances) / self.weight
        curvature = np.mean([model.curvature for model in of_target], axis=0) / self.weight + self.prior
        # Steps are taken in coordinates where the loss has unit curvature, so one step size suits every table.
        self.whitening = solve_triangular(np.linalg.cholesky(curvature), np.eye(len(curvature)), lower=True).T

        self.context = torch.from_numpy(context)
        measured = [measured_groups(label) for label in sensitive]
        self.members = torch.tensor(np.hstack(measured), dtype=torch.float32)
        self.groups = [part.shape[1] for part in measured]
        self.resolution = points.resolution(rows, len(self.mix))
        self.multipliers = torch.zeros(len(sensitive) + self.members.shape[1])

    def _leaks(self, scores: torch.Tensor) -> torch.Tensor:
        """The mean AUC of each sensitive column, then the AUC of every group."""
        counts = leak.histogram(scores, self.resolution, self.context, self.members)
        aucs = [leak.best_aucs(part) for part in counts.split(self.groups, dim=1)]
        return torch.cat([torch.stack([part.mean() for part in aucs]), *aucs])

    def leaks(self) -> list[float]:
        return self._leaks(torch.tensor(self.matrix @ self.weights, dtype=torch.float32))[: len(self.groups)].tolist()

    def _loss_slope(self, scores: np.ndarray) -> np.ndarray:
        """Of the targets' negative log-likelihood, for each row and score."""
        logits = scores @ self.mix + self.offset
        fits = zip(self.outcomes, logits.T, self.noise, strict=True)
        slopes = [outcome.slopes(logit, noise)[0] for outcome, logit, noise in fits]
        return -np.column_stack(slopes) @ self.mix.T / self.weight

    def tighten(self, goal: Goal, steps: int) -> None:
        """Minimise the targets' loss under the goal, by an augmented Lagrangian.

        With the violations v = AUC − goal and their multipliers μ, the gradient of the weights w is
        ∇loss + P w + max(μ + PENALTY × v, 0) · ∇v, and then μ rises by a multiple of v. Steps have momentum, are
        clipped, and shrink to zero.
        """
        most = torch.tensor([*goal.aucs, *[goal.group_auc] * self.members.shape[1]], dtype=torch.float32)
        momentum = np.zeros_like(self.weights)
        for step in range(steps):
            scores = self.matrix @ self.weights
            tracked = torch.tensor(scores, dtype=torch.float32, requires_grad=True)
            violation = self._leaks(tracked) - most
            augmented = (self.multipliers + PENALTY * violation.detach()).clamp(min=0)
            (leak_slope,) = torch.autograd.grad(violation @ augmented, tracked)
            self.multipliers = (self.multipliers + MULTIPLIER_RATE * violation.detach()).clamp(0, LARGEST_MULTIPLIER)
            slope = self.whitening.T @ (
                self.matrix.T @ (self._loss_slope(scores) + leak_slope.numpy()) + self.prior @ self.weights
            )
            momentum = MOMENTUM * momentum + slope / max(1, np.linalg.norm(slope) / LONGEST_GRADIENT)
            self.weights = self.weights - FIRST_RATE * (1 - step / steps) * self.whitening @ momentum
