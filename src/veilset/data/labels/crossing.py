"""Several sensitive columns as one label. A release can tell their combination, and none of them alone."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from veilset import limits
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Split

RARE_COMBINATIONS = "(rare combinations)"


def crossed(labels: Sequence[Label], split: Split) -> Label | None:
    """Each group is one combination of the labels' groups. None where fewer than three can be measured.

    Combinations with too few audited people to measure are pooled, so that their noise decides nothing.
    """
    codes = np.column_stack([label.codes for label in labels])
    has_all = (codes >= 0).all(axis=1)
    distinct, inverse = np.unique(codes[has_all], axis=0, return_inverse=True)
    combination = np.full(len(codes), -1)
    combination[has_all] = inverse
    audited = Label("", ("",) * len(distinct), combination).count_people(split, split.audit)
    largest = np.argsort(-audited, kind="stable")[: limits.CLASSES - 1]
    kept = np.sort(largest[audited[largest] >= limits.FEWEST_MEASURED])
    if len(kept) < 3:
        return None

    parts = distinct[kept]
    groups = [" & ".join(label.groups[code] for label, code in zip(labels, row, strict=True)) for row in parts]
    if len(kept) < len(distinct):
        groups.append(RARE_COMBINATIONS)
    new_code = np.full(len(distinct), len(kept))
    new_code[kept] = np.arange(len(kept))
    return Label(
        name=" × ".join(label.name for label in labels),
        groups=tuple(groups),
        codes=np.where(has_all, new_code[combination], -1),
        crossed=tuple(label.name for label in labels),
        parts=parts,
    )


def crossings(sensitive: Sequence[Label], split: Split) -> list[Label]:
    """Of every pair of sensitive columns, and of all together. Only the audit attacks them."""
    columns = [label for label in sensitive if not label.reading_of]
    subsets = list(combinations(columns, 2))
    labels = [crossed(subset, split) for subset in ([*subsets, columns] if len(columns) > 2 else subsets)]
    return [label for label in labels if label]
