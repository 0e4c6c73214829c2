"""Growing the trees from which stand-ins are drawn. They read no label."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from veilset import limits
from veilset.methods.columns.learn.layouts import step_for
from veilset.methods.columns.learn.raking import raked_logits
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.release.channel import on_grid
from veilset.methods.columns.release.layout import Layout
from veilset.methods.columns.release.stand_ins import LEAF, StandIns, StandInSpec
from veilset.methods.columns.release.states import Arrays, column_of
from veilset.statistics import cross_table

MOST_ROWS, MOST_TRIED = 50_000, 6_000  # that a tree is grown on, and that its shrinkage is chosen on
RESOLUTION = 2**16  # of a node's odds, which are whole numbers
PRIOR_ROWS = (2, 16, 128, 10**9)  # the weights of a parent's distribution that are tried for its children
RIDGES = (2, 16, 10**9)  # likewise, in rows, for the partners' effects


def _shrunk(counts: np.ndarray, children: np.ndarray, prior_rows: float) -> np.ndarray:
    """(nodes, states): each node's distribution, (counts + m × its parent's) / (rows + m), for m `prior_rows`."""
    shares, level = counts / counts.sum(axis=1, keepdims=True), np.zeros(1, int)
    while len(level := level[children[level, 0] != LEAF]):
        parents, level = level.repeat(2), children[level].ravel()
        shares[level] = (counts[level] + prior_rows * shares[parents]) / (
            counts[level].sum(axis=1)[:, None] + prior_rows
        )
    return shares


class _Tree:
    """Of one column's `states` (rows,) on its `partners` (rows, partners)."""

    def __init__(self, partners: np.ndarray, states: np.ndarray, sizes: Sequence[int], size: int) -> None:
        self.partners, self.states, self.sizes = partners, states, sizes
        self.model = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=limits.FEWEST_SHARING, random_state=0)
        nodes = self.model.fit(partners, states).tree_
        self.children = np.column_stack([nodes.children_left, nodes.children_right])
        self.counts = np.zeros((nodes.node_count, size))
        self.counts[:, self.model.classes_] = nodes.value[:, 0] * nodes.n_node_samples[:, None]

    def chances(self, partners: np.ndarray, prior_rows: float) -> np.ndarray:
        return _shrunk(self.counts, self.children, prior_rows)[self.model.apply(partners)].astype(np.float32)

    def effects(self, prior_rows: float, ridge: float) -> list[np.ndarray]:
        """For each partner (its states, states): the logits that it adds to a leaf's. A tree can follow few at once."""
        size = self.counts.shape[1]
        tables = [
            cross_table(cells, self.states, (rows, size))
            for cells, rows in zip(self.partners.T, self.sizes, strict=True)
        ]
        return raked_logits(self.chances(self.partners, prior_rows), list(self.partners.T), tables, ridge, sweeps=1)


def _likelihood(tree: _Tree, partners: np.ndarray, states: np.ndarray, prior_rows: float, ridge: float) -> float:
    odds = tree.chances(partners, prior_rows)
    odds *= np.exp(
        sum(effect[cells] for effect, cells in zip(tree.effects(prior_rows, ridge), partners.T, strict=True))
    )
    return float(np.log(odds[np.arange(len(states)), states] / odds.sum(axis=1) + 1e-9).sum())


def _grown(partners: np.ndarray, states: np.ndarray, sizes: Sequence[int], drawable: np.ndarray) -> Arrays:
    """The arrays of a `TreeSampler`'s step.

    Leaves of twenty rows are mostly noise. So each is shrunk towards its parent (as in Agarwal et al., "Hierarchical
    Shrinkage", 2022), and the partners' effects towards 0, by as much as gives some held-out rows the highest
    likelihood.
    """
    held_out, seen = slice(len(states[:MOST_TRIED]) // 3), slice(len(states[:MOST_TRIED]) // 3, MOST_TRIED)
    trial = _Tree(partners[seen], states[seen], sizes, len(drawable))
    prior_rows, ridge = max(
        product(PRIOR_ROWS, RIDGES), key=lambda pair: _likelihood(trial, partners[held_out], states[held_out], *pair)
    )
    tree = _Tree(partners, states, sizes, len(drawable))
    odds = np.rint(_shrunk(tree.counts, tree.children, prior_rows) * RESOLUTION) * drawable
    odds[0, -1] += not odds[0].any()  # a column of which nothing may be drawn is blank
    odds[~odds.any(axis=1)] = odds[0]
    nodes = np.column_stack([tree.children, tree.model.tree_.feature, np.floor(tree.model.tree_.threshold)])
    effects = on_grid(np.vstack(tree.effects(prior_rows, ridge)))
    return {"nodes": nodes.astype(np.int32), "odds": odds.astype(np.int32), "effects": effects}


def learn_stand_ins(structure: Structure, rows: np.ndarray) -> StandIns | None:
    """From `rows`, in random order. None where every column is kept.

    The columns that are constant within a person go first and read no others, so that a person's rows agree in them.
    """
    names = [name for name in structure.variables if name not in structure.spec.followers]
    context = [name for name in structure.independent if column_of(name) in structure.fixed]
    made_up = [name for name in names if column_of(name) not in structure.fixed]
    if not made_up:
        return None
    per_person, rows = structure.spec.per_person, rows[:MOST_ROWS]
    made_up.sort(key=lambda name: (name not in per_person, structure.variables[name].size))
    earlier, steps, trees = list(context), [], {}
    for i, name in enumerate(made_up):
        readable = [other for other in earlier if other in per_person or name not in per_person]
        steps.append(step_for(structure, name, readable))
        partners = [structure.states[other][rows] for other in steps[-1].partners] or [np.zeros(len(rows), int)]
        sizes = [structure.variables[other].size for other in steps[-1].partners] or [1]
        grown = _grown(np.column_stack(partners), structure.states[name][rows], sizes, structure.drawable[name])
        trees |= {f"{kind}.{i}": array for kind, array in grown.items()}
        earlier.append(name)
    spec = StandInSpec(shared=tuple(structure.fixed), layout=Layout(context=tuple(context), turns=tuple(steps)))
    return StandIns(spec, trees, structure.spec)
