"""A DQN over a changing list of candidates: it values (state, candidate) pairs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from veilset.methods.score.pdr.config import PdrConfig


@dataclass
class Transition:
    """One choice in the replay memory. The next transition's `offered` is the state that it led to."""

    offered: torch.Tensor  # (candidates, inputs): the state beside each candidate
    choice: int
    reward: float = 0.0
    is_last: bool = False  # of its episode


class Agent:
    def __init__(self, config: PdrConfig, rng: np.random.Generator) -> None:
        self.config, self.rng = config, rng
        self.network = nn.Sequential(nn.LazyLinear(config.width), nn.ReLU(), nn.Linear(config.width, 1))
        self.optimiser = torch.optim.Adam(self.network.parameters(), config.agent_rate, fused=True)
        self.memory: list[Transition] = []

    def values(self, pairs: torch.Tensor) -> torch.Tensor:
        """A pair's last input is a hint of the candidate's worth, or zero. The network learns what to add to it."""
        return self.network(pairs)[:, 0] + pairs[:, -1]

    @torch.no_grad()
    def choose(self, state: np.ndarray, candidates: np.ndarray, epsilon: float) -> int:
        pairs = torch.tensor(np.hstack([np.tile(state, (len(candidates), 1)), candidates]), dtype=torch.float32)
        choice = int(self.rng.integers(len(pairs)) if self.rng.random() < epsilon else self.values(pairs).argmax())
        self.memory.append(Transition(pairs, choice))
        return choice

    def learn(self) -> None:
        """At the end of an episode. Q-learning: each drawn choice's value moves to reward + discount × max Q(next).

        The network as it stands serves as the target network ("Human-level control through deep reinforcement
        learning", Mnih et al., 2015).
        """
        if not self.memory:
            return
        self.memory[-1].is_last = True
        # Most steps gain nothing and a few gain much. Compress the large gains, and replay them more often.
        rewards = np.array([step.reward for step in self.memory], float)
        rewards -= np.median(rewards)
        rewards = np.arcsinh(rewards / (np.abs(rewards).mean() + 1e-9))
        priority = np.abs(rewards) + 0.3
        drawn = self.rng.choice(len(rewards), self.config.updates * self.config.batch, p=priority / priority.sum())
        replayed = [self.memory[i] for i in drawn]
        following = [self.memory[i + (not step.is_last)].offered for i, step in zip(drawn, replayed, strict=True)]
        with torch.no_grad():
            values = self.values(torch.cat(following)).split([len(offered) for offered in following])
        future = [0.0 if step.is_last else float(value.max()) for step, value in zip(replayed, values, strict=True)]
        td_targets = torch.tensor(rewards[drawn] + self.config.discount * np.array(future), dtype=torch.float32)
        chosen = torch.stack([step.offered[step.choice] for step in replayed])
        batch = self.config.batch
        for pairs, td_target in zip(chosen.split(batch), td_targets.split(batch), strict=True):
            self.optimiser.zero_grad()
            nn.functional.mse_loss(self.values(pairs), td_target).backward()
            self.optimiser.step()
