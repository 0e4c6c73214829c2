"""benchmarks/outside.py: it is independent of veilset, its attackers find a leak, and its counts are right."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from veilset.data import generated

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "outside.py"
outside = SimpleNamespace(**runpy.run_path(SCRIPT))


def test_it_imports_nothing_from_veilset():
    imports = [
        line for line in SCRIPT.read_text("utf-8").splitlines() if line.lstrip().startswith(("import ", "from "))
    ]
    assert imports
    assert [line for line in imports if "veilset" in line] == []


def test_the_informed_attacker_finds_a_raw_leak_and_none_in_shuffled_rows():
    survey = generated.survey()
    inputs, labels = survey[["works", "hours", "health"]], survey["disability"].to_numpy()

    def attacked(release):
        return outside.informed_auc(inputs, release(inputs), labels, 1_000, release, 1_000)

    assert attacked(lambda rows: rows) > 0.7
    assert attacked(lambda rows: rows.sample(fraction=1, shuffle=True, seed=0)) < 0.56


def test_a_number_is_kept_if_it_passes_few_others_and_a_blank_if_it_stays_blank():
    real = pl.DataFrame({"pay": [*np.arange(98.0), None, None], "job": ["a"] * 100})
    pay = real["pay"].clone().scatter([0, 1, 2, 98], [3.0, 50.0, None, 7.0])
    released = pl.DataFrame({"pay": pay, "job": ["b"] * 10 + ["a"] * 90})
    assert outside.cells_kept(real, released) == pytest.approx({"cells_kept": 0.935, "cells_exact": 0.93})
