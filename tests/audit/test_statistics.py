"""Simulations on distributions whose best attacker is known."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import chi2_contingency
from sklearn.metrics import roc_auc_score

from veilset.audit import attack, attackers, verdict
from veilset.audit.attackers.models import _nearest
from veilset.audit.features.views import Views
from veilset.audit.record import Attack
from veilset.audit.statistics.certificate import bound, certify
from veilset.audit.statistics.intervals import averaged, group_auc
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Shares, split_rows
from veilset.statistics import auc_at, chi_squared, chi_squared_of_means, cross_table, squared_distance_at


def interval(score, member, person=None):
    person = np.arange(len(score)) if person is None else person
    return averaged([group_auc(score, member, person, np.zeros(len(score)))])


def test_auc_equals_scikit_learns_with_ties():
    rng = np.random.default_rng(0)
    member = rng.random(500) < 0.3
    score = np.rint(rng.normal(member))
    assert interval(score, member).auc == pytest.approx(roc_auc_score(member, score))


@pytest.mark.parametrize("copies", [1, 8])
def test_the_interval_covers_the_true_auc_also_when_a_person_has_several_rows(copies):
    rng, truth, covered = np.random.default_rng(0), 0.638163, 0  # Φ(0.5 / √2)
    for _ in range(400):
        member = rng.random(300) < 0.3
        person = np.repeat(np.arange(300), copies)
        low, high = interval(rng.normal(0.5 * member)[person], member[person], person).interval
        covered += low <= truth <= high
    assert 0.93 <= covered / 400 <= 0.99


@pytest.mark.parametrize(
    ("groups", "values", "rows", "contrast"),
    [(2, 2, 200, 1.0), (2, 16, 2000, 0.3), (3, 4, 500, 2.0), (7, 8, 5000, 0.2)],
)
def test_the_certificate_holds_95_times_in_100(groups, values, rows, contrast):
    rng = np.random.default_rng(0)
    probabilities = softmax(contrast * rng.normal(size=(groups, values)), axis=1)
    best = probabilities.max(axis=0).sum() / groups
    sizes = rng.multinomial(rows, softmax(rng.normal(size=groups) / 2))
    bounds = np.array([bound(rng.multinomial(sizes, probabilities).T) for _ in range(2000)])
    assert (bounds >= best).mean() >= 0.95
    assert bounds.mean() < best + 0.12


def test_the_certificate_follows_its_formula_and_counts_each_person_once():
    codes, released = np.repeat([0, 0, 1, 1], [70, 30, 80, 120]), np.repeat([0, 1, 0, 1], [70, 30, 80, 120])
    expected = (0.7 + 0.6) / 2 + np.sqrt(np.log(20) / 8 * (1 / 100 + 1 / 200))
    person = np.repeat(np.arange(300), 3)
    certificate = certify(released[person], Label("s", ("a", "b"), codes[person]), person)
    assert certificate.balanced_accuracy == pytest.approx(expected)


def passes(true_auc, trials, rows=4000, levels=8):
    """The share of PASS at a limit of 0.6. Only two attackers take part: each further one can only lower it."""

    def probabilities(tilt):
        return softmax(np.outer([-tilt, tilt], np.arange(levels)), axis=1)

    def best_auc(tilt):
        outside, inside = probabilities(tilt)
        return inside @ (outside.cumsum() - outside / 2)

    cumulative = probabilities(brentq(lambda tilt: best_auc(tilt) - true_auc, 0, 1)).cumsum(axis=1)
    rng, passed = np.random.default_rng(0), 0
    split = split_rows(np.arange(rows), Shares(0.55, 0.2), 0)
    for _ in range(trials):
        label = Label("s", ("a", "b"), rng.integers(2, size=rows))
        level = (rng.random((rows, 1)) > cumulative[label.codes]).sum(axis=1)
        views = Views(pl.DataFrame({"z": rng.permutation(levels + 1)[level]}))
        outcome = attack.attack(views, label, split, 0, (attackers.EXACT, "linear"))
        passed += not verdict.of_attack(Attack(**outcome.estimate.model_dump(), groups=outcome.groups), 0.6)
    return passed / trials


def test_a_release_just_over_the_limit_passes_at_most_5_times_in_100():
    assert passes(0.601, 200) <= 0.05


def test_a_release_well_under_the_limit_passes():
    assert passes(0.53, 30) >= 0.9


def test_the_distance_gives_the_auc_of_two_normal_groups():
    rng = np.random.default_rng(0)
    member = rng.random(40_000) < 0.3
    assert auc_at(0.25) == pytest.approx(roc_auc_score(member, rng.normal(0.5 * member)), abs=0.01)
    assert (squared_distance_at(auc_at(0.25)), auc_at(-1)) == pytest.approx((0.25, 0.5))


def test_both_chi_squared_tests_equal_scipys_and_skip_empty_cells():
    rng = np.random.default_rng(0)
    cells, groups = 2 * rng.integers(5, size=300), rng.integers(2, size=300)
    expected = chi2_contingency(cross_table(cells // 2, groups))
    assert chi_squared(cross_table(cells, groups)) == pytest.approx((expected.statistic, expected.dof))
    assert chi_squared_of_means(cells, (groups - groups.mean())[:, None]) == pytest.approx((expected.statistic, 4))


def test_the_search_in_bundles_finds_the_nearest_rows():
    known, asked = np.split(np.random.default_rng(0).normal(size=(1201, 9)).astype(np.float32), [1001])
    expected = np.argsort(np.square(asked[:, None] - known).sum(axis=2), axis=1)[:, :20]
    assert (_nearest(known, asked, 20) == expected).mean() > 0.999
