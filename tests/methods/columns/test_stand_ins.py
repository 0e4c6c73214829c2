"""Stand-ins and calibration, on one briefly trained release."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.support.prepared import prepared
from tests.support.surveys import ROLES, survey
from veilset.data.labels.roles import Roles
from veilset.data.unlabelled import with_unlabelled_audit_rows
from veilset.methods.columns.calibration.calibrator import Calibrator
from veilset.methods.columns.fidelity.measure import fidelity_of
from veilset.methods.columns.learn.learner import Releases, strength_at
from veilset.methods.columns.release.columns import Columns
from veilset.store.run_folder import Stored

FORMULA = "smokes ~ hours * age + job"


@pytest.fixture(scope="module")
def data():
    return prepared(survey(3000), ROLES)


@pytest.fixture(scope="module")
def release(data):
    return Releases(with_unlabelled_audit_rows(data), 0.1, seed=0).at(strength_at(0.08))


@pytest.fixture(scope="module")
def rows(data, release):
    return data.read_as(release.inputs)


@pytest.fixture(scope="module")
def calibrated(data, release, rows):
    """Without stand-ins, and with 40% of them."""
    calibrator = Calibrator(release, rows, data, [FORMULA])
    without = calibrator.fitted_rows(release)
    return without, calibrator.stand_ins(without, 0.4)


def findings(release, rows, data):
    return fidelity_of(release.transform(rows)[release.columns], data, [FORMULA]).analyses


def test_the_learner_gets_the_cells_of_the_audit_rows_and_none_of_their_labels(data):
    seen, audited = with_unlabelled_audit_rows(data), len(data.split.audit)
    assert seen.frame.height == data.frame.height and not len(seen.split.audit)
    assert not seen.sensitive[0].known[-audited:].any() and seen.sensitive[0].known[:-audited].all()
    assert seen.frame["sex"].null_count() == seen.label_columns.typed["sex"].null_count() == audited


def test_a_stand_in_reads_nothing_of_its_person_but_the_kept_cells(data, release, rows):
    strangers = data.frame.reverse().with_columns(data.frame["id", "region"])
    everybody = release.with_stand_ins(1)
    assert everybody.transform(replace(data, frame=strangers).read_as(release.inputs)).equals(everybody.transform(rows))
    assert everybody.transform(rows)["id", "region", "wave"].equals(data.frame["id", "region", "wave"])


def test_a_stand_in_obeys_the_tables_rules(release, rows):
    made_up = release.with_stand_ins(1).transform(rows)
    assert (made_up["pay"] - made_up["wage"] - made_up["bonus"]).abs().max() < 0.011
    assert (made_up["end"] > made_up["start"]).all()
    assert made_up["job", "job_code"].n_unique() == 5
    assert made_up.filter(marital_status="Never married")["role"].is_in(["Husband", "Wife"]).sum() == 0


def test_those_who_keep_their_rows_keep_the_audited_cells(calibrated, rows):
    audited, final = (release.transform(rows) for release in calibrated)
    is_replaced = calibrated[1].tickets(rows) < 0.4
    assert is_replaced.mean() == pytest.approx(0.4, abs=0.03)
    assert final.filter(~is_replaced).equals(audited.filter(~is_replaced))
    assert (final["wage"] == audited["wage"]).filter(is_replaced).mean() < 0.01


def test_a_saved_release_gives_each_row_the_same_cells_in_any_batch(calibrated, rows):
    final = calibrated[1]
    loaded, some = Columns.load(Stored("columns", final.files())), np.arange(2999, 0, -7)
    assert loaded.transform(rows.rows(some)).equals(final.transform(rows)[some])


def test_calibration_brings_the_findings_close_to_the_real_ones(data, release, calibrated, rows):
    drawn, chosen, with_stand_ins = (findings(each, rows, data) for each in (release, *calibrated))
    assert drawn.overlap < 0.85 < min(chosen.overlap, with_stand_ins.overlap)
    for term in chosen.named[0].terms + with_stand_ins.named[0].terms:
        assert abs(term.after.value - term.before.value) < 0.1 * np.ptp(term.before.interval)


def test_rows_outside_the_sample_are_calibrated_in_batches(data, calibrated, rows):
    whole = prepared(pl.concat([survey(3000), survey(6000, seed=1).with_columns(pl.col("id") + 10**6)]), ROLES)
    sampled, every = calibrated[0], whole.read_as(calibrated[0].inputs)
    calibrator = Calibrator(sampled, rows, data, [])
    complete = calibrator.other_rows(sampled, map(every.rows, np.array_split(np.arange(9000), 3)))
    assert complete.transform(rows).equals(sampled.transform(rows))
    assert findings(complete, every, whole).overlap > findings(sampled, every, whole).overlap + 0.1


def test_all_rows_of_a_person_are_replaced_together_and_agree():
    rng, people = np.random.default_rng(0), 600
    constant = {
        "sex": rng.choice(["f", "m"], people),
        "born": rng.integers(1940, 2000, people),
        "who": np.arange(people),
    }
    panel = pl.DataFrame({name: cells.repeat(3) for name, cells in constant.items()})
    panel = panel.with_columns(year=np.tile([2020, 2021, 2022], people), spent=rng.gamma(2, 500, 3 * people).round(2))
    data = prepared(panel, Roles(sensitive=("sex",), id=("who",)))
    released = Releases(with_unlabelled_audit_rows(data), 0.1, seed=0).at(None).with_stand_ins(0.5).transform(data)
    by_person = released.group_by("who").agg(pl.col("born", "year").n_unique())
    assert by_person["born"].max() == 1 and by_person["year"].min() == 3
    kept = (released["spent"] == panel["spent"]).to_numpy().reshape(people, 3).sum(axis=1)
    assert set(kept) == {0, 3}


def test_stand_ins_keep_the_correlations_of_many_skewed_amounts():
    rng, people = np.random.default_rng(0), 2000
    traits = rng.normal(size=(people, 15)) @ rng.normal(size=(15, 40)) * rng.lognormal(0, 0.5, (people, 1))
    amounts = pl.DataFrame(np.logaddexp(0, traits + rng.normal(0, 0.7, traits.shape)).round(3))
    data = prepared(amounts.with_columns(sex=rng.choice(["f", "m"], people)), Roles(sensitive=("sex",)))
    release = Releases(with_unlabelled_audit_rows(data), 0.1, seed=0).at(None).with_stand_ins(1)
    errors = (release.transform(data)[amounts.columns].corr() - amounts.corr()).to_numpy()
    assert np.sqrt(np.square(errors).mean()) < 0.07  # without the raking, it is 0.10


def test_stand_ins_keep_the_tail_of_a_count_that_is_often_zero():
    rng, people = np.random.default_rng(0), 4000
    visits = rng.negative_binomial(0.4, 0.08, people)
    table = pl.DataFrame({"sex": rng.choice(["f", "m"], people), "age": rng.integers(18, 30, people), "visits": visits})
    data = prepared(table, Roles(sensitive=("sex",)))
    made_up = Releases(with_unlabelled_audit_rows(data), 0.1, seed=0).at(None).with_stand_ins(1).transform(data)
    assert (made_up["visits"] > 20).mean() == pytest.approx((visits > 20).mean(), rel=0.2)
