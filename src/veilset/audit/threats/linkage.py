"""Linked rows: a recipient who can tell which rows are one person's reads them together."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl
from scipy.special import softmax

from veilset.audit import attackers
from veilset.audit.features.views import Derived
from veilset.data.labels.splits import first_equal_row

ON_LINKED = ", summed over linked rows"
POOLED = (
    attackers.INFORMED,
    attackers.SMOOTH,
    attackers.TREES,
    attackers.EXACT,
    attackers.DIGITS,
    attackers.TEXT,
    attackers.SCREENED,
    attackers.LINEAR,
)
MOST_DETAILED = 32  # columns. A wider release gets each column's mean alone
MOST_CATEGORIES = 8  # of a column whose shares are taken. The rest is left to the attackers that are summed


def identifying(released: pl.DataFrame, person: np.ndarray) -> bool:
    """Whether people have several rows, and a released column would serve as their id."""
    people = len(np.unique(person))
    if people == len(person):
        return False
    firsts = (first_equal_row(column.to_frame()) for column in released if column.n_unique() > people / 2)
    return any(np.array_equal(first, first[person]) for first in firsts)


def summaries(columns: Sequence[Derived], link: np.ndarray) -> Iterator[Derived]:
    """For each row, the number of its linked rows, and what each column holds over all of them."""
    yield (), pl.Series(np.bincount(link)[link])
    value, is_detailed = pl.col("value"), len(columns) <= MOST_DETAILED
    for names, column in columns:
        if column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype == pl.Boolean:
            column = column.to_physical().cast(pl.Float64)
            parts = [value.mean(), value.std(), value.min(), value.max()] if is_detailed else [value.mean()]
        else:
            column = column.cast(pl.String)
            common = column.rename("value").drop_nulls().value_counts().sort("count", "value", descending=True)
            parts = [value.n_unique(), *((value == key).mean() for key in common["value"][:MOST_CATEGORIES])]
        frame = pl.DataFrame({"value": column, "link": link})
        yield from ((names, frame.select(part.over("link")).to_series()) for part in parts)


def pooled(probabilities: Mapping[str, np.ndarray], links: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Further attackers, who add up the evidence that one attacker finds in each linked row.

    Rows that were not predicted hold zeros. A sum of k rows is divided by √k, as they are not independent.
    """
    summed = {}
    for number, link in enumerate(links, 1):
        for name in (name for name in POOLED if name in probabilities):
            asked = probabilities[name].any(axis=1)
            logs, sets = np.log(probabilities[name][asked] + 1e-9), link[asked]
            usual = logs.mean(axis=0)
            evidence = np.column_stack([np.bincount(sets, column)[sets] for column in (logs - usual).T])
            table = np.zeros_like(probabilities[name])
            table[asked] = softmax(usual + evidence / np.sqrt(np.bincount(sets)[sets, None]), axis=1)
            summed[name + ON_LINKED + (f" ({number})" if number > 1 else "")] = table
    return summed
