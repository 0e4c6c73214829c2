"""What is brought to the contract, what goes through, and what does not."""

import numpy as np
import polars as pl
import pytest

from tests.support.people import Fitted, people, with_ids

FITTED, NEW = with_ids(people()), with_ids(people(seed=1), 1)
ROW = pl.int_range(pl.len())


@pytest.fixture(scope="module")
def run():
    return Fitted(FITTED, id=("person",))


def is_accepted(intake):
    return not (intake.drift() or intake.breaches() or intake.order.causes())


EXPORTS = {
    "capitals": pl.col("job").str.to_uppercase(),
    "spaces": " " + pl.col("job") + "\xa0",
    "a categorical": pl.col("job").str.to_lowercase().cast(pl.Categorical),
    "an enum": pl.col("job").str.to_lowercase().cast(pl.Enum(NEW["job"].str.to_lowercase().unique())),
    "exact amounts": pl.col("income") + ROW % 49,
    "cents as text": (pl.col("income") + 0.25).cast(pl.String),
    "fractions": pl.col("hours") + 0.3,
    "times of day": pl.col("born").cast(pl.Datetime) + pl.duration(minutes=ROW % 1440),
    "times as text": pl.col("born").cast(pl.String) + " 17:30:00",
}


@pytest.mark.parametrize("change", EXPORTS.values(), ids=EXPORTS)
def test_another_export_of_the_same_rows_is_brought_to_the_audited_one(run, change):
    intake, cells = run.take(NEW.with_columns(change.alias(name := change.meta.root_names()[0])))
    assert run.read(cells).typed.equals(run.read(NEW).typed)
    assert cells["job"].cast(pl.String).equals(NEW["job"])
    assert is_accepted(intake)
    assert f"in '{name}'" in intake.notices()[0]


def test_the_fitted_rows_are_not_changed(run):
    intake, cells = run.take(FITTED[:1500], FITTED[1500:])
    assert cells.equals(FITTED[cells.columns])
    assert (is_accepted(intake), intake.notices()) == (True, [])


def test_blanks_are_spelled_as_they_were():
    run = Fitted(people().with_columns(job=pl.when(ROW % 9 > 0).then("job").otherwise(pl.lit("?"))))
    new = people(4, seed=1).with_columns(job=pl.Series([None, "NA", " ", "care"]))
    assert run.take(new)[1]["job"].to_list() == ["?", "?", "?", "Care"]


def test_a_kept_column_keeps_codes_that_differ_in_case():
    frame = people().with_columns(grade=pl.Series(["a", "A", "b", "b"] * 1000))
    assert Fitted(frame, keep=("grade",)).take(frame)[1]["grade"].equals(frame["grade"])


def where(condition, value, name):
    return pl.when(condition).then(value).otherwise(name).alias(name)


DRIFTS = {
    "as if in other units": pl.col("income") * 12,
    "has moved to other values": pl.col("hours") + 6 * pl.col("s"),
    "is blank": where(ROW % 5 == 0, None, "income"),
    "is rounded anew": (pl.col("income") / 1000).round() * 1000,
    "cells of 'job' hold values that were rare": where(ROW < 150, pl.lit("midwife"), "job"),
    "cells of 'ward' hold values that were rare": where(ROW < 150, 25, "ward"),
    "of 'job' has moved": pl.lit("Building").alias("job"),
}


@pytest.mark.parametrize("cause", DRIFTS)
def test_drift_is_named_by_its_column_and_never_by_a_value(run, cause):
    drift = run.take(NEW.with_columns(DRIFTS[cause]))[0].drift()
    assert cause in drift
    assert "midwife" not in drift


def test_other_units_show_in_a_column_that_is_mostly_zero():
    frame = people().with_columns(gain=pl.col("income") * (ROW % 12 == 0) * 1.37)
    assert "'gain' is much smaller" in Fitted(frame).take(frame.with_columns(pl.col("gain") / 1000))[0].drift()


@pytest.mark.parametrize("rows", [0, 1, 2, 5, 19, 20, 60, 300])
def test_small_batches_of_the_same_people_go_through(run, rows):
    assert all(is_accepted(run.take(NEW.slice(start, rows))[0]) for start in range(0, 3600, 300))


@pytest.mark.parametrize("rows", [1, 10, 4000])
@pytest.mark.parametrize("year", [2020, 2025])
def test_a_year_that_all_rows_share_goes_through_as_it_came(run, year, rows):
    intake, cells = run.take(NEW.head(rows).with_columns(year=year))
    assert (is_accepted(intake), set(cells["year"])) == (True, {year})
    assert intake.waves == ({"year": 2025} if (year, rows) == (2025, 4000) else {})


def test_a_new_value_that_only_the_first_batch_shares_is_no_wave(run):
    assert "'year'" in run.take(NEW[:30].with_columns(year=pl.lit(2025, pl.Int64)), NEW[30:])[0].drift()


def test_the_next_years_census_goes_through(shared):
    fitted, new = (pl.read_csv(shared / f"tables/census-{year}.csv") for year in (2018, 2019))
    intake = Fitted(fitted, "race").take(new)[0]
    assert (intake.drift(), intake.order.causes()) == (None, [])


def test_ids_may_not_begin_to_repeat_unless_their_rows_are_copies(run):
    panel = NEW.with_columns(person=ROW % 2000)
    assert "share a value of 'person'" in run.take(panel[:2000], panel[2000:])[0].breaches()[0]
    assert is_accepted(run.take(NEW, NEW)[0])
    assert is_accepted(Fitted(panel, id=("person",)).take(panel.reverse())[0])


def test_the_fitted_rows_may_not_come_under_other_ids(run):
    for ids in (NEW["person"], FITTED["person"].reverse()):
        assert "other values in 'person'" in run.take(FITTED.with_columns(ids))[0].breaches()[0]
    assert is_accepted(run.take(NEW.with_columns(FITTED["person"]))[0])


def test_equal_rows_are_counted_across_batches():
    run, rows = Fitted(people()), people(3)
    intake = run.take(rows)[0]
    assert intake.conform(
        run.read(rows[[1, 1, 0]].with_columns(pl.col("job").str.to_uppercase()))
    ).repeats.tolist() == [1, 2, 1]


def test_the_contract_holds_no_single_persons_value():
    frame = people().with_columns(
        rare=pl.when(ROW < 3).then(123_456.75 + ROW),
        amount=pl.Series(np.random.default_rng(0).choice(10**6, 4000, replace=False) + 0.25),
        job=where(ROW < 19, pl.lit("Marker"), "job"),
    )
    stored = Fitted(frame).contract.model_dump_json()
    assert not any(text in stored.lower() for text in ("marker", "12345", *map(str, frame["amount"])))


def marked(run, frame):
    return run.rows.among(run.rows.cells(run.read(frame)), frame)


def test_fitted_people_are_known_by_their_ids_or_their_cells(run):
    grown = pl.concat([NEW[:200], FITTED.reverse()])
    expected = np.arange(grown.height) >= 200
    assert np.array_equal(marked(run, grown), expected)
    assert np.array_equal(marked(run, grown.with_columns(pl.col("hours") + 1)), expected)
    assert np.array_equal(marked(run, with_ids(grown, 2)), expected)


def test_row_numbers_and_cells_that_many_share_make_nobody_a_fitted_person():
    def coarse(seed):
        return people(seed=seed)["s", "job", "hours", "ward"].with_row_index("person")

    run = Fitted(coarse(0), id=("person",))
    assert not marked(run, coarse(1)).any()
    assert marked(run, pl.concat([coarse(0), coarse(1)[:200]])).sum() == 4000
