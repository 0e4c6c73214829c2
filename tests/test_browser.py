import base64
import io
import shutil

import numpy as np
import pytest
from conftest import serving
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from test_reading_images import turned

import veilset
from veilset.data import pixels


@pytest.fixture(scope="module")
def site(image_run, require, tmp_path_factory):
    chromium = require(shutil.which("chromium"), "Chromium on PATH")
    require(shutil.which("npm"), "npm, to fetch onnxruntime-web")
    veilset.export(image_run, to="web", out=(folder := tmp_path_factory.mktemp("web") / "site"))
    with serving(image_run, "--web", folder, "--token", "secret") as url, sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium), url


def test_the_page_shows_the_release_and_uploads_only_the_payload(site, image_run, shapes):
    browser, url = site
    obfuscator, photo = veilset.load(image_run).obfuscator, shapes["image"][0]
    payload, page, requests = obfuscator.client.payload(photo), browser.new_page(), []
    page.on("request", requests.append)
    page.goto(url)
    page.set_input_files("#picker", {"name": "MARKER.png", "mimeType": "image/png", "buffer": photo})
    expect(page.locator("#bytes")).to_have_text(payload.hex(" "), timeout=60_000)
    assert {request.method for request in requests} == {"GET"}
    shown = Image.open(
        io.BytesIO(base64.b64decode(page.evaluate("document.getElementById('release').toDataURL()").split(",")[1]))
    )
    assert np.abs(np.asarray(shown.convert("RGB"), int) - np.asarray(obfuscator.render(payload))).max() <= 1

    page.click("#send")
    page.fill("#token", "secret")  # it appears once the server has asked for it
    page.click("#send")
    expect(page.locator("#answer")).to_contain_text(f"shape: {obfuscator.server.predict(payload)['shape'][0]}")
    assert [request.post_data_buffer for request in requests if request.method != "GET"] == [payload] * 2
    assert all(request.url.removeprefix("blob:").startswith(url) and "?" not in request.url for request in requests)
    assert "MARKER" not in repr([(request.url, request.headers) for request in requests])


def test_resizing_agrees_with_pythons(site):
    browser, url = site
    page, rng = browser.new_page(), np.random.default_rng(0)
    page.goto(url)
    script = """async (png) => {
        const photo = new Blob([Uint8Array.from(atob(png), (c) => c.charCodeAt(0))]);
        return Array.from(await (await import("./veilset.js")).square(photo, 64));
    }"""
    cases = [(turned(), 2)]
    for shape in ((224, 224, 3), (97, 301, 3), (333, 70, 3), (20, 31, 3), (64, 64, 3), (90, 90, 4)):
        Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)).save(buffer := io.BytesIO(), "PNG")
        cases.append((buffer.getvalue(), 2 if shape[2] == 4 else 0))
    for content, tolerance in cases:
        square = np.reshape(page.evaluate(script, base64.b64encode(content).decode()), (64, 64, 3))
        assert np.abs(square - pixels.square(pixels.decode(content), 64)).max() <= tolerance
