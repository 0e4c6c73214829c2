"""A candidate's figures on validation rows: all that passes from the audit's attackers to a learner."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from veilset.statistics import auc_at, squared_distance_at

LEAST_GAIN = 0.03  # less cannot be told from chance
LEAST_SHARE_OF_GAIN = 0.25  # of the best there is. A release that keeps less hides the attribute by saying nothing
ONE_SIDED = float(ndtri(0.95))
GROWTHS = (1.5, 2, 3, 5, 10, 20)  # the factors by which advice may ask for more rows


@dataclass(frozen=True)
class Separation:
    """An estimate of d², the squared Mahalanobis distance between a group and the rest, in some features of a release.

    That is what an attacker with unlimited labelled rows would find there. audit/threats/projection.py makes the
    estimate. If the truth is d², then with g times the rows it has the variance

        (null_error / g)² + 4 d² / (information × g)
    """

    pooled: float  # over the groups. It has no bias, so it may be negative
    null_error: float  # its standard error where the truth is 0
    information: float
    critical_z: float  # the z-score from which the estimate counts
    lower_bounds: np.ndarray  # of each group's own d², shape (groups,)
    pair_share: float = 1.0  # of the pairs of rows that the estimate holds for. The others are a coin toss

    def _auc_at(self, pooled: float) -> float:
        """The mean over the groups. One that is clearly further apart than the pooled distance counts with its own."""
        by_group = auc_at(np.maximum(self.lower_bounds, pooled))
        return 0.5 + self.pair_share * float(by_group.mean() - 0.5)

    def _distance_at(self, auc: float) -> float:
        return squared_distance_at(0.5 + (auc - 0.5) / self.pair_share)

    def _error(self, truth: float, growth: float = 1) -> float:
        return float(np.sqrt((self.null_error / growth) ** 2 + 4 * max(truth, 0) / (self.information * growth)))

    @property
    def auc(self) -> float:
        return self._auc_at(self.pooled)

    @property
    def upper(self) -> float:
        """The one-sided 95% bound of `auc`."""
        return self._auc_at(self.pooled + ONE_SIDED * self._error(self.pooled))

    @property
    def is_significant(self) -> bool:
        return self.pooled > self.critical_z * self.null_error

    def growth_to_pass(self, limit: float) -> float | None:
        """How many times the rows would bring the upper bound under the limit, if the estimate is right."""
        margin = self._distance_at(limit) - self._distance_at(self.auc)
        return next((growth for growth in GROWTHS if 2 * self._error(self.pooled, growth) <= margin), None)

    def excess(self, limit: float, growth: float) -> float:
        """The z-score by which this estimate exceeds one that would withhold a PASS on `growth` times the rows.

        To withhold it, an estimate must both reach over the limit and be significant, so the smaller excess counts.
        """
        allowed = self._distance_at(limit)
        estimate = self._distance_at(self.auc) + min(self.pooled, 0)
        over_limit = estimate + ONE_SIDED * self._error(allowed, growth) - allowed
        over_chance = self.pooled - self.critical_z * self.null_error / growth
        return min(over_limit, over_chance) / self._error(allowed)


@dataclass(frozen=True)
class Trial:
    """A candidate on the validation rows."""

    utility: float  # the mean over the targets. Without any, it and `gain` are 0 until the learner sets them
    gain: float  # over a constant: 2 × AUC − 1, or the root of R²
    group_aucs: tuple[np.ndarray, ...]  # for each sensitive column
    attack_aucs: tuple[float, ...]
    detail: float  # distinct released rows, as a share of the most that a certificate allows
    exposure: float = 1.0  # the highest of any group, as a lower bound
    rows: int = 1  # the people behind the figures
    separations: tuple[Separation, ...] = ()  # of the products of the released columns, whether significant or not


def gain_of(score: float, *, continuous: bool) -> float:
    """Utility on one scale from 0 to 1, whatever its metric."""
    return float(np.sqrt(max(score, 0))) if continuous else max(2 * score - 1, 0)


def is_useful(gain: float, best_gain: float) -> bool:
    return gain >= max(LEAST_GAIN, LEAST_SHARE_OF_GAIN * best_gain)
