"""A columns fit ends with a file to send, at the default limit."""

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import veilset
from tests.support.prepared import prepared
from veilset import limits
from veilset.api import preflight
from veilset.audit import stand_ins
from veilset.data.labels.roles import Roles
from veilset.settings import Settings


def pupils(rows, seed=0):
    rng = np.random.default_rng(seed)
    girl, ability = rng.random(rows) < 0.5, rng.normal(size=rows)
    return pl.DataFrame(
        {
            "id": rng.permutation(rows) + 10**6 * seed,
            "sex": np.where(girl, "f", "m"),
            "reading": (50 + 8 * ability + 9 * girl + rng.normal(0, 5, rows)).round(),
            "maths": (50 + 8 * ability + rng.normal(0, 5, rows)).round(),
            "club": np.where(rng.random(rows) < 0.25 + 0.5 * girl, "choir", "football"),
            "school": rng.choice(["north", "south"], rows),
        }
    )


def attack(released, sex):
    x, half = released.drop("id").select(pl.all().rank("dense")).to_numpy(), released.height // 2
    model = HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=8).fit(x[:half], sex[:half])
    return roc_auc_score(sex[half:], model.predict_proba(x[half:])[:, 1])


@pytest.fixture(scope="module")
def small():
    return veilset.fit(pupils(400), sensitive="sex", id="id", effort="quick")


def test_a_small_table_passes_by_its_raw_bound_and_holds_against_fifty_times_the_rows(small):
    (bound,) = small.audit.sensitive["sex"].bounds
    assert small.verdict == "PASS" and bound.is_of_raw_table and bound.auc <= 0.6
    assert 0.5 < small.audit.stand_ins < 0.95
    others = pupils(20_000, seed=1)
    raw = attack(others.drop("sex"), others["sex"])
    assert 0.8 < raw <= bound.without_stand_ins
    assert attack(veilset.apply(small, others.drop("sex"), on_drift="warn"), others["sex"]) < 0.6


def test_its_file_gives_the_real_findings(small):
    table = pupils(400)
    released = veilset.apply(small, table)
    assert (released["reading"] == table["reading"]).mean() == pytest.approx(1 - small.audit.stand_ins, abs=0.08)
    for figure in (pl.corr("reading", "maths"), pl.corr("reading", pl.col("club") == "choir")):
        assert released.select(figure).item() == pytest.approx(table.select(figure).item(), abs=0.02)


def test_an_extension_replaces_the_same_people_and_rests_on_the_sent_bound(small):
    table = pupils(400).with_columns(height=150 + 4 * (pl.col("sex") == "m") + pl.col("id") * 7919 % 13)
    wider = veilset.fit(table, extend=small, effort="quick")
    sent, released = veilset.apply(small, table), veilset.apply(wider, table)
    assert wider.verdict == "PASS" and released.drop("height").equals(sent)
    was_replaced = sent["reading"] != table["reading"]
    assert (released["height"] == table["height"]).filter(was_replaced).mean() < 0.2
    assert wider.audit.stand_ins >= small.audit.stand_ins


def test_rows_past_the_sample_are_calibrated_too(monkeypatch, few_attackers, tmp_path):
    monkeypatch.setattr(limits, "SAMPLE_ROWS", 500)
    table, file = pupils(6000, seed=2).drop("id"), tmp_path / "pupils.csv"
    table.write_csv(file)
    released = veilset.apply(veilset.fit(file, sensitive="sex", effort="quick"), file, on_drift="warn")
    assert (released["reading"] != table["reading"]).mean() > 0.5
    for figure in (pl.col("maths").mean() / 10, pl.corr("reading", "maths")):  # the sample's own errors are about 0.04
        assert released.select(figure).item() == pytest.approx(table.select(figure).item(), abs=0.005)


def test_a_kept_column_that_tells_is_named_before_training_and_no_stand_in_hides_it(heard, few_attackers):
    heard.track = lambda items, stage, total=None: (heard.tell(f"[{stage}]"), iter(items))[1]
    run = veilset.fit(pupils(600), sensitive="sex", id="id", keep="club", effort="quick", progress=heard)
    assert heard.text.index("'club', gives 'sex' away") < heard.text.index("[Training]")
    assert run.verdict == "FAIL" and not run.audit.stand_ins


def test_a_harmless_kept_column_stays_in_made_up_rows(few_attackers):
    table = pupils(1300, seed=3)
    run = veilset.fit(table, sensitive="sex", id="id", keep="school", effort="quick")
    assert run.verdict == "PASS" and 0.5 < run.audit.sensitive["sex"].bounds[0].shared < 0.6
    assert veilset.apply(run, table)["school"].equals(table["school"])


def test_the_number_of_a_persons_rows_is_named_before_training():
    people = pupils(600)
    panel = people[np.arange(600).repeat(1 + 2 * (people["sex"] == "f").to_numpy())]
    data = prepared(panel, Roles(sensitive=("sex",), id=("id",)))
    (said,) = preflight.beyond_mending(data, Settings())
    assert "number of a person's rows gives 'sex' away" in said


def test_poor_stand_ins_are_told_apart_and_good_ones_are_not():
    table = pupils(2000).drop("id")
    data, real = prepared(table, Roles(sensitive=("sex",))), table.drop("sex")
    alike, unrelated = pupils(2000, seed=1)[real.columns], real.with_columns(pl.col("maths").shuffle(0))
    assert stand_ins.telling_apart(real, alike, data, 0) < 0.56
    assert stand_ins.telling_apart(real, unrelated, data, 0) > 0.65


def test_a_table_of_kept_columns_alone_is_audited_as_it_is(few_attackers):
    run = veilset.fit(pupils(400)["sex", "club"], sensitive="sex", keep="club", effort="quick")
    assert run.verdict == "FAIL" and not run.audit.stand_ins


def test_compare_shows_a_small_table_with_its_stand_ins(few_attackers):
    frontier = veilset.compare(pupils(1000).drop("id"), sensitive="sex", limits=[0.6, 0.8], effort="quick")
    strict, loose = frontier.releases
    assert strict.attack_auc < 0.7 < frontier.alternatives[0].attack_auc
    assert strict.cells_kept < loose.cells_kept
