"""Which rows are one person's. Each function numbers a row by the first row of its set.

Only a declaration and equal photos settle that. Other equal rows may be copies or different people, and binding
different people would hide from the attackers exactly the rows that leak most.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.ids import spelled_id
from veilset.data.labels.label import Label
from veilset.data.labels.roles import Roles
from veilset.data.labels.splits import Split, first_equal_row
from veilset.progress import Progress

PLACEHOLDER_RATIO = 10  # times the rows of the median person: a photo that frequent is a placeholder
PLACEHOLDER_SHARE = 0.05  # of all rows. A declared name is a placeholder, such as "unknown", only if it also has more


def count_people(split: Split, rows: np.ndarray | slice = slice(None)) -> int:
    return len(np.unique(split.person[rows]))


def first_of_each_person(split: Split, rows: np.ndarray) -> np.ndarray:
    """Those of the rows that are their person's first among them, in their order."""
    return rows[np.sort(np.unique(split.person[rows], return_index=True)[1])]


def _count(first: np.ndarray) -> int:
    return int((first == np.arange(len(first))).sum())


def _without_placeholders(first: np.ndarray, most_share: float, subject: str, progress: Progress) -> np.ndarray:
    sizes = np.bincount(first)
    frequent = ((sizes >= PLACEHOLDER_RATIO * np.median(sizes[sizes > 0])) & (sizes > most_share * len(first)))[first]
    if frequent.any():
        progress.notice(
            f"{frequent.sum():,} rows share {subject} with too many others to be one person. It was taken for a "
            "placeholder, and they count as different people."
        )
    return np.where(frequent, np.arange(len(first)), first)


def _by_name(frame: pl.DataFrame, names: Sequence[str], progress: Progress) -> np.ndarray:
    keys = [spelled_id(frame[name]).alias(f"key {i}") for i, name in enumerate(names)]
    nameless = np.any([key.is_null().to_numpy() for key in keys], axis=0)
    first = np.where(nameless, np.arange(frame.height), first_equal_row(pl.DataFrame(keys)))
    return _without_placeholders(first, PLACEHOLDER_SHARE, f"a value of '{names[0]}'", progress)


def _joined(first: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Rows are together if either numbering, or a chain through both, puts them together."""
    from scipy.sparse import coo_array, csgraph  # it would slow the start of `apply`

    rows = np.arange(len(first))
    edges = coo_array((np.ones(2 * len(rows)), (np.tile(rows, 2), np.concatenate([first, other]))), (len(rows),) * 2)
    component = csgraph.connected_components(edges, directed=False)[1]
    return np.unique(component, return_index=True)[1][component]


def people(
    frame: pl.DataFrame, roles: Roles, progress: Progress, photos: Sequence[bytes] = ()
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Each row's person; and the rows as each released id that repeats links them. `photos` are digests."""
    person = _by_name(frame, roles.group, progress) if roles.group else np.arange(frame.height)
    if photos:
        equal = first_equal_row(pl.DataFrame({"digest": photos}, {"digest": pl.Binary}))
        person = _joined(person, _without_placeholders(equal, 0, "one photo", progress))
    released = [*roles.id, *(name for name in roles.group if name in roles.keep)]
    by_id = sorted((_by_name(frame, [name], progress) for name in released), key=_count, reverse=True)
    links = tuple(link for link in by_id if limits.FEWEST_ROWS <= _count(link) < frame.height)
    for link in links:
        # A second id, such as a date, may cut across the first, and would chain everybody together.
        joined = _joined(person, link)
        if _count(joined) >= max(min(_count(person), _count(link)) / 2, limits.FEWEST_ROWS):
            person = joined
    return person, links


def copies(inputs: pl.DataFrame, labels: Sequence[Label]) -> np.ndarray:
    """The rows that may be copies of an earlier one: all rows with their inputs also have their labels."""
    first = first_equal_row(inputs)
    differs = np.any([label.codes != label.codes[first] for label in labels], axis=0)
    return (first != np.arange(len(first))) & ~np.isin(first, first[differs])
