"""Row order, ids and file names travel with a release, though they are no part of it."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from veilset.audit import attack, attackers
from veilset.audit.features.views import Views
from veilset.audit.record import Giveaway
from veilset.data.dataset import Dataset
from veilset.settings import Settings

NOTABLE = 0.53  # for the lower end of the interval, however loose the limit. Less adds next to nothing to a release


def columns(data: Dataset) -> dict[str | None, pl.Series]:
    """The order has no name."""
    ids = filter(None, [*data.roles.id, None if data.pixels is None else data.pixel_file.file_column])
    return {None: pl.Series(data.positions), **{name: data.frame[name] for name in ids}}


def giveaways(data: Dataset, settings: Settings) -> Iterator[Giveaway]:
    names = (attackers.TREES, attackers.DIGITS, attackers.EXACT, attackers.TEXT)
    # Not cross-fitted: halves that predict each other share their luck, which would flag harmless orders too often.
    split = replace(data.split.plain(), links=())
    for name, column in columns(data).items():
        views = Views(column.to_frame())
        for label in (label for label in data.sensitive if not label.reading_of):
            chosen = attack.attack(views, label, split, settings.seed, names).chosen
            if chosen.interval[0] > min(settings.max_attack_auc, NOTABLE):
                yield Giveaway(sensitive=label.name, column=name, auc=chosen.auc, interval=chosen.interval)
