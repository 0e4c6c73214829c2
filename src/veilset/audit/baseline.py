"""What the raw inputs are good for and give away, and what simpler releases would."""

from dataclasses import dataclass, field

import numpy as np

from veilset.audit import alternatives, attack, attackers
from veilset.audit.features import readings
from veilset.audit.record import Estimate, Point, Utility
from veilset.audit.utility import utility
from veilset.data.dataset import Dataset
from veilset.data.labels.association import proxies
from veilset.data.labels.splits import Split
from veilset.progress import Progress
from veilset.settings import Settings

PROXIES_DROPPED = 5
MOST_CELLS = 16_000_000  # the attackers hold several copies, and a sample shows as well that raw data leaks


@dataclass(frozen=True)
class Baseline:
    attacked: dict[str, Estimate] = field(default_factory=dict)
    utility: dict[str, Utility] = field(default_factory=dict)
    proxies: dict[str, dict[str, float]] = field(default_factory=dict)
    alternatives: list[Point] = field(default_factory=list)


def sampled(data: Dataset) -> Dataset:
    """The same share of each part of the split, where the whole has too many cells."""
    share = MOST_CELLS / data.cells
    if share >= 1:
        return data
    parts = [rows[: int(len(rows) * share) + 1] for rows in (data.split.fit, data.split.validation, data.split.audit)]
    rows = np.concatenate(parts)
    fit, validation, audit = np.split(np.arange(len(rows)), np.cumsum([len(part) for part in parts[:2]]))
    return data.take(rows, Split(fit, validation, audit, data.split.person[rows]))


def measure(data: Dataset, settings: Settings, progress: Progress) -> Baseline:
    data = sampled(data)
    raw, split, seed = data.typed[sorted(data.inputs)], data.split, settings.seed
    views = readings.flat(raw)
    attacked = {
        label.name: attack.attack(views, label, split, seed, attackers.STRONG)
        for label in progress.track(data.sensitive, "Attacking the raw data")
    }
    before = {label.name: utility(views, label, split, seed) for label in data.targets}
    strengths = {label.name: proxies(raw, label, split) for label in data.sensitive}
    points = []
    if data.targets:
        count = min(PROXIES_DROPPED, raw.width // 2)
        others = {}
        if count:
            name, without = alternatives.without_proxies(raw, list(strengths.values()), count)
            others[name] = without
        others[alternatives.SCORE_ALONE] = alternatives.model_scores(views, data)
        points.append(alternatives.point(alternatives.DELETED, list(before.values()), list(attacked.values())))
        tracked = progress.track(others.items(), "Measuring alternatives", len(others))
        points += [alternatives.measure(*item, data, settings) for item in tracked]
    return Baseline({name: outcome.estimate for name, outcome in attacked.items()}, before, strengths, points)
