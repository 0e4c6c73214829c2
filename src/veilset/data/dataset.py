"""Rows as a release reads them, and the same with labels, people and a split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.formats.dictionary import Dictionary
from veilset.data.labels.label import Label
from veilset.data.labels.label_columns import LabelColumns
from veilset.data.labels.roles import Roles
from veilset.data.labels.splits import Split
from veilset.data.repeats import Repeats
from veilset.data.types.kinds import Kind, Reader, is_flat
from veilset.errors import InputError
from veilset.settings import ReadOptions

if TYPE_CHECKING:
    from veilset.data.formats.pixels import PixelFile


@dataclass(frozen=True)
class Expected:
    """What a release needs of new rows, and how the fitted ones were read."""

    columns: Sequence[str]
    inputs: Mapping[str, Kind]
    ids: Sequence[str]
    image_size: int | None
    named: Sequence[str]  # columns that were read by their declared names
    whole_ids: Sequence[str]
    skip_broken: bool
    released: Sequence[str] = ()
    format: int = 3  # of the run
    if_present: Sequence[str] = ()  # further columns that `frame` holds where the input has them


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Consecutive rows of one input."""

    frame: pl.DataFrame  # as they were given
    typed: pl.DataFrame  # the inputs among them, as a Reader reads them
    positions: np.ndarray  # in the whole input
    pixels: "PixelFile | np.ndarray | None" = None  # a square for each row, where the input is images
    broken: np.ndarray | None = None  # marks the rows whose image was skipped
    earlier_equals: np.ndarray | None = None  # for each row, how many equal ones came before it in the whole input
    as_is: tuple[str, ...] = ()  # columns in which the whole input has one value, such as a wave: they tell nothing
    unread: Sequence[str] = ()  # the names of the input's other columns

    @property
    def repeats(self) -> np.ndarray:
        """What gives equal rows draws of their own. Where nobody counted, as in a trial, their positions do."""
        return self.positions if self.earlier_equals is None else self.earlier_equals

    def rows(self, rows: np.ndarray) -> "Batch":
        """Without their pixels."""
        return Batch(
            frame=self.frame[rows] if self.frame.width else self.frame,
            typed=self.typed[rows] if self.typed.width else self.typed,
            positions=self.positions[rows],
            earlier_equals=None if self.earlier_equals is None else self.earlier_equals[rows],
            as_is=self.as_is,
        )


def joined(batches: Sequence[Batch]) -> Batch:
    """Of one input, without their pixels."""
    counts = None if batches[0].earlier_equals is None else np.concatenate([batch.repeats for batch in batches])
    return Batch(
        frame=pl.concat([batch.frame for batch in batches]),
        typed=pl.concat([batch.typed for batch in batches]),
        positions=np.concatenate([batch.positions for batch in batches]),
        earlier_equals=counts,
        as_is=batches[-1].as_is,
        unread=batches[0].unread,
    )


@dataclass(frozen=True, kw_only=True)
class Dataset(Batch):
    """Prepared data of any kind. Targets may be none, one or many."""

    roles: Roles
    reading: ReadOptions
    label_columns: LabelColumns
    targets: Sequence[Label]
    sensitive: Sequence[Label]
    split: Split
    inputs: Sequence[str] = ()  # the columns of `typed` that a learner may use
    kinds: dict[str, Kind] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)
    dictionary: Dictionary = field(default_factory=Dictionary)  # what a statistics file declares
    many_codes: Sequence[Label] = ()  # second readings that only the audit attacks
    copies: np.ndarray | None = None  # the rows that may be copies, unless people are declared
    weights: np.ndarray | None = None  # a survey's sampling weights, with 0 for a gap
    true_cells: pl.DataFrame = field(default_factory=pl.DataFrame)  # typed, of kept columns that hold released cells
    is_fitted: bool = True  # whether the release is made from the fitting rows

    def take(self, rows: np.ndarray, split: Split) -> Self:
        """`split` counts within `rows`."""
        batch = replace(self.rows(rows), pixels=None if self.pixels is None else self.pixel_file.subset(rows))
        return replace(
            self,
            **vars(batch),
            label_columns=self.label_columns.take(rows),
            targets=[label.take(rows) for label in self.targets],
            sensitive=[label.take(rows) for label in self.sensitive],
            weights=None if self.weights is None else self.weights[rows],
            true_cells=self.true_cells[rows] if self.true_cells.width else self.true_cells,
            split=split,
            many_codes=(),
            copies=None,
        )

    def read_as(self, kinds: Mapping[str, Kind]) -> Batch:
        """The rows as `apply` would read them. Vectors are taken as they were read."""
        reader = Reader(self.reading, dict(self.spellings))
        typed, counts = self.typed, self.earlier_equals
        if all(map(is_flat, typed)):
            typed = reader.read(self.frame, kinds)
            if counts is None and typed.width:
                counts = Repeats().count(typed.with_columns(self.frame[name] for name in self.roles.id))
        return Batch(frame=self.frame, typed=typed, positions=self.positions, pixels=self.pixels, earlier_equals=counts)

    def before_audit(self) -> Self:
        """The rows that a learner may see. Groups and quartiles come from them alone."""
        seen = self.take(*self.split.before_audit())
        targets, sensitive, _ = seen.label_columns.labels(seen.split)
        return replace(seen, targets=targets, sensitive=sensitive)

    def sample(self, fitting: int, validation: int | None = None) -> Self:
        """At most this many fitting and validation rows."""
        first = replace(self.split, fit=self.split.fit[:fitting], validation=self.split.validation[:validation])
        return self.take(*first.before_audit())

    def folds(self, count: int) -> list[Self]:
        """The same rows, with each part of the fitting people in turn trading places with the validation rows.

        There are none where a part would be too small to show two classes of every label.
        """
        split, labels = self.split, (*self.targets, *self.sensitive)
        part = np.unique(split.person[split.fit], return_inverse=True)[1] % count
        parts = [split.fit[part == i] for i in range(count)]
        if any((label.take(rows).counts() >= limits.FEWEST_NAMED).sum() < 2 for label in labels for rows in parts):
            return []
        return [
            replace(self, split=replace(split, fit=np.r_[split.fit[part != i], split.validation], validation=rows))
            for i, rows in enumerate(parts)
        ]

    @property
    def cells(self) -> int:
        """Of the typed inputs, with each number of a vector as one."""
        return self.typed.height * sum(getattr(dtype, "size", 1) for dtype in self.typed.dtypes)

    @property
    def pixel_file(self) -> "PixelFile":
        assert self.pixels is not None and not isinstance(self.pixels, np.ndarray)
        return self.pixels

    def target_frame(self) -> pl.DataFrame:
        columns = (
            pl.Series(label.values, nan_to_null=True) if label.values is not None else pl.Series(label.codes).cast(str)
            for label in self.targets
        )
        return pl.DataFrame({f"target {i}": column for i, column in enumerate(columns)})


def _weights(frame: pl.DataFrame, name: str, reading: ReadOptions) -> np.ndarray:
    weights = Reader(reading).read(frame, {name: "number"})[name].fill_null(0).to_numpy()
    if not (np.isfinite(weights).all() and weights.min() >= 0 < weights.max()):
        raise InputError(f"Column '{name}' is no sampling weight: those are finite, not negative and not all zero.")
    return weights


def labelled(batch: Batch, columns: LabelColumns, split: Split, reading: ReadOptions) -> Dataset:
    targets, sensitive, many_codes = columns.labels(split)
    return Dataset(
        **vars(batch),
        roles=columns.roles,
        reading=reading,
        label_columns=columns,
        targets=targets,
        sensitive=sensitive,
        many_codes=many_codes,
        split=split,
        weights=next((_weights(batch.frame, name, reading) for name in columns.roles.weight), None),
    )
