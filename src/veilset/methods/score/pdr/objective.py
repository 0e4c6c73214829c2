"""How a search weighs a set's score against its dependence on the attribute."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil

from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.tokens import FeatureSet

# As shares of a set's value. They were set on a few searches of Adult, where a tolerance of 0.05 did worse.
TOLERANCE = 0.02  # what a step may lose and still be kept
MOST_REWARD, SIDESTEP_REWARD = 0.1, 0.01


@dataclass(frozen=True)
class Record:
    """One entry of the knowledge base."""

    features: FeatureSet
    score: float
    dependence: float


@dataclass(frozen=True)
class Weighted:
    """As published: a fixed weight on dependence, whatever the user's limit, and no step is taken back."""

    privacy_weight: float

    def value(self, record: Record) -> float:
        return (1 - self.privacy_weight) * record.score - self.privacy_weight * record.dependence

    def reward(self, before: Record, after: Record) -> float:
        return (1 - self.privacy_weight) * (after.score - before.score) - self.privacy_weight * after.dependence

    def keeps(self, before: Record, after: Record) -> bool:
        return True


@dataclass(frozen=True)
class Constrained:
    """The best score under a ceiling on dependence, which is an attack AUC."""

    ceiling: float

    def value(self, record: Record) -> float:
        """Over the ceiling, the score is divided by the factor by which the advantage (AUC − 0.5) is too large."""
        factor = max((record.dependence - 0.5) / (self.ceiling - 0.5), 1)
        return min(record.score / factor, record.score * factor)  # a negative score must not gain by it

    def _gain(self, before: Record, after: Record) -> float:
        return (self.value(after) - self.value(before)) / max(abs(self.value(before)), 1e-9)

    def keeps(self, before: Record, after: Record) -> bool:
        """A small loss is accepted, since a good formula may be two steps away. A further feature must gain."""
        tolerance = TOLERANCE if len(after.features) <= len(before.features) else 0
        return self._gain(before, after) >= -tolerance

    def reward(self, before: Record, after: Record) -> float:
        """A loss is taken back, and so costs nothing: else the agents would learn the moves that change nothing.

        Gains are rare, so a little is paid for a sidestep, which is kept and moves the dependence.
        """
        has_moved = abs(after.dependence - before.dependence) > TOLERANCE * (self.ceiling - 0.5)
        sidestep = SIDESTEP_REWARD if has_moved and self.keeps(before, after) else 0
        return min(max(self._gain(before, after), 0), MOST_REWARD) + sidestep


Objective = Weighted | Constrained


def objectives(config: PdrConfig, count: int, sweeps: int = 1) -> list[Objective]:
    """For `count` turns, in which a constraint tightens `sweeps` times from its loosest to its tightest."""
    if not config.aims:
        return [Weighted(config.privacy_weight)] * count
    sweep: list[Objective] = [Constrained(ceiling) for ceiling in config.ceilings(ceil(count / sweeps))]
    return (sweep * sweeps)[:count]


def pareto_front(records: Iterable[Record]) -> list[Record]:
    """From the least dependent on, each set that scores higher than all before it."""
    front: list[Record] = []
    for record in sorted(records, key=lambda record: (record.dependence, -record.score)):
        if not front or record.score > front[-1].score:
            front.append(record)
    return front
