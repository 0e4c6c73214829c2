"""The attackers. Each learns from a task's rows, and gives a probability for each group of the rows asked about."""

from collections.abc import Callable, Iterable

import numpy as np

from veilset.audit.attackers import cells, digits, models, moments
from veilset.audit.attackers.task import FEW_DISTINCT, Task
from veilset.audit.features.views import Views

TREES, DIGITS, LINEAR = "boosted trees", "digits and missingness", "linear"
EXACT, CELLS, TEXT = "exact values", "rare cells", "pieces of text"
BITS = "bits"
SCREENED, QUADRATIC, KERNEL = "screened moments", "quadratic discriminants", "Gaussian kernel"

ALL: dict[str, Callable[[Task], np.ndarray]] = {
    "network on whitened inputs": models.whitened_network,
    "network on ranks": models.ranked_network,
    TREES: models.trees,
    DIGITS: digits.digits,
    "nearest neighbours": models.neighbours,
    KERNEL: moments.kernel,
    QUADRATIC: moments.quadratic,
    SCREENED: moments.screened,
    LINEAR: models.linear,
    BITS: models.bits,
    CELLS: cells.cells,
    EXACT: cells.exact_values,
    TEXT: models.text,
}
FAST = (TREES, LINEAR, EXACT)  # for screening candidates and placing alternatives, never for a PASS
DENSE = (LINEAR, QUADRATIC, SCREENED)  # the same for vectors
STRONG = (TREES, EXACT)  # for controls
SLOW = ("network on whitened inputs", "network on ranks", "nearest neighbours", KERNEL, QUADRATIC, DIGITS)
INFORMED, SMOOTH = "informed", "informed, with smooth rows"
FEW_ROWS = 64  # distinct ones. Up to here, second moments tell nothing that looking each row up does not
PEOPLE_A_ROW = 40  # for each distinct row, from which a lookup has learned all there is
MOST_BOOSTED_GROUPS = 8  # of a label that only the audit reads


def gains_from_rows(views: Views, people: int) -> bool:
    """Otherwise the distinct rows are so few that looking each one up is the best attack there is."""
    return views.size > min(FEW_DISTINCT, max(people / PEOPLE_A_ROW, FEW_ROWS))


def affordable(names: Iterable[str], groups: int) -> list[str]:
    """For codes and crossed columns. Boosting grows a tree for each group, which takes too long for dozens."""
    too_slow = (TREES, DIGITS, TEXT) if groups > MOST_BOOSTED_GROUPS else ()
    return [name for name in names if name not in too_slow] or [LINEAR]


def fit_for(views: Views, names: Iterable[str]) -> list[str]:
    """Those of the attackers that have something to read."""
    names = list(names)
    idle = {KERNEL, QUADRATIC, SCREENED, BITS} if views.size <= FEW_ROWS else set()
    if TEXT in names and not views.once("texts", views.long_texts):
        idle.add(TEXT)
    if BITS in names and not views.bits().size:
        idle.add(BITS)
    return [name for name in names if name not in idle]
