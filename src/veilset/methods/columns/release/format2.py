"""The mechanism of runs in format 2. It only applies them, and must give the very output that it always gave."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy.special import softmax

from veilset.methods.columns.release.channel import NEVER, choose
from veilset.methods.columns.release.mechanism import Identities, Mechanism, until_all_hold
from veilset.methods.columns.release.relations import Arithmetic, Order, Recode, with_mismatches
from veilset.methods.columns.release.states import Arrays, Variable, differs
from veilset.store.frozen import Frozen
from veilset.store.keyed import Key

# Stored runs depend on each of these.
ATTEMPTS = 8  # after which only the columns that are constant within a person are altered
GRID = 2.0**-7  # the signal is a multiple of this
FAINTEST = np.float32(0.003)  # odds against the cheapest state, under which a state is never drawn


class RuledOut(Frozen):
    columns: tuple[str, str]
    states: tuple[tuple[int, int], ...]


class Layout(Frozen):
    altered: tuple[str, ...] = Field(min_length=1)
    context: tuple[str, ...]
    ruled_out: tuple[RuledOut, ...]
    groups: tuple[int, ...]
    penalty: float = Field(gt=0)
    conflict_cost: float
    target_cost: float
    per_person: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return self.altered + self.context


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2


@dataclass(frozen=True)
class Channel:
    layout: Layout
    sizes: Mapping[str, int]
    weights: Arrays

    @cached_property
    def _spans(self) -> dict[str, slice]:
        ends = np.cumsum([self.sizes[name] for name in self.layout.columns])
        return {name: slice(end - self.sizes[name], end) for name, end in zip(self.layout.columns, ends, strict=True)}

    def _summed(self, weight: str, states: Arrays, names: Sequence[str]) -> np.ndarray:
        table = self.weights[weight]
        nothing = np.zeros((len(states[self.layout.altered[0]]), table.shape[1]), np.float32)
        return sum((table[self._spans[name]].take(states[name], axis=0) for name in names), nothing)

    def _signal(self, states: Arrays) -> np.ndarray:
        weights, hidden = self.weights, np.maximum(self._summed("group_embedding", states, self.layout.columns), 0)
        logits = (hidden @ weights["group_output"] + weights["group_bias"]).T.astype(float, order="C")
        shares = np.vstack([softmax(part, axis=0) for part in np.split(logits, np.cumsum(self.layout.groups)[:-1])]).T
        return (np.rint(weights["directions"] @ (shares - weights["group_shares"]).T / GRID) * GRID).astype(np.float32)

    def _add_conflicts(self, costs: np.ndarray, turn: int, states: Arrays, released: Arrays) -> None:
        name, later = self.layout.altered[turn], self.layout.altered[turn + 1 :]
        settled, coming, altered = np.zeros((3, *costs.shape), bool)
        for rule in (rule for rule in self.layout.ruled_out if name in rule.columns):
            side = rule.columns.index(name)
            other, pairs = rule.columns[1 - side], np.array(rule.states).T
            table = np.zeros((self.sizes[name], self.sizes[other]), bool)
            table[pairs[side], pairs[1 - side]] = True
            if other in later:
                coming |= table[:, released[other]]
            else:
                settled |= table[:, released[other]]
                altered |= table[:, released[other]] & (released[other] != states[other])
        own = np.arange(len(costs))[:, None] == states[name]
        costs += np.where(own, altered, settled) * NEVER
        costs += (coming & ~own) * np.float32(self.layout.conflict_cost)

    def run(self, states: Arrays, released: Arrays, uniforms: np.ndarray) -> np.ndarray:
        """Fills `released` in, and returns the rows for which every state of some column was ruled out."""
        layout, weights, signal = self.layout, self.weights, self._signal(states)
        context, failed = self._summed("embedding", released, layout.context), np.zeros(signal.shape[1], bool)
        drift = np.zeros((len(failed), weights["factors"].shape[1]), np.float32)
        wanted = _sigmoid(self._summed("effects", states, layout.columns).T)
        scores = self._summed("effects", released, layout.columns).T.copy()
        for turn, name in enumerate(layout.altered):
            span, own = self._spans[name], states[name]
            hidden, factors = np.clip(context + weights["turn_bias"][turn], -1, 1), weights["factors"][span]
            prices = weights["price"][span].reshape(-1, hidden.shape[1]) @ hidden.T
            prices = prices.reshape(-1, *signal.shape) + weights["price_bias"][span][:, :, None]
            drift -= factors[own]
            costs = 2 * factors @ drift.T
            costs += (weights[f"costs.{turn}"] + weights["balance"][span] + (factors**2).sum(1)[:, None])[:, own]
            for i, residual in enumerate(signal - weights["baseline"][turn] @ hidden.T):
                costs += (prices[:, i] * np.float32(-0.25 / layout.penalty) + residual) * prices[:, i]
            self._add_conflicts(costs, turn, states, released)
            effects = weights["effects"][span].T
            scores -= effects[:, own]
            for effect, score, probability in zip(effects, scores, wanted, strict=True):
                costs += np.float32(layout.target_cost) * (_sigmoid(effect[:, None] + score) - probability) ** 2
            odds = np.exp(np.clip(costs.min(axis=0) - costs, np.log(FAINTEST / 2), 0)) - FAINTEST
            stuck = costs.min(axis=0) > NEVER / 2
            failed |= stuck
            released[name] = chosen = np.where(stuck, own, choose(odds.clip(0, 1), own, uniforms[turn]))
            context += weights["embedding"][span][chosen]
            drift += factors[chosen]
            scores += effects[:, chosen]
        return failed


class Spec(Frozen):
    variables: dict[str, Variable]
    relations: tuple[Annotated[Recode | Arithmetic, Field(discriminator="form")], ...]
    orders: tuple[Order, ...]
    layouts: tuple[Layout, ...]
    per_person: tuple[str, ...]

    format: ClassVar[int] = 2
    blocks: ClassVar[tuple[()]] = ()
    spans_rows: ClassVar[bool] = False


class Format2(Mechanism):
    """It holds a `Spec` and `Channel`s of this module."""

    @cached_property
    def guarded(self) -> list[str]:
        return self.changing

    def confined(self, values: Arrays) -> tuple[Arrays, Arrays]:
        return values, {}

    def _draws_2(self, key: Key, who: Identities, attempt: int) -> Arrays:
        count = 2 * len(self.drawn)
        uniforms = key.uniform([row + bytes([attempt]) for row in who.rows] if attempt else who.rows, count)
        if who.people:
            shared = np.isin(self.drawn, self.spec.per_person).repeat(2)
            shared |= (np.arange(count) % 2 == 0) & (attempt == 0)
            uniforms = np.where(shared, key.uniform([b"person" + person for person in who.people], count), uniforms)
        return dict(zip(self.drawn, uniforms.T.reshape(len(self.drawn), 2, -1), strict=True))

    def _attempt_2(self, old: Arrays, draws: Arrays, only_per_person: bool) -> tuple[Arrays, Arrays, np.ndarray]:
        spec, new = self.spec, with_mismatches(old, self.spec.relations)
        states = {name: spec.variables[name].states(values) for name, values in new.items()}
        released, failed = dict(states), np.zeros(len(old[self.drawn[0]]), bool)
        for channel in self.channels:
            if channel.layout.per_person or not only_per_person:
                failed |= channel.run(states, released, np.array([draws[name][0] for name in channel.layout.altered]))
        moved = {name: np.zeros(len(failed), bool) for name in old}
        for name in (name for name in self.drawn if name in spec.per_person or not only_per_person):
            variable, state = spec.variables[name], released[name]
            moved[name], new[name] = (state != states[name]) | np.isin(state, variable.redrawn), new[name].copy()
            new[name][moved[name]] = variable.draw(state[moved[name]], draws[name][1][moved[name]])
        for relation in spec.relations:
            name, (values, possible) = relation.column, relation.follow(old, new)
            touched = np.logical_or.reduce([moved[source] for source in (name, *relation.parents)])
            moved[name] = touched & differs(values, old[name])
            new[name] = np.where(moved[name], values, old[name])
            failed |= touched & ~possible
        for order in spec.orders:
            failed |= order.broken(new) & ~order.broken(old)
        return new, moved, failed

    def alter(self, values: Arrays, key: Key, who: Identities, as_is: Sequence[str] = ()) -> tuple[Arrays, Arrays]:
        if not self.drawn:
            return {}, {}
        new = {name: values[name].copy() for name in self.changing}
        rewritten = {name: np.zeros(len(who.rows), bool) for name in new}

        def try_rows(rows: np.ndarray, number: int) -> np.ndarray:
            old = {name: column[rows] for name, column in values.items()}
            draws = self._draws_2(key, who.take(rows), number)
            drawn, moved, failed = self._attempt_2(old, draws, only_per_person=number == ATTEMPTS)
            for name in new:
                new[name][rows], rewritten[name][rows] = drawn[name], moved[name]
            return failed

        until_all_hold(try_rows, ATTEMPTS + 1, np.arange(len(who.rows)))
        return new, rewritten
