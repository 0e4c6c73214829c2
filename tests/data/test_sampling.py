"""Of a large table, `fit` and `audit` take a sample of whole people."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from veilset import InputError, ReadOptions, limits
from veilset.data.formats import tables
from veilset.data.labels.roles import Roles
from veilset.data.sources.rows import read_rows
from veilset.data.sources.source import open_source
from veilset.progress import NO_BARS
from veilset.settings import Settings

ROW = np.arange(20_000)
TABLE = pl.DataFrame({"row": ROW, "person": ROW % 5_000, "wave": ROW // 5_000, "sex": ROW % 2, "x": ROW % 7})


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "SAMPLE_ROWS", 2_000)
    monkeypatch.setattr(limits, "SAMPLE_PEOPLE", 200)
    monkeypatch.setattr(tables, "BATCH_CELLS", 7_000)


def sample(tmp_path, table=TABLE, progress=NO_BARS, **roles):
    table.write_csv(tmp_path / "a.csv")
    rows = read_rows(tmp_path / "a.csv", Roles(sensitive=("sex",), **roles), ReadOptions(), progress=progress)
    assert rows.frame["row"].cast(int).to_list() == rows.positions.tolist()
    return table[rows.positions]


def test_a_large_table_is_sampled_evenly_and_a_small_one_is_not(tmp_path, heard):
    assert sample(tmp_path, TABLE.head(2_000), heard).height == 2_000 and not heard.text
    found = sample(tmp_path, progress=heard)
    assert found["wave"].unique_counts().is_between(420, 580).all()
    assert f"20,000 rows. Working on a random sample of {found.height:,}" in heard.text
    assert read_rows(TABLE, Roles(), ReadOptions()).frame.equals(found)


@pytest.mark.parametrize("roles", [{"group": ("person",)}, {"id": ("wave", "person")}, {"id": ("row", "person")}])
def test_people_stay_whole(tmp_path, roles):
    found = sample(tmp_path, **roles)
    assert set(found["person"].unique_counts()) == {4} and 1_700 < found.height < 2_300


def test_people_with_many_rows_are_not_too_few(tmp_path):
    found = sample(tmp_path, TABLE.with_columns(person=ROW % 400), group=("person",))
    assert found["person"].unique_counts().to_list() == [50] * 200


def test_rows_without_a_persons_name_are_sampled_one_by_one(tmp_path):
    named = (
        pl.when(pl.col("wave") == 0).then(pl.lit("unknown")).when(pl.col("wave") > 1).then(pl.col("person").cast(str))
    )
    found = sample(tmp_path, TABLE.with_columns(person=named), group=("person",))
    assert found["wave"].unique_counts().is_between(400, 600).sum() == 4


def test_labels_are_paired_before_the_sample_is_drawn():
    rows = read_rows(TABLE.drop("sex"), Roles(sensitive=("sex",)), ReadOptions(), TABLE[["sex"]])
    assert rows.frame.height < 2_300 and (rows.frame["sex"] == rows.positions % 2).all()


def test_positions_and_messages_count_rows_of_the_whole_table(tmp_path):
    def prepared(table):
        roles = Roles(sensitive=("sex",), keep=("row",))
        return open_source(table, roles, ReadOptions()).prepare(roles, Settings(), Path(), NO_BARS)

    data = prepared(TABLE)
    assert data.frame["row"].to_list() == data.positions.tolist() and len(data.positions) < 2_300
    last = data.positions[-1]
    with pytest.raises(InputError, match=f"row {last + 1} of column 'person'"):
        prepared(TABLE.with_columns(TABLE["person"].cast(str).scatter(int(last), "oops")))


def test_a_sample_does_not_keep_the_text_of_the_other_rows_in_memory(tmp_path):
    table = TABLE.with_columns(note=pl.col("row").cast(pl.String).str.zfill(200))
    table.write_parquet(tmp_path / "a.parquet")
    before = pa.total_allocated_bytes()
    rows = read_rows(tmp_path / "a.parquet", Roles(), ReadOptions())
    assert rows.frame.equals(table[rows.positions])
    assert pa.total_allocated_bytes() - before < table.estimated_size() / 3
