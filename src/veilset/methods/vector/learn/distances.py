"""How far apart a code keeps the groups, on the fitting rows and on new ones. docs/methods/vectors.md derives it.

A *code* is a matrix of rows × numbers, and is whitened wherever it is passed here. A *contrast* is a column whose mean
product with a feature is the feature's mean in a group, less its mean in the rest. Summed over white features, the
squares of those differences are the squared Mahalanobis distance d², averaged over the groups.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from veilset.data.labels.label import Label

LABEL_SHARE = 0.2  # of a row's true group in its soft label. The rest is predicted, which is far less noisy
SMALL_GROUP = 100  # rows. A group with fewer weighs as one of this size, or its noise would steer the training
NULL_DRAWS = 16  # of random signs, which show what chance gives
# Of the kernel regression, tuned on the FairFace vectors. A narrower kernel hid less.
LANDMARKS = 256  # at least
KERNEL_SCALE = 1.2  # k(u, v) = exp(−KERNEL_SCALE × |u − v|² / width)
KERNEL_RIDGE = 0.003  # as a share of each feature's variance


def covariance(a: Tensor, b: Tensor) -> Tensor:
    """Columns of `a` × columns of `b`. One of the two must be centred."""
    return a.T @ b / len(a)


def moment_differences(code: Tensor, contrasts: Tensor) -> Tensor:
    """For each contrast c, the matrix E[c (1, z)(1, z)ᵀ] / √2, whose squares sum to d² in means and second moments.

    The first row and column hold the means. The √2 undoes that each moment stands twice, and that a squared normal
    number has the variance 2. The shape is contrasts × (1 + numbers) × (1 + numbers).
    """
    padded = torch.cat([torch.ones(len(code), 1), code], dim=1)
    return torch.stack([covariance(padded, padded * contrast[:, None]) for contrast in contrasts.T]) / 2**0.5


def kernel_distances(code: Tensor, contrasts: Tensor, landmark_count: int = LANDMARKS) -> Tensor:
    """For each contrast c, the d² that a kernel ridge regression f finds: E[2 c f − f²].

    It sees what moments miss, such as a cluster in which one group is common. The features are Gaussian kernels around
    random rows. The regression is at its optimum, so the gradient needs no path through its weights.
    """
    landmarks = code.detach()[torch.randint(len(code), (landmark_count,))]
    scale = KERNEL_SCALE / code.shape[1]
    # −|z − l|² = 2 z·l − |z|² − |l|², in one product.
    padded = torch.cat([code, code.square().sum(dim=1, keepdim=True)], dim=1)
    factors = torch.cat([2 * landmarks, -torch.ones(landmark_count, 1)], dim=1)
    features = torch.addmm(-landmarks.square().sum(dim=1), padded, factors.T, beta=scale, alpha=scale).exp_()
    with torch.no_grad():
        gram = features.T.cov()
        ridge = KERNEL_RIDGE * torch.diag(gram.diag() + 1e-4)
        weights = torch.linalg.solve(gram + ridge, covariance(features, contrasts))
    fitted = features @ weights
    fitted = fitted - fitted.mean(dim=0)
    return (fitted * (2 * contrasts - fitted)).mean(dim=0)


def random_signs(*shape: int) -> Tensor:
    return 2.0 * torch.randint(2, shape) - 1


def _contrasts(membership: Tensor, is_known: Tensor) -> Tensor:
    """(membership − p) / (p (1 − p) √groups), for each group with the share p. Rows × groups; 0 where unknown."""
    known_rows, groups = max(int(is_known.sum()), 1), membership.shape[1]
    share = (membership * is_known).sum(dim=0) / known_rows
    least_share = min(SMALL_GROUP / known_rows, 1 / groups)
    variance = (share * (1 - share)).clamp(min=least_share * (1 - least_share))
    return (membership - share) * is_known * (len(is_known) / known_rows) / variance / groups**0.5


def _distances_by_width(code: Tensor, contrasts: Tensor) -> Tensor:
    """d² of the first 1, 2, … numbers. The shape is contrasts × 2 (means, second moments) × numbers."""
    squares = moment_differences(code, contrasts).square()
    means = 2 * squares[:, 0, 1:].cumsum(dim=1)
    second_moments = squares[:, 1:, 1:].cumsum(dim=1).cumsum(dim=2).diagonal(dim1=1, dim2=2)
    return torch.stack([means, second_moments], dim=1)


@dataclass(frozen=True)
class Contrasts:
    """The contrasts of one sensitive label, on the fitting rows."""

    true: Tensor  # rows × groups, of the labels
    soft: Tensor  # rows × groups, of the soft labels that training sees
    null: Tensor  # rows × NULL_DRAWS: `true` with a random sign for each person, which leaves only sampling error

    @classmethod
    def of(cls, label: Label, probabilities: Tensor, person: np.ndarray) -> Self:
        indicators = torch.tensor(label.indicators()).float()
        is_known = torch.tensor(label.known[:, None]).float()
        true = _contrasts(indicators, is_known)
        soft_labels = torch.lerp(probabilities, indicators, LABEL_SHARE * is_known)
        soft = _contrasts(soft_labels, torch.ones_like(is_known))
        people, person = np.unique(person, return_inverse=True)
        draws = [(true * random_signs(len(people), true.shape[1])[person]).sum(dim=1) for _ in range(NULL_DRAWS)]
        null = torch.stack(draws, dim=1)
        return cls(true, soft, null - null.mean(dim=0))

    @property
    def optimism(self) -> float:
        """The share of a moment's sampling error that reappears as leakage on new rows.

        Training equalises the groups' moments on its own rows, noise included, so new rows differ by that noise. With
        soft labels it fits only part of it: cov(true, soft) / var(true). Where that is small, what training misses
        makes up a half.
        """
        return max(float((self.true * self.soft).sum() / self.true.square().sum().clamp(min=1e-9)), 0.5)

    @property
    def moment_error(self) -> float:
        """The d² that each fitted moment leaves on new rows."""
        return self.optimism * max(float(self.true.square().sum()), 1) / len(self.true) ** 2

    def forecast(self, code: Tensor, *, is_corrected: bool) -> Tensor:
        """d² in means and second moments on new rows, for the first 1, 2, … numbers.

            max(0, observed − chance + 2 × its error)  +  optimism × chance

        The first term bounds what the fitting rows show, and the second is the error of the fitted moments. Only a
        corrected code has had its second moments fitted.
        """
        null = _distances_by_width(code, self.null)
        chance = null.mean(dim=0)
        error = null.std(dim=0) / max(self.true.shape[1] - 1, 1) ** 0.5
        observed = _distances_by_width(code, self.true).sum(dim=0)
        fitted_orders = 2 if is_corrected else 1
        return (observed - chance + 2 * error).relu().sum(dim=0) + self.optimism * chance[:fitted_orders].sum(dim=0)

    def kernel_distance(self, code: Tensor) -> float:
        """The d² that a kernel regression finds beyond chance, even on the fitting rows."""
        distances = kernel_distances(code, torch.cat([self.null, self.true], dim=1))
        return float(distances[NULL_DRAWS:].sum() - distances[:NULL_DRAWS].max())
