"""The page that encodes a photo, at the width of a phone."""

import asyncio
import base64
import io
import json
import os
import re
import shutil
import string
import threading

import numpy as np
import polars as pl
import pytest
from fastapi import Response
from fastapi.staticfiles import StaticFiles
from PIL import Image
from playwright.sync_api import expect

import veilset
from tests.data.test_reading_images import turned
from tests.support import hosting
from tests.support.hosting import PHONE, Hosted
from tests.support.image_runs import GOLDEN, numeric_run
from veilset.data.formats import pixels

RUN = veilset.load(GOLDEN / "format1-images")
PHOTOS = pl.read_parquet(GOLDEN / "images.parquet")["image"].to_list()
SENT, RED = "The bytes above were sent", "rgb(180, 35, 24)"
browser, page = hosting.browser, hosting.page
pytestmark = pytest.mark.slow


class Proxy:
    """Stands before the real app. It counts the posts, and can hold them back or reply in the app's place."""

    def __init__(self, app):
        self.app, self.open = app, threading.Event()
        self.reset()

    def reset(self):
        self.posts, self.reply, self.absent, self.hanging = [], None, None, None
        self.open.set()

    async def __call__(self, scope, receive, send):
        app = self.app
        if scope.get("method") == "POST":
            message = await receive()
            self.posts.append(message["body"])
            app, receive = self.reply or app, lambda: asyncio.sleep(0, message)
            await asyncio.to_thread(self.open.wait)
        elif self.absent and scope.get("path", "").endswith(self.absent):
            app = Response(status_code=503)
        elif self.hanging and scope.get("path", "").endswith(self.hanging):
            await send(
                {"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/javascript")]}
            )
            await send({"type": "http.response.body", "body": b" ", "more_body": True})
            await asyncio.to_thread(self.open.wait)
            return
        await app(scope, receive, send)


@pytest.fixture(scope="module")
def folder(require, tmp_path_factory):
    require(shutil.which("npm"), "npm, to fetch onnxruntime-web")
    veilset.export(RUN, to="web", force=True, out=(folder := tmp_path_factory.mktemp("web") / "site"))
    return folder


@pytest.fixture(scope="module")
def hosted(folder):
    with Hosted(Proxy(veilset.create_app(RUN, token="secret", web=folder))) as hosted:
        yield hosted


@pytest.fixture
def proxy(hosted):
    yield hosted.app
    hosted.app.reset()


@pytest.fixture(scope="module")
def loaded(browser, hosted):
    """One page for most tests, since each load compiles the runtime. It has been given the token."""
    page = browser.new_page(viewport=hosting.PHONE)
    page.goto(hosted.url)
    pick(page)
    page.click("#send")
    page.fill("#token", "secret")
    return page


@pytest.fixture
def ready(loaded, proxy):
    pick(loaded)
    loaded.fill("#token", "secret")
    proxy.reset()
    return loaded


def choose(page, content, name="MARKER.png"):
    page.set_input_files("#picker", {"name": name, "mimeType": "image/png", "buffer": content})


def pick(page, photo=PHOTOS[0]):
    choose(page, photo)
    expect(page.locator("#status")).to_have_text(
        re.compile("Nothing has been sent|these bytes before|were sent before")
    )


def expect_failure(page, text):
    expect(page.locator("#status")).to_contain_text(text)
    expect(page.locator("#status")).to_have_css("color", RED)
    expect(page.locator("#answer")).to_be_empty()
    expect(page.locator("#send")).to_be_enabled()


def test_the_page_shows_the_release_and_uploads_only_the_payload(page, hosted, proxy):
    payload, requests = RUN.obfuscator.client.payload(PHOTOS[0]), []
    page.on("request", lambda request: requests.append(request))
    page.goto(hosted.url)
    pick(page)
    expect(page.locator("#bytes")).to_have_text(payload.hex(" "))
    expect(page.locator("#not-started")).to_be_hidden()
    assert {request.method for request in requests} == {"GET"}
    shown = Image.open(
        io.BytesIO(base64.b64decode(page.evaluate("document.getElementById('release').toDataURL()").split(",")[1]))
    )
    assert np.abs(np.asarray(shown.convert("RGB"), int) - np.asarray(RUN.obfuscator.render(payload))).max() <= 1

    page.click("#send")
    expect_failure(page, "needs its token")
    page.keyboard.type("secret\n")  # its field appears once the server has asked for it
    expect(page.locator("#answer")).to_contain_text(f"shape: {RUN.obfuscator.server.predict(payload)['shape'][0]}")
    assert proxy.posts == [payload] * 2
    urls = [request.url.removeprefix("blob:") for request in requests if not request.url.startswith("data:")]
    assert all(url.startswith(hosted.url) and "?" not in url for url in urls)
    assert "MARKER" not in repr([(request.url, request.headers) for request in requests])


def square(page, content, size):
    script = """async ([png, size]) => {
        const photo = new Blob([Uint8Array.from(atob(png), (c) => c.charCodeAt(0))]);
        return Array.from(await (await import("./veilset.js")).square(photo, size)).join();
    }"""
    values = page.evaluate(script, [base64.b64encode(content).decode(), size])
    return np.array(values.split(","), int).reshape(size, size, 3)


def test_resizing_agrees_with_pythons(ready):
    cases, rng = [(turned(), 2)], np.random.default_rng(0)
    for shape in ((224, 224, 3), (97, 301, 3), (333, 70, 3), (20, 31, 3), (64, 64, 3), (90, 90, 4)):
        Image.fromarray(rng.integers(256, size=shape, dtype=np.uint8)).save(buffer := io.BytesIO(), "PNG")
        cases.append((buffer.getvalue(), 2 if shape[2] == 4 else 0))
    for content, tolerance in cases:
        assert np.abs(square(ready, content, 64) - pixels.square(pixels.decode(content), 64)).max() <= tolerance


def test_a_large_photo_is_read_in_strips_that_fit_a_canvas_on_ios(ready):
    ready.evaluate("""() => {
        window.areas = [];
        window.OffscreenCanvas = class extends OffscreenCanvas {
            constructor(width, height) { super(width, height); areas.push(width * height); }
        };
    }""")
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8))
    image.resize((4100, 4203), Image.NEAREST).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    assert np.array_equal(square(ready, buffer.getvalue(), 16), pixels.square(pixels.decode(buffer.getvalue()), 16))
    assert max(ready.evaluate("areas")) <= 4096 * 4096


def test_the_page_meets_the_vectors_that_come_with_it(ready, folder):
    for case in json.loads((folder / "client.vectors.json").read_text()):
        pick(ready, base64.b64decode(case["png"]))
        expect(ready.locator("#bytes")).to_have_text(bytes.fromhex(case["payload"]).hex(" "))


@pytest.mark.parametrize("kind", ["WEBP", "PNG"])
def test_every_exif_orientation_gives_pythons_pixels(ready, kind):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(20, 31, 3), dtype=np.uint8))
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        exif.endian = "<>"[orientation % 2]
        image.save(buffer := io.BytesIO(), kind, lossless=True, exif=exif)
        assert np.array_equal(square(ready, buffer.getvalue(), 16), pixels.square(pixels.decode(buffer.getvalue()), 16))


def test_after_back_the_photo_is_there_and_is_known_to_have_been_sent(page, hosted, proxy, tmp_path):
    (tmp_path / "photo.png").write_bytes(PHOTOS[0])
    page.goto(hosted.url)
    page.set_input_files("#picker", tmp_path / "photo.png")
    page.click("#send")
    page.fill("#token", "secret")
    page.click("#send")
    expect(page.locator("#status")).to_contain_text(SENT)
    page.goto(f"{hosted.url}/release.json")
    page.go_back()
    expect(page.locator("#photo")).to_be_visible()
    expect(page.locator("#status")).to_contain_text("These bytes were sent before")
    payload = RUN.obfuscator.client.payload
    choose(page, next(one for one in PHOTOS if payload(one) != payload(PHOTOS[0])))
    expect(page.locator("#status")).to_contain_text("Nothing has been sent for this photo")
    choose(page, PHOTOS[0])
    expect(page.locator("#status")).to_contain_text("These bytes were sent before")


@pytest.mark.parametrize("name", ["veilset.js", "client.onnx", ".mjs"])
def test_a_download_that_hangs_times_out_and_is_tried_again(page, hosted, proxy, name):
    proxy.hanging = name
    proxy.open.clear()
    page.clock.install()
    with page.expect_request(lambda request: request.url.endswith(name)):
        page.goto(hosted.url, wait_until="commit")
    for _ in range(20):
        if page.is_hidden("#retry"):
            page.clock.fast_forward(21_000)
    assert "could not be loaded" in page.inner_text("#problem")
    proxy.reset()
    page.click("#retry")
    pick(page)


def test_a_late_answer_is_dropped(ready, proxy):
    proxy.open.clear()
    ready.click("#send")
    pick(ready, PHOTOS[1])
    with ready.expect_event("requestfinished", lambda request: request.method == "POST"):
        proxy.open.set()
    ready.wait_for_timeout(200)
    assert ready.inner_text("#answer") == "" and SENT not in ready.inner_text("#status")


@pytest.mark.parametrize("slow", [True, False])
def test_a_double_click_posts_once(ready, proxy, slow):
    if slow:
        proxy.open.clear()
    ready.dblclick("#send", delay=150)
    if slow:
        expect(ready.locator("#status")).to_have_text("Sending…")
        expect(ready.locator("#send")).to_be_disabled()
        ready.press("#token", "Enter")
        proxy.open.set()
    expect(ready.locator("#status")).to_contain_text(SENT)
    assert len(proxy.posts) == 1


def test_a_request_times_out(ready, proxy):
    proxy.open.clear()
    ready.evaluate("""() => {
        const real = setTimeout;
        window.setTimeout = (act, ms) => real(act, ms / 100);
        document.getElementById("send").click();
        setTimeout(() => { window.setTimeout = real; });
    }""")
    expect_failure(ready, "did not answer within 20 seconds")


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (Response("<h1>Bad gateway</h1>", 502, media_type="text/html"), "down or busy (status 502). Send again"),
        (Response("<h1>Sign in</h1>", media_type="text/html"), "not from a veilset server"),
        (Response('{"ok": true}', media_type="application/json"), "not from a veilset server"),
        (Response('{"detail": "Not Found"}', 404, media_type="application/json"), "not from a veilset server"),
        (Response('{"detail": "…"}', 409, media_type="application/json"), "another release. Reload"),
        (None, "cannot be reached"),
    ],
)
def test_a_failure_says_what_happened_and_removes_the_old_answer(ready, hosted, proxy, reply, text):
    ready.click("#send")
    expect(ready.locator("#answer")).to_contain_text("shape")
    proxy.reply = reply
    if reply is None:
        hosted.stop()
    try:
        ready.click("#send")
        expect_failure(ready, text)
    finally:
        if reply is None:
            hosted.start()


@pytest.mark.parametrize("wrong", ["wrong", "пароль"])
def test_a_wrong_token_is_not_accepted_and_enter_sends(ready, wrong):
    ready.fill("#token", wrong)
    ready.press("#token", "Enter")
    expect_failure(ready, "not accepted")


def test_on_a_small_phone_a_failure_and_the_button_are_both_on_the_screen(ready, proxy):
    proxy.reply = Response("<h1>Sign in</h1>", media_type="text/html")  # its message is the longest
    ready.set_viewport_size({"width": 320, "height": 480})
    try:
        ready.locator("#send").evaluate("button => button.scrollIntoView({ block: 'end' })")
        ready.click("#send")
        expect_failure(ready, "not from a veilset server")
        for part in ("#status", "#send"):
            expect(ready.locator(part)).to_be_in_viewport(ratio=1)
    finally:
        ready.set_viewport_size(PHONE)


def test_every_character_that_a_token_may_hold_gets_through(page, folder):
    token = "a " + string.punctuation + string.digits + string.ascii_letters
    with Hosted(veilset.create_app(RUN, token=token, web=folder)) as hosted:
        page.goto(hosted.url)
        pick(page)
        page.click("#send")
        page.fill("#token", token)
        page.click("#send")
        expect(page.locator("#status")).to_contain_text(SENT)


def test_a_file_that_is_no_image_clears_the_photo_and_is_named_by_the_picker(ready):
    choose(ready, b"no image", "notes.png")
    expect(ready.locator("#problem")).to_contain_text("cannot be read as an image")
    assert 0 < ready.locator("#problem").bounding_box()["y"] - ready.locator("#picker").bounding_box()["y"] < 60
    for part in ("#photo", "#bytes", "#retry"):
        expect(ready.locator(part)).to_be_hidden()
    assert ready.evaluate("document.getElementById('release').width") == 0
    expect(ready.locator("#send")).to_be_disabled()


def test_a_runtime_that_did_not_load_is_named_as_the_cause_and_tried_again(page, hosted, proxy):
    proxy.absent = "veilset.js"
    page.goto(hosted.url)
    expect(page.locator("#problem")).to_contain_text("veilset.js")
    for proxy.absent, cause in ((".wasm", "status 503"), (".mjs", ".mjs")):
        page.click("#retry")
        expect(page.locator("#problem")).to_contain_text(cause)
    hosted.stop()
    try:
        choose(page, PHOTOS[0])
        expect(page.locator("#problem")).to_contain_text("The server cannot be reached")
    finally:
        hosted.start()
    proxy.absent = None
    page.click("#retry")
    expect(page.locator("#send")).to_be_enabled()
    expect(page.locator("#problem")).to_be_empty()


def test_a_reload_takes_the_encoder_of_a_new_release_and_not_a_cached_one(page, folder, tmp_path):
    veilset.export(numeric_run(), to="web", force=True, out=tmp_path, runtime=folder)
    for file in tmp_path.iterdir():
        os.utime(file, (1e9, 1e9))  # the older a file, the longer a browser keeps it without asking
    with Hosted(StaticFiles(directory=tmp_path, html=True)) as hosted:
        page.goto(hosted.url)
        pick(page)
        veilset.export(RUN, to="web", force=True, out=tmp_path, runtime=folder, overwrite=True)
        page.reload()
        pick(page)
    assert page.inner_text("#bytes") == RUN.obfuscator.client.payload(PHOTOS[0]).hex(" ")


def test_opened_from_disk_the_page_says_how_to_host_it(page, folder):
    page.goto((folder / "index.html").as_uri())
    expect(page.locator("#not-started")).to_have_css("opacity", "1")
    assert "veilset serve" in page.inner_text("#not-started")


def test_a_long_payload_is_shown_whole_and_a_number_is_predicted(page, folder, tmp_path):
    veilset.export(run := numeric_run(), to="web", force=True, out=tmp_path, runtime=folder)
    Image.new("RGB", (16, 16), (12, 12, 12)).save(buffer := io.BytesIO(), "BMP")
    with Hosted(veilset.create_app(run, web=tmp_path)) as hosted:
        page.goto(hosted.url)
        pick(page, buffer.getvalue())
        page.click("#send")
        expect(page.locator("#answer")).to_have_text("price: 12,000")
    assert page.inner_text("#bytes").split() == ["0c"] * 60
    assert page.inner_text("#size") == "60 bytes, from a file of 822 bytes"
    text, box = (page.locator(part).bounding_box() for part in ("#bytes", ".box:has(#bytes)"))
    assert box["y"] <= text["y"] <= text["y"] + text["height"] <= box["y"] + box["height"]
    assert page.locator("#bytes").evaluate("part => part.scrollHeight <= part.clientHeight")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_release_without_a_target_is_shown_and_its_bytes_are_saved(page, folder, tmp_path):
    veilset.export(
        run := veilset.load(GOLDEN / "format2-image-vector"), to="web", force=True, out=tmp_path, runtime=folder
    )
    with Hosted(veilset.create_app(run, web=tmp_path)) as hosted:
        page.goto(hosted.url)
        choose(page, PHOTOS[0])
        expect(page.locator("#bytes")).to_have_text(run.obfuscator.client.payload(PHOTOS[0]).hex(" "))
        expect(page.locator("#send")).to_be_hidden()
    assert "Send" not in page.inner_text("body") and "stand in for the photo" in page.inner_text("#keep")
    if not hosting.FIREFOX:  # which saves the file, but Playwright does not hear of it
        with page.expect_download() as download:
            page.click("#save")
        assert download.value.path().read_bytes() == run.obfuscator.client.payload(PHOTOS[0])
