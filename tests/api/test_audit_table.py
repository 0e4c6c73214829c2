"""Which columns of another tool's file count as released."""

import numpy as np
import polars as pl
import pytest

import veilset
from veilset import limits

pytestmark = pytest.mark.usefixtures("few_attackers")

RNG = np.random.default_rng(0)
S = RNG.integers(2, size=3000)
ROWS = pl.DataFrame({"s": S, "a": RNG.integers(4, size=3000), "y": S ^ (RNG.random(3000) < 0.05)})


@pytest.mark.parametrize(
    ("data", "flags", "verdict"),
    [
        (ROWS, {}, "FAIL"),
        (ROWS, {"ignore": "y"}, "PASS"),
        (ROWS[["a"]], {"labels": ROWS["s", "y"]}, "PASS"),
        (ROWS["a", "y"], {"labels": ROWS[["s"]]}, "FAIL"),
        (ROWS["a", "y"], {"labels": ROWS["s", "y"]}, "FAIL"),
        (ROWS["a", "y"], {"labels": ROWS["s", "y"], "ignore": "y"}, "PASS"),
    ],
)
def test_a_target_in_the_audited_file_is_released_unless_it_is_ignored(data, flags, verdict):
    audit = veilset.audit_table(data, sensitive="s", target="y", **flags)
    assert audit.verdict == verdict
    assert "labels" in flags or audit.utility["y"].score < 0.6


@pytest.mark.parametrize("stored", [lambda v: v, lambda v: v.arr.to_list(), lambda v: [str(x) for x in v.to_list()]])
def test_a_vector_past_the_stated_width_is_refused(stored):
    vectors = pl.Series(RNG.integers(9, size=(60, limits.VECTOR_WIDTH + 1)))
    with pytest.raises(veilset.InputError, match="4,097 numbers, and the limit is 4,096"):
        veilset.audit_table(pl.DataFrame({"s": S[:60], "e": stored(vectors)}), sensitive="s")


def test_a_release_with_durations_is_audited():
    rows = ROWS.select("s", waited=pl.duration(hours="a"))
    assert veilset.audit_table(rows, sensitive="s").verdict == "PASS"
