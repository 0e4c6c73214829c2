"""Leaks that only a recipient with more rows than the owner would find, each beside a harmless twin."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import veilset
from tests.audit.test_false_pass import found_by
from tests.support.prepared import prepared
from tests.support.surveys import ROLES, survey
from veilset.audit import attack, attackers, verdict
from veilset.audit.attackers.informed import Informed, Question, WhiteBox
from veilset.audit.features.readings import views_of
from veilset.audit.features.views import Views
from veilset.audit.record import Attack, GroupResult, Leakage
from veilset.audit.threats.projection import project, separations
from veilset.data import synthesis
from veilset.data.generated import loans
from veilset.data.labels.association import auc
from veilset.data.labels.label import Label
from veilset.data.labels.roles import Roles
from veilset.data.labels.splits import SHARES_OF_AUDIT, split_rows
from veilset.methods.columns.learn.learner import Releases, strength_at


def estimates(frame, s):
    split = split_rows(np.arange(len(s)), SHARES_OF_AUDIT, 0)
    label = Label("s", tuple(map(str, range(s.max() + 1))), s.astype(int))
    views = views_of(pl.DataFrame(frame), split)
    found = {kind: one for kind, _, one in separations(views, label, split, is_fitted=False)}
    return found, project(views, label, split, 0.6, is_fitted=False)


def tilted(score, auc, rng):
    """Groups that a nearly Gaussian score tells apart at about this AUC."""
    slope = {0.5: 0, 0.7: 0.8}[auc]
    return rng.logistic(size=len(score)) < slope * (score - score.mean()) / score.std()


@pytest.mark.parametrize(("width", "rows"), [(24, 4000), (72, 9000)], ids=["whitened", "too many to whiten"])
@pytest.mark.parametrize("auc", [0.5, 0.7])
def test_a_leak_that_is_spread_over_second_moments(width, rows, auc):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width))
    s = tilted(((x @ np.triu(rng.normal(size=(width, width)), 1)) * x).sum(axis=1), auc, rng)
    found, projection = estimates(x @ rng.normal(size=(width, width)), s)
    if auc == 0.5:
        assert projection is None or projection.upper < 0.6
    else:
        assert found["second moments"].auc == pytest.approx(auc, abs=0.035)
        assert projection.kind == "second moments"


@pytest.mark.parametrize("as_text", [True, False])
@pytest.mark.parametrize("auc", [0.5, 0.7])
def test_a_leak_that_is_spread_over_pairs_of_categories(as_text, auc):
    rng = np.random.default_rng(1)
    x, effects = rng.integers(5, size=(6000, 10)), rng.normal(size=(10, 10, 5, 5))
    effects -= effects.mean(axis=2, keepdims=True)
    effects -= effects.mean(axis=3, keepdims=True)
    s = tilted(sum(effects[a, b, x[:, a], x[:, b]] for a in range(10) for b in range(a)), auc, rng)
    found, projection = estimates(np.array(list("vwxyz"))[x] if as_text else x, s)
    assert found["pairs of categories"].auc == pytest.approx(auc, abs=0.04 if auc > 0.5 else 0.08)
    assert (projection is not None and projection.upper > 0.6) == (auc > 0.5)


@pytest.mark.parametrize(("width", "may_pass"), [(12, True), (96, False)])
def test_a_small_table_passes_only_if_its_rows_can_rule_out_a_thin_leak(width, may_pass):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(2000, width))
    projection = estimates(x, rng.random(2000) < 0.5)[1]
    assert (projection.upper <= 0.6) == may_pass


def test_tiny_groups_in_rare_cells_do_not_pass_for_a_leak():
    rng = np.random.default_rng(0)
    x = rng.geometric(0.45, size=(4000, 8)).clip(max=7)
    found = [estimates(x, rng.choice(6, 4000, p=[0.8, 0.16, 0.01, 0.01, 0.01, 0.01]))[0] for _ in range(4)]
    assert max(abs(one["pairs of categories"].pooled) / one["pairs of categories"].null_error for one in found) < 3


def test_columns_that_repeat_each_other_do_not_count_one_leak_many_times():
    rng = np.random.default_rng(0)
    a, b = rng.integers(4, size=(2, 2000, 1))
    x = np.hstack([np.where(rng.random((2000, 10)) < 0.9, one, rng.integers(4, size=(2000, 10))) for one in (a, b)])
    s = rng.random(2000) < 0.35 + 0.3 * ((a + b)[:, 0] % 2)
    assert estimates(x, s)[0]["pairs of categories"].auc == pytest.approx(0.65, abs=0.07)


@pytest.mark.usefixtures("few_attackers")
def test_the_projection_withholds_the_pass_and_says_what_would_earn_one():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 30))
    s = tilted(((x @ np.triu(rng.normal(size=(30, 30)), 1)) * x).sum(axis=1), 0.7, rng)
    audit = veilset.audit_table(pl.DataFrame(x).with_columns(s=s), sensitive="s")
    assert (audit.verdict, [cause.reason for cause in audit.causes]) == ("INCONCLUSIVE", ["projection"])
    assert "from the spreads and correlations of" in audit.summary
    assert "Release fewer columns" in audit.next_steps[1]


@dataclass(frozen=True)
class Marking:
    """It gives noise, and a code that means one thing above the middle of the noise and another below."""

    strength: float
    seed: int = 99

    def redrawn(self, seed):
        return replace(self, seed=1 + seed)

    def transform(self, batch):
        rng, tall = np.random.default_rng(self.seed), batch.typed["height"].to_numpy() > 0
        a, b = rng.integers(40, size=(2, len(tall)))
        sides = np.random.default_rng(7).integers(2, size=(40, 20))
        marked = b // 2 * 2 + (sides[a, b // 2] ^ tall)
        return pl.DataFrame({"a": a, "b": np.where(rng.random(len(tall)) < self.strength, marked, b)})


@pytest.mark.parametrize("strength", [0, 0.7])
def test_the_informed_attacker_finds_what_the_workings_give_away_and_no_more(strength):
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=2400)
    data = prepared(pl.DataFrame({"height": rng.normal(2.4 * s - 1.2).round(2), "s": s}), Roles(sensitive=("s",)))
    release, label = Marking(strength), data.sensitive[0]
    released = release.transform(data)
    guesses = WhiteBox(release, data, Informed(0)).guesses(released, label, data, thorough=False)
    informed = attack.score(guesses, label, data.split).chosen.auc
    plain = attack.attack(views_of(released, data.split), label, data.split, 0, [attackers.TREES]).chosen.auc
    assert informed > plain + 0.07 if strength else informed < 0.54


def informed_guesses(release, data, rows, released, *, thorough):
    """For the released rows of other people, from these rows of the data."""
    white_box, nothing = WhiteBox(release, data, Informed(0)), pl.DataFrame()
    real = white_box._labelled(rows, data.sensitive[0], data, nothing)
    guesses, _ = white_box.distil(real, released, nothing, Question(released, thorough=thorough), data)
    return {name: probabilities for (_, name), probabilities in guesses.items()}


@pytest.mark.slow
def test_the_informed_attacker_on_a_small_survey_nearly_matches_one_with_many_real_rows():
    data, others = prepared(survey(3000), ROLES), prepared(survey(30_000, seed=1), ROLES)
    release, label = Releases(data.before_audit(), 0.5, seed=0).at(strength_at(0.25)), others.sensitive[0]
    released = release.transform(others)[release.columns]
    known = np.r_[data.split.fit, data.split.validation, data.split.audit[::2]]
    guesses = informed_guesses(release, data, known, released, thorough=True)
    plain = attack.attack(views_of(released, others.split), label, others.split, 0, [attackers.TREES]).chosen.auc
    assert plain > 0.62
    assert auc(guesses[attackers.INFORMED][:, 1], label.codes == 1) > plain - 0.035


@pytest.mark.slow
def test_smooth_rows_show_what_a_release_leaks_through_the_sampling_error_of_its_fitting_rows():
    roles = Roles(sensitive=("sex",))
    data, others = prepared(loans(4000), roles), prepared(loans(20_000, seed=1), roles)
    release, male = Releases(data.before_audit(), 0.5, seed=0).at(strength_at(0.08)), others.sensitive[0].codes == 1
    released, known = release.transform(others)[release.columns], np.arange(3000)
    guesses = informed_guesses(release, data, known, released, thorough=False)
    by_trees, smooth = (auc(guesses[name][:, 1], male) for name in (attackers.INFORMED, attackers.SMOOTH))
    assert smooth > by_trees + 0.015


@pytest.mark.parametrize("way", [synthesis.by_trees, synthesis.by_regressions])
def test_made_up_rows_keep_shares_blanks_and_relations_and_are_no_copies(way):
    rng = np.random.default_rng(0)
    group, x = rng.integers(2, size=2000), rng.normal(size=2000)
    frame = pl.DataFrame(
        {
            "x": x + group,
            "y": pl.Series(np.where(rng.random(2000) < 0.1, np.nan, x + rng.normal(0, 0.5, 2000)), nan_to_null=True),
            "constant": 1,
            "side": np.where(x + rng.normal(0, 0.5, 2000) > 0, "right", "left"),
            "word": "same",
        }
    )
    matrix, is_category = (views := Views(frame)).for_trees()
    lent = way(matrix[views.row_of], is_category, group, 20_000, rng)
    made = pl.DataFrame([column.gather(rows) for column, rows in zip(frame, lent.T, strict=True)])
    figures = pl.corr("x", "y"), pl.corr(pl.col("side") == "right", "x"), pl.col("y").is_null().mean().alias("blank")
    assert made.select(figures).row(0) == pytest.approx(frame.select(figures).row(0), abs=0.1)
    assert (lent[:, 0] == lent[:, 1]).mean() < 0.1


def test_the_released_columns_are_told_from_what_is_derived_from_them():
    frame = survey(400)["job", "wage", "bonus", "pay", "start"]
    views = views_of(frame, None)
    matrix, is_category = views.for_trees()
    own = views.own_for_trees()
    assert not own.all() and is_category[own].tolist() == [False] * 4 + [True]
    assert matrix[views.row_of][:, own][:, 2].tolist() == frame["pay"].rank().to_list()


START = datetime(2015, 1, 5)


def visits(rng, odd):
    days, hours = (
        rng.integers(3000, size=len(odd)),
        np.where(odd, rng.integers(0, 6, len(odd)), rng.integers(8, 18, len(odd))),
    )
    return [
        START + timedelta(days=int(day), hours=int(hour), seconds=i)
        for i, (day, hour) in enumerate(zip(days, hours, strict=True))
    ]


def weekends(rng, odd):
    days = 7 * rng.integers(500, size=len(odd)) + np.where(odd, 6, rng.integers(5, size=len(odd)))
    return [START + timedelta(days=int(day)) for day in days]


DETAILS = {
    "hour": visits,
    "hour in text": lambda rng, odd: [one.isoformat() for one in visits(rng, odd)],
    "hour in seconds since 1970": lambda rng, odd: [
        int((one - datetime(1970, 1, 1)).total_seconds()) for one in visits(rng, odd)
    ],
    "weekday in text": lambda rng, odd: [one.strftime("%d.%m.%Y") for one in weekends(rng, odd)],
    "weekday in digits": lambda rng, odd: [int(one.strftime("%Y%m%d")) for one in weekends(rng, odd)],
    "digits that are no date": lambda rng, odd: (
        [int(one.strftime("%Y%m%d")) for one in weekends(rng, odd & False)] + 50 * odd
    ),
    "cents": lambda rng, odd: (
        rng.integers(900, size=len(odd)) + np.where(odd, rng.integers(99, size=len(odd)), 99) / 100
    ),
}


@pytest.mark.parametrize("detail", DETAILS)
def test_attackers_read_what_a_person_would(detail):
    """An odd value means one group in the north and the other in the south, so no column tells anything alone."""
    rng = np.random.default_rng(0)
    odd, north = rng.random((2, 3000)) < [[0.4], [0.5]]
    assert found_by(attackers.TREES, {"a": DETAILS[detail](rng, odd), "north": north}, odd ^ north) > 0.95


@pytest.mark.parametrize(("low", "expected"), [(0.58, "PASS"), (0.65, "INCONCLUSIVE")])
def test_a_leak_that_the_validation_rows_show_clearly_withholds_the_pass(low, expected):
    groups = [GroupResult(name="a", rows=900, measured=True, auc=0.55, interval=(0.52, 0.58))]
    figures = {"accuracy": 0.5, "balanced_accuracy": 0.5, "constant_guess": 0.5, "attacker": "", "attackers": []}
    leak = Leakage(attack_auc=0.55, interval=(0.52, 0.58), groups=groups, **figures)
    leak.on_validation = Attack(auc=0.714, interval=(low, 1), groups=[])
    assert verdict.worst(verdict.of_leakage(leak, 0.6)) == expected
