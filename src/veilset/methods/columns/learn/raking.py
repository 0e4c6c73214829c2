"""The last correction of a channel's tables of pairs, on all real rows at once.

Gradient steps on small batches leave each *expected* two-way table some standard errors from the real one. Raking
(Deming and Stephan, 1940) takes that out, one table after the other, at a small part of the cost of more steps. It is
all that later waves get. The fitted file is also calibrated on its realised draws.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from veilset.methods.columns.release.channel import POTENTIAL_SCALE, Channel, on_grid
from veilset.methods.columns.release.states import Arrays
from veilset.statistics import cross_table

MOST_COPIES, MOST_ROWS = 4, 100_000  # of the real rows: the earlier cells are drawn, and their noise would be fitted
SWEEPS = 3
DAMPING = 0.6  # of Newton's steps, since the state that a row leaves and the one that it enters both take one


def raked_logits(
    chances: np.ndarray, partners: list[np.ndarray], tables: list[np.ndarray], ridge: float, sweeps: int = SWEEPS
) -> list[np.ndarray]:
    """For each partner, what to add to the logits (its states, states), so that its expected table is the real one.

    chances: (rows, states), each row's probabilities. partners: (rows,) of states each. tables: the real counts.
    Each entry takes Newton's step (wanted − Σ p) / (Σ p (1 − p) + ridge), summed over the rows in that state of the
    partner.
    """
    rows, ones = np.arange(len(chances)), np.ones(len(chances), np.float32)
    members = [
        csr_array((ones, (partner, rows)), (len(table), len(rows)))
        for partner, table in zip(partners, tables, strict=True)
    ]
    changes = [np.zeros(table.shape, np.float32) for table in tables]
    for _ in range(sweeps):
        for partner, member, table, change in zip(partners, members, tables, changes, strict=True):
            expected = member @ chances
            wanted = table * (expected.sum(axis=1) / np.maximum(table.sum(axis=1), 1))[:, None]
            curvature = expected - member @ chances**2 + ridge
            step = (wanted - expected) / curvature * table.any(axis=1, keepdims=True)
            step = (DAMPING * step).clip(-1, 1).astype(np.float32)
            change += step
            chances *= np.exp(step).take(partner, axis=0)
            chances /= (chances @ ones[: chances.shape[1]])[:, None]
    return changes


def rake(channel: Channel, states: Arrays, before: Arrays, real: Arrays, rng: np.random.Generator) -> None:
    """Changes the channel's weights. `before` holds the rows as earlier channels left them, and `real` as they came."""
    layout, weights, sizes = channel.layout, channel.weights, channel.sizes
    count = len(real[layout.altered[0]])
    copies = int(np.clip(MOST_ROWS // count, 1, MOST_COPIES))
    rows = np.tile(np.arange(count), copies)
    states = {name: states[name][rows] for name in layout.columns}
    released = {name: before[name][rows] for name in layout.columns}
    draws = channel.steps(states, released, channel.signals(states), rng.random((len(layout.turns), len(rows))))
    for i, (step, (_, logits)) in enumerate(zip(layout.turns, draws, strict=True)):
        name, size = step.column, sizes[step.column]
        partners = [released[partner] for partner in step.partners]
        tables = [cross_table(real[partner], real[name], (sizes[partner], size)) for partner in step.partners]
        partners.append(np.zeros(len(rows), int))  # a constant partner, whose table is the column's own distribution
        tables.append(np.bincount(real[name], minlength=size)[None])
        chances = softmax(logits.T.astype(np.float32, order="C"), axis=1)
        changes = raked_logits(chances, partners, tables, ridge=copies)  # one more person in each cell
        for partner, change in zip(partners, changes, strict=True):
            logits += change.take(partner, axis=0).T  # the draw that follows then uses them
        added = on_grid(np.vstack(changes) / POTENTIAL_SCALE)
        weights[f"pairs.{i}"] = weights[f"pairs.{i}"] + added[:-1]
        weights[f"bias.{i}"] = weights[f"bias.{i}"] + np.pad(added[-1], (0, len(weights[f"bias.{i}"]) - size))[:, None]
