"""Vectors as a source of rows: a list column, an array, or with --release vector, columns of numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl

from veilset.data.dataset import Batch, Dataset, Expected
from veilset.data.formats import vectors
from veilset.data.formats.inputs import as_input
from veilset.data.formats.tables import Data, read_ahead
from veilset.data.labels import splits
from veilset.data.labels.roles import Roles, why_unusable
from veilset.data.names import among, listed
from veilset.data.sources.rows import Rows
from veilset.data.sources.table_source import dataset_of, table_batches, with_copies
from veilset.data.types.kinds import Kind, Reader, is_flat, kinds_of
from veilset.errors import InputError
from veilset.progress import Progress
from veilset.settings import DEFAULT_IMAGES, ReadOptions, Settings

FEWEST_NUMBERS = 16  # a shorter list beside other columns, such as a position, is one cell of a table


def _free(frame: pl.DataFrame, roles: Roles) -> list[str]:
    """The columns without a role."""
    named = among(roles.named, frame.columns)
    return [name for name in frame.columns if name not in named]


def _is_embedding(column: pl.Series) -> bool:
    try:
        lists = vectors.as_lists(column.drop_nulls().head(vectors.PROBED))
    except InputError:  # they were meant as vectors, and whoever reads them as such gets that message
        return True
    lengths = (lists.arr.len() if lists.dtype == pl.Array else lists.list.len()).to_numpy()
    if not len(lengths):
        return False
    width = np.median(lengths)
    return bool(width >= FEWEST_NUMBERS and (lengths == width).mean() > 0.5)


def embeddings(frame: pl.DataFrame, roles: Roles) -> list[str]:
    """The columns without a role that hold long lists of numbers, mostly of one length."""
    return [name for name in _free(frame, roles) if vectors.holds_vectors(frame[name]) and _is_embedding(frame[name])]


def holds_vectors(frame: pl.DataFrame, roles: Roles, reading: ReadOptions) -> bool:
    """Whether a table stands for its vectors. With a target, one that has other inputs for a score does not."""
    free = _free(frame, roles)
    with_lists = [name for name in free if vectors.holds_vectors(frame[name])]
    if not with_lists:
        return False
    if not roles.target and embeddings(frame, roles):
        return True
    others = [name for name in free if name not in with_lists and is_flat(frame[name])]
    kinds = kinds_of(frame, [*others, *among(roles.keep, frame.columns)], reading)
    return all(why_unusable(column, kinds[column.name]) for column in Reader(reading).read(frame, kinds))


@dataclass(frozen=True)
class VectorSource:
    name: ClassVar[str] = "vectors"
    rows: Rows
    reading: ReadOptions

    @property
    def frame(self) -> pl.DataFrame:
        return self.rows.frame

    @property
    def data(self) -> Data:
        return self.frame

    def _vectors(self, free: Sequence[str], reader: Reader) -> tuple[list[str], pl.Series]:
        """The columns that hold the vectors, and those as one."""
        with_lists = [name for name in free if vectors.holds_vectors(self.frame[name])]
        with_lists = [name for name in with_lists if _is_embedding(self.frame[name])] or with_lists
        if len(with_lists) > 1:
            raise InputError(
                f"Several columns hold vectors: {listed(with_lists)}. Leave out all but one with --ignore."
            )
        if with_lists:
            return with_lists, self.frame[with_lists[0]]
        kinds = kinds_of(self.frame, [name for name in free if is_flat(self.frame[name])], self.reading)
        typed = reader.read(self.frame, {name: kind for name, kind in kinds.items() if kind == "number"})
        names = [column.name for column in typed if why_unusable(column, "number") != "ID-like"]
        if len(names) < 2:
            raise InputError("No column holds vectors. Give a list column of numbers, or a column for each number.")
        return names, vectors.stacked(typed[names])

    def prepare(self, roles: Roles, settings: Settings, scratch: Path, progress: Progress) -> Dataset:
        if settings.images != DEFAULT_IMAGES or settings.method == "paper":
            raise InputError("Options for images and --method paper do not apply to vectors. Leave them out.")
        roles, reader = roles.resolve(self.frame.columns), Reader(self.reading)
        if vectors.COLUMN in (*roles.id, *roles.keep):
            raise InputError(f"'{vectors.COLUMN}' is the name of the released vectors. Rename that column.")
        free = _free(self.frame, roles)
        names, column = self._vectors(free, reader)
        matrix = vectors.as_matrix(column, positions=self.rows.positions)
        if not np.ptp(matrix, axis=0).any():
            raise InputError("All vectors are equal. Check the model or the export that made them.")
        if unused := [name for name in free if name not in names]:
            progress.notice(f"Only the vectors are read and released. Left out: {listed(unused)}.")
        if zeros := int((~matrix.any(axis=1)).sum()):
            progress.notice(f"{zeros:,} vectors are all zeros. If they stand for missing ones, remove those rows.")
        typed = vectors.as_column(matrix).to_frame()
        labels = replace(self.rows, frame=self.frame.drop(free))  # or each `take` would copy the vectors twice
        data = dataset_of(labels, roles, self.reading, splits.SHARES_OF_FIT, settings.seed, progress)
        kinds: dict[str, Kind] = dict.fromkeys(names, "number")
        data = replace(data, typed=typed, inputs=[vectors.COLUMN], kinds=kinds, spellings=reader.spellings)
        return with_copies(data, pl.DataFrame({"digest": vectors.digests(matrix)}))

    @staticmethod
    def batches(data: Data, expected: Expected, reader: Reader, progress: Progress) -> Iterator[Batch]:
        skipped = 0
        for batch in progress.track(read_ahead(_read(data, expected, reader, progress)), "Applying"):
            skipped += 0 if batch.broken is None else int(batch.broken.sum())
            yield batch
        if skipped:
            progress.notice(f"{skipped:,} rows hold no whole vector, and got none.")


def _read(data: Data, expected: Expected, reader: Reader, progress: Progress) -> Iterator[Batch]:
    """The vectors are the first column that is expected, unless they are spread over `expected.inputs`.

    An array stands for either, whatever they were called. It has no ids, so its rows go by their order.
    """
    columns = data.columns if isinstance(data, pl.DataFrame) else []  # an array that was joined to its labels
    if as_input(data).format == "array" or (vectors.COLUMN in columns and not among(expected.columns[:1], columns)):
        kept = [name for name in expected.columns[1:] if name not in (*expected.inputs, *expected.ids)]
        expected = replace(expected, columns=[vectors.COLUMN, *kept], inputs={}, whole_ids=())
    for batch in table_batches(data, expected, reader):
        column = vectors.stacked(batch.typed) if expected.inputs else batch.frame[expected.columns[0]]
        column, broken = vectors.as_lists(column), None
        if expected.skip_broken:
            matrix, problems = vectors.parse(column, positions=batch.positions)
            column, broken = vectors.as_column(matrix, column.name), np.isnan(matrix[:, 0])
            for problem in problems:
                progress.tell(problem)
        yield replace(batch, typed=column.to_frame(), broken=broken)
