import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest

import veilset
from veilset.store import onnx_model, run_folder

GOLDEN = Path(__file__).parents[1] / "golden"
VEILSET = [sys.executable, "-B", "-m", "veilset"]


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(GOLDEN / "format1-table", tmp_path / "run")


def edit(path, change):
    path.write_text(change(path.read_text("utf-8")), "utf-8")


def link(run):
    (run / "recipe.json").rename(run.parent / "outside.json")
    (run / "recipe.json").symlink_to(run.parent / "outside.json")


DAMAGE = {
    "recipe.json was edited or cut short": lambda run: edit(run / "recipe.json", lambda text: text[:200]),
    "audit.json was edited": lambda run: edit(run / "audit.json", lambda text: text.replace("0.6", "0.9")),
    "audit.json is the audit of another release": lambda run: shutil.copy(GOLDEN / "format1-images/audit.json", run),
    "run.json has format 5": lambda run: edit(run / "run.json", lambda _: json.dumps({"format": 5})),
    "run.json is not valid": lambda run: edit(run / "run.json", lambda text: text[:30]),
    "profile.json is missing": lambda run: (run / "profile.json").unlink(),
    "is not a run folder": lambda run: (run / "run.json").unlink(),
    "is a link": link,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_run_is_refused_by_name(cli, run, message):
    DAMAGE[message](run)
    result = cli("show", run)
    assert result.code == 2
    assert message in result.text


def test_a_model_that_points_to_another_file_is_refused():
    model = onnx.load(GOLDEN / "format1-images" / run_folder.SERVER)
    onnx.external_data_helper.set_external_data(
        next(t for t in model.graph.initializer if t.raw_data), "../outside.bin"
    )
    with pytest.raises(veilset.InputError, match="points to other files"):
        onnx_model.Model(model.SerializeToString(), "server.onnx")


def test_output_never_replaces_its_input_or_a_runs_own_file(cli, run, tmp_path):
    rows = shutil.copy(GOLDEN / "rows.csv", tmp_path)
    assert cli("apply", run, rows, "--force", "--out", rows).code == 2
    assert cli("export", run, "--to", "sql", "--table", "t", "--force", "--out", run / "recipe.json").code == 2
    assert cli("audit", rows, "--sensitive", "job", "--out", run, "--overwrite").code == 2
    assert veilset.apply(run, rows, force=True).equals(pl.read_parquet(GOLDEN / "format1-table.parquet"))


def full_disk():
    """For a Python started with -B. Any bytecode that it wrote would be cut short, and break later imports."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["apply", GOLDEN / "rows.csv"], "out.csv"),
        (["apply", GOLDEN / "rows.csv"], "out.parquet"),
        (["export", "--to", "sql", "--table", "t"], "out.sql"),
    ],
)
def test_a_full_disk_leaves_the_earlier_file_whole(run, tmp_path, command, name):
    (out := tmp_path / name).write_text("earlier")
    result = subprocess.run(
        [*VEILSET, command[0], run, *command[1:], "--force", "--out", out],
        preexec_fn=full_disk,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "Traceback" in result.stderr, out.read_text()) == (2, False, "earlier")
    assert sorted(tmp_path.iterdir()) == [out, run]


def test_a_full_disk_leaves_the_earlier_run_whole(run, tmp_path):
    script = f"import veilset; veilset.load({str(GOLDEN / 'format1-images')!r}).save({str(run)!r}, overwrite=True)"
    result = subprocess.run([sys.executable, "-B", "-c", script], preexec_fn=full_disk, capture_output=True, text=True)
    assert "File too large" in result.stderr
    assert veilset.load(run).kind == "table"
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.parametrize("moves", [1, 4, 8])
def test_a_kill_during_an_overwrite_says_where_the_earlier_run_is(run, tmp_path, monkeypatch, moves):
    rename, done, killed = Path.rename, [], tmp_path / "killed"

    def rename_and_copy(source, target):
        done.append(rename(source, target))
        if len(done) == moves:
            shutil.copytree(run, killed)  # as a kill at this moment would leave it

    monkeypatch.setattr(Path, "rename", rename_and_copy)
    new = veilset.load(GOLDEN / "format3-table")
    run_folder.save_run(run, new.stored, {}, overwrite=True)
    (earlier,) = killed.glob(".*.earlier")
    for use in (veilset.load, lambda folder: run_folder.save_run(folder, new.stored, {}, overwrite=True)):
        with pytest.raises(veilset.InputError, match=f"earlier files are in .*{earlier.name}"):
            use(killed)
    for file in earlier.iterdir():
        file.replace(killed / file.name)
    assert veilset.load(killed).hash == veilset.load(GOLDEN / "format1-table").hash


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_fit_leaves_the_earlier_run_whole(run, loans, tmp_path, stop):
    loans.write_parquet(data := tmp_path / "loans.parquet")
    command = [*VEILSET, "fit", data, "--target", "repaid", "--sensitive", "sex", "--out", run, "--overwrite"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        next(line for line in process.stderr if "Searching" in line)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert veilset.load(run).hash == veilset.load(GOLDEN / "format1-table").hash
    assert sorted(tmp_path.iterdir()) == [data, run]


def test_a_bad_row_far_down_leaves_no_partial_file(run, tmp_path):
    rows = pl.read_csv(GOLDEN / "rows.csv", infer_schema=False)
    many = rows[np.arange(150_000) % rows.height]
    pl.concat([many, rows.head(1).with_columns(debt=pl.lit("lots"))]).write_csv(data := tmp_path / "many.csv")
    with pytest.raises(veilset.InputError, match="row 150001 of column 'debt'"):
        veilset.apply(run, data, tmp_path / "out.parquet", force=True)
    assert sorted(tmp_path.iterdir()) == [data, run]
