"""What the table rules out: states that never occur beside certain others, and values in the wrong order."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from veilset import limits
from veilset.methods.columns.learn.ties import MOST_PARTNERS, SAMPLE
from veilset.methods.columns.release.layout import Rule
from veilset.methods.columns.release.relations import Order
from veilset.methods.columns.release.states import Arrays, Variable
from veilset.statistics import cross_table

TYPING_ERRORS = 0.01  # of the rows that chance would give: so many may break a rule. Set by judgement, and not tuned
MOST_LEAVES = 24


def _absent(counts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The states that some rows all but rule out, from their counts there and their shares in the table.

    States that are too rare to be missed one by one count together. By Good and Turing, new rows fall into unseen
    states about as often as these rows fell into states that were seen once.
    """
    expected = counts.sum() * shares
    is_absent = (counts <= TYPING_ERRORS * expected) & (shares > 0)
    seen_once = (counts[~is_absent] == 1).sum()
    if expected[is_absent].sum() >= limits.FEWEST_IN_BIN * (1 + seen_once):
        return is_absent
    return is_absent & (expected >= limits.FEWEST_IN_BIN)


def _from_tree(name: str, partners: Sequence[str], states: Arrays, variables: dict[str, Variable]) -> Iterator[Rule]:
    """Each node of a tree that predicts the column is a gate, a threshold or a rule among several columns."""
    size = variables[name].size
    shares = np.bincount(states[name], minlength=size) / len(states[name])
    tree = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=MOST_LEAVES, min_samples_leaf=2 * limits.FEWEST_ROWS, random_state=0
    )
    nodes = tree.fit(np.column_stack([states[partner] for partner in partners]), states[name]).tree_
    pending = [(0, dict[str, tuple[int, ...]](), np.zeros(size, bool))]
    while pending:
        node, when, ruled_out_above = pending.pop()
        counts = np.bincount(tree.classes_, nodes.value[node, 0] * nodes.n_node_samples[node], size).round()
        is_absent = _absent(counts, shares) & ~ruled_out_above
        if is_absent.any():
            yield Rule(when=when, never=tuple(np.flatnonzero(is_absent).tolist()))
        if nodes.children_left[node] >= 0:
            partner, threshold = partners[nodes.feature[node]], nodes.threshold[node]
            reaching = when.get(partner, range(variables[partner].size))
            for child, is_left in ((nodes.children_left[node], True), (nodes.children_right[node], False)):
                side = tuple(state for state in reaching if (state <= threshold) == is_left)
                pending.append((child, when | {partner: side}, ruled_out_above | is_absent))


def _out_of_order(first: Variable, second: Variable) -> np.ndarray:
    """States of the first by states of the second: where no value of the first can be the lower one."""
    lowest, highest = np.full(first.size, -np.inf), np.full(second.size, np.inf)
    for piece in sorted(first.pieces, key=lambda piece: -piece.low):
        lowest[piece.state] = piece.low
    for piece in sorted(second.pieces, key=lambda piece: piece.high):
        highest[piece.state] = piece.high
    return lowest[:, None] > highest


def find_rules(
    name: str, partners: Sequence[str], states: Arrays, variables: dict[str, Variable], orders: Sequence[Order]
) -> tuple[Rule, ...]:
    """What each state of each partner rules out, and then what several do together."""
    variable, rules = variables[name], []
    shares = np.bincount(states[name], minlength=variable.size) / len(states[name])
    for partner in partners:
        counts = cross_table(states[partner], states[name], (variables[partner].size, variable.size))
        never = np.array([_absent(row, shares) for row in counts])  # the partner's states by the column's
        for order in orders:
            if (order.first, order.second) == (partner, name):
                never |= _out_of_order(variables[partner], variable)
            elif (order.first, order.second) == (name, partner):
                never |= _out_of_order(variable, variables[partner]).T
        for row in np.unique(never[never.any(axis=1)], axis=0):
            when = {partner: tuple(np.flatnonzero((never == row).all(axis=1)).tolist())}
            rules.append(Rule(when=when, never=tuple(np.flatnonzero(row).tolist())))
    if partners:
        rules += _from_tree(name, partners, states, variables)
    return tuple(rules)


def find_orders(values: Arrays) -> list[Order]:
    """Among columns of one kind: where one is never above another, although in shuffled rows it often would be.

    The rows are in random order, so a column that is read backwards is shuffled.
    """
    names, orders = list(values), []
    sample = np.array([column[: SAMPLE // 5] for column in values.values()])
    for place, first in enumerate(names):
        above, above_by_chance = (sample[place] > sample).sum(axis=1), (sample[place, ::-1] > sample).sum(axis=1)
        is_hopeful = (above_by_chance > 0) & (above <= 1 + 2 * TYPING_ERRORS * above_by_chance)
        is_hopeful[place] = False
        for i in np.argsort(-above_by_chance * is_hopeful, kind="stable")[: min(is_hopeful.sum(), MOST_PARTNERS)]:
            lower, upper = values[first], values[names[i]]
            by_chance = (lower[::-1] > upper).sum()
            if by_chance >= limits.FEWEST_IN_BIN and (lower > upper).sum() <= TYPING_ERRORS * by_chance:
                is_strict = not (lower == upper).any() and (lower[::-1] == upper).sum() >= limits.FEWEST_IN_BIN
                orders.append(Order(first=first, second=names[i], strict=bool(is_strict)))
    return orders
