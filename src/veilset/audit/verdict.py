"""From intervals to PASS, FAIL or INCONCLUSIVE."""

import math
from collections.abc import Iterable

from veilset import limits
from veilset.audit.attack import Outcome
from veilset.audit.record import Verdict

NOT_COVERED = [
    "Attributes that were not named as sensitive.",
    "Side information: anything else that the recipient knows about a person, such as columns joined by an id.",
    "Several releases, or several rows, about one person.",
    "A population that differs from the audited one.",
    "Attackers stronger than those listed, except where a certificate bounds them.",
]


def decide(name: str, outcome: Outcome, limit: float) -> tuple[Verdict, str, int | None]:
    """The verdict on one attribute, its reason as a clause, and the audit rows that would settle an open one."""
    low, high = outcome.interval
    found = f"attackers recover {name} at AUC {outcome.chosen.auc:.3f} (95% interval {low:.3f} to {high:.3f})"
    if low > limit:
        return "FAIL", f"{found}, above the limit of {limit:g}", None
    exposed = [group for group in outcome.groups if group.interval and group.interval[0] > limit]
    if exposed:
        worst = max(exposed, key=lambda group: group.auc or 0)
        return "FAIL", f"{found}, and its group '{worst.name}' at {worst.auc:.3f}, above the limit of {limit:g}", None

    sizes = sorted(group.rows for group in outcome.groups)
    rows = sum(sizes)
    is_measured = any(group.measured for group in outcome.groups)
    if high <= limit and is_measured:
        return "PASS", f"{found}, within the limit of {limit:g}", None

    # Intervals narrow with the square root of the rows. A high score on few rows may be luck, so the distance to the
    # limit counts for no more than a coin toss's.
    strongest = max(attacker.auc for attacker in outcome.attackers)
    widest = max(attacker.interval[1] - attacker.interval[0] for attacker in outcome.attackers)
    growth = (widest / 2 / max(min(abs(limit - strongest), limit - 0.5), 0.002)) ** 2
    growth = max(growth * 1.3, 1.3, limits.FEWEST_MEASURED / max(sizes[-2], 1))
    needed = int(float(f"{math.ceil(max(rows, limits.FEWEST_MEASURED) * growth):.2g}"))
    why = f"which leaves the limit of {limit:g} open" if is_measured else "but its groups are too small to measure"
    return "INCONCLUSIVE", f"{found}, {why}; about {needed:,} audit rows instead of {rows:,} would settle it", needed


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=["PASS", "INCONCLUSIVE", "FAIL"].index)
