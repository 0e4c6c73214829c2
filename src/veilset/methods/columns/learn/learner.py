"""From a data set to one `columns` release that is aimed at the limit. Stand-ins make up for a miss after its audit."""

from collections.abc import Iterator
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.dataset import Dataset
from veilset.data.names import listed
from veilset.data.types.text import OTHER
from veilset.errors import InputError
from veilset.methods.columns.fidelity.named import NamedModel
from veilset.methods.columns.fidelity.tables import TableReader
from veilset.methods.columns.learn.groups import Groups
from veilset.methods.columns.learn.mechanisms import Mechanisms
from veilset.methods.columns.learn.schema import released_columns, schema_of
from veilset.methods.columns.learn.stand_ins import learn_stand_ins
from veilset.methods.columns.learn.structure import find_structure
from veilset.methods.columns.learn.training import Strength
from veilset.methods.columns.release.columns import Columns
from veilset.methods.columns.release.mechanism import Mechanism
from veilset.methods.columns.release.stand_ins import StandIns
from veilset.progress import Progress
from veilset.search.limit import Limit
from veilset.search.protocol import Candidate, Config, Evaluate, Path
from veilset.search.repeatable import repeatable
from veilset.statistics import squared_distance_at
from veilset.store.keyed import Key
from veilset.trial import Trial

# For each effort: the factor on the training steps, and how often the strength may be corrected. On Adult, twice the
# steps take a tenth off the attacker's advantage, and keep the same cells.
EFFORTS = {"quick": (0.5, 1), "normal": (1.6, 2), "thorough": (3.5, 3)}
# A first guess at the strength for an advantage, from Adult and the census. The forecast corrects it for each table.
SIGNAL_SHARE = 0.05  # of the squared distance. The rest is for what the signal misses, which only soft draws can lower
INVERSE_TEMPERATURE, COLDEST = 3.3, 1.5  # for each unit of advantage, and at most
USUAL_RAW_ADVANTAGE = 0.35  # of a table for which those hold. One that leaks less needs less strength
# The strength stands while the wanted advantage is between these multiples of the forecast one, which errs by about a
# fifth. A forecast cannot see what the teacher misses, so one that is low says little. Too large a leak also costs
# whole rows, and too small a one only a few cells. So a correction that alters less goes only half of the way.
ON_TARGET = (0.8, 2.0)
# Fitting people, in all and for each state. With fewer, the duals are mostly sampling error, and the audit cannot be
# trusted to find what that leaks. benchmarks/populations.py checks both.
FEWEST_PEOPLE, PEOPLE_A_STATE = 500, 3


def strength_at(advantage: float) -> Strength:
    """The strength that usually leaves attackers this much AUC above 0.5."""
    return Strength(SIGNAL_SHARE * squared_distance_at(0.5 + advantage), min(INVERSE_TEMPERATURE * advantage, COLDEST))


class Releases:
    """Makes a release of any strength from one data set. Rows outside its split lend their cells, and have no label."""

    def __init__(self, data: Dataset, effort: float, seed: int, limit: float = 0.6) -> None:
        self.data, self.seed = data, seed
        groups = Groups(data.sensitive, data.split.fit)
        with repeatable(seed):
            self.structure = find_structure(data, released_columns(data), groups.indicators(groups.shares))
            self.mechanisms = Mechanisms(self.structure, data, groups, effort, seed, limit)
        self.schema = schema_of(data, self.structure.clock)
        labels = [pl.Series(label.name, label.codes) for label in data.sensitive]
        self.key = Key.derive(seed, data.typed.with_columns(labels))

    @cached_property
    def _stand_ins(self) -> StandIns | None:
        """Without the audit rows, on which the audit then measures how well stand-ins can be told from real rows."""
        return learn_stand_ins(self.structure, np.concatenate([self.data.split.fit, self.data.split.validation]))

    def _release(self, mechanism: Mechanism) -> Columns:
        return Columns(self.schema, mechanism, self.key, self._stand_ins)

    def at(self, strength: Strength | None) -> Columns:
        """Without a strength, only rare categories and far numbers are altered."""
        if strength is None:
            return self._release(Mechanism(self.structure.spec, ()))
        with repeatable(self.seed):
            return self._release(self.mechanisms.finished(self.mechanisms.channels_at(strength), strength))

    def _has_rows_to_learn(self) -> bool:
        states = sum(np.count_nonzero(self.structure.drawable[name]) for name in self.structure.alterable)
        people = len(np.unique(self.data.split.person[self.data.split.fit]))
        return people >= max(FEWEST_PEOPLE, PEOPLE_A_STATE * int(states))

    def aimed(self, aim: float, corrections: int) -> Columns:
        """For an attack AUC of `aim`. The leak grows about in step with the inverse temperature."""
        if aim >= 1 or not self._has_rows_to_learn():
            return self.at(None)
        mechanisms, wanted = self.mechanisms, max(aim - 0.5, 0.005)
        with repeatable(self.seed):
            raw_advantage = mechanisms.teacher.auc() - 0.5
            if raw_advantage <= wanted:
                return self._release(mechanisms.finished([], strength_at(wanted)))
            advantage = wanted * USUAL_RAW_ADVANTAGE / raw_advantage
            channels = mechanisms.channels_at(strength_at(advantage))
            for _ in range(corrections if channels else 0):
                ratio = float(np.clip(wanted / max(mechanisms.forecast(channels) - 0.5, 1e-3), 1 / 3, 3))
                if ON_TARGET[0] <= ratio <= ON_TARGET[1]:
                    break
                advantage = min(advantage * min(ratio, ratio**0.5), 0.48)
                channels = mechanisms.channels_at(strength_at(advantage))
            return self._release(mechanisms.finished(channels, strength_at(advantage)))


def aim_for(limit: Limit) -> float:
    """Three and a half of the audit's standard errors under the limit: two for its interval, and the rest for luck.

    A miss is dearer than caution, since stand-ins pay for it with whole rows. Few rows would leave nothing to aim at,
    so half of the advantage is always used.
    """
    even_odds = min(limit.aims())
    if limit.settings.margin is not None:
        return even_odds
    return max(even_odds - 0.75 * (limit.auc - even_odds), (limit.auc + 0.5) / 2)


def _notices(releases: Releases, data: Dataset) -> Iterator[str]:
    if strays := releases.at(None).strays(data):
        yield (
            f"Categories that fewer than {limits.FEWEST_SHARING} people share are released as '{OTHER}' or as a "
            f"blank, and numbers far from all others as the end of their range: {sum(strays.values()):,} of the fitted "
            f"cells, in {listed(strays)}. --keep leaves a column as it is."
        )


def learn(data: Dataset, config: Config, evaluate: Evaluate, progress: Progress) -> Path:
    """One candidate for each limit."""
    settings = config.settings
    if settings.method == "paper":
        raise InputError("--method paper makes formulas for a --target, and cannot give the columns back.")
    for formula in settings.analysis:  # a fault in one shows before any training
        NamedModel(formula, TableReader.of(data, released_columns(data)).true)
    (effort, corrections), aims = EFFORTS[settings.effort], [aim_for(limit) for limit in config.limits]
    releases = Releases(data, effort, settings.seed, min(*aims, 0.75))
    for notice in _notices(releases, data):
        progress.notice(notice)

    def candidate(aim: float) -> Candidate:
        release = cache(partial(releases.aimed, aim, corrections))

        def trial() -> Trial:  # only `compare` asks for one
            return evaluate(release().transform(data)[release().columns], data, release=release())

        return Candidate(release, cache(trial))

    return Path([candidate(aim) for aim in aims], one_for_each_limit=True)
