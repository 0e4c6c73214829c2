"""What the audit measures of vectors from images: all that it does of vectors, and the attacks on images."""

from dataclasses import replace

import polars as pl

from veilset.audit.baseline import Baseline
from veilset.audit.release import Extras
from veilset.data.dataset import Dataset
from veilset.methods.image.attacks import threats
from veilset.methods.image.release.image_vectors import ImageVectors
from veilset.methods.vector import measure
from veilset.progress import Progress
from veilset.settings import Settings

MOST_SIDE = 64  # at which images are rebuilt. A backbone reads them enlarged, and 64 bytes hold no finer detail


def baseline(data: Dataset, settings: Settings, progress: Progress) -> Baseline:
    """The raw data is the backbone's whole embedding."""
    raw = measure.baseline(data, settings, progress)
    renamed = [point.model_copy(update={"name": "send the whole embedding"}) for point in raw.alternatives]
    return replace(raw, alternatives=renamed)


def extras(
    release: ImageVectors, released: pl.DataFrame, data: Dataset, settings: Settings, progress: Progress
) -> Extras:
    of_images = threats.measure(release, released, data, settings, progress, MOST_SIDE)
    of_vectors = measure.extras(release, released, data, settings, progress)
    return replace(of_images, records={**of_images.records, **of_vectors.records})
