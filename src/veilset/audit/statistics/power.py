"""What a number of rows can show: how many a verdict takes, and what attackers lose for want of more."""

import math

import numpy as np

from veilset import limits
from veilset.audit.statistics.certificate import ROWS_A_VALUE
from veilset.audit.statistics.intervals import null_errors
from veilset.data.labels.label import Label
from veilset.data.labels.people import count_people
from veilset.data.labels.splits import SHARES_OF_AUDIT, SHARES_OF_FIT, Split
from veilset.statistics import squared_distance_at

LUCKIEST = 1.5  # standard errors by which the best of the attackers is over the truth
ERRORS_TO_PASS = 2 + LUCKIEST  # between the truth and the limit, with the upper half of the interval
LEAST_MARGIN = 0.002
PARAMETERS = 12  # with fewer, leaks in benchmarks/calibration.py pass at 1,000 rows


def allowance(distinct_rows: int, split: Split, limit: float) -> float:
    """The AUC that attackers lose for want of rows, on a leak at the limit that takes PARAMETERS to describe.

    On n people of two equal groups, a leak of squared distance d² has the χ² e = n d² / 4. The p fitted weights hold
    that signal and p units of noise, so the model keeps the share √(e / (e + p)) of the advantage over a coin toss.

    A release of few distinct rows gets none: looking each up is the best attack, and the projection bounds that.
    """
    if distinct_rows * ROWS_A_VALUE <= count_people(split, split.audit) or limit == 1:
        return 0
    evidence = count_people(split, split.plain().fit) * squared_distance_at(limit) / 4
    return (limit - 0.5) * (1 - math.sqrt(evidence / (evidence + PARAMETERS)))


def growth(counts: np.ndarray, margin: float) -> float:
    """How many times these audited people, by group, it takes to tell an attack AUC from a limit `margin` away."""
    to_measure = limits.FEWEST_MEASURED / max(np.sort(counts)[-2], 1)
    to_separate = (ERRORS_TO_PASS * null_errors(counts)[0] / max(margin, LEAST_MARGIN)) ** 2
    return max(to_separate, to_measure)


def rounded(rows: float) -> int:
    """To two digits."""
    return int(float(f"{math.ceil(rows):.2g}"))


def table_rows(audit_rows: float, split: Split, *, is_fitted: bool) -> int:
    """The size of a table that has so many audit rows. A larger table gives the audit a smaller share."""
    shares = SHARES_OF_FIT if is_fitted else SHARES_OF_AUDIT
    audit_share = len(split.audit) / len(split.person)
    if audit_rows > shares.wanted:
        audit_share = min(audit_share, 1 - shares.fit - shares.validation)
    return rounded(audit_rows / audit_share)


def forecast(label: Label, split: Split, limit: float, *, is_fitted: bool) -> list[str]:
    """What to expect, if even a release that leaks nothing would probably not pass.

    It names no number of rows. That depends on what the audit finds, and is given once, with the verdict.
    """
    counts = label.count_people(split, split.audit)
    if growth(counts, limit - 0.5) <= 1 or limit == 1:
        return []
    lowest = min(0.505 + ERRORS_TO_PASS * null_errors(counts)[0], 1)
    return [
        f"For '{label.name}', this table's audit rows can confirm a limit of about {lowest:.2f}, even of a release "
        f"that leaks nothing. At {limit:g}, expect no PASS{' from this fit' if is_fitted else ''}."
    ]
