"""What was released keeps working. Commit 2ff7662 wrote the golden files of format 1, and d81d24f those of 2."""

import json
import pickle
from pathlib import Path

import polars as pl
import pytest

import veilset

GOLDEN = Path(__file__).parents[1] / "golden"
INPUTS = {
    "format1-table": "rows.csv",
    "format1-images": "images.parquet",
    "format2-columns": "survey.csv",
    "format2-vector": "vectors.npy",
    "format2-image-vector": "images.parquet",
}


@pytest.mark.parametrize("name", INPUTS)
def test_an_earlier_run_opens_whole_and_gives_its_output_only_by_force(name):
    run, expected = veilset.load(GOLDEN / name), pl.read_parquet(GOLDEN / f"{name}.parquet")
    released = veilset.apply(run, GOLDEN / INPUTS[name], force=True)
    assert released.equals(expected[released.columns])
    assert set(run.release.columns) <= set(released.columns)
    assert run.verdict == json.loads((GOLDEN / name / "audit.json").read_bytes())["verdict"]
    assert all("earlier audit" in text for text in (run.report(), veilset.show(run)))
    with pytest.raises(veilset.InputError, match="--force"):
        veilset.apply(run, GOLDEN / INPUTS[name])


@pytest.mark.parametrize(
    ("kind", "rows"), [("table", "rows.csv"), ("columns", "survey.csv"), ("vector", "vectors.npy")]
)
def test_a_run_of_format_3_opens_whole_and_gives_its_output(kind, rows):
    run = veilset.load(GOLDEN / f"format3-{kind}")
    assert veilset.apply(run, GOLDEN / rows, force=True).equals(pl.read_parquet(GOLDEN / f"format3-{kind}.parquet"))
    assert run.audit.summary in veilset.show(run).replace("\n", " ")


def test_a_run_of_format_4_gives_its_calibrated_draws_and_its_stand_ins():
    run, expected = veilset.load(GOLDEN / "format4-columns"), pl.read_parquet(GOLDEN / "format4-columns.parquet")
    assert run.release.alters and run.audit.stand_ins and len(run.release.choices.people)
    assert veilset.apply(run, GOLDEN / "survey.csv", force=True).equals(expected)


def test_format_1_of_images_predicts_the_same():
    expected = pl.read_parquet(GOLDEN / "format1-images.parquet")
    predicted = veilset.predict(GOLDEN / "format1-images", expected)
    assert predicted["shape"].equals(expected["shape"])
    assert predicted["shape=disc"].to_numpy() == pytest.approx(expected["shape=disc"].to_numpy(), abs=1e-5)


def test_a_pickled_transformer_gives_the_same_output():
    transformer = pickle.loads((GOLDEN / "format1-transformer.pickle").read_bytes())
    rows = pl.read_csv(GOLDEN / "rows.csv")[list(transformer.feature_names_in_)]
    expected = pl.read_parquet(GOLDEN / "format1-transformer.parquet")
    with pytest.raises(veilset.InputError, match="--force"):
        transformer.transform(rows)
    assert list(transformer.get_feature_names_out()) == expected.columns
    assert (transformer.set_params(force=True).transform(rows) == expected.to_numpy()).all()
    assert transformer.get_params()["max_attack_auc"] == 0.7
    assert transformer.run_.verdict in transformer.run_.report()


def test_a_pickled_transformer_of_format_2_gives_the_same_output():
    transformer = pickle.loads((GOLDEN / "format2-transformer.pickle").read_bytes()).set_params(force=True)
    golden, names = pl.read_parquet(GOLDEN / "format2-transformer.parquet"), list(transformer.feature_names_in_)
    given = golden.select(pl.col(f"given {name}").alias(name) for name in names)
    assert transformer.transform(given).equals(golden[names])
