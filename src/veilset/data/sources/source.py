"""The kinds of input, and which of them some data is."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Protocol

import polars as pl

from veilset.data.dataset import Batch, Dataset, Expected
from veilset.data.formats.image_sets import open_data
from veilset.data.formats.tables import Data, Table
from veilset.data.formats.value_labels import ALL
from veilset.data.labels.roles import Roles
from veilset.data.names import listed
from veilset.data.sources.image_source import ImageSource
from veilset.data.sources.rows import Rows, rows_of
from veilset.data.sources.table_source import TableSource, naming_for
from veilset.data.sources.vector_source import VectorSource, embeddings, holds_vectors
from veilset.data.types.kinds import Reader
from veilset.errors import InputError
from veilset.progress import NO_BARS, Progress
from veilset.settings import ReadOptions, Settings


class Source(Protocol):
    """Opened data of one kind."""

    name: ClassVar[str]

    @property
    def frame(self) -> pl.DataFrame:
        """The rows to work on, with their labels and without their images."""

    @property
    def rows(self) -> Rows:
        """The same, with their positions in the input."""

    @property
    def data(self) -> Data:
        """What `batches` can read again."""

    def prepare(self, roles: Roles, settings: Settings, scratch: Path, progress: Progress) -> Dataset:
        """Reads and checks everything before any training. `scratch` is a private folder that may not exist yet."""

    @staticmethod
    def batches(data: Data, expected: Expected, reader: Reader, progress: Progress) -> Iterator[Batch]:
        """New rows, without holding all of them."""


SOURCES: dict[str, type[Source]] = {source.name: source for source in (TableSource, VectorSource, ImageSource)}


def open_source(
    data: Data,
    roles: Roles,
    reading: ReadOptions,
    *,
    wanted: str | None = None,
    fitted: Expected | None = None,
    labels: pl.DataFrame | None = None,
    progress: Progress = NO_BARS,
) -> Source:
    """`wanted` is the release that was asked for, if any. `fitted` is for new rows of a saved run."""
    naming = replace(naming_for(fitted), also=roles.labels) if fitted else ALL
    opened = open_data(data, roles, reading, naming)
    if not isinstance(opened, Table):
        if labels is not None:
            raise InputError("--labels is for tables and vectors. Give a table of image paths and labels as DATA.")
        return ImageSource(opened, data, reading)
    gives_back = wanted == "columns" or (wanted is None and not roles.target)
    leaving_at_fit = None if gives_back else ()  # every column without a role, or none
    rows = rows_of(opened, roles, fitted.released if fitted else leaving_at_fit, labels, progress)
    if wanted == "vector" or (wanted is None and holds_vectors(rows.frame, roles, reading)):
        return VectorSource(rows, reading)
    if wanted is None and (unused := embeddings(rows.frame, roles)):
        progress.tell(f"The score is made from the other columns. To release {listed(unused)}, pass --release vector.")
    return TableSource(rows, reading, gives_back)
