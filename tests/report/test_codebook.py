"""The codebook of a file, against the file itself."""

import numpy as np
import polars as pl
import pyreadstat
import pytest

from tests.support.prepared import prepared
from tests.support.reports import analysed, record, words
from veilset.audit import contents
from veilset.data.formats.dictionary import Dictionary
from veilset.data.labels.roles import Roles
from veilset.data.sources.source import open_source
from veilset.data.types.kinds import Reader
from veilset.progress import NO_BARS
from veilset.report import codebook
from veilset.settings import ReadOptions, Settings

ROWS = 3000
RNG = np.random.default_rng(0)
STATES = {code: f"State {chr(65 + code // 26)}{chr(97 + code % 26)}" for code in range(1, 51)}
SURVEY = pl.DataFrame(
    {
        "pid": RNG.permutation(ROWS) + 1.0,
        "state": np.arange(ROWS) % 50 + 1.0,
        "lr": np.r_[RNG.integers(11, size=ROWS - 450), [88] * 300, [99] * 150].astype(float),
        "income": pl.Series(np.r_[RNG.integers(900, 9000, ROWS - 601), 87_654, [99_999] * 300, [np.nan] * 300]),
        "w": RNG.gamma(4, 0.25, ROWS).round(3),
        "sex": RNG.integers(1, 3, ROWS).astype(float),
    }
).fill_nan(None)
ROLES = Roles(sensitive=("sex",), id=("pid",), weight=("w",))


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    path = tmp_path_factory.mktemp("survey") / "survey.sav"
    pyreadstat.write_sav(
        SURVEY,
        str(path),
        column_labels={"pid": "Respondent", "lr": "Where would you place yourself?", "income": "Pay a month"},
        variable_value_labels={
            "state": STATES,
            "lr": {0: "Left", 10: "Right", 77: "Not asked", 88: "Don't know", 99: "Refused"},
            "income": {99_999: "Refused"},
        },
        missing_ranges={"lr": [{"lo": 77, "hi": 99}], "income": [99_999]},
    )
    return open_source(path, ROLES, ReadOptions(), wanted="columns").prepare(ROLES, Settings(), None, NO_BARS)


def record_of(data, **changes):
    audit = record(roles={"sensitive": ["sex"], "id": ["pid"], "weight": ["w"]}, **changes)
    found = contents.of_release(data.frame.drop("pid", "sex"), data)
    altered = {"altered": 0.11, "altered_filled": 0.3, "blanks_filled": 0.05}
    audit["fidelity"] |= {
        "weight": "w",
        "columns": {"income": audit["fidelity"]["columns"]["wage"] | altered},
        "pairs": [{"columns": ("income", "lr"), "before": 0.3, "after": 0.1}],
    }
    return audit | {"contents": {name: one.model_dump() for name, one in found.items()}}


def written(out, audit, frame, dictionary=None, **options):
    book = codebook.Codebook()
    assert pl.concat(book.watch(frame.iter_slices(700))).equals(frame)
    return words(book.write(out, audit, dictionary or Dictionary(), Reader(), **options).read_text("utf-8"))


@pytest.fixture(scope="module")
def page(survey, tmp_path_factory):
    out = tmp_path_factory.mktemp("out") / "shared.sav"
    return written(out, record_of(survey), survey.frame.drop("sex"), survey.dictionary)


@pytest.mark.parametrize(
    "sentence",
    [
        "Codebook of shared.sav 3,000 rows and 5 columns",
        "pid Respondent An identifier, for joins. Not altered.",
        "lr Where would you place yourself? Category. No answer: 77 to 99. ",
        "77 Not asked 0.0% 88 Don't know 10.0% 99 Refused 5.0%",
        f"income Pay a month Whole number, from {SURVEY['income'].min():.0f} to 87654. No answer: 99999.",
        "99999 Refused 10.0% (blank) 10.0%",
        "30.0% of its values were replaced or blanked. 5.0% of its blanks and missing answers were filled.",
        "Its association, as Cramér’s V, changed with lr (from 0.30 to 0.10).",
        "Shares and ranges are those of this file, and not of the original. They are without weights.",
        "that the release was made from, weighted by w.",
        "The sampling weight.",
    ],
)
def test_the_codebook_of_a_labelled_survey_says(page, sentence):
    assert sentence in page


def test_every_state_has_its_code_label_and_share(page):
    assert " ".join(f"{code} {name} 2.0%" for code, name in STATES.items()) in page
    assert "rare values" not in page


def test_the_record_holds_no_single_persons_value(survey):
    assert record_of(survey)["contents"]["income"]["range"] == ("0", "88000")
    frame = pl.DataFrame(
        {"ward": ["general", "surgery"] * 100 + ["maternity"] * 3, "sex": ["f", "m", "f"] * 67 + ["m"] * 2}
    )
    data = prepared(frame, Roles(sensitive=("sex",)))
    assert contents.of_release(frame[["ward"]], data)["ward"].bins == ["general", "surgery", contents.RARE]


def test_a_new_wave_is_described_by_its_own_rows_and_a_large_one_by_an_even_sample(survey, tmp_path, monkeypatch):
    monkeypatch.setattr(codebook, "MOST_CELLS", 1000)
    page = written(tmp_path / "wave.csv", record_of(survey), pl.DataFrame({"state": ["a"] * 3000 + ["b"] * 1000}))
    assert "an even sample of 1,000 rows of this file" in page
    assert "a 75.0% b 25.0%" in page


def test_text_in_a_column_that_held_numbers_is_listed(survey, tmp_path):
    page = written(tmp_path / "wave.csv", record_of(survey), pl.DataFrame({"income": ["12", "none yet"]}))
    assert "12 50.0% none yet 50.0%" in page


def test_a_duration_is_described_as_a_time(survey, tmp_path):
    seconds = pl.Series(np.arange(357, 2708) * 10**6).cast(pl.Duration("us"))
    page = written(tmp_path / "wave.csv", record_of(survey), pl.DataFrame({"income": seconds}))
    assert "income Duration, from 00:05:57 to 00:45:07." in page


def test_a_finding_that_changed_is_named_without_the_real_tables_estimate():
    page = words(codebook.codebook_page(analysed()))
    assert "The effect of wage in smokes ~ wage + bonus + job (odds ratios). Against the original's it is rever" in page
    assert "effect of bonus" not in page
    assert "0.58" not in page


def test_kept_columns_beside_a_score_are_called_original():
    column = {"kind": "number", "bins": [], "shares": []}
    audit = record("format1-table", roles={"keep": ["age"]}, contents={"repaid_score": column, "age": column})
    page = words(codebook.codebook_page(audit))
    assert "Only age is as in the original." in page
    assert "repaid_score Number. A score, and no original cell. age Number. Not altered." in page


@pytest.mark.parametrize(
    ("changes", "forced"),
    [({"verdict": "FAIL"}, False), ({"verdict": "INCONCLUSIVE"}, False), ({"rules": 1}, False), ({}, True)],
)
def test_without_a_pass_that_covers_the_file_nothing_is_said_to_be_hidden(survey, tmp_path, changes, forced):
    page = written(tmp_path / "shared.csv", record_of(survey, **changes), survey.frame[["state"]], forced=forced)
    assert "No PASS covers this file" in page
    assert not any(claim in page for claim in ("hides", "hard to infer", "no attacker"))
