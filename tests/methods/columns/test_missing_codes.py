"""A code that a statistics file declares missing is never a number or an answer, in altered and made-up rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from tests.support.mechanisms import WAYS, structure_of, untrained
from tests.support.prepared import prepared
from veilset.data.labels.roles import Roles

SEX, ROWS = Roles(sensitive=("sex",)), 2400
ANSWERS = {1: "Never", 2: "Seldom", 3: "At times", 4: "Often", 8: "Don't know", 9: "Refused"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    rng = np.random.default_rng(0)
    pay = rng.integers(200, size=ROWS).astype(float)
    pay = np.where((pay >= 97) & (pay <= 99), 100, pay)
    pay = np.where(rng.random(ROWS) < 0.25, rng.choice([98, 99], ROWS, p=[0.6, 0.4]), pay)
    worry = rng.choice(list(ANSWERS), ROWS, p=[0.2, 0.25, 0.25, 0.2, 0.097, 0.003])
    path = tmp_path_factory.mktemp("codes") / "rows.sav"
    pyreadstat.write_sav(
        pd.DataFrame({"sex": rng.integers(2, size=ROWS), "pay": pay, "worry": worry}),
        path,
        variable_value_labels={"worry": ANSWERS},
        missing_ranges={"pay": [{"lo": 97, "hi": 99}], "worry": [{"lo": 8, "hi": 9}]},
    )
    return prepared(path, SEX)


@pytest.mark.parametrize("way", WAYS)
def test_each_common_code_keeps_its_count_and_no_amount_becomes_one(data, way):
    rows = untrained(data, structure_of(data), way).transform(data)
    assert rows["pay"].ne_missing(data.frame["pay"]).mean() > 0.2
    for name, code in (("pay", 98), ("pay", 99), ("worry", "Don't know")):
        assert (rows[name] == code).sum() == pytest.approx((data.frame[name] == code).sum(), rel=0.2)
    assert 97.0 not in rows["pay"]
    assert set(rows["worry"]) <= set(ANSWERS.values())


def test_codes_are_no_part_of_a_scale_and_an_unseen_one_stays_missing(data):
    structure = structure_of(data)
    assert structure.variables["worry"].spellings == ("Never", "Seldom", "At times", "Often")
    assert structure.variables["pay"].is_code(np.array([96, 97, 100])).tolist() == [False, True, False]


def test_a_returned_enum_does_not_list_the_answers_that_were_pooled():
    rng = np.random.default_rng(0)
    jobs = pl.Series(rng.choice(["nurse", "clerk"], 600)).scatter(0, "astronaut")
    frame = pl.DataFrame({"sex": rng.random(600) < 0.5, "job": jobs.cast(pl.Enum(["nurse", "astronaut", "clerk"]))})
    data = prepared(frame, SEX)
    rows = untrained(data, structure_of(data), WAYS[0]).transform(data)
    assert list(rows["job"].dtype.categories) == ["nurse", "clerk", "(other)"]
