"""Fitting the models from which stand-ins are drawn. They read no label."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from veilset.methods.columns.learn.conditionals import Column, Conditional, Tree, regression
from veilset.methods.columns.learn.covariances import rake_covariances
from veilset.methods.columns.learn.layouts import step_for
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.release.channel import on_grid
from veilset.methods.columns.release.layout import Layout, Step
from veilset.methods.columns.release.stand_ins import StandIns, StandInSpec, TreeSampler
from veilset.methods.columns.release.states import Arrays, column_of

MOST_ROWS, MOST_TRIED = 50_000, 6_000  # that a tree is grown on, and that its shrinkage is chosen on
RESOLUTION = 2**16  # of a node's odds, which are whole numbers
PRIOR_ROWS = (2, 16, 128, 10**9)  # the weights of a parent's distribution that are tried for its children
RIDGES = (2, 16, 10**9)  # likewise, in rows, for the partners' effects


def _column(structure: Structure, name: str) -> Column:
    bins = structure.variables[name].present_states if structure.is_ordered(name) else 0
    return Column(structure.shares[name], bins)


def _likeliest(partners: np.ndarray, states: np.ndarray, columns: Sequence[Column], column: Column) -> Conditional:
    """The model that gives held-out rows the highest likelihood, fitted again on all of them."""
    cut = len(states[:MOST_TRIED]) // 3
    seen = partners[:, cut:MOST_TRIED], states[cut:MOST_TRIED], columns, column
    tree = Tree(*seen)
    tried: dict[tuple[int, int] | None, Conditional] = {
        pair: tree.shrunk(*pair) for pair in product(PRIOR_ROWS, RIDGES)
    }
    if column.bins:
        tried[None] = regression(*seen)
    shrinkage = max(tried, key=lambda key: tried[key].log_likelihood(partners[:, :cut], states[:cut]))
    if shrinkage is None:
        return regression(partners, states, columns, column)
    return Tree(partners, states, columns, column).shrunk(*shrinkage)


def _arrays(structure: Structure, step: Step, rows: np.ndarray) -> Arrays:
    """What a `TreeSampler` stores for one step. A column without partners gets a constant one."""
    name, nothing = step.column, Column(np.ones(1), 0)
    partners = np.array([structure.states[other][rows] for other in step.partners] or [np.zeros(len(rows), int)])
    columns = [_column(structure, other) for other in step.partners] or [nothing]
    model = _likeliest(partners, structure.states[name][rows], columns, _column(structure, name))
    odds = np.rint(model.odds * RESOLUTION) * structure.drawable[name]
    odds[0, -1] += not odds[0].any()  # a column of which nothing may be drawn is blank
    odds[~odds.any(axis=1)] = odds[0]
    return {"nodes": model.nodes, "odds": odds.astype(np.int32), "effects": on_grid(np.vstack(model.effects))}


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
    readable = [
        [other for other in (*context, *made_up[:i]) if other in per_person or name not in per_person]
        for i, name in enumerate(made_up)
    ]
    steps = [step_for(structure, name, earlier) for name, earlier in zip(made_up, readable, strict=True)]
    trees: Arrays = {}
    for i, step in enumerate(steps):
        trees |= {f"{kind}.{i}": array for kind, array in _arrays(structure, step, rows).items()}
    layout = Layout(context=tuple(context), turns=tuple(steps))
    rake_covariances(TreeSampler(layout, structure.spec.sizes, trees), structure, readable, rows)
    return StandIns(StandInSpec(shared=tuple(structure.fixed), layout=layout), trees, structure.spec)
