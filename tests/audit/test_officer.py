"""A privacy officer's job: another tool's output, side information, next month, the gate and the record."""

import hashlib
import json
import shutil
import tomllib

import numpy as np
import polars as pl
import pytest

import veilset
from tests.store.test_run_folder import GOLDEN
from veilset.data import generated
from veilset.data.labels.joins import with_labels
from veilset.data.labels.roles import Roles

ROWS = 2400
RNG = np.random.default_rng(0)
S = RNG.integers(2, size=ROWS)
PEOPLE = pl.DataFrame({"person": np.arange(ROWS), "sex": np.array(["f", "m"])[S], "name": "never released"})
BY_ID = Roles(sensitive=("sex",), id=("person",))


@pytest.mark.usefixtures("few_attackers")
def test_labels_are_joined_in_any_order_and_the_audit_can_be_filed_and_repeated(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"person": np.arange(ROWS), "code": S + RNG.integers(3, size=ROWS)}).write_csv("released.csv")
    PEOPLE.tail(-100).sample(fraction=1, shuffle=True, seed=1).write_csv("people.csv", separator=";")
    flags = "--id", "person", "--sensitive", "sex", "--max-attack-auc", 0.62, "--missing", "code=99"
    first = cli("audit", "released.csv", "--labels", "people.csv", *flags, "--out", "a")
    assert (first.code, "100 of 2,400 rows found no partner" in first.text) == (3, True)
    audit, page = (
        json.loads((tmp_path / "a/audit.json").read_text("utf-8")),
        (tmp_path / "a/report.html").read_text("utf-8"),
    )
    assert (audit["verdict"], audit["columns"], audit["provenance"]["rows"]) == ("FAIL", ["code"], ROWS - 100)
    digest = hashlib.sha256((tmp_path / "released.csv").read_bytes()).hexdigest()
    assert audit["provenance"]["input"] == {"name": "released.csv", "sha256": digest, "of": "file"}
    assert all(text in page for text in (digest, "people.csv", audit["provenance"]["created"][:10], "--max-attack-auc"))
    assert page.index("coin toss") < page.index("attackers recover") < page.index("For joins, unchanged: person")

    cli("audit", "released.csv", "--labels", "people.csv", "--config", "a/config.toml", "--out", "b")
    again = json.loads((tmp_path / "b/audit.json").read_text("utf-8"))
    assert (again["sensitive"], again["provenance"]["settings"]) == (
        audit["sensitive"],
        audit["provenance"]["settings"],
    )
    assert (
        cli(
            "audit",
            "released.csv",
            "--labels",
            "people.csv",
            "--config",
            "a/config.toml",
            "--out",
            "c",
            "--max-attack-auc",
            0.9,
            "--max-exposure",
            1000,
        ).code
        == 0
    )


def test_ids_match_however_they_are_written_and_repeats_are_told(heard):
    released = pl.DataFrame({"Person": ["002", " 1", "1.0", None, "77"], "sex": list("abcde")})
    joined = with_labels(released, pl.concat([PEOPLE.head(3)] * 2), BY_ID, heard)
    assert joined.columns == ["Person", "sex (in the data)", "sex"]
    assert joined["sex"].to_list() == PEOPLE["sex"][[2, 1, 1]].to_list()
    assert "3 rows repeat" in heard.text
    assert "2 of 5 rows found no partner" in heard.text


@pytest.mark.parametrize(
    ("labels", "roles", "message"),
    [
        (pl.concat([PEOPLE, PEOPLE.head(1).with_columns(sex=pl.lit("x"))]), BY_ID, "data rows 1 and 2401"),
        (PEOPLE.with_columns(pl.col("person") + ROWS), BY_ID, "No value of 'person' is in both"),
        (PEOPLE.drop("person"), BY_ID, "The labels must have 'person'"),
        (PEOPLE.head(-1), Roles(sensitive=("sex",)), "2,400 rows and the labels have 2,399"),
    ],
)
def test_labels_that_cannot_be_paired_are_refused(labels, roles, message, heard):
    with pytest.raises(veilset.InputError, match=message):
        with_labels(PEOPLE["person", "name"], labels, roles, heard)


def test_without_an_id_rows_pair_by_position(heard):
    assert with_labels(PEOPLE[["name"]], PEOPLE, Roles(sensitive=("sex",)), heard).equals(PEOPLE["name", "sex"])


@pytest.mark.usefixtures("few_attackers")
def test_a_release_that_is_harmless_alone_fails_beside_a_known_column():
    key = RNG.integers(2, size=ROWS)
    leak = veilset.audit_table(PEOPLE[["sex"]].with_columns(key=key, code=key ^ S), sensitive="sex", known="key")
    leak = leak.sensitive["sex"]
    assert (leak.verdict, leak.interval[1] < 0.6, leak.known.alone.auc < 0.55 < 0.95 < leak.known.added.auc) == (
        "FAIL",
        True,
        True,
    )


@pytest.mark.usefixtures("few_attackers")
@pytest.mark.parametrize("shift", [1.2, 50])
def test_noise_beside_a_known_column_that_leaks_passes(shift, tmp_path):
    frame = PEOPLE[["sex"]].with_columns(height=RNG.normal(shift * S), noise=RNG.integers(5, size=ROWS))
    audit = veilset.audit_table(frame, sensitive="sex", known="height", out=tmp_path / "out")
    known, page = audit.sensitive["sex"].known, (tmp_path / "out/report.html").read_text("utf-8")
    assert (audit.verdict, audit.columns, known.alone.auc > 0.77) == ("PASS", ["noise"], True)
    assert all(f"<td>{one.auc:.3f}</td>" in page for one in (known.alone, known.together))


@pytest.mark.usefixtures("few_attackers")
def test_two_releases_whose_difference_tells_fail_though_the_first_leaks_by_itself():
    earlier = RNG.normal(0.5 * S)
    frame = PEOPLE[["sex"]].with_columns(earlier=earlier, now=earlier - 0.5 * S + RNG.normal(0, 0.3, ROWS))
    leak = veilset.audit_table(frame, sensitive="sex", known="earlier").sensitive["sex"]
    assert (leak.verdict, leak.attack_auc < 0.55, leak.known.added.auc > 0.75) == ("FAIL", True, True)


@pytest.mark.usefixtures("few_attackers", "brief_search")
def test_fit_leaves_a_known_column_out_and_judges_beside_it():
    run = veilset.fit(generated.loans(1200), target="repaid", sensitive="sex", known="job", effort="quick")
    assert "job" not in run.recipe.inputs
    assert run.audit.sensitive["sex"].known.alone.auc > 0.7


@pytest.mark.usefixtures("few_attackers")
def test_next_month(cli, table_run, tmp_path):
    table_run = shutil.copytree(table_run, tmp_path / "run")
    new = generated.loans(3000, seed=5).with_row_index("customer")
    new.write_csv(tmp_path / "new.csv")
    assert cli("audit", tmp_path / "new.csv", "--run", table_run, "--out", tmp_path / "out").code == 0
    audit, run = json.loads((tmp_path / "out/audit.json").read_text("utf-8")), veilset.load(table_run)
    assert (audit["release_hash"], audit["columns"], list(audit["utility"])) == (run.hash, ["repaid_score"], ["repaid"])
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert f"<td>{run.audit.sensitive['sex'].attack_auc:.3f} <span" in page.partition("On the new rows")[2]
    assert (run.verdict, len(run.renewals)) == ("PASS", 1)
    changed = new.with_columns(sex=pl.col("late_payments") > 0)
    assert (
        veilset.audit_table(changed.drop("sex"), labels=changed["customer", "sex"].reverse(), run=run).verdict == "FAIL"
    )


@pytest.mark.usefixtures("few_attackers")
def test_runs_of_format_1_can_be_audited_again(heard):
    for kind, data in (("table", generated.loans(300, seed=2)), ("images", generated.shapes(200, size=16, seed=2))):
        run = veilset.load(GOLDEN / f"format1-{kind}")
        audit = veilset.audit_table(data, run=run, progress=heard)
        assert (audit.release_hash, audit.max_attack_auc, audit.rules) == (run.hash, run.audit.max_attack_auc, 4)
    assert "audit rows can confirm a limit of about 0.6" in heard.text


def test_a_run_saves_the_flags_that_repeat_it(cli, table_run, tmp_path, monkeypatch):
    given = {}
    monkeypatch.setattr(veilset, "fit", lambda **flags: given.update(flags) or veilset.load(table_run), raising=False)
    assert tomllib.loads((table_run / "config.toml").read_text("utf-8"))["sensitive"] == ["sex"]
    assert cli("fit", "loans.csv", "--config", table_run / "config.toml", "--out", tmp_path, "--seed", 4).code == 0
    expected = {"target": ["repaid"], "id": ["customer"], "effort": "quick", "max_attack_auc": 0.6, "seed": 4}
    assert {key: given[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensitiv = 'sex'", "Did you mean 'sensitive'"),
        ("sensitive = sex", "is not TOML"),
        ("seed = [1, 2]", "takes one value"),
        ("sensitive = 'sex'\nseed = 1.5", "--seed"),
        ("[audit]\nseed = 1", "no flag of `veilset audit`"),
    ],
)
def test_a_wrong_config_is_named(cli, tmp_path, text, message):
    (config := tmp_path / "flags.toml").write_text(text)
    result = cli("audit", GOLDEN / "rows.csv", "--config", config, "--out", tmp_path / "out")
    assert (result.code, message in result.text) == (2, True), result.text
