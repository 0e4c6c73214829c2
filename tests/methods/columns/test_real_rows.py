"""Every released row must be one that could be real. Each table has one kind of structure, which gives `sex` away."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.prepared import prepared
from tests.support.surveys import altered
from veilset.api.preflight import beyond_mending
from veilset.data.labels.roles import Roles
from veilset.methods.columns.release import mechanism
from veilset.settings import Settings

SEX, PEOPLE, ROWS = Roles(sensitive=("sex",)), Roles(sensitive=("sex",), id=("person",)), 4000


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def male(rng):
    return rng.random(ROWS) < 0.5


def shared(male, roles=SEX, **columns):
    """The table and its release, in which a fair share of the rows must have changed."""
    frame = pl.DataFrame({"sex": np.where(male, "m", "f"), **columns})
    released = altered(frame, roles, room=0.06, effort=0.1)[1]
    assert np.any([column.ne_missing(frame[column.name]) for column in released], axis=0).mean() > 0.1
    return frame, released


def visits(rng, male):
    days = np.busday_offset("2023-01-02", rng.normal(180 + 110 * male, 70).clip(0, 500).astype(int))
    return pl.Series(days.astype("M8[ms]") + rng.integers(8 * 60, 16 * 60, ROWS).astype("m8[m]"))


def test_a_visit_stays_in_office_hours_and_gets_the_offset_of_its_season(rng, male):
    spelling = "%Y-%m-%dT%H:%M:%S%:z"
    frame, released = shared(male, at=visits(rng, male).dt.replace_time_zone("Europe/Oslo").dt.to_string(spelling))
    old, new = (one["at"].str.to_datetime(spelling).dt.convert_time_zone("Europe/Oslo") for one in (frame, released))
    assert (new.dt.to_string(spelling) == released["at"]).mean() > 0.98
    assert released["at"].str.slice(11, 2).cast(int).is_between(8, 15).all()
    assert new.dt.weekday().max() == 5
    assert (new.dt.time() == old.dt.time()).mean() > 0.8


def test_a_time_stamp_with_a_zone_keeps_its_local_hours(rng, male):
    frame, released = shared(male, at=visits(rng, male).dt.replace_time_zone("America/Chicago"))
    assert released.schema == frame.drop("sex").schema
    assert released["at"].dt.hour().is_between(8, 15).all()


def test_digits_that_are_dates_stay_dates(rng, male):
    frame, released = shared(male, day=visits(rng, male).dt.to_string("%Y%m%d").cast(pl.Int32))
    assert released.schema == frame.drop("sex").schema
    assert released["day"].cast(pl.String).str.to_datetime("%Y%m%d").min() >= datetime(2023, 1, 2)


def test_prices_keep_their_endings(rng, male):
    price = (rng.lognormal(5 + male, 0.5).round() + rng.choice([0.95, 0.5], ROWS)).round(2)
    assert set((shared(male, price=price)[1]["price"] * 100).round() % 100) == {50, 95}


def test_a_point_and_a_town_follow_their_postcode(rng, male):
    codes, centres = np.sort(rng.choice(90_000, 40, replace=False)) + 10_000, rng.uniform(40, 60, 20)
    place = (np.outer(male - 0.5, rng.normal(size=40)) + rng.gumbel(size=(ROWS, 40))).argmax(axis=1)
    north = (centres[place // 2] + rng.normal(0, 0.02, ROWS)).round(4)
    frame, released = shared(male, postcode=codes[place], town=[f"town {one // 2}" for one in place], north=north)
    assert set(released["postcode", "town"].rows()) <= set(frame["postcode", "town"].rows())
    assert np.abs(released["north"] - centres[released["town"].str.slice(5).cast(int)]).max() < 0.2


def test_a_question_behind_two_gates_stays_behind_them(rng, male):
    owns, lets = rng.random((2, ROWS)) < 0.4 + 0.3 * male
    rent = np.where(owns & lets, rng.gamma(4, 100 + 80 * male).round(), np.nan)
    released = shared(male, owns=owns, lets=lets, rent=rent)[1]
    assert (released["rent"].is_not_null() == (released["owns"] & released["lets"])).all()


def test_a_threshold_and_an_order_hold_despite_a_typing_error(rng, male):
    age = (rng.beta(1 + male, 1.5, ROWS) * 90).astype(int)
    asked, offers = age >= 17, rng.poisson(2 + 2 * male)
    taken = rng.binomial(offers, 0.6) + 8 * (np.arange(ROWS) == asked.argmax())
    pay = np.where(asked, rng.lognormal(7 + 0.6 * male, 0.5).round(-1) * (rng.random(ROWS) < 0.7), 99_999)
    released = shared(male, age=age, pay=pay, offers=offers, taken=taken)[1]
    assert ((released["age"] < 17) == (released["pay"] == 99_999)).all()
    assert not released["pay"].is_between(2 * pay[asked].max(), 99_998).any()
    assert (released["taken"] > released["offers"]).sum() <= 1


def test_rare_categories_are_pooled_and_no_common_one_grows(rng, male):
    common = np.array(["north", "south", "east", "west"])[rng.binomial(3, 0.3 + 0.4 * male)]
    rare = np.char.add("hamlet ", (rng.integers(300, size=ROWS) + 300 * male).astype(str))
    frame, released = shared(male, place=np.where(rng.random(ROWS) < 0.4, rare, common))
    assert set(released["place"]) == {*common, "(other)"}
    assert (released["place"] == "north").sum() == pytest.approx((frame["place"] == "north").sum(), rel=0.25)


def test_a_declared_scale_gets_a_level_for_its_rare_answers(rng, male):
    answers = pl.Series(rng.choice(["low", "high"], ROWS)).scatter(0, "extreme")
    frame = pl.DataFrame({"sex": male, "pain": answers.cast(pl.Enum(["low", "high", "extreme"]))})
    assert altered(frame, SEX, room=None)[1]["pain"].to_list() == ["(other)", *answers[1:]]


def test_what_the_fit_never_saw_leaves_only_in_a_kept_column(rng, male):
    columns = {"ward": rng.choice(["a", "b"], ROWS), "site": "x", "hours": rng.integers(10, 50, ROWS)}
    frame = pl.DataFrame({"sex": np.where(male, "m", "f"), **columns, "kept": columns["ward"]})
    roles = replace(SEX, keep=("kept",))
    release = altered(frame, roles, room=None)[0]
    new = frame.with_columns(
        *(frame[name].scatter(0, "maternity") for name in ("ward", "site", "kept")), frame["hours"].scatter(0, 400)
    )
    rows = prepared(new, roles).read_as(release.inputs)
    assert release.transform(rows).row(0) == ("(other)", "(other)", 49, "maternity")
    assert release.transform(rows)[1:].equals(frame.drop("sex")[1:])
    assert release.strays(rows) == {"ward": 1, "site": 1, "hours": 1}
    assert release.transform(replace(rows, as_is=("hours",)))["hours"][0] == 400


def test_people_of_a_panel_grow_older_and_keep_their_waves(rng, male):
    male, wave = male[:1500].repeat(3), np.tile([0, 2, 4], 1500)
    age = rng.normal(50, 10, 1500).astype(int).repeat(3) - 10 * male + wave
    frame, released = shared(male, PEOPLE, person=np.arange(1500).repeat(3), year=2018 + wave, age=age)
    assert released["year"].equals(frame["year"])
    assert released.select("person", pl.col("age") - pl.col("year")).n_unique() == 1500


def test_a_household_total_is_summed_anew_wherever_its_rows_stand(rng, male, monkeypatch):
    monkeypatch.setattr(mechanism, "ROWS_AT_ONCE", 501)
    home = rng.integers(1500, size=ROWS)
    income = rng.lognormal(9 + 0.5 * male[home], 0.5).round(-1)
    released = shared(male[home], PEOPLE, person=home, income=income, total=np.bincount(home, income)[home])[1]
    assert released.select((pl.col("total") == pl.col("income").sum().over("person")).all()).item()


def test_the_owner_is_told_where_the_number_of_rows_gives_the_attribute_away(rng, male):
    person = np.arange(600).repeat(1 + 2 * male[:600])
    frame = pl.DataFrame({"sex": male[person], "person": person, "hours": rng.poisson(30, len(person))})
    (notice,) = beyond_mending(prepared(frame, PEOPLE), Settings())
    assert "number of a person's rows gives 'sex' away" in notice


def test_a_weight_that_tells_is_altered_with_its_weighted_means_unless_it_is_kept(rng, male):
    rural = rng.random(ROWS) < 0.4
    columns = {"rural": rural, "weight": (rng.gamma(8, 10, ROWS) * (1 + male) * (1 + 2 * rural)).round(1)}
    frame, released = shared(male, roles := replace(SEX, weight=("weight",)), **columns)
    assert roc_auc_score(male, frame["weight"]) > 0.7 > 0.6 > roc_auc_score(male, released["weight"])
    before, after = (np.average(one["rural"], weights=one["weight"]) for one in (frame, released))
    assert after == pytest.approx(before, abs=0.02)
    assert altered(frame, replace(roles, keep=("weight",)), effort=0.02)[1]["weight"].equals(frame["weight"])
