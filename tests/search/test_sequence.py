from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import veilset
from veilset.audit.statistics import power
from veilset.data.labels.label import Label
from veilset.data.labels.splits import SHARES_OF_FIT, split_rows
from veilset.methods.score.learn import learner
from veilset.methods.score.release.recipe import Recipe
from veilset.progress import NO_BARS
from veilset.search.limit import Limit
from veilset.search.protocol import Candidate, Path
from veilset.search.sequence import for_each_limit, likely, sequence
from veilset.settings import Settings
from veilset.trial import Trial

ROWS = 3000
ERROR = (3 * ROWS) ** -0.5  # of an AUC near 0.5 on two equal groups
LIMIT = Limit(Settings(), (np.array([ROWS / 2] * 2),))


def trial(auc):
    return Trial(0.8, 0.6, (np.array([auc, auc]),), (auc,), 1, rows=ROWS)


def listed(aucs, limit=LIMIT, **options):
    """The attack AUCs of the sequence, and those that were tried."""
    tried = []
    candidates = [Candidate(lambda auc=auc: auc, lambda auc=auc: tried.append(auc) or trial(auc)) for auc in aucs]
    return [one.release() for one in sequence(Path(candidates, **options), limit, NO_BARS)], tried


def test_the_excess_is_in_errors_of_the_difference_between_trial_and_audit():
    assert LIMIT.excess(trial(0.6 - 1.96 * ERROR)) == pytest.approx(0, abs=0.01)
    assert LIMIT.excess(trial(0.6 - (1.96 + 2**0.5) * ERROR)) == pytest.approx(-1, abs=0.01)
    assert LIMIT.excess(replace(trial(0.5), exposure=30)) > 2


@pytest.mark.parametrize("most_trials", [None, 5])
def test_the_list_leads_from_a_safe_candidate_to_those_on_both_sides_of_the_edge(most_trials):
    aucs, tried = listed(0.5 + 0.25 * np.linspace(0, 1, 60) ** 2, most_trials=most_trials)
    assert aucs == sorted(set(aucs))
    assert aucs[0] < 0.54
    assert any(0.56 < auc < 0.575 for auc in aucs)
    assert 0.568 < aucs[-1] < 0.6
    assert len(tried) == len(set(tried)) <= (most_trials or 12)


def test_where_nothing_is_safe_the_safest_stands_and_where_all_is_the_most_useful():
    assert listed(np.linspace(0.65, 0.9, 20), most_trials=3)[0][0] == 0.65
    assert listed(np.linspace(0.5, 0.52, 20), most_trials=4)[0][-1] == 0.52
    assert listed(np.linspace(0.5, 0.9, 20), replace(LIMIT, settings=Settings(1.0)))[0][-1] == 0.9


def test_a_path_whose_trials_are_none_of_them_sure_falls_back_on_a_safer_candidate_than_any():
    aucs, tried = listed(np.linspace(0.5, 0.6, 21), most_trials=2, start=12)
    assert 0.5 < aucs[0] < 0.54 < min(tried)


def test_a_likely_end_of_the_path_has_a_neighbour_between_it_and_the_fallback():
    aucs, tried = listed(np.linspace(0.5, 0.56, 8), most_trials=2, start=7)
    assert (aucs[0], aucs[-1]) == (min(tried), 0.56)
    assert aucs[0] < aucs[1] < aucs[2]


def test_trials_that_all_look_doubtful_are_left_to_the_audit():
    aucs, tried = listed(np.linspace(0.6, 0.599, 21), most_trials=2)
    assert aucs == [0.6, *sorted(tried, reverse=True)]


@pytest.mark.parametrize("most_trials", [None, 1, 2, 3])
def test_whatever_the_trials_show_a_list_has_two_to_five_candidates_in_the_order_of_the_path(most_trials):
    rng = np.random.default_rng(0)
    for length in rng.integers(2, 12, 200):
        aucs = list(rng.uniform(*np.sort(rng.uniform(0.45, 0.7, 2)), length))
        start = rng.choice([None, 0, length - 1])
        places = [aucs.index(auc) for auc in listed(aucs, most_trials=most_trials, start=start)[0]]
        assert 2 <= len(places) <= 5
        assert places == sorted(set(places))


def test_a_path_of_one_candidate_is_not_tried():
    assert listed([0.7]) == ([0.7], [])


def test_each_limit_gets_its_likely_candidate_unless_the_learner_aimed_one_at_it():
    candidates = [Candidate(lambda auc=auc: auc, lambda auc=auc: trial(auc)) for auc in (0.55, 0.75)]
    limits = [LIMIT, replace(LIMIT, settings=Settings(0.7))]
    sought, aimed = (for_each_limit(Path(candidates, one_for_each_limit=x), limits, NO_BARS) for x in (False, True))
    assert [candidate.release() for candidate in sought] == [0.55, 0.55]
    assert [candidate.release() for candidate in aimed] == [0.55, 0.75]
    assert likely(Path(candidates), LIMIT, NO_BARS).tried.attack_aucs == (0.55,)


def test_a_margin_picks_one_candidate():
    assert listed([0.52, 0.54, 0.56, 0.58], replace(LIMIT, settings=Settings(margin=0.05)))[0] == [0.54]


@pytest.mark.parametrize(
    ("columns", "released", "passed"),
    [("abc", "c", [True] * 3), ("asb", "a", [True, False]), ("sab", "s", [False]), ("atb", "a", [True, False])],
    ids=["all pass", "none is skipped", "the first fails", "a trial showed a leak"],
)
@pytest.mark.usefixtures("few_attackers")
def test_the_audit_stops_at_the_first_candidate_that_does_not_pass(monkeypatch, columns, released, passed):
    rng = np.random.default_rng(0)
    y, sex = rng.integers(2, size=(2, 3000))
    frame = pl.DataFrame({name: y + rng.integers(2, size=3000) for name in "abct"} | {"y": y, "sex": sex})
    frame = frame.with_columns(s=pl.col("a") + rng.integers(3, size=3000) + sex)

    def candidate(name):
        recipe = Recipe(inputs={name: "number"}, outputs={f"{name}_": {"op": "column", "column": name}})
        return Candidate(lambda: recipe, lambda: trial(0.5), trial(0.714 if name == "t" else 0.5))

    monkeypatch.setattr("veilset.api.learning.sequence", lambda *_: list(map(candidate, columns)))
    monkeypatch.setattr(learner, "learn", lambda *_: Path([]))
    audit = veilset.fit(frame, target="y", sensitive="sex").audit
    assert (audit.columns, [one.passed for one in audit.tested]) == ([f"{released}_"], passed)
    assert (audit.verdict == "PASS") == passed[0]


def test_the_forecast_names_the_limit_that_the_rows_can_confirm():
    def forecast(rows, limit):
        label = Label("s", ("a", "b"), np.arange(rows) % 2)
        return power.forecast(label, split_rows(np.arange(rows), SHARES_OF_FIT, 0), limit, is_fitted=True)

    (text,) = forecast(400, 0.6)
    assert "audit rows can confirm a limit of about 0.65" in text
    assert not forecast(400, 0.65)
    assert not forecast(840, 0.6)
