"""A table as a source of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl

from veilset.data.dataset import Batch, Dataset, Expected, labelled
from veilset.data.formats.tables import Data, open_table, read_ahead
from veilset.data.formats.value_labels import Naming
from veilset.data.labels import splits
from veilset.data.labels.label_columns import LabelColumns
from veilset.data.labels.people import copies, people
from veilset.data.labels.roles import CONSTANT, Roles, why_unusable
from veilset.data.names import among, listed, selected, unambiguous
from veilset.data.sources.rows import Rows
from veilset.data.types.kinds import Reader, check_flags, is_flat, kinds_of
from veilset.data.types.text import as_whole_numbers
from veilset.errors import InputError, refuse
from veilset.progress import Progress
from veilset.settings import DEFAULT_IMAGES, ReadOptions, Settings


def dataset_of(
    rows: Rows | pl.DataFrame, roles: Roles, reading: ReadOptions, shares: splits.Shares, seed: int, progress: Progress
) -> Dataset:
    """The labels, people and split of a table whose inputs are still to be read."""
    rows = Rows.of(rows)
    frame, roles = rows.frame, roles.resolve(rows.frame.columns)
    for notice in check_flags(frame, reading):
        progress.notice(notice)
    person, links = people(frame, roles, progress)
    split = splits.split_rows(person, shares, seed, links)
    batch = Batch(frame=frame, typed=pl.DataFrame(), positions=rows.positions)
    columns = LabelColumns.read(frame, roles, reading, progress, rows.positions)
    return replace(labelled(batch, columns, split, reading), dictionary=rows.dictionary)


def with_copies(data: Dataset, inputs: pl.DataFrame) -> Dataset:
    """Unless people are declared, equal rows get a second reading as copies."""
    if len(np.unique(data.split.person)) < inputs.height:
        return data
    return replace(data, copies=copies(inputs, [*data.targets, *data.sensitive]))


@dataclass(frozen=True)
class TableSource:
    name: ClassVar[str] = "table"
    rows: Rows
    reading: ReadOptions
    gives_back: bool = False  # whether the release is the table itself, with its weight and its constant columns

    @property
    def frame(self) -> pl.DataFrame:
        return self.rows.frame

    @property
    def data(self) -> Data:
        return self.frame

    def prepare(self, roles: Roles, settings: Settings, scratch: Path, progress: Progress) -> Dataset:
        from veilset.data.labels.input_checks import near_copies  # scipy.stats would slow the start of `apply`

        if settings.images != DEFAULT_IMAGES:
            raise InputError("Options for images were given, but the data is a table. Leave them out.")
        frame, reader = self.frame, Reader(self.reading, dictionary=self.rows.dictionary)
        data = dataset_of(self.rows, roles, self.reading, splits.SHARES_OF_FIT, settings.seed, progress)
        roles = data.roles
        free = [name for name in frame.columns if name not in roles.named]
        left_out = {name: "lists, records or bytes" for name in free if not is_flat(frame[name])}
        usable = [name for name in frame.columns if name in roles.keep or (name in free and name not in left_out)]
        exact = usable if self.gives_back else roles.keep
        read = [*usable, *roles.sensitive] if settings.use_sensitive else usable
        kinds = kinds_of(frame, read, self.reading, exact=exact)
        if self.gives_back:
            kinds |= dict.fromkeys(roles.weight, "number")
        typed = reader.read(frame, kinds, self.rows.positions)
        for name in usable:
            if reason := why_unusable(typed[name][data.split.fit], kinds[name]):
                left_out[name] = reason
        left_out |= near_copies(
            selected(typed, [name for name in usable if name not in (*left_out, *roles.keep)]), data
        )
        for notice in reader.notices:
            progress.notice(notice)
        for reason in dict.fromkeys(left_out.values()):
            if not (self.gives_back and reason == CONSTANT):  # such a column is given back all the same
                names = [name for name in left_out if left_out[name] == reason]
                progress.notice(f"Left out as {reason}: {listed(names)}.")
        inputs = [name for name in usable if name not in left_out]
        if not inputs:
            raise InputError(
                "No column is left to make a release from. Give a table with numbers, dates or categories."
            )
        data = replace(data, typed=typed, kinds=kinds, inputs=inputs, spellings=reader.spellings)
        return with_copies(data, typed[inputs])

    @staticmethod
    def batches(data: Data, expected: Expected, reader: Reader, progress: Progress) -> Iterator[Batch]:
        return progress.track(read_ahead(table_batches(data, expected, reader)), "Applying")


def naming_for(expected: Expected) -> Naming:
    return Naming(fitted=expected.named, is_format2=expected.format <= 2, keeps_single_precision=expected.format >= 4)


def table_batches(data: Data, expected: Expected, reader: Reader) -> Iterator[Batch]:
    """New rows of a run, read as the fitted ones were."""
    table = open_table(
        data,
        expected.columns,
        reader.options,
        only_expected=True,
        if_present=expected.if_present,
        naming=naming_for(expected),
    )
    present = unambiguous(expected.if_present, table.columns)
    needed = among(expected.columns, table.columns)
    leaving = among([*expected.released, *expected.ids], table.columns)
    only_read = (needed | among(present, table.columns)) - leaving
    reader.dictionary = table.dictionary
    numeric_ids = None  # ids that come as text, but were numbers at fit and still are, stay numbers for joins
    for batch in table.without_declared_missing(only_read).batches:
        frame, start = selected(batch, [*expected.columns, *present]), reader.rows_before
        ids = {name: as_whole_numbers(frame[name]) for name in expected.whole_ids if frame[name].dtype == pl.String}
        if numeric_ids is None:
            numeric_ids = [name for name in ids if ids[name] is not None]
            reader.learn_marks(batch)
        refuse(
            f"Column '{name}' turns from whole numbers to text after row {start:,}. Write all ids one way."
            for name in numeric_ids
            if ids[name] is None
        )
        yield Batch(
            frame=frame.with_columns(ids[name] for name in numeric_ids),
            typed=reader.read(frame, expected.inputs),
            positions=start + np.arange(frame.height),
            unread=[name for name in table.columns if name not in needed],
        )
