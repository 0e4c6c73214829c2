"""What a trial on validation rows foretells of the audit. No audit row counts here, only their number."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from veilset.audit.statistics.intervals import Z, null_errors
from veilset.data.dataset import Dataset
from veilset.settings import Settings
from veilset.trial import Trial

# By how much the logarithm of an exposure differs between two sets of rows. Only the search uses it, never a verdict.
EXPOSURE_ERROR = 0.4
NO_LIMIT = -1e3  # the z-score of any trial, where the limit is an AUC of 1


@dataclass(frozen=True)
class Limit:
    """The user's limit, with the size of the audit that has to confirm it."""

    settings: Settings
    audit_counts: tuple[np.ndarray, ...]  # expected audited people in each group, for each sensitive column

    @classmethod
    def of(cls, seen: Dataset, audit_rows: int, settings: Settings) -> Self:
        """The audit rows are taken to hold the groups, and rows for each person, as the `seen` ones do."""
        seen_rows = len(seen.split.person)
        people_per_row = len(np.unique(seen.split.person)) / seen_rows
        audit_people = audit_rows * people_per_row
        return cls(settings, tuple(label.counts() * (audit_people / seen_rows) for label in seen.sensitive))

    @property
    def auc(self) -> float:
        return self.settings.max_attack_auc

    def _margin(self, audit_error: float) -> float:
        """How far under the limit an attack must stay: the upper half of the audit's interval, unless set by hand."""
        return Z * audit_error if self.settings.margin is None else self.settings.margin

    def aims(self) -> list[float]:
        """For each sensitive column, the attack AUC at which a PASS is as likely as not. For losses that need one.

        However few the rows, an aim leaves half of the limit's advantage, or there would be nothing to learn.
        """
        if self.settings.margin is not None or self.auc == 1:
            return [self.auc - (self.settings.margin or 0)] * len(self.audit_counts)
        halfway = (self.auc + 0.5) / 2
        return [max(self.auc - self._margin(null_errors(counts)[0]), halfway) for counts in self.audit_counts]

    def excess(self, trial: Trial) -> float:
        """The z-score of the check that the audit is likeliest to fail. Under 0, a PASS is more likely than not.

        For an attack that reached the AUC a on the trial's n rows, where the audit has m rows and the error s:

            z = (a + margin − limit) / (s √(1 + m / n))

        The denominator is the error of the difference between the two readings. Exposure, the projections and each
        single group get a z-score of their own.
        """
        if self.auc == 1:
            return NO_LIMIT
        audit_ratio = self.audit_counts[0].sum() / trial.rows
        widening = math.sqrt(1 + audit_ratio)
        # An exposure is a lower bound, and one from more rows comes closer to the truth.
        exposure = max(trial.exposure, 1e-3) * max(audit_ratio, 1)
        z_scores = [math.log(exposure / self.settings.exposure_limit) / EXPOSURE_ERROR]
        z_scores += [separation.excess(self.auc, 1 + audit_ratio) for separation in trial.separations]
        for counts, auc, group_aucs in zip(self.audit_counts, trial.attack_aucs, trial.group_aucs, strict=True):
            error, group_errors = null_errors(counts)
            z_scores.append((auc + self._margin(error) - self.auc) / (error * widening))
            # A single group fails the audit only when its whole interval is over the limit.
            z_scores.append(float(((group_aucs - self.auc) / group_errors - Z).max()) / widening)
        return max(z_scores)
