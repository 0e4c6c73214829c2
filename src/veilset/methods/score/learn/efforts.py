"""How much work each effort does for scores."""

from dataclasses import dataclass

from veilset.settings import Effort


@dataclass(frozen=True)
class Work:
    rows: int
    rule_rounds: int
    steps: int  # towards each goal
    offsets: tuple[float, ...]  # of the goals from the aim, as shares of its advantage (AUC − 0.5), or of 0.1 at most
    folds: int  # further splits that a small table's scorecards are tried on


WORK: dict[Effort, Work] = {
    "quick": Work(10_000, 2, 50, (0.1, -0.15, -0.4, -0.8), 0),
    "normal": Work(60_000, 8, 60, (0.4, 0.15, 0, -0.1, -0.2, -0.3, -0.45, -0.6, -0.9), 3),
    "thorough": Work(200_000, 16, 160, (1, 0.5, 0.25, 0.1, 0, -0.07, -0.15, -0.22, -0.3, -0.4, -0.5, -0.65, -0.9), 3),
}
