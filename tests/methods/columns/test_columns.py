"""The `columns` release from the outside: fitted, audited, saved and applied."""

import json
import pickle
import shutil
import stat

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import veilset
from tests.support.image_runs import GOLDEN
from tests.support.surveys import survey
from veilset.api.run import Run
from veilset.audit import verdict
from veilset.data.formats import tables
from veilset.methods.columns.release import mechanism
from veilset.store import run_folder

NEW = survey(6000, seed=1)


@pytest.fixture(scope="module")
def released(columns_run):
    return veilset.apply(columns_run, NEW.drop("sex"))


def outside_attack(frame):
    matrix = frame.drop("id").to_pandas().apply(lambda column: column.rank(method="dense")).to_numpy(float)
    model = HistGradientBoostingClassifier(max_iter=40, random_state=0).fit(matrix[:4000], NEW["sex"][:4000])
    return roc_auc_score(NEW["sex"][4000:], model.predict_proba(matrix[4000:])[:, 1])


def test_it_passes_and_hides_the_attribute_in_new_rows(columns_run, released):
    assert veilset.load(columns_run).verdict == "PASS"
    assert outside_attack(NEW.drop("sex")) > 0.95
    assert outside_attack(released) < 0.6


def test_the_same_columns_come_back_with_far_more_true_cells_than_chance_gives(released):
    assert released.schema == NEW.drop("sex").schema
    assert released["id", "region", "wave"].equals(NEW["id", "region", "wave"])
    true, by_chance = (
        np.mean([one.eq_missing(rows[one.name]).mean() for one in released]) for rows in (NEW, NEW.reverse())
    )
    assert true > by_chance + 0.2


def test_rows_with_an_id_are_the_same_in_any_order_and_batch(columns_run, released, monkeypatch):
    monkeypatch.setattr(mechanism, "ROWS_AT_ONCE", 37)
    some = NEW.reverse().head(300)
    assert veilset.apply(columns_run, some).equals(released.reverse().head(300))
    assert veilset.apply(columns_run, some.head(1)).equals(released.tail(1))
    assert veilset.apply(columns_run, some.head(0)).schema == released.schema


def test_a_csv_gives_the_same_cells_as_a_frame(columns_run, released, tmp_path, monkeypatch, cli):
    monkeypatch.setattr(tables, "BATCH_CELLS", 9000)
    NEW.head(1000).write_csv(tmp_path / "new.csv")
    assert cli("apply", columns_run, tmp_path / "new.csv", "--out", tmp_path / "shared.csv").code == 0
    assert pl.read_csv(tmp_path / "shared.csv", schema=released.schema).equals(released.head(1000))


def test_pandas_keeps_ordered_categories_and_nullable_types(columns_run):
    given = NEW.head(500).drop("sex").to_pandas().astype({"visits": "Int64", "smokes": "boolean"})
    given["health"] = given["health"].cat.as_ordered()
    assert veilset.apply(columns_run, given).dtypes.equals(given.dtypes)


def test_the_key_has_a_private_file_and_is_nowhere_else(columns_run):
    key = (columns_run / run_folder.KEY).read_bytes().strip()
    assert stat.S_IMODE((columns_run / run_folder.KEY).stat().st_mode) == 0o600
    assert [file.name for file in columns_run.iterdir() if key in file.read_bytes()] == [run_folder.KEY]
    assert key.decode() not in repr(veilset.load(columns_run).release)


@pytest.mark.parametrize("name", [run_folder.KEY, "channels.npz"])
def test_a_swapped_file_is_refused_even_with_a_new_manifest(columns_run, tmp_path, name):
    folder = shutil.copytree(columns_run, tmp_path / "run")
    (folder / name).write_text("ab" * 32)
    manifest = json.loads((folder / run_folder.MANIFEST).read_text())
    manifest["sha256"][name] = run_folder.digest(b"ab" * 32)
    (folder / run_folder.MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(veilset.InputError, match="another release"):
        veilset.apply(folder, NEW)


def test_the_fidelity_record_matches_the_release(columns_run):
    run, fitted = veilset.load(columns_run), survey(4000)
    shared, fidelity = veilset.apply(run, fitted), run.audit.fidelity
    assert fidelity.weight == "weight"
    assert set(fidelity.columns) == set(shared.columns) - {"id"}
    for name, column in fidelity.columns.items():
        assert column.altered == pytest.approx(
            np.average(shared[name].ne_missing(fitted[name]), weights=fitted["weight"])
        )
    assert fidelity.analyses.overlap > 0.6
    assert fidelity.analyses.lost < 0.1
    assert fidelity.analyses.tell_apart < 0.6


def test_format_2_opens_and_gives_the_same_output():
    run, rows = veilset.load(GOLDEN / "format2-columns"), GOLDEN / "survey.csv"
    expected = pl.read_parquet(GOLDEN / "format2-columns.parquet")
    assert veilset.apply(run, rows, force=True).equals(expected)
    assert (expected["job"] != pl.read_csv(rows)["job"]).sum() > 10
    assert "'pay' follows from" in veilset.show(run)


def test_a_table_of_noise_or_of_wrong_findings_gets_no_pass(columns_run):
    audit = veilset.load(columns_run).audit
    assert verdict.decide(audit).verdict == "PASS"
    noise, wrong = audit.model_copy(deep=True), audit.model_copy(deep=True)
    noise.stand_ins = 0  # with stand-ins, only the findings count
    noise.fidelity.agreement, wrong.fidelity.analyses.lost = 0.1, 0.6
    assert verdict.decide(noise).verdict == verdict.decide(wrong).verdict == "INCONCLUSIVE"


def test_sql_is_refused(columns_run):
    with pytest.raises(veilset.InputError, match="no SQL form"):
        veilset.to_sql(columns_run, table="survey")


class OnSavedRun(veilset.VeilsetTransformer):
    def _fit_run(self, frame, target, sensitive, group) -> Run:
        assert (target, sensitive) == ([], ["sex"])
        return self.saved


def test_scikit_learn_gives_frames_back_without_a_target(columns_run, released):
    transformer, given = OnSavedRun(), NEW.drop("sex").to_pandas().set_axis(range(5, 6005))
    transformer.saved = veilset.load(columns_run)
    result = transformer.fit_transform(given, sensitive_features=NEW["sex"])
    assert result.index.equals(given.index)
    assert result["wage"].tolist() == released["wage"].to_list()
    assert pickle.loads(pickle.dumps(transformer)).transform(NEW.drop("sex")).equals(released)
