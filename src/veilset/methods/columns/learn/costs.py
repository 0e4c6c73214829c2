"""What a change costs, in logits: for the cell itself, for what the columns have in common, and for the targets.

The costs are choices of what matters, and only their ratios count: training scales them all by its inverse temperature.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils.extmath import randomized_svd

from veilset.data.labels.label import Label
from veilset.methods.columns.learn.structure import Structure
from veilset.statistics import cross_table

CHANGE = 4.0  # of another category
NEAR, FAR, FARTHEST = 2.5, 22.0, 6.5  # in an ordered column: NEAR + FAR × (distance in rank)², up to FARTHEST
BAND_FAR = 80.0  # in FAR's place for ordered categories, with no cap: any move loses the cell, so short ones must pay
FOLLOWER = 3.5  # for each recode that changes too
# The mean cost of a random change, for moving its row along the table's common factors. At the same leak on Adult, 3
# keeps more cells, and 7 more of what they say about a column outside the table.
RELATIONS = 5.0
TARGETS = 6.0  # for the square of a change in the targets' log odds
FACTORS = 12


def change_costs(structure: Structure, name: str) -> np.ndarray:
    """(new states, old states)."""
    shares = structure.shares[name]
    costs = np.full((len(shares),) * 2, CHANGE)
    if structure.is_ordered(name):
        variable = structure.variables[name]
        count = variable.present_states - variable.is_category  # missing and rare cells are near nothing
        known = shares[:count] / max(shares[:count].sum(), 1e-9)
        rank = (np.cumsum(known) - known / 2 + np.linspace(0, 1, count)) / 2  # a sparse tail is long too
        squares = (rank[:, None] - rank) ** 2
        capped = np.minimum(NEAR + FAR * squares, FARTHEST)
        costs[:count, :count] = NEAR + BAND_FAR * squares if variable.is_category else capped
    for child in structure.recodes_of(name):
        sizes = len(shares), structure.variables[child].size
        counts = cross_table(structure.states[name], structure.states[child], sizes)
        given = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        costs += FOLLOWER * (1 - given @ given.T)
    np.fill_diagonal(costs, 0)
    return costs


def common_factors(structure: Structure, names: Sequence[str]) -> np.ndarray:
    """States by factors, from multiple correspondence analysis.

    A factor counts by how much of it several columns share. A row that keeps its place on these factors keeps what its
    cells have in common, which is what most later questions ask about.
    """
    cells = structure.one_hot({name: structure.states[name] for name in names})
    shares = np.concatenate([structure.shares[name] for name in names])
    scale = 1 / np.sqrt(shares + 0.002)  # rare states would otherwise get factors of their own
    _, spread, loadings = randomized_svd(cells * scale, min(FACTORS + 1, *cells.shape), random_state=0)
    shared = np.maximum(spread[1:] ** 2 / cells.shape[0] - 1, 0)  # the first is the constant; 1 is a column's own
    factors = loadings[1:].T * scale[:, None] * shared
    blocks = np.split(factors, np.cumsum([structure.variables[name].size for name in names])[:-1])
    factors = np.vstack([block - structure.shares[name] @ block for name, block in zip(names, blocks, strict=True)])
    random_change = 2 * shares @ (factors**2).sum(axis=1) / len(names)
    return factors * np.sqrt(RELATIONS / max(random_change, 0.1))  # so that independent columns are cheap to alter


def target_factors(structure: Structure, names: Sequence[str], targets: Sequence[Label], fit: np.ndarray) -> np.ndarray:
    """States by yes-or-no questions about the targets: summed over a row's cells, they give the answers' log odds."""
    cells, effects = structure.one_hot({name: structure.states[name] for name in names}), []
    for label in targets:
        rows = fit[label.known[fit]]
        codes, is_ordered = label.codes[rows], label.values is not None or len(label.groups) == 2
        commonest = np.argsort(-label.counts(), kind="stable")[:FACTORS]
        answers = [codes > cut for cut in range(len(label.groups) - 1)] if is_ordered else codes == commonest[:, None]
        for answer in (answer for answer in answers if answer.std()):
            effects.append(LogisticRegression(C=0.3, max_iter=300).fit(cells[rows], answer).coef_[0])
    return np.reshape(effects, (-1, cells.shape[1])).T * np.sqrt(TARGETS / max(len(effects), 1))
