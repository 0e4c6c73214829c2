"""Phase 1 of PDR: head, operator and tail agents build feature sets, and every set goes into the knowledge base."""

from functools import cache, partial

import numpy as np

from veilset.methods.score.pdr import downstream
from veilset.methods.score.pdr.agents import Agent
from veilset.methods.score.pdr.moves import Moves
from veilset.methods.score.pdr.objective import Record, objectives, pareto_front
from veilset.methods.score.pdr.simplify import simplified
from veilset.methods.score.pdr.space import Space, statistics
from veilset.methods.score.pdr.starts import starting_sets
from veilset.methods.score.pdr.tokens import FeatureSet
from veilset.progress import NO_BARS, Progress


def _squashed(values: np.ndarray) -> np.ndarray:
    """To about the size of a network's other inputs, whatever the columns' units."""
    return np.arcsinh(values) / 4


def _with_hint(candidates: np.ndarray, chi_squared: np.ndarray) -> np.ndarray:
    return np.column_stack([candidates, np.log1p(np.maximum(chi_squared, 0) / 4)])


def _step(moves: Moves, agents: list[Agent], epsilon: float) -> tuple[FeatureSet, list[Agent]]:
    """The next set, and the agents that had a part in it. Each agent's state holds the choices before its own."""
    head_agent, operator_agent, tail_agent = agents
    space, vocabulary, features, operands = moves.space, moves.vocabulary, moves.features, moves.operands
    state = _squashed(statistics(np.stack([space.described(feature) for feature in features]))).ravel()
    # Statistics do not tell like columns apart, so a candidate is also known by its tokens.
    described = _squashed(np.stack([space.described(operand) for operand in operands]))
    candidates = np.hstack([described, [np.bincount(operand, minlength=vocabulary.size) for operand in operands]])
    pair_hints = np.zeros((len(operands), len(operands)))
    if space.config.guided:
        residual = space.fit(features)[1]
        ranked = np.column_stack([space.values(operand).ranked for operand in operands])
        pair_hints = downstream.interactions(ranked, residual)

    head_place = head_agent.choose(state, _with_hint(candidates, pair_hints.max(axis=1)), epsilon)
    state, head = np.r_[state, candidates[head_place]], operands[head_place]

    actions = moves.actions(head)
    one_hot = np.eye(max([*vocabulary.operators, *vocabulary.roundings]) + 1)[actions]
    action_hints = np.zeros(len(actions))
    for i, action in enumerate(actions):
        if space.config.guided and moves.takes_tail(action):
            crossed = space.values(vocabulary.applied(action, head, operands[pair_hints[head_place].argmax()]))
            action_hints[i] = downstream.evidence(downstream.octiles(crossed.ranked), residual)
    action_place = operator_agent.choose(state, _with_hint(one_hot, action_hints), epsilon)
    state, action = np.r_[state, one_hot[action_place]], actions[action_place]
    if not moves.takes_tail(action):
        return moves.take(head, action), [head_agent, operator_agent]

    tails = moves.tails(head, action)
    tail_place = tails[tail_agent.choose(state, _with_hint(candidates, pair_hints[head_place])[tails], epsilon)]
    return moves.take(head, action, operands[tail_place]), agents


def explore(space: Space, rng: np.random.Generator, progress: Progress = NO_BARS) -> list[Record]:
    """The knowledge base: the starting sets, and then the set after each step.

    As published, each episode starts from the original set. Under a constraint, it starts from the best set so far at
    its own ceiling, simplified.
    """
    config, records = space.config, starting_sets(space)
    starts, moves_from = pareto_front(records), cache(partial(Moves, space))
    agents = [Agent(config, rng) for _ in ("head", "operator", "tail")]
    episodes = objectives(config, config.episodes, config.sweeps)
    for episode, objective in enumerate(progress.track(episodes, "Searching formulas")):
        epsilon = max(config.first_epsilon * (1 - episode / config.episodes), config.last_epsilon)
        current, known_before = max(starts, key=objective.value), len(records)
        if config.aims:
            current = simplified(space, current, objective)
            records.append(current)
        for _ in range(config.steps):
            features, acting = _step(moves_from(current.features), agents, epsilon)
            record = space.measure(features)
            records.append(record)
            for agent in acting:
                agent.memory[-1].reward = objective.reward(current, record)
            if objective.keeps(current, record):
                current = record
        if config.aims:
            starts = pareto_front(starts + records[known_before:])
        for agent in agents if config.updates else ():
            agent.learn()
    return records
