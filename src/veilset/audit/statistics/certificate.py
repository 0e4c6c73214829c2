"""An upper bound on the balanced accuracy of every attacker who sees one released row.

The best rule for the population scores no more on the sample than the sample's own best rule, which is the first
term. Hoeffding's inequality for that one rule gives the second.
"""

import numpy as np

from veilset.audit.record import Certificate
from veilset.data.labels.label import Label, measurable

DELTA = 0.05
ROWS_A_VALUE = 10  # with fewer, the sample's best rule mostly memorises
LINKED = "A released id links one person's rows, and the bound holds for a single row only."


def _slack(rows: np.ndarray, delta: float) -> float:
    return float(np.sqrt(np.log(1 / delta) / 2 * (1 / rows).sum()) / len(rows))


def bound(counts: np.ndarray, delta: float = DELTA) -> float:
    """`counts` holds audit rows by released value and group."""
    rows = counts.sum(axis=0)
    return float((counts / rows).max(axis=1).sum() / len(rows)) + _slack(rows, delta)


def certify(released: np.ndarray, label: Label, person: np.ndarray, tests: int = 1) -> Certificate:
    """`released` numbers the distinct audit rows. The bound holds whichever of `tests` candidates they choose."""
    known = np.flatnonzero(label.known)
    rows = known[np.unique(person[known], return_index=True)[1]]  # the bound needs independent rows
    distinct, value = np.unique(released[rows], return_inverse=True)
    counts = np.zeros((len(distinct), len(label.groups)))
    np.add.at(counts, (value, label.codes[rows]), 1)
    counted = measurable(counts.sum(axis=0))
    groups = int(counted.sum())

    result = None
    if len(distinct) * ROWS_A_VALUE > len(rows):
        text = f"{len(distinct):,} distinct released rows among {len(rows):,} audited people are too many for a bound."
    elif groups < 2 or bound(counts[:, counted], DELTA / tests) >= 1:
        text = "The bound reaches 100%, so it says nothing: the groups are too small or too well separated."
    else:
        result = bound(counts[:, counted], DELTA / tests)
        text = (
            f"With {1 - DELTA:.0%} confidence, no attacker who sees one released row and nothing else tells the "
            f"{groups} {'groups' if counted.all() else 'measured groups'} apart with a balanced accuracy above "
            f"{result:.1%} (chance is {1 / groups:.1%}). This assumes that the audit rows are independent, and drawn "
            "from the same population as the rows to be released."
        )
    return Certificate(
        balanced_accuracy=result, chance=1 / max(groups, 2), distinct_rows=len(distinct), explanation=text
    )


def withheld(certificate: Certificate, reason: str) -> Certificate:
    return certificate.model_copy(update={"balanced_accuracy": None, "explanation": reason})
