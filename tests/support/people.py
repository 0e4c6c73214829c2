"""A table with three proxies of `s`, and a run that releases it as it is, for tests of the contract."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from veilset.data.dataset import Batch
from veilset.data.labels.roles import Roles
from veilset.data.sources.source import open_source
from veilset.progress import NO_BARS
from veilset.settings import DEFAULT_READING, Settings
from veilset.store.contract import contract_of
from veilset.store.fitted_rows import FittedRows
from veilset.store.intake import Intake
from veilset.store.keyed import Key

JOBS = np.array(["Care", "Teaching", "Sales", "Office", "Transport", "Building"])


def people(rows=4000, seed=0):
    rng = np.random.default_rng(seed)
    s = rng.integers(2, size=rows)
    return pl.DataFrame(
        {
            "s": s,
            "job": JOBS[rng.binomial(5, 0.35 + 0.3 * s)],
            "income": (rng.gamma(4 + 2 * s, 70).round() * 100).astype(int),
            "hours": rng.normal(35 + 4 * s, 7).round(),
            "ward": rng.choice([10, 20, 30], rows),
            "year": rng.choice([2010, 2020], rows),
            "born": pl.Series(rng.integers(10_000, size=rows)).cast(pl.Date),
        }
    )


def with_ids(frame, seed=0):
    return frame.with_columns(person=np.random.default_rng(seed).choice(10**9, frame.height, replace=False))


@dataclass
class Unaltered:
    inputs: dict
    ids: tuple
    image_size = None
    together = ()

    @property
    def needs(self):
        return [*self.ids, *self.inputs]

    @property
    def columns(self):
        return list(self.inputs)

    def strays(self, batch):
        return {}

    def transform(self, batch):
        return batch.frame[[*self.ids, *self.inputs]]


class Fitted:
    """The contract and the fitted rows of a table, without any learning."""

    def __init__(self, frame, sensitive="s", **roles):
        roles = Roles(sensitive=(sensitive,), **roles)
        source = open_source(frame, roles, DEFAULT_READING)
        self.data = data = source.prepare(roles, Settings(), Path(tempfile.gettempdir()), NO_BARS)
        self.release = release = Unaltered(data.kinds, roles.id)
        rows = data.read_as(release.inputs)
        contract = contract_of(release, rows, data, gives_back=True)
        profile = contract.profile(release, rows, frame[release.columns], data)
        self.contract = type(contract).model_validate_json(
            contract.model_copy(update={"profiles": (profile,)}).model_dump_json()
        )
        self.rows = FittedRows.of(Key.throw_away(0), rows, data)

    def read(self, frame, start=0):
        typed = self.contract.reader().read(frame, self.release.inputs)
        return Batch(frame=frame, typed=typed, positions=start + np.arange(frame.height))

    def take(self, *frames):
        """The intake after these batches, and their conformed cells."""
        intake = Intake(self.release, self.contract, self.rows, self.data.roles)
        return intake, pl.concat([intake.released(self.read(frame, intake.rows)) for frame in frames])
