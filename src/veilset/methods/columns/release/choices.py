"""Which of a few alternative draws each fitted person gets. Calibration chooses; all others get the first."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Choices:
    people: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # keyed hashes, sorted
    draws: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))

    def _places(self, people: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.people, people).clip(max=len(self.people) - 1)

    def holds(self, people: np.ndarray) -> np.ndarray:
        return self.people[self._places(people)] == people if len(self.people) else np.zeros(len(people), bool)

    def of(self, people: np.ndarray, others: int = 0) -> np.ndarray:
        """The draw of each of `people`, or `others` where none was chosen."""
        draws, is_chosen = np.full(len(people), others, np.uint8), self.holds(people)
        draws[is_chosen] = self.draws[self._places(people[is_chosen])]
        return draws

    def only(self, kept: np.ndarray) -> "Choices":
        return Choices(self.people[kept], self.draws[kept])

    def adding(self, people: np.ndarray, draws: np.ndarray) -> "Choices":
        merged, first = np.unique(np.concatenate([self.people, people]), return_index=True)
        return Choices(merged, np.concatenate([self.draws, draws.astype(np.uint8)])[first])
