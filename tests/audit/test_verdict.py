"""From a record to its verdict, its bounds and its words. Nothing is measured here."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import veilset
from tests.store.test_run_folder import GOLDEN
from veilset.audit import verdict
from veilset.audit.fidelity import Analyses, Fidelity
from veilset.audit.record import (
    RULES,
    Attack,
    Audit,
    Bound,
    Certificate,
    Estimate,
    Exposure,
    GroupResult,
    Leakage,
    Projection,
    SideInformation,
)
from veilset.progress import NO_BARS
from veilset.report.verdict import worded

FIGURES = {"accuracy": 0.5, "balanced_accuracy": 0.5, "constant_guess": 0.5, "attacker": "", "attackers": []}


def exposed(ratio=1.0, estimate=1.0):
    return Exposure(ratio=ratio, estimate=estimate, limit=10, group="a", share=0.01, columns=[], attacker="")


def attack(auc=0.52, half=0.02, group=0.52, measured=True):
    groups = [GroupResult(name="a", rows=900, measured=measured, auc=group, interval=(group - half, group + half))]
    return Attack(auc=auc, interval=(auc - half, auc + half), groups=groups, exposure=exposed())


def leak(found=None, **fields):
    found = found or attack()
    given = {"attack_auc": found.auc, "interval": found.interval, "groups": found.groups, "exposure": found.exposure}
    return Leakage(**given | FIGURES | fields)


def known(added, **fields):
    both = Estimate(auc=0.7, interval=(0.68, 0.72))
    return SideInformation(
        columns=["age"], alone=both, together=both, added=added, exposure=exposed(), groups=added.groups, **fields
    )


def audit(*leaks, **fields):
    sensitive = dict(zip(["sex", "race"], leaks, strict=False))
    rows = {"fit": 1000, "validation": 500, "audit": 1500}
    given = {"rules": RULES, "max_attack_auc": 0.6, "utility": {}, "sensitive": sensitive, "rows": rows, "columns": []}
    return worded(verdict.decide(Audit(**given | fields)), NO_BARS)


def columns(agreement=0.8, lost=0.1):
    analyses = Analyses(regressions=100, overlap=0.8, lost=lost, invented=None, tell_apart=0.5)
    return Fidelity(
        altered=0.2, altered_far=0.2, agreement=agreement, columns={}, pairs=[], rows=3000, analyses=analyses
    )


def bound(auc=0.6, shared=0.5):
    return Bound(view="release", auc=auc, without_stand_ins=0.7, shared=shared, distinguishable=0.1)


AUCS = st.sampled_from([0.5, 0.52, 0.55, 0.57, 0.59, 0.65])
ATTACKS = st.builds(attack, AUCS, st.sampled_from([0.005, 0.02]), AUCS, st.sampled_from([True] * 7 + [False]))
DOUBTS = {
    "projection": st.none() | st.builds(lambda upper: Projection(auc=0.5, upper=upper, columns=[]), AUCS),
    "allowance": st.sampled_from([0, 0.004, 0.02]),
}
OTHER_VIEWS = {"as_copies": st.none() | ATTACKS, "known": st.none() | st.builds(known, ATTACKS, **DOUBTS)}


@given(st.builds(leak, ATTACKS, on_validation=st.none() | ATTACKS, **DOUBTS, **OTHER_VIEWS))
def test_the_upper_bounds_keep_the_limit_exactly_when_no_cause_stands(measured):
    causes = verdict.of_leakage(measured, 0.6)
    for view, upper in verdict.upper_bounds(measured, 0.6).items():
        assert (upper > 0.6) == any((cause.view == "known") == (view == "known") for cause in causes)


@pytest.mark.parametrize(
    ("ratio", "estimate", "expected"), [(1.2, 30, "PASS"), (5, 8, "PASS"), (5, 30, "INCONCLUSIVE"), (11, 30, "FAIL")]
)
@pytest.mark.parametrize("bounds", [[], [bound()]])
def test_exposure_is_a_ceiling_with_and_without_stand_ins(ratio, estimate, expected, bounds):
    measured = leak(exposure=exposed(ratio, estimate), bounds=bounds)
    assert audit(measured).verdict == expected
    assert bool(verdict.exposures(measured)) == (expected != "PASS")


def test_a_pass_on_a_bound_says_who_is_made_up_what_is_proven_and_what_the_control_found():
    passed = audit(leak(attack(0.58, 0.05), bounds=[bound()]), stand_ins=0.52, fidelity=columns(agreement=0.1))
    assert passed.summary.startswith("PASS: sex can be guessed at AUC 0.600 at most")
    assert all(text in passed.summary for text in ("52% of the people have made-up rows", "proven", "reached 0.580"))


@pytest.mark.parametrize(("lost", "expected"), [(0.1, "PASS"), (None, "PASS"), (0.9, "INCONCLUSIVE")])
def test_a_release_with_stand_ins_is_judged_by_its_findings(lost, expected):
    assert audit(leak(bounds=[bound()]), stand_ins=0.9, fidelity=columns(0.05, lost)).verdict == expected
    assert audit(leak(), fidelity=columns(0.05, lost)).verdict == "INCONCLUSIVE"


def test_a_bound_over_the_limit_names_the_kept_column():
    held = audit(leak(bounds=[bound(0.64, 0.64)]), stand_ins=1, fidelity=columns(), roles={"keep": ["job"]})
    assert (held.verdict, "cannot hide the kept 'job'" in held.summary) == ("INCONCLUSIVE", True)
    assert held.next_steps[1].startswith("Fit again without --keep for 'job'")


def test_advice_names_one_number_of_rows_and_none_to_a_columns_fit():
    projection = Projection(auc=0.55, upper=0.62, columns=["a"], growth=3)
    leaks = leak(attack(0.58, 0.03), rows_to_settle=2500, table_rows_to_settle=5000), leak(projection=projection)
    told = audit(*leaks)
    assert set(re.findall(r"[\d,]{4,}(?= (?:audit )?rows)", " ".join([told.summary, *told.next_steps]))) == {"9,000"}
    steps = audit(*leaks, fidelity=columns()).next_steps
    assert len(steps) == 3 and not re.search("rows|--margin", " ".join(steps))


def coarse(distinct_rows):
    return Certificate(balanced_accuracy=None, chance=0.5, distinct_rows=distinct_rows, explanation="")


@pytest.mark.parametrize(
    ("leaks", "fields", "expected"),
    [
        ([leak()], {}, False),
        ([leak()], {"rules": 2}, True),
        ([leak(), leak()], {"rules": RULES}, False),
        ([leak(), leak()], {}, True),
        ([leak(exposure=exposed(1.8, None))], {}, False),
        ([leak(exposure=exposed(6, None))], {}, True),
        ([leak(certificate=coarse(16))], {"roles": {"group": ["who"]}}, False),
        ([leak(certificate=coarse(900))], {"roles": {"group": ["who"]}}, True),
        ([leak()], {"roles": {"quasi": ["age"]}}, True),
        ([leak()], {"is_fitted": False}, True),
    ],
)
def test_an_earlier_pass_needs_renewal_only_where_a_gap_of_its_rules_could_touch_it(leaks, fields, expected):
    assert verdict.needs_renewal(audit(*leaks, **{"rules": 3} | fields)) == expected


def test_a_stored_score_of_rules_3_still_stands():
    assert not verdict.needs_renewal(veilset.load(GOLDEN / "format3-table").audit)
