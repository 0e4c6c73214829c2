"""Learning a channel: the cheapest random changes that keep the table's distribution and leak no more than allowed.

The problem. A row x has the signal s(x), its groups' probabilities, scaled so that E |E[s | z]|² is the squared
Mahalanobis distance between the groups that an attacker gets from a released row z. The channel P(z | x) should

    minimise     E[cost(x, z)] − entropy of the draws
    subject to   E |E[s | z]|² ≤ ε     and     z is distributed as x is.

Column by column. Let b = E[s | z_1 … z_(i−1)] be the baseline before step i. These form a martingale, so the leak is
the sum over the steps of E |E[s − b | z_1 … z_i]|², and each step is a problem of its own given the earlier cells.

The dual. With a multiplier λ for the leak, and λ |m|² = max over u of (u · m − |u|² / (4 λ)), each step is an entropic
transport problem (Cuturi, "Sinkhorn Distances", 2013). Its best draw is the softmax of

    logit(z) = f(z) − cost(x, z) − u(z) · (s − b) + |u(z)|² / (4 λ),

where the dual variables u, and the potentials f, minimise

    L = E[ log Σ_z exp logit(z) − f(x) ] + λ ε.

Its derivative in f(z) is how much more often z is released than it occurs. That in u(z) vanishes at u = 2 λ E[s − b |
z], and that in λ where the leak is ε. So plain gradient descent finds all three, with no adversary to chase. One
network gives f, u and b from the earlier released cells, a table for each partner column adds to f, and b is fitted by
least squares.

A recipient who knows true cells k adds a second constraint of the same form, on s − E[s | k], with a network that also
reads k. The potentials never read k: they would tie the released cells to it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from veilset.methods.columns.learn import costs, networks
from veilset.methods.columns.learn.groups import Groups
from veilset.methods.columns.learn.networks import BATCH, HIDDEN
from veilset.methods.columns.learn.pool import Pool
from veilset.methods.columns.learn.raking import rake
from veilset.methods.columns.learn.signal import distil
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.release.channel import (
    BASELINE_SCALE,
    KNOWN,
    NEVER,
    POTENTIAL_SCALE,
    Channel,
    network_outputs,
    on_grid,
    with_privacy_terms,
)
from veilset.methods.columns.release.layout import Layout
from veilset.methods.columns.release.states import Arrays

STEPS_A_DRAW = 8  # the earlier cells that each step reads are drawn for so many batches at once
NETWORK_RATE, TABLE_RATE = 0.006, 0.03  # of learning. A table's entry is met by few rows of a batch
WARM_RATE = 0.6  # the share of those rates when training goes on from another strength
WEIGHT_DECAY = 0.05
FIRST_MULTIPLIER = 20.0
REAL = BATCH // 2  # rows at the start of each batch


@dataclass(frozen=True)
class Strength:
    leak: float  # ε: the squared distance between the groups that the altered cells may show, by the signal
    inverse_temperature: float  # the factor on all costs. Less makes the draws softer


class Trainer:
    """Of one channel. Training goes on from the last strength, so another one takes few steps."""

    def __init__(
        self,
        structure: Structure,
        layout: Layout,
        pool: Pool,
        factors: np.ndarray,
        softness: dict[str, float],
        rng: np.random.Generator,
    ) -> None:
        """`factors` (states, factors) price the moves of a whole row.

        `softness` runs from 0, for a column that keeps its costs at any temperature, to 1, for one that follows it
        fully.
        """
        self.structure, self.layout, self.pool, self.rng = structure, layout, pool, rng
        self.factors, self.softness = factors, softness
        self.channel = Channel(layout, structure.spec.sizes, {})
        self.shares = [torch.tensor(structure.shares[name], dtype=torch.float32) for name in layout.altered]
        self.trained: Arrays = {}

    def learn_signal(self, groups: Groups, steps: int) -> None:
        weights = self.channel.weights
        for prefix, names in (("", self.layout.columns), (KNOWN, self.layout.known)):
            if names:
                distilled = distil(self.structure, self.pool, groups, names, steps, self.rng)
                weights.update({prefix + name: weight for name, weight in distilled.items()})
        directions = groups.directions(self.pool.probabilities[: self.pool.real])
        # The signal is scaled to the labels' own variance of one, so that one learning rate suits every table.
        labels = (groups.indicators(groups.shares)[groups.fit] - groups.shares) @ directions.T
        self.variance = float(labels.var(axis=0).sum())
        weights.update(directions=directions / np.sqrt(self.variance), group_shares=groups.shares)
        self.signals = self.channel.signals(self.pool.states)

    def _untrained(self) -> Arrays:
        """All outputs start at zero. Only the first network has potentials among them."""
        sizes, rng, weights = self.channel.sizes, self.rng, {}
        for prefix, signal in self.signals.items():
            reads = self.layout.known if prefix == KNOWN else self.layout.columns
            weights[f"{prefix}embedding"] = networks.random_embedding(self.structure, reads, 1, rng)
            weights[f"{prefix}log_penalty"] = np.log([FIRST_MULTIPLIER * self.variance])
            for i, name in enumerate(self.layout.altered):
                potentials = 0 if prefix == KNOWN else sizes[name]
                outputs = potentials + sizes[name] * len(signal) + len(signal)
                weights[f"{prefix}first.{i}"] = rng.normal(0, 0.3, HIDDEN)
                weights[f"{prefix}layer.{i}"] = rng.normal(0, HIDDEN**-0.5, (HIDDEN, HIDDEN))
                weights[f"{prefix}second.{i}"] = np.zeros(HIDDEN)
                weights[f"{prefix}head.{i}"] = np.zeros((outputs, HIDDEN))
                weights[f"{prefix}bias.{i}"] = np.zeros((outputs, 1))
        for i, step in enumerate(self.layout.turns):
            weights[f"pairs.{i}"] = np.zeros((sum(sizes[name] for name in step.partners), sizes[step.column]))
        return weights

    def _with_costs(self, strength: Strength) -> Channel:
        """Costs include each state's surprisal, so an untrained channel draws changed cells from their column."""
        weights = dict(self.channel.weights)
        for i, name in enumerate(self.layout.altered):
            beta = strength.inverse_temperature
            beta = beta ** self.softness[name] if beta < 1 else beta
            stays = np.eye(self.channel.sizes[name], dtype=bool)
            surprisal = -np.log(np.maximum(self.structure.shares[name], 1e-9))[:, None]
            table = beta * costs.change_costs(self.structure, name) + surprisal * (1 - min(2 * beta, 1) * stays)
            is_possible = stays | self.structure.drawable[name][:, None]
            weights[f"costs.{i}"] = on_grid(table + 2 * NEVER * ~is_possible)
        weights["factors"] = on_grid(self.factors * np.sqrt(strength.inverse_temperature))
        return replace(self.channel, weights=weights)

    def _loss(
        self, learned: dict[str, torch.Tensor], leak: float, rows: np.ndarray, cells: Arrays, costs: list[torch.Tensor]
    ) -> torch.Tensor:
        """L of one batch, plus the squared errors of the baselines.

        rows: (BATCH,) of the pool. costs: (states, BATCH) for each step.
        cells: (BATCH + REAL,) for each column: the batch as it was released, and then its real rows as they came.
        """
        layout, first = self.layout, len(self.layout.context)
        signals = {prefix: torch.from_numpy(signal[:, rows]) for prefix, signal in self.signals.items()}
        multipliers = {prefix: learned[f"{prefix}log_penalty"].exp() for prefix in signals}
        held_out = torch.from_numpy(self.pool.held_out[rows])
        places = networks.embedding_rows(self.structure, cells, layout.columns)
        embedded = functional.embedding(places.T, learned["embedding"]).unbind()
        if layout.known:
            known = {name: self.pool.states[name][rows] for name in layout.known}
            known_places = networks.embedding_rows(self.structure, known, layout.known)
            known_cells = functional.embedding_bag(known_places, learned[f"{KNOWN}embedding"], mode="sum")

        context, loss = sum(embedded[:first], torch.zeros_like(embedded[0])), torch.zeros(())
        for i, step in enumerate(layout.turns):
            outputs, size = network_outputs(learned, "", i, context, torch.relu), len(costs[i])
            potentials, privacy_outputs = outputs.split([size, len(outputs) - size])
            if step.partners:
                partners = networks.embedding_rows(self.structure, cells, step.partners)
                one_hot = torch.zeros(BATCH + REAL, len(learned[f"pairs.{i}"])).scatter_(1, partners, 1)
                potentials = potentials + (one_hot @ learned[f"pairs.{i}"]).T
            potentials = POTENTIAL_SCALE * (potentials - self.shares[i] @ potentials)  # a constant in f changes nothing
            of_released, of_made_up, of_true = potentials.split(REAL, 1)

            # Only real rows teach the potentials: it is their distribution that must be kept.
            logits = torch.cat([of_released, of_made_up.detach()], 1) - costs[i]
            for prefix, signal in signals.items():
                duals = privacy_outputs[:, :BATCH]
                if prefix == KNOWN:
                    duals = network_outputs(learned, KNOWN, i, context[:BATCH] + known_cells, torch.relu)
                duals = torch.where(held_out, duals.detach(), duals)
                residual = signal - BASELINE_SCALE * duals[-len(signal) :]  # the last outputs are the baseline
                logits = with_privacy_terms(logits, duals, residual.detach(), multipliers[prefix])
                loss = loss + residual.square().sum()
            true_states = torch.from_numpy(cells[step.column][None, BATCH:])
            loss = loss + logits.logsumexp(0).sum() - of_true.gather(0, true_states).sum()
            context = context + embedded[first + i]
        return loss / BATCH + sum(multipliers.values()) * leak / self.variance

    def _optimiser(self, learned: dict[str, torch.Tensor], pace: float) -> torch.optim.Optimizer:
        is_table = {name: name.removeprefix(KNOWN).startswith(("pairs", "bias", "log")) for name in learned}
        parts: list[dict[str, Any]] = [
            {"params": [learned[name] for name in learned if is_table[name]], "lr": pace * TABLE_RATE},
            {"params": [learned[name] for name in learned if not is_table[name]], "lr": pace * NETWORK_RATE},
        ]
        return torch.optim.AdamW(parts, betas=(0.6, 0.99), weight_decay=WEIGHT_DECAY, fused=True)

    def train(self, strength: Strength, before: Arrays, steps: int) -> Channel:
        """`before` holds the pool's states as earlier channels left them."""
        layout, pool, channel = self.layout, self.pool, self._with_costs(strength)
        learned = networks.parameters(self.trained or self._untrained())
        optimiser, draws = self._optimiser(learned, WARM_RATE if self.trained else 1), -(-steps // STEPS_A_DRAW)
        schedule = networks.annealing(optimiser, draws * STEPS_A_DRAW)
        for _ in range(draws):
            # Release some rows by the channel as it now is: each step is trained on the cells that it will meet.
            channel.weights.update({name: weight.detach().numpy() for name, weight in learned.items()})
            rows = np.concatenate([pool.sample(BATCH, self.rng) for _ in range(STEPS_A_DRAW)])
            states = {name: pool.states[name][rows] for name in layout.columns}
            released = {name: before[name][rows] for name in layout.columns}
            signals = {prefix: signal[:, rows] for prefix, signal in self.signals.items()}
            uniforms = self.rng.random((len(layout.turns), len(rows)))
            step_costs = [torch.from_numpy(cost) for cost, _ in channel.steps(states, released, signals, uniforms)]

            for start in range(0, len(rows), BATCH):
                batch, real = slice(start, start + BATCH), rows[start : start + REAL]
                cells = {name: np.concatenate([released[name][batch], pool.true_states[name][real]]) for name in states}
                optimiser.zero_grad()
                self._loss(
                    learned, strength.leak, rows[batch], cells, [cost[:, batch] for cost in step_costs]
                ).backward()
                optimiser.step()
                schedule.step()
        channel.weights.update({name: on_grid(weight.detach().numpy()) for name, weight in learned.items()})
        self.trained = {name: channel.weights[name] for name in learned}
        return channel

    def raked(self, channel: Channel, before: Arrays) -> Channel:
        """With its tables of pairs corrected on all real rows at once."""
        channel = replace(channel, weights=dict(channel.weights))
        rake(channel, self.pool.states, before, self.pool.true_states, self.rng)
        return channel
