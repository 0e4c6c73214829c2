"""The rows of a table that `fit` and `audit` work on: all of them, or of a large table a sample of whole people."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.formats.dictionary import Dictionary
from veilset.data.formats.tables import Data, Table, open_table, whole
from veilset.data.ids import spelled_id
from veilset.data.labels.joins import with_labels
from veilset.data.labels.people import PLACEHOLDER_SHARE
from veilset.data.labels.roles import Roles
from veilset.data.names import among
from veilset.progress import NO_BARS, Progress
from veilset.settings import ReadOptions


@dataclass(frozen=True)
class Rows:
    frame: pl.DataFrame
    positions: np.ndarray  # in the whole table
    dictionary: Dictionary = field(default_factory=Dictionary)

    @staticmethod
    def of(frame: "pl.DataFrame | Rows") -> "Rows":
        return frame if isinstance(frame, Rows) else Rows(frame, np.arange(frame.height))


def read_rows(
    data: Data, roles: Roles, reading: ReadOptions, labels: pl.DataFrame | None = None, progress: Progress = NO_BARS
) -> Rows:
    """Of a table whose columns are all released, unless they have a role."""
    return rows_of(open_table(data, roles.named, reading), roles, None, labels, progress)


def rows_of(
    table: Table, roles: Roles, released: Collection[str] | None, labels: pl.DataFrame | None, progress: Progress
) -> Rows:
    """`released` names the columns that leave as they are stored, or is None for all without a role."""
    unseen = among([*roles.labels, *roles.weight, *roles.group], table.columns)
    seen = set(table.columns) - unseen if released is None else among(released, table.columns)
    seen |= among([*roles.id, *roles.keep, *roles.known], table.columns) - among(roles.labels, table.columns)
    table = table.without_declared_missing(set(table.columns) - seen)
    batches: Iterable[pl.DataFrame] = progress.track(table.batches, "Reading")
    if labels is not None:
        batches = [with_labels(whole(batches), labels, roles, progress)]
    frame, positions, total = _sample(batches, roles)
    if len(positions) < total:
        progress.notice(
            f"The table has {total:,} rows. Working on a random sample of {len(positions):,}, with all rows of each "
            "person in it."
        )
    return Rows(whole([frame]), positions, table.dictionary)


def _tickets(batch: pl.DataFrame, roles: Roles, random: np.random.Generator) -> np.ndarray:
    """Uniform numbers: a line that gives each row its own, and a line for each way in which rows name a person."""
    lines = [own := random.random(batch.height)]
    for names in [roles.group] if roles.group else [[name] for name in roles.id]:
        if found := sorted(among(names, batch.columns)):
            keys = pl.DataFrame([spelled_id(batch[name]).alias(name) for name in found])
            is_nameless = np.any([key.is_null().to_numpy() for key in keys], axis=0)
            lines.append(np.where(is_nameless, own, keys.hash_rows().to_numpy() / 2**64))
    return np.array(lines)


def _chosen(tickets: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """By the line that repeats and tells most people apart. A name that a large share of the rows has is no person."""
    chosen = alone = tickets[0] <= rates[0]
    most = limits.FEWEST_ROWS - 1
    for line, rate in zip(tickets[1:], rates[1:], strict=True):
        _, person, sizes = np.unique(line, return_inverse=True, return_counts=True)
        if most < len(sizes) < len(line):
            chosen, most = np.where(sizes[person] > PLACEHOLDER_SHARE * len(line), alone, line <= rate), len(sizes)
    return chosen


def _sample(batches: Iterable[pl.DataFrame], roles: Roles) -> tuple[pl.DataFrame, np.ndarray, int]:
    """The rows whose person's ticket is under the sampling rate, their positions, and the number of all rows.

    Rates only fall as rows arrive, so a row whose tickets are all over them is dropped at once.
    """
    random, tickets, parts, places, total, lowest = np.random.default_rng(0), [], [], [], 0, np.empty(0)
    for batch in batches:
        tickets.append(lines := _tickets(batch, roles, random))
        rates = np.full(len(lines), limits.SAMPLE_ROWS / max(total + batch.height, 1))
        if len(lines) > 1:  # where people have many rows each, more rows make up enough people
            lowest = np.union1d(lowest, lines[1])[: limits.SAMPLE_PEOPLE]
            rates[1] = max(rates[1], lowest[-1] if len(lowest) == limits.SAMPLE_PEOPLE else 1)
        kept: np.ndarray = np.logical_or.reduce(lines <= rates[:, None])
        parts.append(batch if kept.all() else batch.filter(kept))
        places.append(total + np.flatnonzero(kept))
        total += batch.height
    frame, positions = pl.concat(parts), np.concatenate(places)
    if total <= limits.SAMPLE_ROWS:
        return frame, positions, total
    kept = _chosen(np.hstack(tickets), rates)[positions]
    return frame.filter(kept), positions[kept], total
