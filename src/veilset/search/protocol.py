"""What a learner is given, and what it returns."""

import pathlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from veilset.data.dataset import Dataset
from veilset.progress import Progress
from veilset.search.limit import Limit
from veilset.settings import Settings
from veilset.store.protocol import Release
from veilset.trial import Trial

CHECKPOINT = "training.ckpt"  # the one file in the scratch folder that outlives a failure


@dataclass(frozen=True)
class Config:
    settings: Settings
    limits: Sequence[Limit]  # only `compare` gives several
    scratch: pathlib.Path  # a private folder that may not exist yet
    may_refit: bool = False  # on the validation rows too: a cross-fitted audit has unseen rows of its own to learn from


@dataclass(frozen=True)
class Candidate:
    """Both parts are made when they are asked for, and may be asked for again: cache what is dear."""

    release: Callable[[], Release]
    trial: Callable[[], Trial]
    tried: Trial | None = None  # what the search saw of it. The audit counts that as evidence too


@dataclass(frozen=True)
class Path:
    """A learner's candidates in fine steps, from the safest that is still useful to the most useful."""

    candidates: Sequence[Candidate]
    most_trials: int | None = None  # where a trial is dear. Without it, bisection runs to its end
    start: int | None = None  # the place to try first, by default the middle
    embed: Callable[[Dataset], Dataset] = lambda data: data  # puts into `typed` what all candidates compute alike
    one_for_each_limit: bool = False  # the learner aimed a candidate at each of `Config.limits`, so none is sought


class Evaluate(Protocol):
    def __call__(
        self, released: pl.DataFrame, data: Dataset, *, release: Release | None = None, thorough: bool = False
    ) -> Trial:
        """Attacks the released columns of `data`'s rows, with the few attackers that suit them.

        Given the `release` that made them, the informed attacker joins. `thorough` sets all attackers on them.
        """


class Learner(Protocol):
    def __call__(self, data: Dataset, config: Config, evaluate: Evaluate, progress: Progress) -> Path:
        """`data` holds no audit row."""
