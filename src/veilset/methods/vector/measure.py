"""What the audit measures of vectors alone: the raw ones, and what their release keeps."""

import polars as pl

from veilset.audit import alternatives, attack, attackers
from veilset.audit.baseline import Baseline, sampled
from veilset.audit.features import readings
from veilset.audit.release import Extras
from veilset.audit.utility import utility
from veilset.data.dataset import Dataset
from veilset.data.formats import vectors
from veilset.methods.vector.retention import retention
from veilset.progress import Progress
from veilset.settings import Settings
from veilset.store.protocol import Release


def baseline(data: Dataset, settings: Settings, progress: Progress) -> Baseline:
    """What the raw vectors leak, and how well they predict the targets."""
    data = sampled(data)
    views = readings.flat(data.typed)
    attacked = {
        label.name: attack.attack(views, label, data.split, settings.seed, attackers.DENSE)
        for label in progress.track(data.sensitive, "Attacking the raw data")
    }
    before = {label.name: utility(views, label, data.split, settings.seed) for label in data.targets}
    points = []
    if data.targets:
        points.append(alternatives.point(alternatives.DELETED, list(before.values()), list(attacked.values())))
    return Baseline({name: result.estimate for name, result in attacked.items()}, before, {}, points)


def extras(release: Release, released: pl.DataFrame, data: Dataset, settings: Settings, progress: Progress) -> Extras:
    raw, after = (vectors.as_matrix(frame[vectors.COLUMN]) for frame in (data.typed, released))
    return Extras(records={"retention": retention(raw, after, data.sensitive, data.split)})
