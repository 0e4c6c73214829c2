import gzip
from datetime import date

import polars as pl
import pytest
import xlsxwriter

from veilset import InputError, ReadOptions, limits
from veilset.data.dataset import Expected
from veilset.data.formats import workbooks
from veilset.data.formats.tables import read_table
from veilset.data.formats.write import check_room, write_table
from veilset.data.labels.label import read_label
from veilset.data.names import find_columns
from veilset.data.sources.table_source import table_batches
from veilset.data.types.kinds import Reader, infer_kind

CLEAN = "city,amount,day,code,sex\nMünchen,1234.5,2024-01-31,007,f\nNone,,2024-02-01,010,m\nunknown,-2,,123,f\n"
EXPECTED = {
    "city": ["münchen", "none", "unknown"],
    "amount": [1234.5, None, -2],
    "day": [19753, 19754, None],
    "code": ["007", "010", "123"],
    "sex": ["f", "m", "f"],
}
GERMAN = CLEAN.replace(",", ";").replace("1234.5", "1.234,5")


def typed(path, expected=("sex",), **options):
    options = ReadOptions(**options)
    frame = read_table(path, expected, options)
    return Reader(options).read(frame, {column.name: infer_kind(column) for column in frame})


def from_text(tmp_path, content, name="data.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return typed(tmp_path / name, **options)


def with_dates(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01", second)


VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs": CLEAN.replace(",", "\t"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "Windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Export of May\n\n" + CLEAN,
    "padded title": "Export of May,,,,\n,,,,\n" + CLEAN + ",,,,\n",
    "codes above the header": "X1,X2,X3,X4,Y\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n"),
    "a rule under the header": CLEAN.replace("\n", "\n-,,---,-,\n", 1),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "question marks": CLEAN.replace(",,", ",?,"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "day first": with_dates("31.01.2024", "01.02.2024"),
    "month first": with_dates("1/31/24", "2/1/24"),
    "month names": with_dates("31-Jan-2024", "1-Feb-2024"),
    "midnight": with_dates("2024-01-31T00:00:00Z", "2024-02-01 00:00"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, name):
    assert from_text(tmp_path, VARIANTS[name]).to_dict(as_series=False) == EXPECTED


def test_gzip(tmp_path):
    assert from_text(tmp_path, gzip.compress(CLEAN.encode()), "DATA.CSV.GZ").to_dict(as_series=False) == EXPECTED
    with pytest.raises(InputError, match="gzip"):
        from_text(tmp_path, gzip.compress(CLEAN.encode())[:-20], "data.csv.gz")


def workbook(path, sheets):
    rows = [
        list(EXPECTED),
        ["München", 1234.5, date(2024, 1, 31), "007", "f"],
        ["None", None, date(2024, 2, 1), "010", "m"],
        ["unknown", -2, None, 123, "f"],
    ]
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "Read me")
        for name in sheets:
            sheet = book.add_worksheet(name)
            sheet.write(0, 0, "A title")
            for i, row in enumerate(rows):
                sheet.write_row(i + 2, 0, row)
    return path


def test_excel_finds_the_sheet_or_asks(tmp_path):
    assert typed(workbook(tmp_path / "one.xlsx", ["May"])).to_dict(as_series=False) == EXPECTED
    with pytest.raises(InputError, match=r"'May', 'June'.*--sheet"):
        typed(workbook(tmp_path / "two.xlsx", ["May", "June"]))
    assert typed(tmp_path / "two.xlsx", sheet="June").to_dict(as_series=False) == EXPECTED


def test_excel_keeps_the_ninth_decimal_and_beyond(tmp_path):
    values = [0.123456789012, 1e-12, 1234.000000001, 1.25, 1.234, 5]
    pl.DataFrame({"x": values, "sex": ["f", "m"] * 3}).write_excel(tmp_path / "fine.xlsx")
    assert typed(tmp_path / "fine.xlsx")["x"].to_list() == values


@pytest.mark.parametrize(
    ("content", "message", "answer"),
    [
        (with_dates("01/02/2024", "02/02/2024"), "--date-format", {"date_format": "%d/%m/%Y"}),
        (CLEAN.replace("1234.5", '"1,234"'), "--decimal", {"decimal": "."}),
        (GERMAN.replace("1.234,5", "1.234"), "--decimal", {"decimal": ","}),
        (CLEAN.partition("\n")[2], "no header.*--columns", {"columns": tuple(EXPECTED)}),
        (CLEAN + "a,1\n", "Line 5 .* 2 cells", None),
        (CLEAN + "Total,1232.5,,,\n", "Line 5 .* totals", None),
        (CLEAN.replace("None", '"None'), "quotes", None),
        (CLEAN.replace("city", "code"), "several columns called 'code'", None),
        ("a,sex\n" + "".join(f"{i},f\n" for i in range(30)) + "MARKER,m\n", "row 31 of column 'a'", None),
        ("a,sex\n" + "".join(f"{i} kg,f\n" for i in range(30)), "not a plain number", None),
        (",".join(f"c{i}" for i in range(limits.COLUMNS + 1)), "more than 5,000 columns", None),
        ("x" * (limits.LINE_CHARACTERS + 1), "a line of over", None),
    ],
    ids=range(12),
)
def test_what_is_ambiguous_or_broken_gets_a_message_that_names_the_cause(tmp_path, content, message, answer):
    with pytest.raises(InputError, match=message) as error:
        from_text(tmp_path, content)
    assert "MARKER" not in str(error.value)
    if answer:
        assert from_text(tmp_path, content, **answer).height == 3


def test_a_first_decimal_after_50_000_rows(tmp_path):
    assert from_text(tmp_path, "a,sex\n" + "1,f\n" * 50_001 + "2.75,m\n")["a"][-1] == 2.75


def test_the_fitted_tables_spelling_settles_a_single_row():
    row = pl.DataFrame({"day": ["01/02/2024"], "amount": ["1,250"]})
    read = Reader(spellings={"day": "%d/%m/%Y", "amount": ","}).read(row, {"day": "date", "amount": "number"})
    assert read.row(0) == (19754, 1.25)


def test_case_and_spaces_do_not_split_a_group():
    written = pl.Series(
        "sex", ["Male", "Male", " male", "MALE ", "Male.", "Female", "Female", "Female", "female", "fe\u200bmale"]
    )
    label = read_label(Reader().read(written.to_frame(), {"sex": "category"})["sex"], written)
    assert (label.groups, label.counts().tolist()) == (("Female", "Male"), [5, 5])


def test_files_as_their_publishers_left_them(shared):
    credit = typed(shared / "as-saved/credit clients title row.csv", ("default", "sex"))
    assert find_columns(["default", "sex"], credit.columns) == {"default": "DEFAULT", "sex": "SEX"}
    assert (credit.height, set(credit.dtypes)) == (1500, {pl.Float64})
    for name, shape in (("adult-no-header.data", (1500, 15)), ("german-spaces.data", (1000, 21))):
        with pytest.raises(InputError, match=rf"no header.*{shape[1]} columns with --columns"):
            typed(shared / "as-saved" / name)
        assert typed(shared / "as-saved" / name, columns=tuple(f"c{i}" for i in range(shape[1]))).shape == shape


def with_stray_cell(path, row, column, text):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for i, cells in enumerate([["x", "sex", *"abcdefghijklmnopqr"], [1, "f"], [2, "m"]]):
            sheet.write_row(i + 2, 1, cells)
        sheet.write(row, column, text)
    return path


def test_a_stray_cell_at_the_end_of_a_sheet_makes_no_grid_of_a_million_rows(tmp_path, monkeypatch):
    heights, rows_of = [], workbooks._rows
    monkeypatch.setattr(workbooks, "_rows", lambda sheet: heights.append(sheet.height) or rows_of(sheet))
    clean = read_table(with_stray_cell(tmp_path / "clean.xlsx", 0, 0, ""), ["sex"])
    assert read_table(with_stray_cell(tmp_path / "a.xlsx", 1_048_575, 3, " "), ["sex"]).equals(clean)
    assert read_table(with_stray_cell(tmp_path / "b.xlsx", 900_000, 1, 3), ["sex"])["x"].to_list() == ["1", "2", "3"]
    assert max(heights) == 4
    assert read_table(tmp_path / "b.xlsx", options=ReadOptions(header_row=3)).columns == clean.columns
    with pytest.raises(InputError, match="cell XFD1048576"):
        read_table(with_stray_cell(tmp_path / "c.xlsx", 1_048_575, 16_383, "x"), ["sex"])


@pytest.mark.parametrize("ending", ["csv", "parquet", "sav", None])
def test_too_many_rows_for_a_workbook_are_refused_before_any_is_released(tmp_path, monkeypatch, ending):
    data = pl.DataFrame({"x": [1, 2, 3]})
    if ending:
        write_table(tmp_path / f"a.{ending}", [data])
        data = tmp_path / f"a.{ending}"
    monkeypatch.setattr(limits, "SHEET_ROWS", 3)
    check_room(tmp_path / "out.xlsx", data, ["x"], ReadOptions())
    monkeypatch.setattr(limits, "SHEET_ROWS", 2)
    check_room(tmp_path / "out.csv", data, ["x"], ReadOptions())
    with pytest.raises(InputError, match="over 2 rows"):
        check_room(tmp_path / "out.xlsx", data, ["x"], ReadOptions())


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_new_rows_bring_further_columns_only_where_they_have_them(tmp_path, ending):
    write_table(tmp_path / f"a.{ending}", [pl.DataFrame({"x": [1], "SEX": ["f"], "note": ["a"]})])
    expected = Expected(["x"], {"x": "number"}, (), None, (), (), skip_broken=False, if_present=["sex", "race"])
    (batch,) = table_batches(tmp_path / f"a.{ending}", expected, Reader())
    assert (batch.frame.columns, batch.unread) == (["x", "sex"], ["SEX", "note"])
