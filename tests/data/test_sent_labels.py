"""What a written file declares and stores tells nothing about pooled answers or altered cells, and fits its format."""

import errno
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pyreadstat
import pytest
from python_calamine import CalamineWorkbook

from tests.data.test_statistics_files import copy, stored
from veilset import InputError, limits
from veilset.data.formats.dictionary import Declared, Dictionary
from veilset.data.formats.tables import dictionary_of, open_table, read_table
from veilset.data.formats.value_labels import Naming
from veilset.data.formats.write import respelled_codes, write_table
from veilset.data.types.kinds import Reader

JOBS = {"1": "Nurse", "2": "Other", "3": "Other", "40": "TYPED astronaut"}
SPSS_JOB = Declared(program="spss", labels=JOBS | {"8": "Don't know", "9": "Refused"}, ranges=(("8", "9"),))
STATA_JOB = Declared(program="stata", storage="integer", labels=JOBS | {".a": "Don't know", ".b": "Refused"})
RELEASED = pl.Series("job", ["Nurse", "(other)", "Don't know", "[2] Other", None])


def send(path, cells, declared, **options):
    write_table(path, [cells.to_frame()], dictionary=Dictionary(columns={cells.name: declared}), **options)
    return path


def valid_numbers(path):
    """As a researcher's program reads the column, with every declared missing value left out."""
    read = pyreadstat.read_dta if path.suffix == ".dta" else pyreadstat.read_sav
    return read(str(path))[0].iloc[:, 0].dropna().tolist()


@pytest.mark.parametrize("declared", [SPSS_JOB, STATA_JOB])
@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_pooled_and_missing_answers_are_no_numbers_and_only_sent_answers_have_labels(tmp_path, declared, ending):
    path = send(tmp_path / f"a.{ending}", RELEASED, declared)
    assert valid_numbers(path) == [1, 2]
    cells, written = stored(path)
    labels = written.variable_value_labels["job"]
    assert [labels[code] for code in cells["job"][:4]] == ["Nurse", "(other)", "Don't know", "Other"]
    assert sorted(labels.values()) == ["(other)", "Don't know", "Nurse", "Other", "Refused"]


@pytest.mark.parametrize("declared", [SPSS_JOB, STATA_JOB])
@pytest.mark.parametrize("ending", ["sav", "dta", "csv", "parquet", "xlsx"])
def test_a_codebook_can_tell_how_the_file_holds_each_code(tmp_path, declared, ending):
    path = send(tmp_path / f"a.{ending}", RELEASED, declared)
    sent, respelled = declared.as_sent(RELEASED), respelled_codes(path, RELEASED, declared)
    expected = [respelled.get(code, code) for code in sent.as_codes(sent.codes(RELEASED))]
    written = open_table(path, ["job"], naming=Naming(fitted=())).whole()["job"]
    spelling = dictionary_of(path).columns.get("job", Declared(program="spss"))
    assert spelling.as_codes(written).drop_nulls().to_list() == [code for code in expected if code]
    assert (expected[1] is None) == (ending not in ("sav", "dta"))


def test_pooled_answers_are_blank_where_spss_has_no_room_to_declare_them(tmp_path):
    declared = SPSS_JOB.changed(ranges=(("7", "7"), ("8", "8"), ("9", "9")))
    cells, written = stored(send(tmp_path / "a.sav", RELEASED, declared))
    assert cells["job"] == [1, None, 8, 2, None] and len(written.missing_ranges["job"]) == 3
    assert "(other)" not in written.variable_value_labels["job"].values()


def test_a_typed_answer_that_was_altered_away_leaves_no_label(tmp_path):
    book = CalamineWorkbook.from_path(send(tmp_path / "a.xlsx", RELEASED[:1], SPSS_JOB))
    assert [row[-1] for row in book.get_sheet_by_index(1, load_merged_cells=False).to_python()[2:]] == [
        "Nurse",
        "Don't know",
        "Refused",
    ]


def test_parquet_lists_only_the_levels_that_it_holds(tmp_path):
    levels = pl.Enum(["low", "TYPED", "high", "(other)"])
    batches = [pl.DataFrame({"band": pl.Series([band], dtype=levels)}) for band in ("high", "low", "(other)")]
    write_table(tmp_path / "a.parquet", batches, {"run": "1"})
    band = read_table(tmp_path / "a.parquet")["band"]
    assert (band.dtype, band.to_list()) == (pl.Enum(["low", "high", "(other)"]), ["high", "low", "(other)"])
    assert "TYPED" not in pd.read_parquet(tmp_path / "a.parquet")["band"].cat.categories
    assert pq.read_schema(tmp_path / "a.parquet").metadata[b"run"] == b"1"


def test_spss_missing_codes_become_statas_letters_in_a_fixed_order(tmp_path, heard):
    declared = Declared(program="spss", labels={"-2": "Refused"}, ranges=(("-inf", "-1"), ("999", "999")))
    path = send(tmp_path / "a.dta", pl.Series("pay", [10.5, 999, -7]), declared, progress=heard)
    cells, written = stored(path)
    assert cells["pay"] == [10.5, "b", "c"]
    assert written.variable_value_labels["pay"] == {"a": "Refused", "b": "999", "c": "-7"}
    assert "'pay' became Stata's .a" in heard.text


@pytest.mark.parametrize("ending", ["dta", "sav", "csv", "parquet", "xlsx"])
@pytest.mark.parametrize("keeps_single_precision", [True, False])
def test_an_altered_stata_float_is_stored_as_a_true_one(tmp_path, ending, keeps_single_precision):
    pd.DataFrame({"kg": np.float32([62.48, 70.61])}).to_stata(tmp_path / "a.dta", write_index=False)
    table = open_table(tmp_path / "a.dta", naming=Naming(keeps_single_precision=keeps_single_precision))
    true = table.whole()
    altered = pl.DataFrame({"kg": [62.48, 70.61]}).cast(true.schema)
    write_table(tmp_path / f"b.{ending}", [pl.concat([true, altered])], dictionary=table.dictionary)
    written = read_table(tmp_path / f"b.{ending}")["kg"].to_list()
    assert written[:2] == written[2:]
    if keeps_single_precision and ending in ("csv", "xlsx"):
        assert written[:2] == ["62.48", "70.61"]


def test_a_whole_stata_float_keeps_every_digit(tmp_path):
    pd.DataFrame({"id": np.float32([123_456_792, 1])}).to_stata(tmp_path / "a.dta", write_index=False)
    assert copy(tmp_path / "a.dta", tmp_path / "b.csv").read_text().split() == ["id", "123456792", "1"]


def test_a_missing_code_among_dates_is_no_date_in_other_formats(tmp_path):
    rows, path = pd.DataFrame({"left": [23_000.0, "a"]}), tmp_path / "a.dta"
    pyreadstat.write_dta(rows, str(path), variable_format={"left": "%td"}, missing_user_values={"left": ["a"]})
    for ending in ("csv", "parquet", "sav", "xlsx"):
        assert read_table(copy(path, tmp_path / f"b.{ending}"), ["left"])["left"].count() == 1
    ((low, high),) = dictionary_of(path).columns["left"].missing_intervals
    days = Reader().read(read_table(path), {"left": "date"})["left"]
    assert days.is_between(low, high).to_list() == [False, True]


def test_every_stata_opens_the_file_and_each_column_keeps_its_name_and_labels(tmp_path, heard):
    names = ["q1", *(f"v{i}" for i in range(9)), "q", "n" * 32, "語" * 32, "_AGE80"]
    labels = {name: {"1": f"yes to {name}"} for name in names}
    columns = {name: Declared(program="spss", labels=labels[name], wording="ü" * 81) for name in names}
    frame = pl.DataFrame({name: [f"yes to {name}"] for name in names} | {"_pi": [1], "n" * 33: [1]})
    path = tmp_path / "a.dta"
    write_table(path, [frame], progress=heard, dictionary=Dictionary(title="t" * 81, columns=columns))
    assert b"<release>118<" in path.read_bytes()
    written = dictionary_of(path)
    assert list(written.columns)[:-1] == [*names, "v_pi"] and len(written.columns) == frame.width
    assert {name: written.columns[name].labels for name in names} == labels
    assert (written.title, written.columns["q"].wording) == ("t" * 80, "ü" * 80)
    assert pd.read_stata(path)["q1"].tolist() == ["yes to q1"]  # a second reader
    assert all(text in heard.text for text in ("names '_pi', 'nnn", "labels of 'q1'", "title"))


def test_labels_that_spss_would_cut_alike_stay_apart(tmp_path, heard):
    labels = {"1": "aü" * 50 + " yes", "2": "aü" * 50 + " no", "3": "b" + "ü" * 70}
    declared = Declared(program="stata", labels=labels, wording="a" + "ü" * 200)
    path = send(tmp_path / "a.sav", pl.Series("q", list(labels.values())), declared, progress=heard)
    written = dictionary_of(path).columns["q"]
    assert [label[:6] for label in written.labels.values()] == ["[1] aü", "[2] aü", "büüüüü"]
    assert written.wording == "a" + "ü" * 127 and "cut to fit" in heard.text


def test_too_many_rows_for_a_workbook_stop_the_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SHEET_ROWS", 3)
    batches = iter([pl.DataFrame({"x": [1, 2]})] * 5)
    with pytest.raises(InputError, match="over 3 rows"):
        write_table(tmp_path / "a.xlsx", batches)
    assert len(list(batches)) == 3 and not list(tmp_path.iterdir())


FULL_DISK = """
import resource, sys
from pathlib import Path
import numpy as np, polars as pl
from veilset.data.formats.write import write_table

frame = pl.DataFrame({"x": np.random.default_rng(0).random(3_000)})
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
for ending in sys.argv[2:]:
    try:
        write_table(Path(sys.argv[1], f"a.{ending}"), [frame])
    except OSError as error:
        print(error.errno)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_is_an_error_of_the_system_in_every_format(tmp_path):
    endings = ["xlsx", "csv", "parquet", "sav", "zsav", "dta"]
    done = subprocess.run([sys.executable, "-B", "-c", FULL_DISK, tmp_path, *endings], capture_output=True, text=True)
    assert done.stdout.split() == [str(errno.EFBIG)] * 3 + [str(errno.EIO)] * 3
    assert not done.stderr and not list(tmp_path.iterdir())
