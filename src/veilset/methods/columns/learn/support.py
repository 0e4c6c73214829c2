"""What the table rules out: states that never occur beside certain others, and values in the wrong order."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from veilset import limits
from veilset.methods.columns.learn.ties import MOST_PARTNERS, SAMPLE, cross_table
from veilset.methods.columns.release.layout import Rule
from veilset.methods.columns.release.relations import Order
from veilset.methods.columns.release.states import Arrays, Variable

TYPING_ERRORS = 0.01  # of the rows that chance would give: so many may break a rule
MOST_LEAVES = 24


def _absent(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The states that some rows all but rule out, from their counts there and their shares in the table.

    States that are too rare to be missed one by one count together. By Good and Turing, new rows fall into unseen
    states about as often as these rows fell into states that were seen once.
    """
    expected = counts.sum() * shares
    absent = counts <= TYPING_ERRORS * expected
    if expected[absent].sum() >= limits.FEWEST_IN_BIN * (1 + (counts[~absent] == 1).sum()):
        return absent
    return absent & (expected >= limits.FEWEST_IN_BIN)


def _from_tree(name: str, partners: Sequence[str], states: Arrays, variables: dict[str, Variable]) -> Iterator[Rule]:
    """Each node of a tree that predicts the column is a gate, a threshold or a rule among several columns."""
    own, size = states[name], variables[name].size
    tree = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=MOST_LEAVES, min_samples_leaf=2 * limits.FEWEST_ROWS, random_state=0
    ).fit(np.column_stack([states[other] for other in partners]), own)
    nodes, shares = tree.tree_, np.bincount(own, minlength=size) / len(own)
    pending = [(0, dict[str, tuple[int, ...]](), np.zeros(size, bool))]
    while pending:
        node, when, known = pending.pop()
        counts = np.bincount(tree.classes_, nodes.value[node, 0] * nodes.n_node_samples[node], size).round()
        absent = _absent(counts, shares) & (shares > 0) & ~known
        if absent.any():
            yield Rule(when=when, never=tuple(np.flatnonzero(absent).tolist()))
        if nodes.children_left[node] >= 0:
            other = partners[nodes.feature[node]]
            for child, is_low in ((nodes.children_left[node], True), (nodes.children_right[node], False)):
                side = when.get(other, range(variables[other].size))
                side = tuple(state for state in side if (state <= nodes.threshold[node]) == is_low)
                pending.append((child, when | {other: side}, known | absent))


def _out_of_order(first: Variable, second: Variable) -> np.ndarray:
    """States of the first by states of the second: where no value of the first can be the lower one."""
    low, high = np.full(first.size, -np.inf), np.full(second.size, np.inf)
    for piece in sorted(first.pieces, key=lambda piece: -piece.low):
        low[piece.state] = piece.low
    for piece in sorted(second.pieces, key=lambda piece: piece.high):
        high[piece.state] = piece.high
    return low[:, None] > high


def find_rules(
    name: str, partners: Sequence[str], states: Arrays, variables: dict[str, Variable], orders: Sequence[Order]
) -> tuple[Rule, ...]:
    """What each state of each partner rules out, and then what several do together."""
    own, rules = variables[name], []
    shares = np.bincount(states[name], minlength=own.size) / len(states[name])
    for other in partners:
        counts = cross_table(states[other], states[name], (variables[other].size, own.size))
        never = np.array([_absent(row, shares) & (shares > 0) for row in counts])
        for order in orders:
            if (order.first, order.second) == (other, name):
                never |= _out_of_order(variables[other], own)
            elif (order.first, order.second) == (name, other):
                never |= _out_of_order(own, variables[other]).T
        for row in np.unique(never[never.any(axis=1)], axis=0):
            when = {other: tuple(np.flatnonzero((never == row).all(axis=1)).tolist())}
            rules.append(Rule(when=when, never=tuple(np.flatnonzero(row).tolist())))
    return (*rules, *(_from_tree(name, partners, states, variables) if partners else ()))


def find_orders(values: Arrays) -> list[Order]:
    """Among columns of one kind: where one is never above another, although shuffled rows often would be."""
    names, found = list(values), []
    sample = np.array([column[: SAMPLE // 5] for column in values.values()])
    for place, first in enumerate(names):
        shuffled = (sample[place, ::-1] > sample).sum(axis=1)
        hopeful = (shuffled > 0) & ((sample[place] > sample).sum(axis=1) <= 1 + 2 * TYPING_ERRORS * shuffled)
        hopeful[place] = False
        for i in np.argsort(-shuffled * hopeful, kind="stable")[: min(hopeful.sum(), MOST_PARTNERS)]:
            one, other = values[first], values[names[i]]
            by_chance = (one[::-1] > other).sum()
            if by_chance >= limits.FEWEST_IN_BIN and (one > other).sum() <= TYPING_ERRORS * by_chance:
                strict = not (one == other).any() and bool((one[::-1] == other).sum() >= limits.FEWEST_IN_BIN)
                found.append(Order(first=first, second=names[i], strict=strict))
    return found
