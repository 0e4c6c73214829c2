"""The theorem on small discrete distributions, where the best attacker can be worked out."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from veilset.audit.stand_ins_bound import auc_bound, distinguishability, most_kept, most_kept_for_exposure


def best_auc(members, others):
    """Of the likelihood ratio, which no score beats. Both arguments are distributions over the same cells."""
    members, others = members.ravel(), others.ravel()
    return 0.5 + np.abs(np.outer(members, others) - np.outer(others, members)).sum() / 4


def populations(seed, count):
    """Two groups' distributions over (kept cell, other cells), their mixture, a maker of stand-ins, and q."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        shape, spikiness = (rng.integers(1, 4), rng.integers(2, 6)), rng.choice([0.2, 1, 10])
        groups = rng.dirichlet(np.full(np.prod(shape), spikiness), 2).reshape(2, *shape) + 1e-12
        everybody = np.tensordot(rng.dirichlet([1, 1]), groups, 1)
        error = rng.choice([0, 0.05, 0.3, 1])
        maker = (1 - error) * everybody / everybody.sum(axis=1, keepdims=True)
        maker += error * rng.dirichlet(np.full(shape[1], spikiness), shape[0])
        yield groups, everybody, maker, rng.random()


def attack_and_inputs(groups, everybody, maker, kept):
    """The best AUC on the file, and then T, U and U₀."""
    kept_cells = groups.sum(axis=2, keepdims=True)
    reached = best_auc(*(kept * groups + (1 - kept) * kept_cells * maker))
    telling_apart = best_auc(everybody, everybody.sum(axis=1, keepdims=True) * maker)
    return reached, telling_apart, best_auc(*groups), best_auc(*kept_cells)


def test_no_attacker_beats_the_bound():
    tight = 0
    for groups, everybody, maker, kept in populations(0, 3000):
        reached, telling_apart, without, shared = attack_and_inputs(groups, everybody, maker, kept)
        bound = auc_bound(kept, without, shared, distinguishability(telling_apart, without, shared))
        assert reached <= bound + 1e-9
        tight += reached > bound - 1e-9
    assert tight > 100  # where stand-ins are perfect and nothing is kept, the bound is met


def test_the_bound_holds_where_stand_ins_fail_just_among_the_people_who_leak():
    """The other cells tell something only beside the second kept value, and there every stand-in can be picked out."""
    everybody = np.array([[0.4, 0, 0], [0.1, 0.1, 0], [0.4, 0, 0]])
    membership = np.array([[0.2, 0, 0], [0.3, 0.7, 0], [0.8, 0, 0]])
    groups = 2 * everybody * np.stack([membership, 1 - membership])
    maker = np.array([[1, 0, 0], [0, 0, 1], [1, 0, 0]])
    reached, telling_apart, without, shared = attack_and_inputs(groups, everybody, maker, 0.5)
    assert reached > auc_bound(0.5, without, shared, 4 * (telling_apart - 0.5)) + 1e-4  # c as if nothing were shared
    assert reached <= auc_bound(0.5, without, shared, distinguishability(telling_apart, without, shared)) + 1e-9


def test_nor_does_one_who_is_told_which_rows_are_stand_ins():
    beats_the_plain_share = 0
    for groups, _, maker, kept in populations(1, 1000):
        kept_cells = groups.sum(axis=2, keepdims=True)
        reached = best_auc(*np.stack([kept * groups, (1 - kept) * kept_cells * maker], axis=1))
        bounds = [auc_bound(kept, best_auc(*groups), best_auc(*kept_cells), c) for c in (0, 1)]
        assert reached <= bounds[1] + 1e-9
        beats_the_plain_share += reached > bounds[0] + 1e-9
    assert beats_the_plain_share > 100  # so the term with c is needed


@given(st.floats(0.5, 0.59), st.floats(0.601, 1), st.floats(0, 1))
def test_the_chosen_share_meets_the_limit_exactly(shared, without, distinguishable):
    kept = most_kept(0.6, without, shared, distinguishable)
    assert 0 < kept < 1
    assert auc_bound(kept, without, shared, distinguishable) == pytest.approx(0.6)


def test_nobody_or_everybody_is_replaced_at_the_ends():
    assert most_kept(0.6, 0.59, 0.5, 1) == 1
    assert most_kept(0.6, 0.9, 0.61, 0) == 0


@given(st.floats(10.1, 1e6), st.floats(0.01, 0.9))
def test_an_exposed_cell_is_diluted_to_the_limit(ratio, share):
    kept = most_kept_for_exposure(10, ratio, share)
    members, others = 0.02, 0.02 / ratio
    stand_ins = (1 - kept) * (share * members + (1 - share) * others)
    assert (kept * members + stand_ins) / (kept * others + stand_ins) == pytest.approx(10)
    assert 1 + kept / ((1 - kept) * share) >= 10 - 1e-6  # never stricter than for a cell of one group alone
