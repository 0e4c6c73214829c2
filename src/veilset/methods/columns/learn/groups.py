"""The sensitive groups as numbers, on a scale on which a squared length is a leak.

A score whose mean differs by d standard deviations between a group and the rest has the AUC Φ(d / √2). If the group has
the share π, and its probability given some cells has the variance v, then d² ≈ v / (π (1 − π))². `Groups.scales`
divides by that, so the learner measures every leak as such a squared Mahalanobis distance, averaged over the groups.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from veilset.data.labels.label import Label

MOST_DIRECTIONS = 12
LEAST_VARIANCE = 0.02  # π (1 − π). A smaller group is weighted as if it had this, or its noise would lead the training


@dataclass(frozen=True)
class Groups:
    """The groups of all sensitive columns side by side."""

    labels: Sequence[Label]
    fit: np.ndarray  # the rows whose labels may be learned from

    @property
    def sizes(self) -> tuple[int, ...]:
        """How many groups each sensitive column has."""
        return tuple(len(label.groups) for label in self.labels)

    @cached_property
    def shares(self) -> np.ndarray:
        counts = [label.take(self.fit).counts() + 0.5 for label in self.labels]
        return np.concatenate([of_label / of_label.sum() for of_label in counts])

    def indicators(self, unknown: np.ndarray) -> np.ndarray:
        """(rows, groups) of ones and zeros, with `unknown` where a row has no label."""
        known = np.column_stack([label.known for label in self.labels]).repeat(self.sizes, axis=1)
        return np.where(known, np.hstack([label.indicators() for label in self.labels]), unknown)

    @cached_property
    def scales(self) -> np.ndarray:
        variances = np.maximum(self.shares * (1 - self.shares), LEAST_VARIANCE)
        return 1 / variances / np.sqrt(self.sizes).repeat(self.sizes)

    def directions(self, probabilities: np.ndarray) -> np.ndarray:
        """(directions, groups): the principal components of `probabilities` (rows, groups), with the scales in them."""
        scaled = (probabilities - self.shares) * self.scales
        count = min(sum(self.sizes) - len(self.sizes), MOST_DIRECTIONS)
        return np.linalg.eigh(scaled.T @ scaled)[1][:, ::-1][:, :count].T * self.scales

    @cached_property
    def outcomes(self) -> np.ndarray:
        """(rows, directions): the labels themselves on that scale, and 0 where a row has none."""
        indicators = self.indicators(self.shares)
        return (indicators - self.shares) @ self.directions(indicators).T
