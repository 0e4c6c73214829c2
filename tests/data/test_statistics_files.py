"""SPSS, Stata and Excel files go in as they are stored, and come back with what they declared."""

import zipfile
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from python_calamine import CalamineWorkbook

import veilset
from veilset import InputError, ReadOptions
from veilset.data.formats.dictionary import Dictionary
from veilset.data.formats.tables import dictionary_of, open_table, read_table
from veilset.data.formats.value_labels import Naming
from veilset.data.formats.write import write_table
from veilset.data.labels.roles import Roles
from veilset.data.sources.source import open_source
from veilset.data.types.kinds import Reader, kinds_of
from veilset.progress import NO_BARS

WORDINGS = {"left": "Where on this scale would you place yourself?", "age": "Age in years", "weight": "Design weight"}
LABELS = {
    "sex": {1: "Male", 2: "Female"},
    "left": {0: "Left", 10: "Right"},
    "job": {1: "Other", 2: "other", 3: "N/A", 4: "10%", 5: "None", 6: "Schüler"},
}
METADATA = ("column_names_to_labels", "variable_value_labels", "missing_ranges", "missing_user_values")
METADATA += ("original_variable_types", "variable_measure", "variable_display_width", "readstat_variable_types")


def answers(rows, dont_know, refused):
    rng = np.random.default_rng(0)

    def with_missing(values):
        return pd.Series([*values[:-120], *[dont_know, refused] * 60], dtype=object).iloc[rng.permutation(rows)].values

    return pd.DataFrame(
        {
            "person": np.arange(rows) + 1.0,
            "sex": rng.integers(1, 3, rows).astype(np.int32),
            "left": with_missing(rng.integers(11, size=rows).tolist()),
            "age": with_missing(rng.integers(18, 80, rows).tolist()),
            "job": rng.integers(1, 7, rows).astype(np.int32),
            "land": rng.choice(["DE", "FR"], rows),
            "asked": [date(2024, 1, 1) + timedelta(int(day)) for day in rng.integers(90, size=rows)],
            "weight": rng.gamma(8, 1 / 8, rows),
        }
    )


def spss(path, rows=200):
    pyreadstat.write_sav(
        answers(rows, 88, 99),
        str(path),
        file_label="Wave 1",
        column_labels=WORDINGS,
        variable_value_labels=LABELS
        | {name: LABELS.get(name, {}) | {88: "Don't know", 99: "Refused"} for name in ("left", "age")}
        | {"land": {"DE": "Germany", "FR": "France"}},
        missing_ranges={"left": [88, 99], "age": [{"lo": 88, "hi": 99}]},
        variable_measure={"left": "ordinal", "age": "scale"},
        variable_display_width={"left": 12},
        variable_format={"left": "F2.0", "asked": "EDATE10", "weight": "F6.3"},
    )
    return path


def stata(path, rows=200):
    pyreadstat.write_dta(
        answers(rows, "a", "b"),
        str(path),
        file_label="Wave 1",
        column_labels=WORDINGS,
        variable_value_labels=LABELS
        | {name: LABELS.get(name, {}) | {"a": "Don't know", "b": "Refused"} for name in ("left", "age")},
        missing_user_values={"left": ["a", "b"], "age": ["a", "b"]},
        variable_format={"asked": "%tdDD/NN/CCYY", "weight": "%6.3f"},
    )
    return path


SURVEYS = pytest.mark.parametrize(("name", "survey"), [("a.sav", spss), ("a.dta", stata)])


def stored(path):
    read = pyreadstat.read_dta if path.suffix == ".dta" else pyreadstat.read_sav
    return read(str(path), user_missing=True, output_format="dict")


def assert_equal_metadata(given, written, columns):
    assert written.column_names == columns and written.file_label == given.file_label
    for field in METADATA:
        assert getattr(written, field) == {name: one for name, one in getattr(given, field).items() if name in columns}


def copy(path, out, progress=NO_BARS):
    write_table(out, read_table(path).iter_slices(70), progress=progress, dictionary=dictionary_of(path))
    return out


@SURVEYS
def test_every_code_is_an_answer_of_its_own(tmp_path, name, survey):
    frame = read_table(survey(tmp_path / name))
    assert frame["left"].dtype == pl.Enum(["Left", *"123456789", "Right", "Don't know", "Refused"])
    assert frame["job"].dtype == pl.Enum(["[1] Other", "[2] other", "[3] N/A", "[4] 10%", "None", "Schüler"])
    typed = Reader().read(frame, kinds_of(frame, frame.columns, ReadOptions()))
    cells = stored(tmp_path / name)[0]
    assert [typed[name].n_unique() for name in cells] == [len(set(column)) for column in cells.values()]
    assert typed["age"].dtype == typed["asked"].dtype == pl.Float64 and frame["asked"].min() == date(2024, 1, 1)


@SURVEYS
def test_a_file_comes_back_with_equal_cells_and_metadata(tmp_path, name, survey):
    (cells, given), (back, written) = (
        stored(survey(tmp_path / name)),
        stored(copy(tmp_path / name, tmp_path / f"b{name}")),
    )
    assert back == cells
    assert_equal_metadata(given, written, list(cells))


@SURVEYS
def test_other_formats_get_the_codes(tmp_path, name, survey, heard):
    cells = stored(path := survey(tmp_path / name))[0]
    codes = [f".{cell}" if isinstance(cell, str) else f"{cell:.0f}" for cell in cells["left"]]
    for ending in ("csv", "xlsx"):
        assert read_table(copy(path, tmp_path / f"b.{ending}"))["left"].to_list() == codes
    assert pl.read_parquet(copy(path, tmp_path / "b.parquet"))["job"].to_list() == cells["job"]
    explained = (
        CalamineWorkbook.from_path(tmp_path / "b.xlsx").get_sheet_by_index(1, load_merged_cells=False).to_python()
    )
    assert ["left", "", "", "10", "Right"] in explained and any(row[1] == WORDINGS["age"] for row in explained)
    other = copy(path, tmp_path / ("b.dta" if name == "a.sav" else "b.sav"), heard)
    assert read_table(other)["left", "job", "asked"].rows() == read_table(path)["left", "job", "asked"].rows()
    assert ("became Stata's .a" in heard.text) == (name == "a.sav")


@SURVEYS
def test_declared_missing_values_are_empty_only_in_columns_that_do_not_leave(tmp_path, name, survey):
    path = survey(tmp_path / name)

    def empty(**roles):
        frame = open_source(path, Roles(**roles), ReadOptions()).frame
        return frame["left"].null_count(), frame["age"].null_count()

    assert empty(sensitive=("sex",)) == (0, 0)
    assert empty(sensitive=("age",)) == (0, 120)
    assert empty(sensitive=("sex",), target=("job",)) == (120, 120)
    assert empty(sensitive=("sex",), target=("job",), keep=("left",)) == (0, 120)
    dictionary = Dictionary.model_validate_json(dictionary_of(path).model_dump_json())
    assert dictionary.columns["age"].missing == (("88 to 99",) if name == "a.sav" else (".a", ".b"))


def test_the_rarer_declarations_of_spss_come_back_too(tmp_path):
    rows = {
        "pay": [-9.0, -1.0, 1.125, None],
        "dose": [0.5, 1.125, 2.0, 3.0],
        "land": ["DE", "XX", "", "é"],
        "essay": ["word " * 79 + "end", "", "=1", "x"],
        "unasked": ["", "", "", ""],
        "skipped": [np.nan] * 4,
        "Größe_in.cm": [1.0, 2.0, 3.0, 4.0],
    }
    pyreadstat.write_sav(
        pd.DataFrame(rows),
        str(path := tmp_path / "a.sav"),
        variable_value_labels={
            "dose": {0.5: "half", 2: "2"},
            "land": {"DE": "Germany", "XX": "Refused"},
        },
        missing_ranges={"pay": [{"lo": -np.inf, "hi": -1}, 999], "land": ["XX"]},
    )
    (cells, given), (back, written) = stored(path), stored(copy(path, tmp_path / "b.sav"))
    assert back == cells
    assert_equal_metadata(given, written, list(rows))
    assert dictionary_of(path).columns["pay"].missing == ("up to -1", "999")
    blanked = open_table(path).without_declared_missing(["pay", "land"]).whole()
    assert blanked["pay", "land"].rows() == [(None, "Germany"), (None, None), (1.125, None), (None, "é")]
    assert stored(copy(path, tmp_path / "b.dta"))[0]["dose"] == cells["dose"]


@pytest.mark.slow
@SURVEYS
def test_a_survey_with_weights_is_released_in_its_own_format(tmp_path, name, survey, few_attackers):
    path, out = survey(tmp_path / name, 1_500), tmp_path / f"shared{name}"
    roles = {"sensitive": "sex", "id": "person", "weight": "weight", "keep": "weight"}
    run = veilset.fit(path, **roles, effort="quick", max_attack_auc=0.7, margin=0.05)
    veilset.apply(run, path, out, force=True)
    (cells, given), (back, written) = stored(path), stored(out)
    assert_equal_metadata(given, written, [column for column in cells if column != "sex"])
    assert (back["person"], back["weight"]) == (cells["person"], cells["weight"])
    for column in ("left", "age"):
        assert set(back[column]) <= set(cells[column])
        assert set(back[column]) >= ({88, 99} if name == "a.sav" else {"a", "b"})


def test_what_only_stata_can_hold(tmp_path):
    rows, long = pd.DataFrame({"größe": [1, 2], "_merge": [1, 2], "essay": ["x" * 3_000, ""]}), "a" + "ü" * 79
    labels = {"größe": {1: long}}
    pyreadstat.write_dta(rows, str(path := tmp_path / "a.dta"), file_label=long, variable_value_labels=labels)
    (cells, given), (back, written) = stored(path), stored(copy(path, tmp_path / "b.dta"))
    assert back == cells
    assert_equal_metadata(given, written, list(rows))
    back, written = stored(copy(path, tmp_path / "b.sav"))
    assert list(back.values()) == list(cells.values()) and written.variable_value_labels["größe"][1] == long[:60]


def test_pooled_categories_get_a_code_and_pseudonyms_stay_text(tmp_path):
    released = pl.DataFrame({"person": ["f00d", "beef"], "left": ["RIGHT", "(other)"], "land": ["France", "(other)"]})
    write_table(tmp_path / "b.sav", [released], dictionary=dictionary_of(spss(tmp_path / "a.sav")))
    cells, written = stored(tmp_path / "b.sav")
    assert cells == {"person": ["f00d", "beef"], "left": [10, -998], "land": ["FR", "(other)"]}
    assert written.original_variable_types["land"] == "A7"
    assert written.variable_value_labels["left"][-998] == "(other)"


@pytest.mark.parametrize(
    "declared", [{"variable_value_labels": {"x": {8: "Other", 9: "Other"}}}, {"missing_ranges": {"x": [8, 9]}}]
)
def test_the_audit_attacks_the_stored_codes(tmp_path, declared):
    sex = np.arange(400) % 2
    pyreadstat.write_sav(pd.DataFrame({"x": 8 + sex, "sex": sex}), str(tmp_path / "a.sav"), **declared)
    assert veilset.audit_table(tmp_path / "a.sav", sensitive="sex").sensitive["sex"].attack_auc > 0.99


def test_runs_of_earlier_formats_read_a_file_as_they_were_fitted_on_it(tmp_path):
    frame = open_table(stata(tmp_path / "a.dta"), naming=Naming(["left", "job"], is_format2=True)).whole()
    assert frame["job"].dtype == pl.Enum(["Other", "other", "N/A", "10%", "None", "Schüler"])
    assert (frame["left"].null_count(), frame["age"].null_count()) == (120, 120)
    assert frame["asked"].dtype == pl.Float64 and frame["sex"].dtype == pl.Int64


@pytest.mark.parametrize(("name", "write"), [("a.sav", pyreadstat.write_sav), ("a.xpt", pyreadstat.write_xport)])
def test_a_time_is_a_duration(tmp_path, name, write):
    write(pd.DataFrame({"took": [90_000.0, -1_800.5, np.nan]}), str(tmp_path / name), variable_format={"took": "TIME8"})
    assert read_table(tmp_path / name)["took"].to_list() == [timedelta(hours=25), timedelta(seconds=-1_800.5), None]
    assert copy(tmp_path / name, tmp_path / "b.csv").read_text().split() == ["took", "25:00:00", "-00:30:00.500", '""']
    assert read_table(copy(tmp_path / name, tmp_path / "b.sav")).equals(read_table(tmp_path / name))


def test_missing_values_among_dates_stay_apart(tmp_path):
    rows, formats = pd.DataFrame({"left": [23_000.0, "a", "b"]}), {"left": "%td"}
    pyreadstat.write_dta(
        rows, str(path := tmp_path / "a.dta"), variable_format=formats, missing_user_values={"left": ["a", "b"]}
    )
    assert read_table(path)["left"].n_unique() == 3
    assert dictionary_of(path).columns["left"].blanked(read_table(path)["left"]).to_list() == [
        date(2022, 12, 21),
        None,
        None,
    ]
    assert stored(copy(path, tmp_path / "b.dta"))[0] == stored(path)[0]


@pytest.mark.parametrize("version", [5, 8])
def test_missing_values_of_a_sas_transport_file_stay_apart(tmp_path, version):
    rows = pd.DataFrame({"town": ["Ely", "", "Rye", "Ely"], "wage": [1, np.nan, np.nan, np.nan], "age": [30.0] * 4})
    pyreadstat.write_xport(rows, str(path := tmp_path / "a.xpt"), file_format_version=version)
    blank = b"." + bytes(7)
    path.write_bytes(path.read_bytes().replace(blank, b"A" + bytes(7), 1).replace(blank, b"_" + bytes(7), 1))
    found, tags = read_table(path), dictionary_of(path).columns["wage"].tags
    assert found["wage"].to_list() == [1, tags[".a"], tags["._"], None]
    assert found.drop("wage").rows() == [("Ely", 30), (None, 30), ("Rye", 30), ("Ely", 30)]


def test_a_portable_file_whose_missing_codes_cannot_be_read_is_not_audited(tmp_path):
    rows = pd.DataFrame({"WAGE": [1, np.nan] * 200, "AGE": np.arange(400.0), "S": [0.0, 0, 1, 1] * 100})
    pyreadstat.write_por(rows, str(path := tmp_path / "a.por"))
    with pytest.raises(InputError, match=r"missing codes in 'WAGE'.*Save it as \.sav"):
        veilset.audit_table(path, sensitive="S")


def test_an_encoding_by_pythons_name(tmp_path):
    pyreadstat.write_sav(pd.DataFrame({"town": ["K?ln"]}), str(path := tmp_path / "a.sav"))
    path.write_bytes(path.read_bytes().replace(b"K?ln", "Köln".encode("latin-1")))
    assert read_table(path, options=ReadOptions(encoding="latin-1"))["town"].to_list() == ["Köln"]


@pytest.mark.parametrize("ending", ["sav", "zsav", "dta", "xlsx"])
def test_a_table_that_declares_nothing(tmp_path, ending, heard):
    frame = pl.DataFrame(
        {
            "hours-per week": [1.5, None],
            "in": [True, False],
            "Hours_per_week": ["7", "8"],
            "account": [2**60 + 1, 2],
            "day": ["2024-01-31", None],
            "at": [datetime(2024, 1, 31, 13, 5), None],
            "code": ["007", None],
        }
    )
    write_table(tmp_path / f"a.{ending}", [frame], progress=heard)
    back = read_table(tmp_path / f"a.{ending}", ["day"])
    if ending == "xlsx":
        assert back.columns == frame.columns
        assert back.row(0) == ("1.5", "True", "7", str(2**60 + 1), "2024-01-31", "2024-01-31 13:05:00", "007")
    else:
        assert back.row(0) == (1.5, 1, 7, str(2**60 + 1), date(2024, 1, 31), datetime(2024, 1, 31, 13, 5), "007")
        assert back.columns[2] == "Hours_per_week"  # the name that was legal stays
        assert dictionary_of(tmp_path / f"a.{ending}").columns[back.columns[0]].wording == "hours-per week"
        assert "'hours-per week'" in heard.text


def test_text_in_a_workbook_stays_text(tmp_path):
    texts = ["=1+1", "{=A1}", "http://example.org", "<r><t>x</t></r>", "_x000D_", "@SUM(A1)"]
    write_table(tmp_path / "a.xlsx", [pl.DataFrame({"=name": texts})])
    assert read_table(tmp_path / "a.xlsx", ["=name"])["=name"].to_list() == texts
    sheet = zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet and b"hyperlink" not in sheet
    with pytest.raises(InputError, match="Row 1 does not fit a workbook"):
        write_table(tmp_path / "b.xlsx", [pl.DataFrame({"x": ["a" * 40_000]})])
    assert [path.name for path in tmp_path.iterdir()] == ["a.xlsx"]
