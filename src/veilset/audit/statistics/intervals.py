"""AUC of each group against the rest, with 95% intervals.

The variance is DeLong's, summed by person. The interval is Wilson's at the sample size which that variance implies,
and never claims more rows than there are: DeLong's variance alone is zero for a constant or a perfect attacker.
"""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm, rankdata

from veilset.audit.record import Estimate
from veilset.data.labels.label import measurable

Z = float(norm.isf(0.025))
LEAST_HEADROOM = 0.05  # between an AUC and 1. Dividing by less would only magnify noise


@dataclass(frozen=True)
class GroupAuc:
    auc: float
    influence: np.ndarray  # of each person on the AUC
    most_rows: float  # the effective sample size of an attacker who guesses at random

    def beyond(self, base: "GroupAuc") -> "GroupAuc":
        """What it adds to `base` on the same people, with the influences paired by the delta method."""
        if base.auc <= 0.5:
            return self
        headroom = max(1 - base.auc, LEAST_HEADROOM)
        weight = (1 - self.auc) / headroom if headroom > LEAST_HEADROOM else 1
        influence = (self.influence - weight * base.influence) / (2 * headroom)
        added = float(added_auc(self.auc, base.auc))
        # An attacker that is far worse than `base` would leave the scale. It is drawn in, with its error.
        shrink = 0.25 / max(0.5 - added, 0.25)
        return GroupAuc(0.5 + (added - 0.5) * shrink, influence * shrink, self.most_rows)


def added_auc(joint: np.ndarray | float, base: np.ndarray | float) -> np.ndarray:
    """The share of the way from `base` to certainty that `joint` goes, on the scale from 0.5 to 1."""
    base = np.maximum(base, 0.5)
    return 0.5 + (joint - base) / (2 * np.maximum(1 - base, LEAST_HEADROOM))


def group_auc(score: np.ndarray, member: np.ndarray, person: np.ndarray, block: np.ndarray) -> GroupAuc | None:
    """Of one group against the rest. All arguments have shape (rows,), and `person` counts from 0.

    A row's placement is the share of the other side that it is ranked rightly against. The AUC is the mean placement,
    and a row's influence is its placement's distance from that, over the rows of its side (DeLong et al., 1988).
    Scores are compared only within a block, as each block may have been scored by its own model.
    """
    placements = np.full(len(score), np.nan)
    for rows in (np.flatnonzero(block == part) for part in np.unique(block)):
        inside, outside = rows[member[rows]], rows[~member[rows]]
        if len(inside) and len(outside):
            ranks = rankdata(score[rows])
            placements[inside] = (ranks[member[rows]] - rankdata(score[inside])) / len(outside)
            placements[outside] = 1 - (ranks[~member[rows]] - rankdata(score[outside])) / len(inside)
    sides = [member & ~np.isnan(placements), ~member & ~np.isnan(placements)]
    if not sides[0].any():
        return None
    influence = np.zeros(len(score))
    for side in sides:
        influence[side] = (placements[side] - placements[side].mean()) / side.sum()
    most_rows = 3 / sum(1 / len(np.unique(person[side])) for side in sides)
    return GroupAuc(float(placements[sides[0]].mean()), np.bincount(person, influence), most_rows)


def averaged(groups: list[GroupAuc]) -> Estimate:
    """The mean AUC of one or more groups, with its interval.

    Its variance V is the sum of the people's squared influences. A proportion A has that variance at A (1 − A) / V
    rows, and the interval is Wilson's for so many.
    """
    if not groups:
        return Estimate(auc=0.5, interval=(0, 1))
    mean = float(np.mean([group.auc for group in groups]))
    variance = float((np.mean([group.influence for group in groups], axis=0) ** 2).sum())
    # C groups against the rest carry the information of C − 1.
    rows = len(groups) * max(len(groups) - 1, 1) / sum(1 / group.most_rows for group in groups)
    if variance > 0 and 0 < mean < 1:
        rows = min(rows, mean * (1 - mean) / variance)
    centre = (mean + Z**2 / (2 * rows)) / (1 + Z**2 / rows)
    half = Z * np.sqrt(mean * (1 - mean) / rows + Z**2 / (4 * rows**2)) / (1 + Z**2 / rows)
    return Estimate(auc=mean, interval=(max(min(centre - half, mean), 0), min(max(centre + half, mean), 1)))


def r_squared(truth: np.ndarray, guess: np.ndarray) -> tuple[float, tuple[float, float]]:
    """R², and its interval by the delta method."""
    error, spread = (truth - guess) ** 2, (truth - truth.mean()) ** 2
    if not spread.any():
        return 0.0, (0.0, 0.0)
    ratio = float(error.mean() / spread.mean())
    half = float(Z * (error - ratio * spread).std() / spread.mean() / np.sqrt(len(truth)))
    return 1 - ratio, (1 - ratio - half, min(1 - ratio + half, 1))


def null_errors(counts: np.ndarray) -> tuple[float, np.ndarray]:
    """The standard errors of an attack AUC and of each group's, near 0.5, on groups with so many people.

    A group of m people against n others has the variance (1 / m + 1 / n) / 12.
    """
    variances = (1 / counts.clip(1) + 1 / (counts.sum() - counts).clip(1)) / 12
    counted = variances[measurable(counts)]
    return float(np.sqrt(counted.mean() / max(len(counted) - 1, 1))), np.sqrt(variances)
