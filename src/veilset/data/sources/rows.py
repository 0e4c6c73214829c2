"""The rows of a table that `fit` and `audit` work on: all of them, or of a large table a sample of whole people.

The sample is drawn in one pass, by Bernoulli sampling on hashed ids. Each row gets a ticket, a uniform number that all
rows of one person share, and is kept if its ticket is under the sampling rate.
"""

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
    if released is None:
        leaving = set(table.columns) - among([*roles.labels, *roles.weight, *roles.group], table.columns)
    else:
        leaving = among(released, table.columns)
    visible = among([*roles.id, *roles.keep, *roles.known], table.columns) - among(roles.labels, table.columns)
    table = table.without_declared_missing(set(table.columns) - leaving - visible)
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
    """Uniform numbers, of shape (1 + namings, rows).

    Line 0 gives each row a ticket of its own. Each further line is for one way in which rows may name a person: the
    --group columns together, or else each --id. A row without that name keeps its own ticket.
    """
    row_tickets = random.random(batch.height)
    lines = [row_tickets]
    namings = [roles.group] if roles.group else [[name] for name in roles.id]
    for names in namings:
        if columns := sorted(among(names, batch.columns)):
            ids = pl.DataFrame([spelled_id(batch[name]).alias(name) for name in columns])
            is_nameless = np.any([column.is_null().to_numpy() for column in ids], axis=0)
            lines.append(np.where(is_nameless, row_tickets, ids.hash_rows().to_numpy() / 2**64))
    return np.array(lines)


def _chosen(tickets: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Which rows are sampled, by the naming that repeats and tells most people apart, or else row by row.

    A name that a large share of the rows has is a placeholder and no person, so those rows are sampled one by one.
    """
    chosen = by_row = tickets[0] <= rates[0]
    most_people = limits.FEWEST_ROWS - 1
    for line, rate in zip(tickets[1:], rates[1:], strict=True):
        _, person, rows_of_person = np.unique(line, return_inverse=True, return_counts=True)
        people = len(rows_of_person)
        if most_people < people < len(line):
            is_placeholder = rows_of_person[person] > PLACEHOLDER_SHARE * len(line)
            chosen = np.where(is_placeholder, by_row, line <= rate)
            most_people = people
    return chosen


def _with_own_text(part: pl.DataFrame) -> pl.DataFrame:
    """Filtered text only points into its batch, so a sample would keep the text of the whole file in memory."""
    return part.with_columns(pl.Series(column.name, column.to_arrow()) for column in part if column.dtype == pl.String)


def _sample(batches: Iterable[pl.DataFrame], roles: Roles) -> tuple[pl.DataFrame, np.ndarray, int]:
    """The sampled rows, their positions, and the number of all rows.

    The rate is SAMPLE_ROWS over the rows so far. It only falls as rows arrive, so a row whose tickets are all over it
    is dropped at once. Which naming counts is known only at the end.
    """
    random = np.random.default_rng(0)
    all_tickets, parts, places = [], [], []
    total, lowest_people = 0, np.empty(0)
    for batch in batches:
        tickets = _tickets(batch, roles, random)
        all_tickets.append(tickets)
        rates = np.full(len(tickets), limits.SAMPLE_ROWS / max(total + batch.height, 1))
        if len(tickets) > 1:  # where people have many rows each, the rate rises until it takes in enough people
            lowest_people = np.union1d(lowest_people, tickets[1])[: limits.SAMPLE_PEOPLE]
            has_enough = len(lowest_people) == limits.SAMPLE_PEOPLE
            rates[1] = max(rates[1], lowest_people[-1] if has_enough else 1)
        kept: np.ndarray = np.logical_or.reduce(tickets <= rates[:, None])
        parts.append(batch if kept.all() else _with_own_text(batch.filter(kept)))
        places.append(total + np.flatnonzero(kept))
        total += batch.height
    frame, positions = pl.concat(parts), np.concatenate(places)
    if total <= limits.SAMPLE_ROWS:
        return frame, positions, total
    kept = _chosen(np.hstack(all_tickets), rates)[positions]
    return frame.filter(kept), positions[kept], total
