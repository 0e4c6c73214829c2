"""Who could be recognised by columns that a recipient can look up. It is no part of the verdict."""

import numpy as np
import polars as pl
from pydantic import BaseModel

from veilset.data.dataset import Dataset
from veilset.data.labels.splits import first_equal_row
from veilset.data.types.kinds import is_flat
from veilset.data.types.text import category_keys


class Reidentification(BaseModel):
    """Counts of people, of whom each may have several rows."""

    columns: list[str]
    released: list[str]  # those of `columns` that the recipient gets, and so can match on
    people: int
    unique: int  # nobody else has their true values in `columns`
    linked: int  # of those: a search of the release for their true values finds a row of theirs, and nobody else's


def _numbered(*frames: pl.DataFrame) -> np.ndarray:
    """For each frame, a number for each row. Rows that a reader would call equal share it, also across the frames."""
    spelled = (
        pl.DataFrame([category_keys(column) if is_flat(column) else column for column in frame]) for frame in frames
    )
    return first_equal_row(pl.concat(spelled)).reshape(len(frames), -1)


def _finds_only_them(wanted: np.ndarray, searched: np.ndarray, person: np.ndarray) -> np.ndarray:
    """For each row, whether the `searched` rows that equal its `wanted` number are all its person's, and exist."""
    lowest, highest = np.full(2 * len(person), np.inf), np.full(2 * len(person), -np.inf)
    np.minimum.at(lowest, searched, person)
    np.maximum.at(highest, searched, person)
    return (lowest[wanted] == person) & (highest[wanted] == person)


def measure(released: pl.DataFrame, data: Dataset) -> Reidentification | None:
    """Another tool's release comes without its original, so its cells count as true: the worse reading."""
    if not (names := list(data.roles.quasi)):
        return None
    person, true = data.split.person, pl.DataFrame([data.frame[name] for name in names])
    sent = pl.DataFrame(
        [
            released[name] if name in released else true[name]
            for name in names
            if name in released or name in data.roles.id
        ]
    )
    (values,) = _numbered(true)
    is_unique = _finds_only_them(values, values, person)
    is_linked = np.zeros_like(is_unique)
    if sent.width:
        wanted, searched = _numbered(true[sent.columns], sent)
        is_linked = is_unique & _finds_only_them(wanted, searched, person)
    people, unique, linked = (len(np.unique(rows)) for rows in (person, person[is_unique], person[is_linked]))
    return Reidentification(columns=names, released=sent.columns, people=people, unique=unique, linked=linked)
