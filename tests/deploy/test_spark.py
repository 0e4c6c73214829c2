from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings

import veilset
from tests.api.test_guards import COARSE, FITTED, NEW, passed
from tests.api.test_handover import changed
from tests.support.image_runs import GOLDEN
from tests.support.people import Unaltered, people
from tests.support.recipes import assert_same, awkward_rows, every_operator, recipes
from tests.support.surveys import survey
from veilset.data.ids import spelled_id
from veilset.data.types.kinds import Reader
from veilset.deploy.spark import transform

ROWS = awkward_rows()


@settings(max_examples=12)
@given(recipes)
@example(every_operator())
def test_spark_equals_apply(spark, recipe):
    released = transform(recipe, spark.createDataFrame(ROWS.to_arrow()))
    assert released.columns == ["id", *recipe.columns]
    assert_same(released.collect(), recipe.apply(ROWS))


def test_values_named_as_missing_are_missing_in_spark_too(spark):
    recipe, reader = every_operator(), Reader(veilset.ReadOptions(missing=("7", "inf", "day=1969-12-31", "ΒΟΛΟΣ")))
    expected = recipe.release(ROWS, reader.read(ROWS, recipe.inputs))
    assert not expected.equals(recipe.apply(ROWS))
    assert_same(transform(recipe, spark.createDataFrame(ROWS.to_arrow()), reader).collect(), expected)


def test_spark_equals_apply_on_all_of_adult_without_python_on_the_workers(spark, adult_run, shared, capsys):
    path = shared / "tables/adult.csv"
    released = veilset.apply_spark(adult_run, spark.read.csv(str(path), header=True, inferSchema=True))
    assert pl.DataFrame(released.toArrow()).equals(veilset.apply(adult_run, path))
    released.explain()
    plan = capsys.readouterr().out
    assert "Project" in plan
    assert "Python" not in plan


@pytest.mark.parametrize("ids", [pl.col("id"), pl.lit(None, pl.Int64).alias("id")], ids=["by id", "by cells"])
def test_spark_gives_the_same_columns_as_apply_however_the_rows_are_spread(spark, columns_run, ids):
    rows = survey(900, seed=1).drop("sex").with_columns(ids, pl.col("health").cast(pl.String))
    rows = pl.concat([rows, rows[:300].with_columns(pl.col("job").str.to_uppercase())])
    expected, frame = veilset.apply(columns_run, rows, force=True), spark.createDataFrame(rows.to_arrow())
    assert pl.DataFrame(veilset.apply_spark(columns_run, frame, force=True).toArrow()).equals(expected)
    spread = pl.DataFrame(veilset.apply_spark(columns_run, frame.repartition(3), force=True).toArrow())
    assert spread.sort(pl.all()).equals(expected.sort(pl.all()))


def test_spark_keeps_the_contract(spark, table_run, loans):
    loans = loans.cast({"customer": pl.Int64})
    run = changed(table_run, {"shuffle": True, "pseudonyms": True})
    released = pl.DataFrame(veilset.apply_spark(run, spark.createDataFrame(loans.to_arrow())).toArrow())
    assert released.sort("customer").equals(veilset.apply(run, loans).sort("customer"))
    assert not released.equals(veilset.apply(changed(table_run, {"pseudonyms": True}), loans))
    for change, cause in ((pl.col("debt") * 10, "other units"), (pl.col("customer") // 10, "share a value")):
        with pytest.raises(veilset.DriftError, match=cause):
            veilset.apply_spark(table_run, spark.createDataFrame(loans.with_columns(change).to_arrow()))
    with pytest.raises(veilset.InputError, match="--force"):
        veilset.apply_spark(changed(table_run, verdict="INCONCLUSIVE"), spark.createDataFrame(loans.to_arrow()))


def test_spark_gives_the_output_of_earlier_runs(spark):
    vectors = pl.DataFrame({"embedding": np.load(GOLDEN / "vectors.npy").tolist()})
    for name, rows in (
        ("format2-vector", vectors),
        ("format2-columns", pl.read_csv(GOLDEN / "survey.csv", infer_schema=False)),
    ):
        released = veilset.apply_spark(GOLDEN / name, spark.createDataFrame(rows.to_arrow()), force=True)
        assert released.toArrow().to_pydict() == pl.read_parquet(GOLDEN / f"{name}.parquet").to_dict(as_series=False)


def test_spark_refuses_an_order_that_tells_and_small_calls_of_equal_rows(spark):
    def released(run, rows, **flags):
        return veilset.apply_spark(run, spark.createDataFrame(rows.to_arrow()), **flags)

    run = passed(FITTED)
    for rows in (NEW.sort("job").drop("s"), NEW[:100].sort("s")):
        with pytest.raises(veilset.DriftError, match="shuffle=True"):
            released(run, rows)
    assert released(run, NEW.sort("job"), shuffle=True).columns == FITTED.columns[1:]
    with pytest.raises(veilset.DriftError, match="--id"):
        released(passed(FITTED[COARSE]), NEW[COARSE][:100])
    assert released(passed(people(12_000)[COARSE]), people(12_000, seed=1)[COARSE])


@dataclass
class Counting(Unaltered):
    """Gives each row the number of rows that its person has in the batch."""

    together = ("person",)

    def transform(self, batch):
        person = spelled_id(batch.frame["person"])
        return super().transform(batch).with_columns(Place=pl.len().over(pl.lit(person)).cast(pl.Int64))


def test_spark_keeps_a_person_together_in_any_spelling_and_takes_any_column_name(spark):
    rows = NEW[:300].select("hours", Place="ward", **{"a.b`c": "job"})
    ids = [spelling.format(i) for i in range(100) for spelling in ("A{}", "a{}", " a{}")]
    rows = rows.with_columns(person=pl.Series(ids), s=NEW["s"][:300])
    run = passed(rows, id=("person",))
    run.release = Counting(run.release.inputs, run.release.ids)
    released = veilset.apply_spark(run, spark.createDataFrame(rows.to_arrow()), shuffle=True).toArrow()
    assert released.column_names == ["person", "hours", "Place", "a.b`c"]
    assert released["Place"].to_pylist() == [3] * 300
