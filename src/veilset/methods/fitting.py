"""The parts of a method that `fit` and `compare` use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import polars as pl

from veilset.audit import baseline as raw_data
from veilset.audit.attackers import FAST
from veilset.audit.baseline import Baseline
from veilset.audit.release import Extras
from veilset.data.dataset import Dataset
from veilset.progress import Progress
from veilset.search.protocol import Learner
from veilset.settings import Settings

if TYPE_CHECKING:
    from veilset.methods.columns.calibration.calibrator import Calibrator


@dataclass(frozen=True)
class Peers:
    """Other releases of the same rows, which `compare` draws beside the method's own."""

    released: Mapping[str, pl.DataFrame]
    metric: str
    utility: Callable[[pl.DataFrame], float] | None = None  # of any release of these rows, in place of the targets'
    attackers: Sequence[str] = FAST
    findings: Callable[[pl.DataFrame], Mapping[str, float | None]] = lambda released: {}  # further fields of a `Point`


@dataclass(frozen=True)
class Fitting:
    """`Any` stands for the method's own source or release."""

    learn: Learner
    extras: Callable[[Any, pl.DataFrame, Dataset, Settings, Progress], Extras]  # of a release and its released rows
    peers: Callable[[Dataset, Settings], Peers] | None = None  # without them, `compare` runs the paper's experiments
    baseline: Callable[[Dataset, Settings, Progress], Baseline] = raw_data.measure
    # Fills in what reading needs, before any row is read.
    settle: Callable[[Settings, Any, Progress], Settings] = lambda settings, source, progress: settings
    # The data as the learner reads it.
    embed: Callable[[Dataset, Settings, Progress], Dataset] = lambda data, settings, progress: data
    # Only a table's own columns have one. They also have stand-ins, and so need one release and no candidates.
    calibrator: "type[Calibrator] | None" = None
