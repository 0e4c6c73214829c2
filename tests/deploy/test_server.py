import base64
import json
import mimetypes
import socket

import httpx
import numpy as np
import onnxruntime
import pytest
from fastapi import FastAPI, Response
from PIL import Image

import veilset
from tests.support.hosting import Hosted
from tests.support.image_runs import GOLDEN, numeric_run
from veilset import limits

BYTES = {"Content-Type": "application/octet-stream"}


@pytest.fixture(scope="module")
def obfuscator(image_run):
    return veilset.load(image_run).obfuscator


@pytest.fixture
def http(url, obfuscator):
    with httpx.Client(
        base_url=f"{url}/releases/{obfuscator.client.release}/", headers={"Authorization": "Bearer secret"}
    ) as client:
        yield client


def test_single_batch_and_the_python_client_agree_with_predict(http, url, obfuscator, shapes):
    photos = shapes["image"][:20].to_list()
    payloads = [obfuscator.client.payload(photo) for photo in photos]
    expected = obfuscator.server.predict(payloads)
    with veilset.RemoteClient(obfuscator.client, url, "secret") as remote:
        answers = remote.predict_many(photos)
    assert [answer["shape"]["label"] for answer in answers] == expected["shape"].to_list()
    assert [answer["shape"]["probabilities"]["disc"] for answer in answers] == pytest.approx(
        expected["shape=disc"].to_list()
    )
    assert http.post("predict", content=payloads[0], headers=BYTES).json()["shape"]["label"] == expected["shape"][0]


def test_health_and_openapi_are_open_and_the_default_address_is_loopback(url, obfuscator):
    assert url.startswith("http://127.0.0.1:")
    assert httpx.get(f"{url}/health").json()["release"] == obfuscator.client.release
    assert set(httpx.get(f"{url}/openapi.json").json()["paths"]) == {
        "/health",
        "/releases/{release}/predict",
        "/releases/{release}/predict-batch",
    }


def test_bad_requests_get_a_clear_4xx(http, url, obfuscator, shapes):
    photo = shapes["image"][0]
    good = obfuscator.client.payload(photo)
    cases = [
        (401, "token", http.post("predict", content=good, headers=BYTES | {"Authorization": "Bearer wrong"})),
        (401, "token", httpx.post(f"{http.base_url}predict", content=good, headers=BYTES)),
        (409, "another release", http.post(f"{url}/releases/abc/predict", content=good, headers=BYTES)),
        (415, "No route takes an image", http.post("predict", content=photo, headers={"Content-Type": "image/png"})),
        (422, "bytes", http.post("predict", content=photo, headers=BYTES)),
        (422, "0 bytes", http.post("predict", content=b"", headers=BYTES)),
        (422, "Payload 2", http.post("predict-batch", json={"payloads": [good.hex(), good.hex() * 2]})),
        (422, "hexadecimal", http.post("predict-batch", json={"payloads": ["zz"]})),
        (422, "at least one", http.post("predict-batch", json={"payloads": []})),
        (
            422,
            "payloads",
            http.post("predict-batch", content=b"[" * 50_000, headers={"Content-Type": "application/json"}),
        ),
        (413, "at most 10,000", http.post("predict-batch", json={"payloads": ["00"] * (limits.BATCH_PAYLOADS + 1)})),
        (
            413,
            "larger",
            http.post("predict", content=iter([b"0" * 1000] * (limits.BODY_BYTES // 1000 + 1)), headers=BYTES),
        ),
    ]
    assert [(response.status_code, text in response.json()["detail"]) for _, text, response in cases] == [
        (status, True) for status, _, _ in cases
    ]
    with veilset.RemoteClient(obfuscator.client, url) as remote, pytest.raises(veilset.InputError, match="401"):
        remote.predict(photo)


def test_a_numeric_target_is_answered_with_a_value():
    run, photos = numeric_run(), [Image.new("RGB", (16, 16), (level,) * 3) for level in (3, 200)]
    with Hosted(veilset.create_app(run, token="secret\n")) as hosted:
        with veilset.RemoteClient(run.obfuscator.client, hosted.url, "secret") as remote:
            assert remote.predict_many(photos) == [{"price": {"value": pytest.approx(1000 * one)}} for one in (3, 200)]
            single = remote.http.post("predict", content=bytes([5] * 60), headers=BYTES)
        assert single.json() == {"price": {"value": pytest.approx(5000)}}


@pytest.mark.parametrize("reply", ["<h1>Sign in</h1>", '{"ok": true}'])
def test_the_python_client_names_a_reply_from_something_else(reply):
    (app := FastAPI()).mount("/", Response(reply))
    with (
        Hosted(app) as hosted,
        veilset.RemoteClient(numeric_run().obfuscator.client, hosted.url) as remote,
        pytest.raises(veilset.InputError, match="not from a veilset server"),
    ):
        remote.predict(Image.new("RGB", (16, 16)))


def test_a_client_that_hangs_up_leaves_nothing_in_the_log(caplog):
    run = numeric_run()
    with Hosted(veilset.create_app(run)) as hosted:
        with socket.create_connection(("127.0.0.1", hosted.port)) as connection:
            head = f"POST /releases/{run.hash}/predict HTTP/1.1\r\nHost: here\r\nExpect: 100-continue\r\n"
            connection.sendall(f"{head}Content-Type: application/octet-stream\r\nContent-Length: 60\r\n\r\n".encode())
            assert b"100 Continue" in connection.recv(100)  # the app is now reading the body
        assert httpx.get(f"{hosted.url}/health").is_success
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


def test_the_page_is_served_with_its_own_types_whatever_the_system_says(tmp_path):
    run, expected = numeric_run(), {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
    (tmp_path / "release.json").write_text(run.hash)
    for ending in expected:
        (tmp_path / f"file{ending}").touch()
        mimetypes.add_type("text/plain", ending)  # as Python does for an entry in the registry of Windows
    with Hosted(veilset.create_app(run, web=tmp_path)) as hosted, httpx.Client(base_url=hosted.url) as http:
        assert {one: http.get(f"file{one}").headers["content-type"].split(";")[0] for one in expected} == expected


@pytest.mark.parametrize("token", ["", " "])
def test_an_empty_token_in_the_environment_is_refused(cli, monkeypatch, token):
    monkeypatch.setenv("VEILSET_TOKEN", token)
    result = cli("serve", GOLDEN / "format1-images", "--port", "-1")  # a port that ends the command in any case
    assert (result.code, "is empty" in result.text) == (2, True)


@pytest.mark.parametrize("token", ["пароль", "pässword", "two\nlines", "a\tb", "x" * 5_000], ids=range(5))
def test_a_token_that_a_client_cannot_send_is_refused_and_not_repeated(cli, token):
    result = cli("serve", GOLDEN / "format1-images", "--token", token, "--port", "-1")
    assert (result.code, "The token" in result.text, token in result.text) == (2, True, False)
    with pytest.raises(veilset.InputError, match="The token"):
        veilset.RemoteClient(numeric_run().obfuscator.client, "http://127.0.0.1", token)


def test_a_taken_port_is_a_clear_error(cli, url, image_run):
    result = cli("serve", image_run, "--port", url.rpartition(":")[2])
    assert (result.code, "--port" in result.text) == (2, True)


def test_the_exported_client_is_one_file_that_meets_its_vectors(cli, image_run, obfuscator, tmp_path):
    assert cli("export", image_run, "--to", "onnx", "--force", "--out", tmp_path / "app.onnx").code == 0
    session, client = onnxruntime.InferenceSession(tmp_path / "app.onnx"), veilset.Client.load(tmp_path / "app.onnx")
    vectors = json.loads((tmp_path / "app.vectors.json").read_text())
    assert len(vectors) == 5
    for case in vectors:
        pixels = np.frombuffer(base64.b64decode(case["pixels"]), np.uint8).reshape(1, 32, 32, 3)
        assert session.run(None, {"pixels": pixels})[0][0].tolist() == case["codes"]
        assert client.payload(base64.b64decode(case["png"])).hex() == case["payload"]
    assert client.release == obfuscator.client.release
    assert "32 × 32" in (tmp_path / "app.contract.md").read_text("utf-8")
