"""`audit --run`: which rows count, what is recorded, and when a verdict is renewed or withdrawn."""

import json
import pickle
import shutil

import polars as pl
import pytest

import veilset
from tests.store.test_released import GOLDEN
from veilset.api import audit as audit_module
from veilset.audit.record import RULES, Cause
from veilset.data import generated
from veilset.store import run_folder

NEW = generated.loans(4000, seed=5)


def saved(folder, **audit):
    run = veilset.load(GOLDEN / "format3-table")
    run = run.with_audit(run.audit.model_copy(update={"rules": RULES} | audit))
    run_folder.save_run(folder, run.stored, {run_folder.REPORT: "as fitted"}, overwrite=False)
    return folder


@pytest.fixture
def audit_with(monkeypatch):
    """An audit whose attackers are not run, and give the verdict that the test asks for where the rows allow it."""
    template = veilset.load(GOLDEN / "format3-table").audit

    def audit(verdict, rows, run, **flags):
        def attacked(released, data, settings, raw, extras, progress):
            given = "INCONCLUSIVE" if verdict == "PASS" and extras.records["on_fitted_rows"] else verdict
            causes = [] if given == "PASS" else [Cause(reason="attack", verdict=given)]
            counts = {"fit": 0, "validation": 0, "audit": released.height}
            measured = {"verdict": given, "causes": causes, "rows": counts, "rules": RULES}
            return template.model_copy(update=measured | {"max_attack_auc": settings.max_attack_auc, **extras.records})

        monkeypatch.setattr(audit_module, "audit_release", attacked)
        monkeypatch.setattr(audit_module, "worded", lambda audit, progress: audit)
        monkeypatch.setattr("veilset.report.plots.AVAILABLE", False)
        return veilset.audit_table(rows, run=run, **flags)

    return audit


@pytest.mark.usefixtures("few_attackers")
def test_an_audit_counts_only_new_rows(table_run, loans, heard):
    run = veilset.load(table_run)
    again = veilset.audit_table(loans.reverse(), run=run)
    assert (again.verdict, again.on_fitted_rows) == ("INCONCLUSIVE", True)
    grown = pl.concat([loans.drop("customer"), generated.loans(200, seed=3)]).with_row_index("customer")
    audit = veilset.audit_table(grown, run=run, progress=heard)
    assert (audit.verdict, sum(audit.rows.values())) == ("INCONCLUSIVE", 200)
    assert "Only the other 200 count" in heard.text
    assert (run.verdict, len(run.renewals), veilset.load(table_run).renewals) == ("PASS", 2, [])


@pytest.mark.usefixtures("few_attackers")
def test_real_attacks_renew_a_verdict_and_withdraw_it(cli, tmp_path):
    run = saved(tmp_path / "run", verdict="INCONCLUSIVE")
    NEW.write_csv(data := tmp_path / "new.csv")
    assert cli("audit", data, "--run", run, "--out", tmp_path / "out").code == 0
    assert json.loads((tmp_path / "out/audit.json").read_bytes())["provenance"]["settings"]["run"] == "run"
    score = veilset.apply(run, NEW).to_series()

    assert veilset.audit_table(NEW.with_columns(sex=score > score.median()), run=run).verdict == "FAIL"
    assert "withdrew the run" in (run / run_folder.REPORT).read_text("utf-8")
    assert "withdrew the run" in veilset.show(run)
    assert (run / run_folder.FIRST_REPORT).read_text("utf-8") == "as fitted"
    assert {file.stat().st_mode & 0o777 for file in run.iterdir()} == {0o600}
    with pytest.raises(veilset.InputError, match="has not passed"):
        veilset.apply(run, NEW)


def test_a_pass_on_drifted_rows_covers_rows_like_them(audit_with, tmp_path):
    run = saved(tmp_path / "run")
    drifted = NEW.with_columns(debt=pl.when(pl.int_range(pl.len()) % 4 > 0).then("debt"))
    audit_with("PASS", drifted, run, max_attack_auc=0.9)
    with pytest.raises(veilset.DriftError):
        veilset.apply(run, drifted)
    assert "This verdict covers them" in " ".join(audit_with("PASS", drifted, run).notices)
    assert [veilset.apply(run, rows).height for rows in (NEW, drifted)] == [4000, 4000]


@pytest.mark.parametrize("name", ["format1-table", "format3-table"])
def test_rows_that_gave_no_pass_cannot_be_tried_again(audit_with, tmp_path, heard, name):
    old = veilset.load(GOLDEN / name)
    old = old.with_audit(old.audit.model_copy(update={"verdict": "INCONCLUSIVE"}))
    run_folder.save_run(run := tmp_path / "run", old.stored, {}, overwrite=False)
    audit_with("INCONCLUSIVE", NEW[:1000], run)
    assert audit_with("PASS", NEW[:1000].reverse()[1:], run, seed=1, progress=heard).verdict == "INCONCLUSIVE"
    assert "An earlier audit of this run used 999 of these rows" in heard.text
    assert audit_with("PASS", NEW, run).rows["audit"] == 3000
    assert veilset.load(run).has_pass


def test_each_try_needs_as_many_rows_as_all_failed_ones(audit_with, tmp_path, heard):
    run = saved(tmp_path / "run", verdict="INCONCLUSIVE")
    for start in (0, 500):
        audit_with("INCONCLUSIVE", NEW.slice(start, 500), run)
    audit_with("PASS", NEW[1000:1500], run, progress=heard)
    assert (veilset.load(run).verdict, "used 1,000 rows" in heard.text) == ("INCONCLUSIVE", True)
    audit_with("PASS", NEW[1000:2000], run)
    assert veilset.load(run).verdict == "PASS"


@pytest.mark.parametrize(
    ("verdict", "flags", "standing"),
    [
        ("INCONCLUSIVE", {}, "PASS"),
        ("FAIL", {"max_attack_auc": 0.51}, "PASS"),
        ("FAIL", {"quasi": "age"}, "PASS"),
        ("FAIL", {"max_attack_auc": 0.9}, "FAIL"),
    ],
)
def test_only_a_fail_of_the_runs_own_question_withdraws_its_pass(audit_with, tmp_path, verdict, flags, standing):
    audit_with(verdict, NEW[:500], run := saved(tmp_path / "run"), **flags)
    assert veilset.load(run).verdict == standing


def test_what_a_recipient_could_look_up_holds_for_a_renewal(audit_with, tmp_path):
    roles = {"target": ["repaid"], "sensitive": ["sex"], "quasi": ["age", "job"], "stratum": ["owns_home"]}
    run = saved(tmp_path / "run", verdict="INCONCLUSIVE", roles=roles)
    audit_with("PASS", NEW[:500], run, quasi="age")
    assert veilset.load(run).verdict == "INCONCLUSIVE"
    flags = audit_with("PASS", NEW[:500], run).provenance.settings
    assert (veilset.load(run).verdict, flags["quasi"], "stratum" in flags) == ("PASS", ["age", "job"], False)


def test_a_withdrawn_pass_stays_withdrawn(audit_with, tmp_path):
    run = saved(tmp_path / "run")
    as_fitted, manifest = veilset.load(run), (run / run_folder.MANIFEST).read_bytes()
    audit_with("FAIL", NEW[:500], run)
    (record,) = run.glob("renewal-*")
    content = record.read_bytes()
    for damage in (record.unlink, lambda: record.write_bytes(content.replace(b'"FAIL"', b'"PASS"'))):
        damage()
        with pytest.raises(veilset.InputError, match="missing or was edited"):
            veilset.load(run)
    record.write_bytes(content)

    for attempt in (
        lambda: (run / run_folder.MANIFEST).write_bytes(manifest),
        lambda: audit_with("PASS", NEW[500:], run),
        lambda: as_fitted.save(run, overwrite=True),
    ):
        attempt()
        assert veilset.load(run).verdict == "FAIL"
    shutil.copy(record, other := shutil.copytree(GOLDEN / "format1-table", tmp_path / "other"))
    with pytest.raises(veilset.InputError, match="belongs to another release"):
        veilset.apply(other, NEW)


def test_a_withdrawal_of_format_3_still_stands_and_is_then_guarded(audit_with, tmp_path):
    run = shutil.copytree(GOLDEN / "format3-table", tmp_path / "run")
    old = veilset.load(run)
    withdrawal = {"audit": old.audit.model_dump() | {"verdict": "FAIL"}, "contract": old.contract.model_dump()}
    (run / run_folder.RENEWAL).write_text(json.dumps(withdrawal))
    audit_with("PASS", NEW, run)
    assert veilset.load(run).verdict == "FAIL"
    (run / run_folder.RENEWAL).unlink()
    with pytest.raises(veilset.InputError, match=r"renewal\.json is missing"):
        veilset.load(run)


def test_an_old_transformer_is_renewed_in_place(audit_with):
    transformer = pickle.loads((GOLDEN / "format1-transformer.pickle").read_bytes())
    audit_with("PASS", NEW, transformer.run_)
    renewed = pickle.loads(pickle.dumps(transformer))
    assert len(renewed.transform(NEW[list(renewed.feature_names_in_)])) == NEW.height
