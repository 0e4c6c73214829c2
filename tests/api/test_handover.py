"""Ordinary steps between a PASS and the recipient, through the commands."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import veilset
from tests.support.image_runs import GOLDEN
from tests.support.people import people, with_ids
from veilset.audit.record import Giveaway
from veilset.store import run_folder

FITTED = with_ids(people(5000)["s", "job", "income", "ward", "year"])
NEW = with_ids(people(3000, seed=1)[FITTED.columns[:-1]], 1)
QUICK = {"sensitive": "s", "effort": "quick", "max_attack_auc": 0.65, "margin": 0.1}


@pytest.fixture(scope="module")
def sent(once):
    """Fitted on rows that are sorted by `s`, and whose ids end in it."""
    return once("sent", veilset.fit, data=telling(FITTED), id="person", shuffle=True, pseudonyms=True, **QUICK)


@pytest.fixture(scope="module")
def without_ids(once):
    return once("without-ids", veilset.fit, data=FITTED.drop("person"), **QUICK)


def telling(frame):
    return frame.with_columns(person=pl.col("person") * 10 + pl.col("s")).sort("s")


def changed(folder, contract=None, **audit):
    run = veilset.load(folder)
    content = run.contract.model_copy(update=contract).model_dump_json().encode()
    return run.with_files({run_folder.PROFILE: content}).with_audit(run.audit.model_copy(update=audit))


def test_rows_that_are_sent_again_in_another_order_and_spelling_are_the_same(without_ids):
    rows = NEW.drop("person").with_row_index().unique(["job", "income", "ward", "year"], keep="none").sort("index")
    first = veilset.apply(without_ids, rows).with_columns(rows["index"])
    again = rows[1:].sort("year", "ward").with_columns(pl.col("job").str.to_uppercase(), pl.col("income") + 7)
    assert veilset.apply(without_ids, again).with_columns(again["index"]).sort("index").equals(first[1:])
    assert not first["job", "income"].equals(rows["job", "income"])


def test_equal_rows_get_draws_of_their_own(without_ids):
    rows = pl.concat([NEW[:300]] * 2)
    released = veilset.apply(without_ids, rows, force=True)
    assert not released[:300].equals(released[300:])


def test_a_new_wave_leaves_with_its_year_and_its_codebook(cli, without_ids, tmp_path):
    NEW.with_columns(year=2025, height=170).write_csv(data := tmp_path / "wave.csv")
    result = cli("apply", without_ids, data, "--out", tmp_path / "sent.csv")
    assert (result.code, set(pl.read_csv(tmp_path / "sent.csv")["year"])) == (0, {2025})
    assert "'height'. To add them, fit with --extend" in " ".join(result.text.split())
    assert "sent.csv" in (tmp_path / "sent.codebook.html").read_text("utf-8")


def test_a_few_unseen_categories_are_counted_and_never_leave(without_ids, heard):
    rows = NEW.with_columns(NEW["job"].clone().scatter(range(5), "maternity ward"))
    assert "maternity ward" not in veilset.apply(without_ids, rows, progress=heard)["job"]
    assert "5 in 'job'" in heard.text


def test_drift_writes_nothing_unless_it_is_let_through(cli, without_ids, tmp_path):
    NEW.with_columns(pl.col("income") * 3).write_csv(data := tmp_path / "new.csv")
    command = "apply", without_ids, data, "--out", tmp_path / "out.csv"
    assert (cli(*command).code, list(tmp_path.iterdir())) == (3, [data])
    assert [cli(*command, *flags).code for flags in (["--on-drift", "warn"], ["--force"])] == [0, 0]
    assert cli(*command, "--on-drift", "maybe").code == 2


def test_new_rows_that_are_sorted_by_the_attribute_need_a_shuffle(without_ids):
    rows = NEW.sort("s").drop("s").to_pandas().set_axis(range(3000, 0, -1))
    with pytest.raises(veilset.DriftError, match="--shuffle"):
        veilset.apply(without_ids, rows)
    assert list(veilset.apply(without_ids, rows, shuffle=True).index) == list(range(3000))


@pytest.mark.slow
def test_an_order_and_ids_that_tell_leave_only_in_disguise(sent):
    rows = telling(NEW)
    with pytest.raises(veilset.InputError, match=r"(?s)--shuffle.*--pseudonyms"):
        veilset.apply(changed(sent, {"shuffle": False, "pseudonyms": False}), rows)
    released = veilset.apply(sent, rows)
    assert released.equals(veilset.apply(sent, rows.reverse()))
    in_order = veilset.apply(changed(sent, {"shuffle": False}), rows, force=True).with_columns(rows["s"])
    s = released.join(in_order, on="person", maintain_order="left", validate="1:1")["s"]
    assert abs(roc_auc_score(s, np.arange(len(s))) - 0.5) < 0.04
    assert not set(released["person"]) & set(rows["person"].cast(pl.String))


def test_a_run_is_its_owners_alone(table_run):
    assert {file.stat().st_mode & 0o777 for file in table_run.iterdir()} == {0o600}
    assert table_run.stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_added_columns_leave_the_sent_cells_as_they_were(sent, tmp_path):
    wider = telling(FITTED).with_columns(
        height=(166 + 9 * pl.col("s") + np.random.default_rng(0).normal(0, 7, 5000)).round()
    )
    veilset.fit(wider.reverse(), extend=sent, effort="quick", margin=0.1, out=tmp_path / "run")
    run, first = veilset.load(tmp_path / "run"), veilset.apply(sent, wider).sort("person")
    second = veilset.apply(run, wider, force=True).sort("person")
    assert second[first.columns].equals(first)
    assert set(run.audit.columns) == {*FITTED.columns, "height"} - {"s", "person"}
    leak = run.audit.sensitive["s"]
    assert leak.attack_auc < run.audit.max_attack_auc == 0.65 < leak.controls["raw data"].auc
    with pytest.raises(veilset.InputError, match="no usable column that the run lacks"):
        veilset.fit(wider, extend=run)
    with pytest.raises(veilset.InputError, match="Add 'ward'"):
        veilset.fit(wider.drop("ward"), extend=sent)
    with pytest.raises(veilset.InputError, match="'score' release"):
        veilset.fit(wider, extend=GOLDEN / "format1-table")


@pytest.mark.parametrize("audit", [{"verdict": "INCONCLUSIVE"}, {"verdict": "FAIL"}, {"rules": 2}])
def test_only_todays_pass_is_written_on_any_route(table_run, loans, tmp_path, audit):
    run = changed(table_run, **audit)
    routes = (
        lambda force: veilset.apply(run, loans, tmp_path / "out.csv", force=force),
        lambda force: veilset.export(run, to="sql", table="t", out=tmp_path / "out.sql", force=force),
    )
    for route in routes:
        with pytest.raises(veilset.InputError, match="--force"):
            route(False)
    assert not list(tmp_path.iterdir())
    for route in routes:
        route(True)
    assert {"out.csv", "out.sql"} <= {file.name for file in tmp_path.iterdir()}


def test_a_query_hides_the_order_and_writes_no_pseudonyms(table_run):
    order = [Giveaway(sensitive="sex", column=None, auc=0.9, interval=(0.8, 1))]
    with pytest.raises(veilset.InputError, match="--shuffle"):
        veilset.to_sql(changed(table_run, giveaways=order), table="t")
    assert veilset.to_sql(changed(table_run, {"shuffle": True}, giveaways=order), table="t").endswith("ORDER BY 1, 2\n")
    with pytest.raises(veilset.InputError, match="secret key"):
        veilset.to_sql(changed(table_run, {"pseudonyms": True}), table="t")


def test_an_exported_map_says_that_it_holds_a_predictor(tmp_path, heard):
    (file,) = veilset.export(GOLDEN / "format2-vector", to="onnx", out=tmp_path, force=True, progress=heard)
    assert "predictor of the sensitive attribute" in heard.text
    assert b"predictor of the sensitive attribute" in file.read_bytes()
