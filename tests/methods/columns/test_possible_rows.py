"""Rules that the mechanism keeps whatever its channel does, in altered rows and in rows made up from blanks."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.linalg import hadamard

from tests.support.mechanisms import WAYS, releases, structure_of, untrained
from tests.support.prepared import prepared
from tests.support.surveys import ROLES, survey
from veilset.data.labels.roles import Roles
from veilset.methods.columns.learn.layouts import step_for
from veilset.methods.columns.release import mechanism
from veilset.methods.columns.release.layout import Layout

SEX, PEOPLE, ROWS = Roles(sensitive=("sex",)), Roles(sensitive=("sex",), id=("person",)), 2400


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def male(rng):
    return rng.random(ROWS) < 0.5


def table(male, **columns):
    return pl.DataFrame({"sex": male, **columns}, nan_to_null=True)


def released(frame, roles=SEX, ways=WAYS):
    """Each way's rows, a fair share of which must have changed."""
    all_rows = releases(frame, roles, ways)[1]
    for rows in all_rows:
        assert np.any([column.ne_missing(frame[column.name]) for column in rows], axis=0).mean() > 0.1
    return all_rows


def test_a_made_up_row_is_whole_and_owes_nothing_to_the_row_that_it_replaces():
    frame = survey(ROWS).with_columns(zone=pl.col("region") == "north", flag=pl.col("visits").is_null())
    data = prepared(frame, ROLES)
    release = untrained(data, structure_of(data), "made up")
    rows = release.transform(data)
    free = [name for name in release.columns if name != "region"]
    others = prepared(frame.with_columns(pl.col(free).reverse()), ROLES)
    only_by_id = replace(release, schema=release.schema.model_copy(update={"ids_repeat": False}))
    assert only_by_id.transform(others).equals(only_by_id.transform(data))
    assert [column.name for column in rows if column.has_nulls()] == ["smokes", "visits"]
    assert set(rows["job_code", "job"].rows()) == set(frame["job_code", "job"].rows())
    assert np.allclose(rows["pay"], rows["wage"] + rows["bonus"])
    assert (rows["start"] < rows["end"]).all()
    assert rows["region", "zone", "wave"].equals(frame["region", "zone", "wave"])
    assert rows["flag"].equals(rows["visits"].is_null())


@pytest.mark.parametrize(("count", "weight"), [(4, ("w",)), (32, ())], ids=["named", "not named"])
def test_replicate_weights_keep_their_patterns_and_hide_the_true_weight(rng, male, count, weight):
    zone, half, w = rng.integers(1, count, ROWS), rng.choice([-1, 1], ROWS), rng.lognormal(5 - male / 2, 0.4).round()
    patterns = 1 + 0.7 * half[:, None] * hadamard(count)[zone]
    frame = table(male, w=w, **{f"r{i}": (w * patterns[:, i]).round(1) for i in range(count)})
    structure, all_rows = releases(frame, replace(SEX, weight=weight))
    assert len(structure.independent) == 2
    for rows in all_rows:
        factors = rows.drop("w").to_numpy() / rows["w"].to_numpy()[:, None]
        assert set(map(tuple, factors.round(6))) == set(map(tuple, patterns.round(6)))
        assert (rows["w"] != frame["w"]).mean() > 0.3


def test_replicate_weights_that_were_adjusted_for_the_attribute_lose_that_trace(rng, male):
    zone, w = rng.integers(1, 8, ROWS), rng.lognormal(5, 0.4, ROWS).round(2)
    factors = (1 + 0.5 * hadamard(8)[zone]) * (1 + 0.03 * np.outer(male, rng.normal(size=8)))
    frame = table(male, w=w, **{f"r{i}": (w * factors[:, i]).round(2) for i in range(8)})
    (rows,) = released(frame, replace(SEX, weight=("w",)), WAYS[:1])
    before, after = ((cells["r0"] / cells["w"]).to_numpy() for cells in (frame, rows))
    assert abs(np.corrcoef(male, before)[0, 1]) > 0.99 > 0.06 > abs(np.corrcoef(male, after)[0, 1])
    assert after.std() == pytest.approx(before.std(), rel=0.2)


def test_the_indicators_of_one_answer_move_as_one(rng, male):
    answer = rng.binomial(5, 0.35 + 0.3 * male)
    frame = table(male, **{f"votes_{party}": answer == i for i, party in enumerate("abcdef")})
    assert all((rows.sum_horizontal() == 1).all() for rows in released(frame))


@pytest.mark.parametrize("keep", [(), ("stratum",)], ids=["free", "stratum kept"])
def test_small_clusters_keep_their_names_their_stratum_and_the_spread_of_their_means(rng, male, keep):
    unit = rng.integers(120, size=ROWS)
    trust = (rng.normal(0, 1.5, 120)[unit] + rng.normal(0, 1, ROWS)).round()
    frame = table(male, stratum=unit // 10, school=[f"school {number}" for number in unit], trust=trust)
    roles = replace(SEX, stratum=("stratum",), cluster=("school",), keep=keep)
    for rows in releases(frame, roles, WAYS[:2] if keep else WAYS)[1]:
        assert set(rows["stratum", "school"].rows()) <= set(frame["stratum", "school"].rows())
    if not keep:
        before, after = (cells.group_by("school").agg(pl.mean("trust"))["trust"].std() for cells in (frame, rows))
        assert after == pytest.approx(before, rel=0.1)


SCORINGS = {
    "mean of four or more": lambda items: np.where((~np.isnan(items)).sum(1) >= 4, np.nanmean(items, 1), np.nan),
    "prorated sum, one reversed": lambda items: 6 * np.nanmean(np.column_stack([6 - items[:, 0], items[:, 1:]]), 1),
    "sum of the answered": lambda items: np.nansum(items, 1),
    "highest answer": lambda items: np.nanmax(items, 1),
    "number of high answers": lambda items: (items >= 4).sum(1),
    "whole mean": lambda items: np.floor(np.nanmean(items, 1) + 0.5),
}


def answers(rng, male):
    items = (2.6 + 0.8 * male[:, None] + rng.normal(0, 0.7, (ROWS, 1)) + rng.normal(0, 0.8, (ROWS, 6))).round()
    return np.where(rng.random(items.shape) < 0.07, np.nan, items.clip(1, 5))


@pytest.mark.parametrize("scoring", SCORINGS)
def test_a_scale_is_scored_anew_from_its_items(rng, male, scoring):
    items = answers(rng, male)
    frame = table(male, scale=SCORINGS[scoring](items).round(2), **{f"q{i}": items[:, i] for i in range(6)})
    for rows in released(frame):
        expected = SCORINGS[scoring](rows.drop("scale").to_numpy())
        assert np.isclose(rows["scale"].to_numpy(), expected, rtol=0, atol=0.0051, equal_nan=True).all()


def test_a_scale_follows_items_that_are_labelled(rng, male):
    items, labels = answers(rng, male), ["never", "seldom", "at times", "often", "always"]
    names = dict(enumerate(labels, start=1))
    frame = table(male, scale=np.nanmean(items, 1).round(2), **{f"q{i}": items[:, i] for i in range(6)})
    frame = frame.with_columns(pl.col(r"^q\d$").cast(int).replace_strict(names, return_dtype=pl.Enum(labels)))
    for rows in released(frame):
        expected = rows.select(pl.col(r"^q\d$").to_physical() + 1).mean_horizontal()
        assert (rows["scale"] - expected).abs().max() < 0.0051


def test_a_measurement_stays_on_its_instrument_and_in_single_precision(rng, male):
    height, weight = rng.normal(163 + 9 * male, 7).round(1), (rng.normal(150 + 20 * male, 27).round() * 0.4536).round(2)
    columns = {"bmi": weight / (height / 100) ** 2, "height": height, "weight": weight}
    for rows in released(table(male, **{name: cells.astype("f4").astype(float) for name, cells in columns.items()})):
        assert rows.cast(pl.Float32).cast(pl.Float64).equals(rows)
        assert ((rows["weight"] / 0.4536).round() * 0.4536 - rows["weight"]).abs().max() < 0.0051
        assert np.allclose(rows["bmi"], rows["weight"] / (rows["height"] / 100) ** 2, rtol=1e-6)


def test_large_amounts_in_single_precision_keep_their_cents(rng, male):
    frame = table(male, pay=rng.lognormal(10.5 + male / 2, 0.8).round(2).astype("f4"))
    for rows in released(frame):
        pay = rows["pay"].to_numpy()
        assert (pay.astype(float).round(2).astype("f4") == pay).all()


def test_numbers_keep_the_digits_with_which_they_were_written(rng, male):
    frame = table(male, index=[float(f"{value:.12g}") for value in rng.normal(male, 1)])
    assert all(value == float(f"{value:.12g}") for rows in released(frame) for value in rows["index"])


@pytest.mark.parametrize("unit", [1, 365.25], ids=["days", "years"])
def test_survivors_are_followed_to_the_last_day_and_nobody_beyond(rng, male, unit):
    entry, life = rng.integers(1460, size=ROWS), np.ceil(rng.exponential(900 + 1500 * male))
    time = (np.minimum(life, 2190 - entry) / unit).round(2)
    frame = table(male, entered=pl.Series(16_000 + entry).cast(pl.Date), time=time, died=life < 2190 - entry)
    for rows in released(frame, ways=WAYS[1:]):
        end = rows["entered"].to_physical() - 16_000 + rows["time"] * unit
        assert (end.filter(~rows["died"]) - 2190).abs().max() < 0.0051 * unit
        assert end.max() < 2190 + 0.0051 * unit
        assert rows["time"].min() >= 0


def test_an_amount_that_did_not_change_between_waves_does_not_once_it_is_altered(rng, male):
    first = rng.lognormal(10 + male / 2, 0.5).round() * (rng.random(ROWS) < 0.9)
    changed = np.where(first > 0, first * rng.lognormal(0.03, 0.1, ROWS), rng.lognormal(9, 0.5, ROWS)).round()
    second = np.where(rng.random(ROWS) < 0.4, first, changed)
    frame = table(male, first=np.where(rng.random(ROWS) < 0.1, np.nan, first), second=second)
    for rows in released(frame, ways=WAYS[1:]):
        assert (rows["first"] == rows["second"]).mean() == pytest.approx(0.4, abs=0.04)
        assert not rows["second"].has_nulls()
        assert rows["second"].mean() == pytest.approx(second.mean(), rel=0.05)


def test_those_who_pay_their_bill_in_full_still_do_and_the_others_pay_round_sums(rng, male):
    bill = rng.lognormal(8 + male / 2, 0.7).round()
    frame = table(male, bill=bill, paid=np.where(rng.random(ROWS) < 0.3, bill, 500 * rng.poisson(1.5, ROWS)))
    for rows in released(frame, ways=WAYS[1:]):
        in_full = rows["paid"] == rows["bill"]
        assert in_full.mean() == pytest.approx(0.3, abs=0.04)
        assert (rows["paid"].filter(~in_full) % 500 == 0).all()


def test_an_amount_from_a_long_list_stays_on_it(rng, male):
    prices = np.unique(rng.lognormal(4.5, 0.8, 220).round() + 0.99).round(2)
    price, count = prices[(rng.beta(2 + male, 2) * len(prices)).astype(int)], rng.integers(1, 6, ROWS)
    for rows in released(table(male, bill=(price * count).round(2), price=price, count=count)):
        assert set(rows["price"]) <= set(prices)
        assert np.allclose(rows["bill"], rows["price"] * rows["count"])


def test_an_amount_that_is_mostly_zero_keeps_its_other_values(rng, male):
    gain = np.where(rng.random(ROWS) < 0.025, rng.lognormal(8, 0.5, ROWS).round(), 0)
    for rows in released(table(male, gain=gain, age=rng.integers(18, 80, ROWS))):
        assert rows["gain"].mean() == pytest.approx(gain.mean(), rel=0.4)


def test_a_count_with_a_long_tail_keeps_its_tail(rng, male):
    visits = np.minimum(rng.pareto(1.1, ROWS) * 0.6, 100).astype(int)
    for rows in released(table(male, visits=visits, age=rng.integers(18, 80, ROWS))):
        assert rows["visits"].mean() == pytest.approx(visits.mean(), rel=0.25)
        assert rows["visits"].is_between(25, 99).mean() == pytest.approx(
            np.isin(visits, range(25, 100)).mean(), rel=0.5
        )


def test_a_code_whose_label_is_too_rare_to_name_is_still_drawn(rng, male):
    years = rng.permutation(np.r_[np.arange(1, 9).repeat(15), rng.integers(9, 13, ROWS - 120)])
    degree = np.array([f"level {letter}" for letter in "mcjaflhbkdige"])[years]
    for rows in released(table(male, years=years, degree=degree)):
        assert (rows["years"] < 9).mean() == pytest.approx(0.05, abs=0.015)
        assert set(rows.filter(pl.col("years") < 9)["degree"]) == {"(other)"}


@pytest.mark.parametrize("each", [2, 6])
def test_no_student_takes_a_course_twice_whatever_the_order_of_the_rows(rng, male, each, monkeypatch):
    male = male[: ROWS // each]
    liking = np.outer(male - 0.5, np.linspace(-1, 1, 7)) + rng.gumbel(size=(len(male), 7))
    course = np.array(list("ABCDEFG"))[np.argsort(liking)[:, :each].ravel()]
    frame = table(male.repeat(each), person=np.arange(len(male)).repeat(each), course=course)
    for rows in released(frame, PEOPLE):
        assert rows.drop_nulls().is_unique().all()
        assert rows["course"].null_count() <= 1
    data = prepared(frame, PEOPLE)
    release = untrained(data, structure_of(data), "cell by cell")
    rows = release.transform(data)
    monkeypatch.setattr(mechanism, "ROWS_AT_ONCE", 333)
    assert release.transform(prepared(frame.reverse(), PEOPLE)).equals(rows.reverse())


def test_a_key_may_be_two_columns(rng, male):
    offers = np.argsort(rng.random((ROWS // 3, 12)))[:, :3].ravel()
    frame = table(male[::3].repeat(3), person=np.arange(ROWS) // 3, course=offers % 4, term=offers // 4)
    assert all(rows.is_unique().all() for rows in released(frame, PEOPLE))


@pytest.mark.parametrize("rate", [0.4, 4])
def test_a_count_never_falls_over_a_persons_waves(rng, male, rate):
    male = male[: ROWS // 4]
    count = rng.poisson(15 + 10 * male)[:, None] + rng.poisson(rate, (len(male), 4)).cumsum(axis=1)
    frame = table(male.repeat(4), person=np.arange(ROWS) // 4, year=2010 + np.arange(ROWS) % 4, count=count.ravel())
    for rows in released(frame, PEOPLE):
        assert rows.select(pl.col("count").diff().over("person").min()).item() >= 0
        assert not rows["count"].has_nulls()


def test_a_cell_for_which_no_draw_will_do_is_left_blank(rng, male):
    floor = rng.integers(100, size=ROWS)
    frame, roles = table(male, floor=floor, bid=floor + rng.integers(60, size=ROWS)), replace(SEX, keep=("floor",))
    data = prepared(frame, roles)
    release = untrained(data, structure_of(data), "made up")
    later = prepared(frame.head(300).with_columns(pl.col("floor", "bid") + 170 * (pl.int_range(300) == 0)), roles)
    rows = release.transform(later)
    assert rows["bid"][0] is None
    assert (rows["bid"] >= rows["floor"]).all()
    assert rows["bid"].null_count() <= 2


def test_a_state_that_is_ruled_out_never_leaves_even_if_the_channel_draws_it(rng, male):
    owns, lets = rng.random((2, ROWS)) < 0.6
    data = prepared(table(male, owns=owns, lets=lets, rent=np.where(owns & lets, rng.poisson(9, ROWS), np.nan)), SEX)
    structure = structure_of(data)
    release = untrained(data, structure, "cell by cell")
    (channel,) = release.mechanism.channels
    names = channel.layout.altered
    layout = Layout(context=(), turns=[step_for(structure, name, names[:i]) for i, name in enumerate(names)])
    spec = release.mechanism.spec.model_copy(update={"layouts": (layout,)})
    unchecked, checked = (
        replace(release, mechanism=used).transform(data)
        for used in (release.mechanism, mechanism.Mechanism(spec, [channel]))
    )
    is_possible = pl.col("rent").is_not_null() == (pl.col("owns") & pl.col("lets"))
    assert unchecked.select(is_possible.mean()).item() < 0.9
    assert checked.select(is_possible.all()).item()


@pytest.mark.parametrize(
    "bands",
    [
        ["0-10%", "10-20%", "20-30%", "90-100%"],
        ["Under $5,000", "$5,000 to $9,999", "$10,000 to $24,999", "$25,000 or more"],
        ["<500", "500-2k", "2-10k", "10k+", "Don't know"],
        ["-10 to -5", "-5 to 0", "0 to 2.5", "2.5 to 10"],
    ],
)
def test_bands_are_ordered_by_their_numbers(rng, male, bands):
    frame = table(male, band=rng.choice(bands, ROWS), ward=[f"Ward {number}" for number in rng.integers(9, size=ROWS)])
    structure = structure_of(prepared(frame, SEX))
    assert list(structure.variables["band"].spellings) == bands
    assert structure.is_ordered("band")
    assert not structure.is_ordered("ward")
