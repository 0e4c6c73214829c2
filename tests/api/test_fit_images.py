import io

import numpy as np
import polars as pl
import pytest
from PIL import Image

import veilset
from veilset.data import generated

NEW = generated.shapes(100, seed=5)


def test_the_release_keeps_the_shape_and_hides_the_colour(image_run):
    run = veilset.load(image_run)
    leak, psnr = run.audit.sensitive["colour"], run.audit.reconstruction.metrics["PSNR"]
    assert run.verdict == "PASS"
    assert leak.controls["raw data"].auc > 0.95
    assert run.audit.utility["shape"].accuracy > 0.95
    assert psnr.attack < psnr.mean_image + 1
    assert run.obfuscator.spec.payload_bytes <= 32
    assert [point.name for point in run.audit.alternatives] == ["send the photo", "send only the predicted label"]
    assert [path.name for path in image_run.parent.iterdir()] == ["run"]
    assert (image_run / "report.html").read_text("utf-8").count("data:image") == 1  # the plot, and no photo


def test_a_folder_becomes_codes_and_codes_become_predictions(cli, image_run, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for i, content in enumerate(NEW["image"]):
        (photos / f"{i:03}.png").write_bytes(content if i != 1 else b"broken")
    codes, out = tmp_path / "codes.parquet", tmp_path / "labels.csv"
    refused = cli("apply", image_run, photos, "--out", codes)
    assert (refused.code, "001.png" in refused.text, codes.exists()) == (2, True, False)
    assert cli("apply", image_run, photos, "--out", codes, "--skip-broken").code == 0
    assert pl.read_parquet(codes).dtypes[:2] == [pl.String, pl.UInt8]
    assert cli("predict", image_run, codes, "--out", out).code == 0
    predicted = pl.read_csv(out)
    assert predicted.row(1) == ("001.png", None, None, None)
    assert (predicted["shape"] == NEW["shape"]).mean() > 0.95
    assert (predicted["shape=disc"] + predicted["shape=cross"]).drop_nulls().to_numpy() == pytest.approx(1, abs=1e-5)
    assert veilset.apply(image_run, photos / "000.png").row(0) == pl.read_parquet(codes).row(0)


def test_client_server_and_rendering_from_python(image_run):
    obfuscator = veilset.load(image_run).obfuscator
    payloads = [obfuscator.client.payload(content) for content in NEW["image"]]
    assert {len(payload) for payload in payloads} == {obfuscator.spec.payload_bytes}
    assert obfuscator.client.payload(Image.open(io.BytesIO(NEW["image"][0]))) == payloads[0]
    assert obfuscator.server.predict(payloads).equals(veilset.predict(image_run, veilset.apply(image_run, NEW)))
    disc, cross = (payloads[NEW["shape"].index_of(name)] for name in ("disc", "cross"))
    assert obfuscator.render(disc).size == (32, 32)
    assert obfuscator.render(disc).tobytes() != obfuscator.render(cross).tobytes()


def test_codes_that_are_not_this_releases_are_refused(image_run, tmp_path):
    codes = veilset.apply(image_run, NEW)
    codes.write_parquet(tmp_path / "codes.parquet", metadata={"veilset.release": "another"})
    with pytest.raises(veilset.InputError, match="another release"):
        veilset.predict(image_run, tmp_path / "codes.parquet")
    with pytest.raises(veilset.InputError, match="whole numbers from 0"):
        veilset.predict(image_run, codes.select(pl.all() + 100))


@pytest.mark.usefixtures("few_attackers")
@pytest.mark.slow
def test_several_labels_with_the_payload_set_by_hand():
    frame = generated.shapes(700, size=16)
    light = [np.asarray(Image.open(io.BytesIO(content)))[:2].mean() for content in frame["image"]]
    frame = frame.with_columns(
        light=pl.Series(light),
        side=pl.int_range(700) % 2,
        number=pl.int_range(700),
        batch=(pl.int_range(700) % 3).cast(str),
    )
    options = veilset.ImageOptions(encoder="small", coefficients=5, bits=3, epochs=25)
    run = veilset.fit(
        frame,
        target=["shape", "light"],
        sensitive=["colour", "side"],
        id="number",
        keep="batch",
        max_attack_auc=0.9,
        effort="quick",
        images=options,
    )
    codes = veilset.apply(run, frame, force=True)
    predicted = veilset.predict(run, codes)
    assert (codes.columns, run.obfuscator.spec.payload_bytes) == (
        ["number", *(f"code_{i}" for i in range(5)), "batch"],
        2,
    )
    assert (predicted["shape"] == frame["shape"]).mean() > 0.85
    assert (predicted["light"] - frame["light"]).abs().mean() < frame["light"].std() / 2
    assert list(run.audit.sensitive) == ["colour", "side", "colour × side"]


@pytest.mark.slow
@pytest.mark.usefixtures("few_attackers")
def test_the_papers_method_learns_sends_floats_and_meets_its_own_attacker(monkeypatch):
    from veilset.methods.image.attacks import threats

    monkeypatch.setitem(threats.REBUILDING, "thorough", 128)
    frame, options = generated.shapes(500, size=16), veilset.ImageOptions(epochs=8, gallery=True)
    run = veilset.fit(frame, target="colour", sensitive="shape", method="paper", effort="thorough", images=options)
    codes = veilset.apply(run, frame, force=True)
    assert codes.dtypes == [pl.Float32] * 15
    assert run.audit.utility["colour"].accuracy > 0.8
    assert (veilset.predict(run, codes)["colour"] == frame["colour"]).mean() > 0.6
    assert "ResNet-18 on rendered images" in [one.name for one in run.audit.sensitive["shape"].attackers]
    assert run.report().count("data:image") == 2
