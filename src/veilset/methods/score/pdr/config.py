"""PDR's settings, and what each effort spends. The defaults are the published method, and the repairs are settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from veilset.methods.score.pdr.fitted import SCALERS, WEIGHTED_SUMS
from veilset.methods.score.pdr.tokens import Rounding
from veilset.methods.score.release.operators import OPERATORS
from veilset.settings import USUAL_EXPOSURE, Effort

# Rounding by ranks undoes most of the paper's monotone operators, a sine of an amount only scrambles it, and a plain
# sum of unlike columns spells out both. So the repaired search has fewer operators, and fits the weights of its sums.
READABLE_OPERATORS = ("square", "log", "multiply", "divide", *WEIGHTED_SUMS)
ROUNDINGS = (  # a new feature gets the first
    *(Rounding(levels) for levels in (8, 2, 3, 4, 16, 32, 64)),
    *(Rounding(levels, is_fitted=True) for levels in (2, 3, 4, 6)),
)
# A set with 8 degrees of freedom explains 8 / n of a group's variance by chance. For two groups that is an advantage
# whose square is about this, divided by n.
CHANCE_ADVANTAGE = 3.0
SHARE_OF_EXPOSURE = 0.35  # of the limit. The audit's attackers find purer cells than pairs, and estimate on few people
LOOSEST, TIGHTEST = 1.25, 0.65  # the constraint's range, as shares of the advantage (AUC − 0.5) that is aimed at


@dataclass(frozen=True)
class PdrConfig:
    rows: int = 5_000
    columns: int = 32  # of a wider table, the most relevant
    operators: tuple[str, ...] = (*OPERATORS, *SCALERS)
    longest_feature: int = 11  # in tokens
    privacy_weight: float = 0.3  # of HSIC in the published reward. The downstream score has the rest

    # The repairs. `repaired` turns them on
    may_remove: bool = False  # a feature may leave the set, and a formula takes the place of its operands
    roundings: tuple[Rounding, ...] = ()  # each feature ends with one, and dependence is normalised HSIC
    aims: tuple[float, ...] = ()  # attack AUCs to which a constraint tightens, in place of the weighted reward
    most_exposure: float = np.inf  # the factor by which a level may move the odds of a group
    sweeps: int = 3  # how often the constraint tightens in phase 1

    # Phase 1
    episodes: int = 100
    steps: int = 10  # of an episode
    guided: bool = False  # beyond the paper: agents get a hint of each choice's worth
    first_epsilon: float = 1.0
    last_epsilon: float = 0.1
    discount: float = 0.5
    updates: int = 8  # of each agent, after each episode
    agent_rate: float = 0.01
    formulas: int = 8  # the most that join a scorecard

    # Phase 2
    autoencoder_steps: int = 500
    autoencoder_rate: float = 0.015
    loss_weights: tuple[float, float, float] = (0.95, 0.05, 0.1)  # reconstruction, performance, privacy
    starts: int = 20  # the best sets of phase 1, from which the latent point climbs
    ascent_steps: int = 4
    beam: int = 5
    decoded_sets: int = 120

    # Of all networks
    width: int = 64
    batch: int = 24

    @staticmethod
    def of(effort: Effort, *, guided: bool = False) -> "PdrConfig":
        """Hints find a formula in a tenth of the episodes that the paper's agents need."""
        config = {
            "quick": PdrConfig(rows=2_000, episodes=40, autoencoder_steps=100, decoded_sets=30),
            "normal": PdrConfig(),
            "thorough": PdrConfig(rows=10_000, episodes=300, autoencoder_steps=2_500, decoded_sets=400),
        }[effort]
        return replace(config, guided=True, episodes=config.episodes // 10, first_epsilon=0.5) if guided else config

    @staticmethod
    def repaired(effort: Effort, aims: Sequence[float], people: int, exposure: float = USUAL_EXPOSURE) -> "PdrConfig":
        """For these attack AUCs and this limit on exposure. On few `people`, dependence reads higher by chance."""
        published = PdrConfig.of(effort)
        rows = 5 * published.rows
        aims = [0.5 + np.sqrt((aim - 0.5) ** 2 + CHANCE_ADVANTAGE / min(people, rows)) for aim in aims]
        return replace(
            published,
            may_remove=True,
            roundings=ROUNDINGS,
            aims=tuple(aims),
            most_exposure=SHARE_OF_EXPOSURE * exposure,
            operators=READABLE_OPERATORS,
            rows=rows,
            steps=40,
            updates=4,
            first_epsilon=0.7,
            last_epsilon=0.3,
        )

    def ceilings(self, count: int) -> list[float]:
        """The steps of the tightening constraint, as attack AUCs."""
        loosest, tightest = LOOSEST * (max(self.aims) - 0.5), TIGHTEST * (min(self.aims) - 0.5)
        return (0.5 + np.geomspace(loosest, tightest, count)).tolist()

    def at_random(self) -> "PdrConfig":
        """The baseline: blind choices, for as many sets as both phases measure together."""
        return replace(
            self, episodes=self.episodes + self.decoded_sets // self.steps, first_epsilon=1, last_epsilon=1, updates=0
        )
