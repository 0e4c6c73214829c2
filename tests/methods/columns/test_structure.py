"""What an altered table must still look like. No search and no audit: one strong mechanism on each table."""

from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from tests.support.prepared import prepared
from tests.support.surveys import ROLES, altered, survey
from veilset.data.labels.roles import Roles

SURVEY, SEX = survey(), Roles(sensitive=("sex",))


@pytest.fixture(scope="module", params=[0.08, 0.025], ids=["usual", "safest"])
def shared(request):
    return altered(SURVEY, room=request.param)[1]


def share_altered(released, original, name):
    return released[name].ne_missing(original[name]).mean()


def pairs(frame, *names):
    return set(frame.select(names).unique().rows())


def test_relations_hold_in_altered_rows(shared):
    assert min(share_altered(shared, SURVEY, name) for name in ("job", "role", "pay", "rate", "end", "children")) > 0.05
    assert pairs(shared, "job_code", "job") == pairs(SURVEY, "job_code", "job")
    assert pairs(shared, "marital_status", "role") == pairs(SURVEY, "marital_status", "role")
    assert np.allclose(shared["pay"], shared["wage"] + shared["bonus"], atol=1e-6)
    assert np.allclose(shared["rate"], shared["wage"] / shared["hours"], rtol=0, atol=0.00501)
    assert (shared["start"] < shared["end"]).all()
    assert (shared["children"] < shared["household"]).all()


def test_numbers_keep_their_range_and_rounding(shared):
    for name in ("age", "wage", "bonus", "pay", "hours", "rate", "start", "end", "visits"):
        assert SURVEY[name].min() <= shared[name].min() <= shared[name].max() <= SURVEY[name].max()
    assert (shared["bonus"] % 50 == 0).all()
    assert all(value == round(value, 2) for value in shared["wage"])
    assert shared["visits"].null_count() == pytest.approx(SURVEY["visits"].null_count(), rel=0.25)


def test_the_weakest_release_alters_nothing():
    assert altered(SURVEY, room=None)[1].equals(SURVEY.drop("sex"))


def small(rows=2500, seed=0):
    rng = np.random.default_rng(seed)
    male = rng.random(rows) < 0.5
    return rng, male, pl.DataFrame({"sex": np.where(male, "m", "f")})


def test_altered_amounts_cannot_be_told_by_their_digits():
    rng, male, frame = small(6000)
    amounts = np.exp(rng.normal(8 + male, 0.5))
    frame = frame.with_columns(amount=np.where(rng.random(6000) < 0.6, amounts.round(-2), amounts.round(2)))
    _, released = altered(frame, SEX)
    changed, values = released["amount"] != frame["amount"], released["amount"].to_numpy()
    assert 0.1 < changed.mean() < 0.9  # both kinds of cell are there to be told apart
    digits = np.column_stack([values % 1000, values % 100, values % 10, values % 1, np.rint(values * 100) % 10])
    model = HistGradientBoostingClassifier(max_iter=30, max_depth=3).fit(digits[::2], changed[::2])
    assert roc_auc_score(changed[1::2], model.predict_proba(digits[1::2])[:, 1]) < 0.55


def test_logarithms_and_indicators_follow_their_columns():
    rng, male, frame = small()
    debt, kind = np.exp(rng.normal(6 + male)).round(2) * (rng.random(2500) < 0.8), rng.binomial(2, 0.3 + 0.4 * male)
    frame = frame.with_columns(debt=debt, log_debt=np.log1p(debt), **{f"is_{i}": (kind == i) * 1 for i in range(3)})
    _, released = altered(frame, SEX)
    assert min(share_altered(released, frame, name) for name in ("log_debt", "is_0", "is_2")) > 0.05
    assert np.allclose(released["log_debt"], np.log1p(released["debt"]))
    assert (released["is_0"] + released["is_1"] + released["is_2"] == 1).all()


def test_exact_values_that_leak_are_drawn_anew_and_others_stay():
    rng, male, frame = small()
    frame = frame.with_columns(code=2 * rng.integers(5000, size=2500) + male, size=rng.integers(10_000, size=2500))
    _, released = altered(frame, SEX)
    assert abs(np.mean(released["code"].to_numpy() % 2 == male) - 0.5) < 0.04
    assert np.corrcoef(released["code"], frame["code"])[0, 1] > 0.95
    assert released["size"].equals(frame["size"])


def test_every_type_comes_back_as_itself():
    rng, male, frame = small()

    def counts():
        return rng.poisson(20 + 6 * male).tolist()

    stamps = [datetime(2021, 3, 1) + timedelta(hours=7 * count) for count in counts()]
    frame = frame.with_columns(
        pl.Series("bytes", counts(), pl.UInt8),
        pl.Series("single", [count / 10 for count in counts()], pl.Float32),
        pl.Series("money", [Decimal(count) / 4 for count in counts()], pl.Decimal(9, 2)),
        pl.Series("stamp", stamps).dt.replace_time_zone("Asia/Tokyo").dt.cast_time_unit("ms"),
        pl.Series("wait", [timedelta(minutes=count) for count in counts()]),
        pl.Series("class", [f"class {count // 8}" for count in counts()], pl.Categorical),
        pl.Series("flag", [count > 23 for count in counts()]),
    )
    _, released = altered(frame, SEX, room=0.04)
    assert released.schema == frame.drop("sex").schema
    for column in released:
        assert share_altered(released, frame, column.name) > 0.02
        assert column.is_in(frame[column.name].implode()).mean() > 0.95


def test_text_keeps_its_spelling_and_codes_their_zeros():
    rng, male, frame = small()
    days = pl.Series(rng.normal(18_000 + 200 * male, 200).astype(int)).cast(pl.Date)
    frame = frame.with_columns(
        day=days.dt.to_string("%d/%m/%Y"),
        postcode=pl.Series([f"0{1000 + 7 * one}" for one in rng.binomial(9, 0.3 + 0.3 * male)]),
        agrees=np.where(rng.random(2500) < 0.3 + 0.4 * male, "Y", "N"),
        answer=np.where(rng.random(2500) < 0.1 + 0.4 * male, "N/A", rng.choice(["Yes, often", "Never"], 2500)),
    )
    _, released = altered(frame, SEX, room=0.05)
    assert all(share_altered(released, frame, name) > 0.02 for name in released.columns)
    assert released["day"].str.to_date("%d/%m/%Y").is_between(days.min(), days.max()).all()
    assert all(set(released[name]) <= {*frame[name], "(other)"} for name in ("postcode", "agrees", "answer"))


@pytest.mark.parametrize("role", ["group", "id"])
def test_what_is_constant_within_a_person_stays_so(role):
    rng, male, people = small(900)
    people = people.with_columns(
        person=rng.permutation(900) * 7,
        height=rng.normal(165 + 12 * male, 7).round(),
        trade=rng.binomial(3, 0.3 + 0.4 * male),
    )
    frame = pl.concat([people] * 3).with_columns(spent=rng.normal(50 + 10 * np.tile(male, 3), 10).round(2))
    _, released = altered(frame, replace(SEX, **{role: ("person",)}))
    assert ("person" in released.columns) == (role == "id")
    assert min(share_altered(released, frame, name) for name in ("height", "trade", "spent")) > 0.03
    assert released.with_columns(frame["person"]).n_unique(["person", "height", "trade"]) == 900
    assert released.with_columns(frame["person"]).n_unique(["person", "spent"]) > 2650


def test_rows_without_an_id_are_the_same_in_any_place_and_the_fit_is_repeatable():
    frame = SURVEY.select("job", "role", "wage", "sex").unique("wage", maintain_order=True)
    release, backwards = altered(frame, SEX, effort=0.05)[0], frame.reverse().head(500)
    released = release.transform(prepared(frame, SEX).read_as(release.inputs))
    assert share_altered(released, frame, "role") > 0.05
    assert release.transform(prepared(backwards, SEX).read_as(release.inputs)).equals(released.reverse().head(500))
    assert altered(frame, SEX, effort=0.05)[0].files() == release.files()


def test_two_attributes_are_hidden_at_once():
    rng, male, frame = small(5000)
    old = rng.integers(3, size=5000)
    frame = frame.with_columns(age=old, one=rng.binomial(5, 0.3 + 0.3 * male), other=rng.binomial(5, 0.2 + 0.2 * old))
    _, released = altered(frame, Roles(sensitive=("sex", "age")), room=0.06)
    for groups, name in ((male, "one"), (old == 2, "other")):
        assert roc_auc_score(groups, frame[name]) > 0.75
        assert roc_auc_score(groups, released[name]) < 0.58


def test_a_named_target_is_damaged_less():
    frame = survey(8000).select("job", "role", "wage", "hours", "bonus", "sex")
    frame = frame.with_columns(long=pl.col("hours") + np.random.default_rng(0).normal(0, 2, 8000) > 40)
    plain = altered(frame, replace(SEX, ignore=("long",)))[1]
    aimed = altered(frame, replace(SEX, target=("long",)))[1]
    assert roc_auc_score(frame["long"], aimed["hours"]) > roc_auc_score(frame["long"], plain["hours"]) + 0.02


def test_the_release_stores_no_rare_value():
    frame = SURVEY.with_columns(
        job=SURVEY["job"].scatter(range(6), "astronaut"), wage=SURVEY["wage"].scatter(9, 98765.43)
    )
    stored = altered(frame, ROLES, effort=0.02)[0].files()["columns.json"].decode()
    assert "mechanic" in stored
    assert "astronaut" not in stored
    assert "98765" not in stored
