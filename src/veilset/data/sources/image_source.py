"""Images as a source of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import ClassVar

import numpy as np
import polars as pl

from veilset.data.dataset import Batch, Dataset, Expected, labelled
from veilset.data.formats.image_sets import FILE, ImageSet, open_images
from veilset.data.formats.pixels import PixelFile, squares
from veilset.data.formats.tables import Data
from veilset.data.formats.value_labels import Naming
from veilset.data.labels import splits
from veilset.data.labels.label_columns import LabelColumns
from veilset.data.labels.people import people
from veilset.data.labels.roles import Roles
from veilset.data.names import selected, unambiguous
from veilset.data.sources.rows import Rows
from veilset.data.types.kinds import Reader
from veilset.progress import Progress
from veilset.settings import ReadOptions, Settings

# An encoder gains more from rows than a scorecard does, so large sets give more of theirs to fitting.
SHARES = splits.Shares(0.55, 0.15)  # for fitting and for validation. The rest is for the audit
SHARES_OF_MANY = splits.Shares(0.72, 0.10)
MANY = 15_000  # images
BATCH = 256


@dataclass(frozen=True)
class ImageSource:
    name: ClassVar[str] = "images"
    images: ImageSet
    data: Data
    reading: ReadOptions

    @property
    def frame(self) -> pl.DataFrame:
        return self.images.labels

    @property
    def rows(self) -> Rows:
        return Rows.of(self.frame)

    def prepare(self, roles: Roles, settings: Settings, scratch: Path, progress: Progress) -> Dataset:
        roles, size = roles.resolve(self.frame.columns), settings.images.size
        shares = SHARES_OF_MANY if self.frame.height >= MANY else SHARES
        splits.split_rows(np.arange(self.frame.height), shares, settings.seed)  # refuses too few rows at once
        columns = LabelColumns.read(self.frame, roles, self.reading, progress)

        assert size is not None
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        pixels = PixelFile(scratch / "pixels.bin", size, file_column=self.images.file_column)
        readable = pixels.write(squares(self.images, size, progress, skip_broken=settings.images.skip_broken))
        batch = Batch(frame=self.frame[readable], typed=pl.DataFrame(), positions=readable, pixels=pixels)
        person, links = people(batch.frame, roles, progress, pixels.digests(np.arange(len(readable))))
        split = splits.split_rows(person, shares, settings.seed, links)
        return labelled(batch, columns.take(readable), split, self.reading)

    @staticmethod
    def batches(data: Data, expected: Expected, reader: Reader, progress: Progress) -> Iterator[Batch]:
        source = open_images(data, Roles(id=tuple(expected.columns)), reader.options, Naming(fitted=()))
        size = expected.image_size
        assert size is not None
        beside = [name for name in expected.columns if name not in expected.ids]
        needed = [FILE, *beside] if source.is_folder else expected.columns
        frame = selected(source.labels, [*needed, *unambiguous(expected.if_present, source.labels.columns)])
        images = squares(source, size, progress, skip_broken=expected.skip_broken)
        start, blank = 0, np.zeros((size, size, 3), np.uint8)
        while batch := list(islice(images, BATCH)):
            yield Batch(
                frame=frame.slice(start, len(batch)),
                typed=pl.DataFrame(),
                positions=start + np.arange(len(batch)),
                pixels=np.stack([blank if image is None else image for image in batch]),
                broken=np.array([image is None for image in batch]),
            )
            start += len(batch)
        if source.is_folder and frame[FILE].str.contains("/").any():
            progress.notice(
                f"Column '{FILE}' holds the names of subfolders. If they tell what must stay private, replace it."
            )
