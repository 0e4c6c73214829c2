"""Giving stand-ins each column's real distribution, and its real covariances with all other columns.

Each column's model is fitted beside real earlier cells, and then meets made-up ones. Where many columns go closely
together, its small errors add up along the row, and regressions on such rows are wrong. So the models are raked on
rows that they have made themselves, one step after the other. With x the terms of a row's earlier cells, and t(z)
those of state z, each logit gets

    offset(z) + xᵀ W t(z)

such that the made-up rows have the wanted shares of the states, and the wanted means of x tᵀ. The second term is the
*tilt*. No other change of the model reaches those at a lower relative entropy: it is an I-projection.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from veilset import limits
from veilset.methods.columns.calibration.moments import CLIPPED
from veilset.methods.columns.learn.raking import raked_logits
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.release.channel import on_grid
from veilset.methods.columns.release.stand_ins import TreeSampler

MADE_UP_ROWS = 12_000  # their own sampling error stays in the tilt
MOST_TERMS = 160  # of the earlier columns that one step reads, the most closely tied first
MOST_CATEGORIES = 8  # of one column that become terms, the commonest first
RIDGE = 1  # in rows. It keeps a change finite where the table's rules put the wanted figures out of reach
SWEEPS, ITERATIONS = 6, 15  # for the offsets, and for the tilt. More gain little on communities


def terms_of(structure: Structure, name: str) -> np.ndarray:
    """(states, terms), standardised: an amount's mean in each bin, and indicators of common categories and blanks."""
    variable, states, counts = structure.variables[name], structure.states[name], structure.counts[name]
    bins = variable.present_states if structure.is_ordered(name) else 0
    common = [state for state in np.argsort(-counts, kind="stable") if counts[state] >= limits.FEWEST_SHARING]
    indicated = [state for state in common if state >= bins] if bins else common[1:]
    terms = np.eye(variable.size)[:, indicated[:MOST_CATEGORIES]]
    if (is_present := states < bins).any():
        values = np.nan_to_num(structure.values[name][is_present], posinf=0, neginf=0)
        values = values.clip(*np.quantile(values, [CLIPPED, 1 - CLIPPED], method="nearest"))
        values = values / max(np.abs(values).max(), 1e-300)  # so that their squares are finite
        sums = np.bincount(states[is_present], values - values.mean(), variable.size)
        terms = np.column_stack([sums / np.maximum(counts, 1), terms])
    terms -= structure.shares[name] @ terms
    deviations = np.sqrt(structure.shares[name] @ terms**2)
    return on_grid(terms[:, deviations > 0] / deviations[deviations > 0])


def _solved_tilt(
    chances: np.ndarray, x: np.ndarray, terms: np.ndarray, wanted: np.ndarray, curvature: np.ndarray, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """The offsets (states,) and W under which x tᵀ has the `wanted` means, and each state keeps its share.

    They minimise the dual, which is convex: the mean of log Σ_z exp logit(z), less each parameter times its aim.
    Dividing each by the root of the dual's `curvature` in it lets L-BFGS end in a few steps.
    """
    size, shares = len(terms), chances.mean(axis=0, dtype=float)
    units = np.concatenate([shares + ridge, curvature.ravel()]) ** -0.5
    log_chances = np.log(np.ascontiguousarray(chances.T) + np.float32(1e-30))

    def dual(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        point = scaled * units
        offsets, weights = point[:size].astype(np.float32), point[size:].reshape(wanted.shape).astype(np.float32)
        logits = log_chances + offsets[:, None] + terms @ (x @ weights).T
        highest = logits.max(axis=0)
        odds = np.exp(np.maximum(logits - highest, -30))
        totals = odds.sum(axis=0)
        tilted = odds / totals
        value = (highest + np.log(totals)).mean(dtype=float) - shares @ offsets - np.vdot(wanted, weights)
        misses = [tilted.mean(axis=1) - shares, (x.T @ (tilted.T @ terms) / len(x) - wanted).ravel()]
        return value + ridge * point @ point / 2, (np.concatenate(misses) + ridge * point) * units

    point = units * minimize(dual, 0 * units, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS}).x
    return point[:size], point[size:].reshape(wanted.shape)


def _tilt(
    chances: np.ndarray, x: np.ndarray, terms: np.ndarray, real_x: np.ndarray, real_states: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The offsets (states,) and W (earlier terms, terms). None where chance explains the gap to the real rows.

    `chances` (rows, states) and `x` (rows, earlier terms) are of the made-up rows. A small table's covariances are
    partly sampling error, and stand-ins that copied it could be told from other people's rows. So the gap is closed
    only by the share of it that such error does not explain, as in James–Stein shrinkage.
    """
    mean, ridge = x.mean(axis=0), RIDGE / len(real_x)
    directions = np.linalg.eigh((x - mean).T @ (x - mean)).eigenvectors
    x, real_x = (x - mean) @ directions, (real_x - real_x.mean(axis=0)) @ directions  # along principal components

    expected = chances @ terms
    variances = (chances @ terms**2 - expected**2).clip(0)  # of each term, given the row
    curvature = np.square(x).T @ variances / len(x) + ridge  # and the variance of each product x t about its model
    reached = x.T @ expected / len(x)
    gap = real_x.T @ terms[real_states] / len(real_x) - reached
    chi_squared, freedom = len(real_x) * (gap**2 / curvature).sum(axis=0), len(gap)
    closed = 1 - freedom / np.maximum(chi_squared, freedom)
    if not closed.any():
        return None
    offsets, weights = _solved_tilt(chances, x, terms, reached + closed * gap, curvature, ridge)
    return offsets - terms @ (mean @ directions @ weights), directions @ weights


def rake_covariances(
    sampler: TreeSampler, structure: Structure, readable: Sequence[Sequence[str]], rows: np.ndarray
) -> None:
    """Changes the sampler's arrays, from the real `rows`. `readable` are the columns that each step may read."""
    layout, trees, rng = sampler.layout, sampler.trees, np.random.default_rng(0)
    terms = {name: terms_of(structure, name) for name in layout.columns}
    real = {name: structure.states[name][rows] for name in layout.columns}
    made_up = {name: np.resize(real[name], MADE_UP_ROWS) for name in layout.context}
    for i, step in enumerate(layout.turns):
        name, odds = step.column, sampler.odds(i, made_up, MADE_UP_ROWS)
        chances = (odds / odds.sum(axis=0)).T.astype(np.float32, order="C")
        counts = structure.counts[name] * odds.any(axis=1)
        ((offsets,),) = raked_logits(chances, [np.zeros(MADE_UP_ROWS, int)], [counts[None]], RIDGE, SWEEPS)

        earlier = [other for other in structure.ties.get(name, ()) if other in readable[i] and terms[other].size]
        ends = np.cumsum([terms[other].shape[1] for other in earlier])
        earlier = earlier[: np.searchsorted(ends, MOST_TERMS, "right")]
        if earlier and terms[name].size:
            x, real_x = (np.hstack([terms[other][cells[other]] for other in earlier]) for cells in (made_up, real))
            if tilt := _tilt(chances, x, terms[name], real_x, real[name]):
                offsets = offsets + tilt[0]
                by_column = zip(earlier, np.split(tilt[1], ends[: len(earlier) - 1]), strict=True)
                trees[f"tilting.{i}"] = np.array([layout.columns.index(other) for other in earlier])
                trees[f"loadings.{i}"] = on_grid(np.vstack([terms[other] @ weights for other, weights in by_column]))
                trees[f"terms.{i}"] = terms[name]
        # Each row meets one of the first partner's effects, so those can hold what is alike for all rows.
        trees[f"effects.{i}"][: sampler.sizes[step.partners[0]] if step.partners else 1] += on_grid(offsets)
        made_up[name] = sampler.draw(i, made_up, rng.random(MADE_UP_ROWS))
