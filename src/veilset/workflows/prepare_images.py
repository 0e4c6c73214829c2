"""Reading and checking images and their labels, before any training."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch

from veilset.audit.leakage import Question
from veilset.data import splits
from veilset.data.image_sets import ImageSet
from veilset.data.pixels import PixelFile, squares
from veilset.data.roles import Roles
from veilset.networks.training import as_images
from veilset.progress import Progress
from veilset.settings import ReadOptions, Settings
from veilset.workflows.questions import Labelled, as_attackers_see_it, persons

# An encoder gains more from rows than a scorecard does, so large sets give more of theirs to fitting.
SHARES, SHARES_OF_MANY, MANY = (0.55, 0.15), (0.72, 0.10), 15_000


@dataclass(frozen=True)
class PreparedImages:
    pixels: PixelFile
    labels: pl.DataFrame
    kept: list[pl.Series]  # the --keep columns, as attackers see them
    roles: Roles
    question: Question
    seen_rows: np.ndarray  # the rows that a learner may see, and the question on them alone
    seen: Question
    content: bytes  # a digest of the fitting images

    def images(self, rows: np.ndarray) -> torch.Tensor:
        return as_images(torch.from_numpy(self.pixels.take(rows)))


def prepare_images(
    source: ImageSet,
    roles: Roles,
    settings: Settings,
    reading: ReadOptions,
    size: int,
    scratch: Path,
    progress: Progress,
    *,
    skip_broken: bool,
) -> PreparedImages:
    roles = roles.resolve(source.labels.columns)
    shares = SHARES_OF_MANY if source.labels.height >= MANY else SHARES
    splits.split_rows(np.arange(source.labels.height), shares, settings.seed)  # refuses too few rows at once
    labelled = Labelled.read(source.labels, roles, reading, progress)

    pixels = PixelFile(scratch, size)
    readable, digests = pixels.write(squares(source, size, progress, skip_broken=skip_broken))
    labels, labelled = source.labels[readable], Labelled(labelled.written[readable], labelled.typed[readable], roles)
    copy_of = splits.first_equal_row(pl.DataFrame({"digest": digests}, {"digest": pl.Binary}))
    split = splits.split_rows(splits.people(copy_of, persons(labels, roles)), shares, settings.seed)
    rows, within = split.before_audit()
    content = hashlib.sha256(b"".join(digests[row] for row in split.fit)).digest()
    kept = as_attackers_see_it(labels[list(roles.keep)], reading).get_columns() if roles.keep else []
    return PreparedImages(
        pixels,
        labels,
        kept,
        roles,
        labelled.question(split, settings),
        rows,
        labelled.question(within, settings, rows),
        content,
    )
