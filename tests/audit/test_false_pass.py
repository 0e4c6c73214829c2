"""Kinds of leak that an average over plain attackers misses, each beside a harmless twin."""

import base64
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import veilset
from veilset.audit import attack, attackers
from veilset.audit.features import readings
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Shares, split_rows

ROWS = 3000


def found_by(name, frame, s):
    """The AUC of one attacker, on the release in all its readings."""
    split = split_rows(np.arange(len(s)), Shares(0.45, 0.15), 0)
    label = Label("s", ("a", "b"), s.astype(int))
    return attack.attack(readings.views_of(pl.DataFrame(frame), split), label, split, 0, [name]).chosen.auc


@pytest.fixture
def rng():
    return np.random.default_rng(3)


@pytest.fixture
def s(rng):
    return rng.integers(2, size=ROWS)


def test_longer_vectors(rng, s):
    x = rng.normal(size=(ROWS, 128))
    assert found_by(attackers.SCREENED, x * (1 + 0.06 * s[:, None]), s) > 0.71
    assert found_by(attackers.SCREENED, x, s) < 0.55


def test_one_correlated_pair_among_many_columns(rng, s):
    x = rng.normal(size=(ROWS, 64))
    x[:, 9] = 0.35 * (2 * s - 1) * x[:, 40] + np.sqrt(1 - 0.35**2) * x[:, 9]
    assert found_by(attackers.SCREENED, x, s) > 0.64


def test_one_stretched_direction_of_a_turned_vector(rng, s):
    x = rng.normal(size=(ROWS, 64))
    x[:, 0] *= 1 + s
    assert found_by(attackers.QUADRATIC, x @ np.linalg.qr(rng.normal(size=(64, 64)))[0], s) > 0.66


def test_the_parity_of_three_signs_in_few_rows(rng):
    x = rng.normal(size=(1200, 10))
    assert found_by(attackers.SCREENED, x, rng.random(1200) < 0.5 + 0.2 * np.sign(x[:, 3:6].prod(axis=1))) > 0.64


def test_another_shape_at_the_same_mean_and_variance(rng, s):
    x = rng.normal(size=(ROWS, 10))
    x[:, 4] = np.where(s, rng.exponential(size=ROWS) - 1, x[:, 4])
    assert found_by(attackers.SCREENED, x, s) > 0.62


def test_a_smooth_pattern_in_several_columns(rng):
    x = rng.normal(size=(ROWS, 4))
    assert found_by(attackers.KERNEL, x, rng.logistic(size=ROWS) < 2 * x[:, :3].prod(axis=1)) > 0.66


RELATIONS = {
    "product": lambda a, b, c: a * b,
    "ratio with a power": lambda a, b, c: 100 * a / b**2,
    "sum": lambda a, b, c: a + b - c,
    "product plus a fee": lambda a, b, c: a * b + 7 * c,
}


@pytest.mark.parametrize("relation", RELATIONS)
def test_the_mismatch_of_a_relation(rng, s, relation):
    a, b, c, other = rng.uniform(10, 60, (4, ROWS)).round(2)
    total = pl.Series(
        np.where(rng.random(ROWS) < 0.05, np.nan, RELATIONS[relation](a, b, c).round(4)), nan_to_null=True
    )
    frame = {"a": a, "b": b, "c": c, "other": other, "total": total}
    assert found_by(attackers.TREES, frame | {"a": a + s * rng.choice([-0.2, 0.2], ROWS)}, s) > 0.95
    assert found_by(attackers.TREES, frame, s) < 0.55


def test_a_label_that_no_longer_matches_its_code(rng, s):
    code = rng.integers(150, size=ROWS)
    other = np.where((s == 1) & (rng.random(ROWS) < 0.4), rng.integers(150, size=ROWS), code)
    names = np.array([chr(97 + i % 26) + chr(97 + i // 26) for i in range(150)])
    assert found_by(attackers.TREES, {"code": code, "label": names[other]}, s) > 0.66


DAY = np.datetime64("1950-01-01")
SPELLINGS = {
    "padded": lambda x: f"{x:011d}",
    "unit": lambda x: f"about {x / 1000} {'kg' if x % 2 else 'kilos'}",
    "words among numbers": lambda x: "Refused" if x % 8 == 0 else str(x),
    "thousands and a decimal comma": lambda x: f"EUR {x * 77 / 100:,.2f}".translate(str.maketrans(",.", ".,")),
    "SAS dates": lambda x: (DAY + x // 300).item().strftime("%d%b%Y").upper(),
    "dates without separators": lambda x: (DAY + x // 300).item().strftime("d%d%m%Y"),
    "list as text": lambda x: str([x % 7 / 3, x / 1e4, x % 11 / 3]),
    "JSON": lambda x: json.dumps({"k": x % 5, "v": x}),
    "list": lambda x: [x % 7, x],
    "record": lambda x: {"k": x % 5, "v": x},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_numbers_are_attacked_however_they_are_written(rng, s, spelling):
    amounts = np.abs(rng.normal(40_000 + 9_000 * s, 12_000)).astype(int).tolist()
    assert found_by(attackers.LINEAR, {"a": [SPELLINGS[spelling](x) for x in amounts]}, s) > 0.62


@pytest.mark.usefixtures("few_attackers")
def test_a_vector_saved_as_text_fails(cli, rng, s, tmp_path):
    vectors = rng.normal(size=(ROWS, 8)) + np.outer(s, [0.6, -0.6] * 4)
    pd.DataFrame({"embedding": vectors.round(3).tolist(), "s": s}).head(1200).to_csv(tmp_path / "v.csv", index=False)
    result = cli("audit", tmp_path / "v.csv", "--sensitive", "s", "--out", tmp_path / "out")
    assert (result.code, "FAIL: attackers recover s at AUC 0.8" in result.text) == (3, True)


@pytest.mark.usefixtures("few_attackers")
def test_text_that_nobody_could_read_gives_no_pass(rng, s, heard):
    packed = [base64.b64encode(row.tobytes()).decode() for row in rng.normal(size=(1500, 7))]
    audit = veilset.audit_table(
        pl.DataFrame({"blob": packed, "s": s[:1500]}), sensitive="s", max_attack_auc=0.7, progress=heard
    )
    assert audit.verdict == "INCONCLUSIVE"
    assert "encoded text in 'blob'" in audit.summary
    assert "'blob' were attacked only as" in heard.text


@pytest.mark.parametrize("kind", ["cell", "tail"])
@pytest.mark.usefixtures("few_attackers")
def test_a_few_people_who_are_given_away_fail_the_release(cli, rng, tmp_path, kind):
    s = rng.choice(["f", "m"], 6000)
    rare, size = (s == "f") & (rng.random(6000) < 0.08), rng.random(6000)
    clinic = np.where(rare, "maternity", rng.choice(["eye", "skin"], 6000)) if kind == "cell" else size + rare
    pl.DataFrame({"noise": rng.normal(size=6000), "clinic": clinic, "s": s}).write_parquet(
        data := tmp_path / "t.parquet"
    )
    result = cli("audit", data, "--sensitive", "s", "--out", tmp_path / "out")
    leak = json.loads((tmp_path / "out/audit.json").read_text("utf-8"))["sensitive"]["s"]
    assert (result.code, leak["verdict"], leak["interval"][1] < 0.6) == (3, "FAIL", True)
    assert (leak["exposure"]["group"], leak["exposure"]["columns"], leak["exposure"]["limit"]) == ("f", ["clinic"], 10)
    assert leak["exposure"]["share"] == pytest.approx(0.08, abs=0.025)
    assert "of the group 'f' of s stand out through 'clinic'" in result.text
    assert "improve at least" in (tmp_path / "out/report.html").read_text("utf-8")
    if kind == "cell":  # a looser limit is not shown to be broken, but a pure cell is estimated above any limit
        loose = cli("audit", data, "--sensitive", "s", "--max-exposure", "500", "--out", tmp_path / "loose")
        assert loose.code == 3 and "INCONCLUSIVE" in loose.text


def test_the_exposure_limit_grows_with_the_auc_limit():
    assert [veilset.settings.Settings(limit).exposure_limit for limit in (0.55, 0.6, 0.7)] == [10, 10, 20]


@pytest.mark.usefixtures("few_attackers")
def test_codes_are_groups_when_declared_and_in_doubt(rng, heard):
    codes = rng.integers(1, 13, 1500)
    frame = pd.DataFrame({"a": (codes % 2 + rng.normal(0, 0.2, 1500)).round(1), "s": codes})
    assert veilset.audit_table(frame, sensitive="s", progress=heard).sensitive["s"].attack_auc > 0.72
    assert "Settle it with --number or --category" in heard.text
    declared = veilset.audit_table(frame.astype({"s": "category"}), sensitive="s")
    assert (declared.verdict, len(declared.sensitive["s"].groups), declared.notices) == ("FAIL", 12, [])
    amounts = veilset.audit_table(frame, sensitive="s", reading=veilset.ReadOptions(numbers=("s",)))
    assert len(amounts.sensitive["s"].groups) == 4


@pytest.fixture
def coarse(rng, s):
    return pl.DataFrame({"a": rng.integers(4, size=ROWS), "rate": 0.1, "s": s})


def test_a_constant_column_is_harmless_and_the_controls_agree(coarse):
    audit = veilset.audit_table(coarse, sensitive="s")
    assert audit.verdict == "PASS"
    assert audit.sensitive["s"].controls["shuffled labels"].auc < 0.55


def test_a_pass_names_the_groups_that_it_could_not_confirm(coarse, rng):
    groups = rng.choice(["a", "b", "c", "few"], ROWS, p=[0.33, 0.33, 0.33, 0.01])
    audit = veilset.audit_table(coarse.with_columns(s=groups), sensitive="s")
    assert (audit.verdict, audit.sensitive["s"].unconfirmed) == ("PASS", ["few"])
    assert "not confirmed for 'few'" in audit.summary


@pytest.mark.usefixtures("few_attackers")
def test_a_recipient_who_holds_the_target_is_warned_of_as_soon_as_the_figure_is_over_the_limit(coarse, rng, s, heard):
    audit = veilset.audit_table(
        coarse.with_columns(y=s ^ (rng.random(ROWS) < 0.385)), sensitive="s", target="y", progress=heard
    )
    joint = audit.sensitive["s"].controls["release plus target"]
    assert joint.interval[0] < 0.6 < joint.auc
    assert "also holds the target" in heard.text
