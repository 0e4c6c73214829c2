"""The random step of a `columns` release: from the states of a row's cells to the states that are released.

The columns are drawn one after the other. Each state z that a cell could take gets the logit

    potential(z) − cost(z) − dual(z) · (signal − baseline) + |dual(z)|² / (4 λ)

    signal      what the row's true cells say about the sensitive groups: a vector of a few directions
    baseline    the mean signal of the rows with the same cells released so far: what an attacker knows already
    dual(z)     2 λ × what state z would add to that knowledge. It steers rows of that signal away from z
    cost(z)     how much the change from the true state harms the row
    potential   makes z as common, beside the cells released so far, as it is in the real table
    λ           the Lagrange multiplier of the limit on leakage

A small network reads the cells released so far, and gives the potentials, duals and baseline. Where a recipient could
look up some true cells, a second network also reads those, and adds its own last two terms.

learn/training.py derives this. Training runs `network_outputs` and `with_privacy_terms` on tensors.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import softmax

from veilset.methods.columns.release.layout import Layout, RuleIndex, rule_indexes
from veilset.methods.columns.release.states import Arrays

# Weights and activations are multiples of this. Sums of their products are then exact in 32 bits, in whatever order a
# matrix product adds them up, so a row is released the same in a batch of any size.
GRID = 2.0**-8
NEVER = np.float32(1e4)  # the cost of a state that is ruled out
# What the network's outputs are multiplied by. Duals reach dozens of logits, and a baseline stays under one.
POTENTIAL_SCALE, DUAL_SCALE, BASELINE_SCALE = 2.0, 8.0, 0.125
KNOWN = "known."  # before the names of the weights that face a recipient who knows true cells


def on_grid(values: np.ndarray) -> np.ndarray:
    return (np.rint(values * np.float32(1 / GRID)) * np.float32(GRID)).astype(np.float32, copy=False)


def _relu_on_grid(values: np.ndarray) -> np.ndarray:
    """In place. Adding and taking away a large number rounds: a 32-bit float of that size has no finer digits."""
    np.maximum(values, 0, out=values)
    values += np.float32(GRID * 2**23)
    values -= np.float32(GRID * 2**23)
    return values


def network_outputs(weights: Mapping[str, Any], prefix: str, step: int, context: Any, relu: Callable[..., Any]) -> Any:
    """(outputs, rows) of two hidden layers. `context` (rows, hidden) sums the embeddings of the cells read."""
    first = relu(context + weights[f"{prefix}first.{step}"])
    second = relu(first @ weights[f"{prefix}layer.{step}"] + weights[f"{prefix}second.{step}"])
    return weights[f"{prefix}head.{step}"] @ second.T + weights[f"{prefix}bias.{step}"]


def with_privacy_terms(logits: Any, duals: Any, residual: Any, multiplier: Any) -> Any:
    """`logits` + Σ_d (dual_d² / (4 λ) − dual_d × residual_d), summed over the signal's directions d.

    logits: (states, rows). duals: one block of that shape for each direction, before DUAL_SCALE.
    residual: (directions, rows), the signal less the baseline. multiplier: λ.
    """
    size = logits.shape[0]
    for direction in range(residual.shape[0]):
        dual = duals[direction * size : (direction + 1) * size]
        logits = logits + dual * (dual * (DUAL_SCALE**2 / (4 * multiplier)) - DUAL_SCALE * residual[direction])
    return logits


def choose(odds: np.ndarray, own: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """A state for each row, by its odds (states, rows). Low draws keep its `own`, which spares most rows the search."""
    staying = odds[own, np.arange(len(own))]
    beyond = uniforms * odds.sum(axis=0, dtype=float) - staying
    moving = np.flatnonzero(beyond > 0)
    others = odds[:, moving].astype(float)
    others[own[moving], np.arange(len(moving))] = 0
    chosen = own.copy()
    chosen[moving] = (others.cumsum(axis=0) < beyond[moving]).sum(axis=0)
    return chosen


@dataclass(frozen=True)
class Channel:
    layout: Layout
    sizes: Mapping[str, int]  # states of each column
    weights: Arrays

    def starts(self, names: Sequence[str]) -> dict[str, int]:
        """Each column's first row, in a table that has a row for each state of these columns."""
        return dict(zip(names, np.cumsum([0, *(self.sizes[name] for name in names)]).tolist(), strict=False))

    @cached_property
    def _rules(self) -> list[RuleIndex | None]:
        return rule_indexes(self.layout, self.sizes)

    def _summed(self, weight: str, states: Arrays, names: Sequence[str]) -> np.ndarray:
        """(rows, width): the sum of the rows of a table of weights that stand for each row's states in `names`."""
        table, starts = self.weights[weight], self.starts(names)
        total = np.zeros((len(states[self.layout.turns[0].column]), table.shape[1]), np.float32)
        for name in names:
            total += table[starts[name] :].take(states[name], axis=0)
        return total

    def _signal_from(self, prefix: str, states: Arrays, names: Sequence[str]) -> np.ndarray:
        weights = self.weights
        hidden = np.maximum(self._summed(f"{prefix}group_embedding", states, names), 0)
        logits = (hidden @ weights[f"{prefix}group_output"] + weights[f"{prefix}group_bias"]).T.astype(float, order="C")
        by_attribute = np.split(logits, np.cumsum(self.layout.groups)[:-1])
        probabilities = np.vstack([softmax(part, axis=0) for part in by_attribute])
        return on_grid(weights["directions"] @ (probabilities - weights["group_shares"][:, None]))

    def signals(self, states: Arrays) -> Arrays:
        """(directions, rows) for each recipient, by the prefix of the weights that face them.

        It is the groups' probabilities less their shares. One who knows cells has already learned what those tell.
        """
        signal = self._signal_from("", states, self.layout.columns)
        if not self.layout.known:
            return {"": signal}
        return {"": signal, KNOWN: signal - self._signal_from(KNOWN, states, self.layout.known)}

    def _ruled_out(self, rules: RuleIndex, own: np.ndarray, states: Arrays, released: Arrays) -> np.ndarray:
        """(states, rows). A cell may stay as it is where the row came with the same breach."""
        active = rules.active(released)
        forbidden = rules.forbidden(active)
        forbidden[own, np.arange(len(own))] = rules.breaks(active & ~rules.active(states), own)
        return forbidden

    def steps(
        self, states: Arrays, released: Arrays, signals: Arrays, uniforms: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Fills `released` in, column by column. Before each draw it yields the costs and logits (states, rows)."""
        layout, weights, starts = self.layout, self.weights, self.starts(self.layout.columns)
        context = self._summed("embedding", released, layout.context)
        known_cells = self._summed(f"{KNOWN}embedding", states, layout.known) if layout.known else None
        drift = np.zeros((len(context), weights["factors"].shape[1]), np.float32)  # of each row along the factors
        for i, (step, rules) in enumerate(zip(layout.turns, self._rules, strict=True)):
            own, start, size = states[step.column], starts[step.column], self.sizes[step.column]
            factors = weights["factors"][start : start + size]
            drift -= factors.take(own, axis=0)
            costs = 2 * factors @ drift.T  # with the next line: |drift + factors|², less what is alike for all states
            costs += (weights[f"costs.{i}"] + (factors**2).sum(axis=1)[:, None]).take(own, axis=1)
            if rules:
                costs += self._ruled_out(rules, own, states, released) * NEVER

            outputs = network_outputs(weights, "", i, context, _relu_on_grid)
            potentials = outputs[:size] + self._summed(f"pairs.{i}", released, step.partners).T
            logits = POTENTIAL_SCALE * potentials - costs
            for prefix, signal in signals.items():
                own_outputs = outputs[size:]
                if prefix == KNOWN:
                    own_outputs = network_outputs(weights, KNOWN, i, context + known_cells, _relu_on_grid)
                residual = signal - BASELINE_SCALE * own_outputs[-len(signal) :]
                logits = with_privacy_terms(logits, own_outputs, residual, np.exp(weights[f"{prefix}log_penalty"]))
            yield costs, logits

            logits -= logits.max(axis=0)
            odds = np.rint(np.exp(np.maximum(logits, -32, out=logits), out=logits) / GRID**3)  # these add up exactly
            released[step.column] = chosen = choose(odds, own, uniforms[i])
            context += weights["embedding"][start:].take(chosen, axis=0)
            drift += factors.take(chosen, axis=0)

    def run(self, states: Arrays, released: Arrays, uniforms: np.ndarray) -> None:
        """`uniforms` has a row for each step."""
        for _ in self.steps(states, released, self.signals(states), uniforms):
            pass
