"""Random labelled surveys go through `fit` and `apply` into every format, and nothing marks an altered cell."""

import re
import struct
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import veilset
from veilset.data.formats.dictionary import Declared
from veilset.data.formats.tables import dictionary_of, open_table
from veilset.data.formats.value_labels import Naming
from veilset.data.formats.write import write_table
from veilset.data.types.text import OTHER

ROWS = 800
ENDINGS = ("sav", "dta", "csv", "parquet", "xlsx")
SCALE = {1: "Not at all", 2: "A little", 3: "Much", 4: "Fully"}
NO_ANSWERS = {-98: "Don't know", -99: "Refused"}


def random_survey(rng):
    """The rows and their value labels. Some "Don't know" and "Refused" are common, and some rare."""
    group = rng.integers(2, size=ROWS)

    def amounts(mean, spread, decimals=0):
        return rng.normal(mean + rng.uniform(0.3, 0.9) * spread * group, spread).round(decimals)

    def with_no_answers(values):
        codes = np.repeat(list(NO_ANSWERS), rng.choice([2, 12, 60], 2))
        values[rng.choice(ROWS, len(codes), replace=False)] = codes
        values[rng.random(ROWS) < rng.choice([0, 0.05])] = np.nan
        return values

    scale, typed = "trust_" + "x" * rng.choice([0, 26]), rng.random(ROWS) < rng.choice([0.005, 0.04])
    rows = {
        "group": group,
        scale: with_no_answers(amounts(2.2, 1).clip(1, 4)),
        "job": np.where(typed, rng.integers(20, 60, ROWS), amounts(1.8, 1).clip(1, 3)),
        "kg": with_no_answers(amounts(70, 10, rng.integers(1, 3))).astype(np.float32),
        "pay": with_no_answers(amounts(3_000, 500, rng.choice([-1, 0, 2]))),
        "age": amounts(45, 12).clip(18, 90).astype(np.int8),
        "asked": pd.Timestamp("2024-01-01") + pd.to_timedelta(amounts(100, 40), "D"),
    }
    jobs = {code: f"Job {code}" if code < 20 else f"TYPED {code}" for code in map(int, set(rows["job"]))}
    labels = {scale: SCALE | NO_ANSWERS, "job": jobs, "pay": NO_ANSWERS}
    return pd.DataFrame(rows), labels, amounts(1_500, 400).clip(60)


def spss_survey(path, rng):
    rows, labels, seconds = random_survey(rng)
    missing = [[-98, -99], [{"lo": -99, "hi": -98}], [-97, -98, -99], [{"lo": -np.inf, "hi": -1}]]
    pyreadstat.write_sav(
        rows.assign(took=seconds, **{"a name with room for 40 characters in it".replace(" ", "_"): rows["age"] % 2}),
        str(path),
        column_labels={"job": "What is your job? " * 10},
        variable_value_labels=labels,
        missing_ranges={name: missing[rng.integers(len(missing))] for name in rows if rows[name].eq(-98).any()},
        variable_format={"took": "TIME8", "asked": "EDATE10"},
    )


def stata_survey(path, rng):
    """Only pandas writes Stata's floats, and it writes no .a or .b. So their bytes are put in afterwards."""
    rows, labels, _ = random_survey(rng)
    tags = {-98: 2_147_483_622, -99: 2_147_483_623}  # as value labels number them
    labels = {name: {tags.get(code, code): label for code, label in codes.items()} for name, codes in labels.items()}
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(float), np.float32))
    rows.to_stata(path, write_index=False, version=118, value_labels=labels, convert_dates={"asked": "td"})
    content = path.read_bytes()
    for code, bits in {-98: 0x7F00_0800, -99: 0x7F00_1000}.items():
        content = content.replace(struct.pack("<f", code), struct.pack("<I", bits))
    path.write_bytes(content)


def written_codes(path):
    """Each column's cells as text, in the way that the file stores them."""
    table = open_table(path, ["job"], naming=Naming(fitted=()))
    plain = Declared(program="spss")
    return [table.dictionary.columns.get(cells.name, plain).as_codes(cells) for cells in table.whole()]


def look(cell):
    """How a cell is written, whatever its value: its signs and letters, its decimals, and its precision."""
    pattern = re.sub(r"\d+", "#", cell)
    if pattern != "#.#":
        return pattern
    number = float(cell)
    is_single = float(np.float32(number)) == number
    shortest = str(np.float32(number) if is_single else number)
    decimals = min(len(shortest.partition(".")[2]), 6)
    is_padded = len(cell.partition(".")[2]) > decimals  # as 62.47999954 is
    return f"{decimals} decimals, in single precision" if is_padded else f"{decimals} decimals"


def content_of(path):
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "write", "seed"), [("a.sav", spss_survey, 0), ("a.dta", stata_survey, 3)])
def test_no_type_digit_or_label_tells_an_altered_cell(tmp_path, few_attackers, name, write, seed):
    write(survey := tmp_path / name, np.random.default_rng(seed))
    run = veilset.fit(survey, sensitive="group", effort="quick", out=tmp_path / "run")
    table = open_table(survey)
    true_rows = table.whole().drop("group")
    for ending in ENDINGS:
        true_path, sent_path = tmp_path / f"true.{ending}", tmp_path / f"sent.{ending}"
        write_table(true_path, [true_rows], dictionary=table.dictionary)
        veilset.apply(run, survey, sent_path, force=True)
        assert b"TYPED" in content_of(true_path) or ending in ("csv", "parquet")
        assert b"TYPED" not in content_of(sent_path) + content_of(tmp_path / "sent.codebook.html")
        declarations = dictionary_of(sent_path).columns
        altered_cells = 0
        for true, sent in zip(written_codes(true_path), written_codes(sent_path), strict=True):
            declared = declarations.get(sent.name)
            altered = set(sent.filter(sent.ne_missing(true)).drop_nulls())
            altered_cells += len(altered)
            if declared and declared.labels.get(declared.other_code) == OTHER:
                assert declared.is_missing(declared.stored(pl.Series([declared.other_code]))).all()
                altered.discard(declared.other_code)
            assert set(map(look, altered)) <= set(map(look, true.drop_nulls())), (ending, sent.name)
            if sent.name.startswith(("trust", "job")):
                assert altered <= set(true), (ending, sent.name)
                assert not declared or altered <= set(declared.labels), (ending, sent.name)
            else:  # a missing code is no amount, and so nothing is drawn near it
                assert {cell for cell in altered if cell.startswith("-")} <= set(true), (ending, sent.name)
        assert altered_cells > 100
    assert b"TYPED" not in content_of(tmp_path / "run" / "codebook.html")
