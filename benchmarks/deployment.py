"""An image release in use: the client's size and latency, the server under load on loopback, and the browser."""

import argparse
import base64
import json
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import polars as pl
import psutil
from playwright.sync_api import sync_playwright

import veilset

CLIENTS, ROUNDS, BATCH = 32, 4, 500
ENCODE = """async (content) => {
    window.loaded ??= await (await import("./veilset.js")).Obfuscator.load();
    const photo = new Blob([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))]);
    const start = performance.now();
    const { payload } = await window.loaded.encode(photo);
    return [Array.from(payload), performance.now() - start];
}"""


def load(port: int, path: str, body: bytes, media_type: str, requests: int) -> tuple[float, int]:
    """Requests a second and errors, with all clients at once."""

    def client(_: int) -> int:
        connection, errors = HTTPConnection("127.0.0.1", port, timeout=60), 0
        for _ in range(requests):
            connection.request("POST", path, body, {"Content-Type": media_type})
            response = connection.getresponse()
            errors += not (response.read() and response.status == 200)
        connection.close()
        return errors

    start = time.monotonic()
    with ThreadPoolExecutor(CLIENTS) as pool:
        errors = sum(pool.map(client, range(CLIENTS)))
    return CLIENTS * requests / (time.monotonic() - start), errors


def in_browser(url: str, photos: list[bytes], screenshot: Path | None) -> tuple[list[bytes], float]:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 960, "height": 480}
        )
        page.goto(url)
        results = [page.evaluate(ENCODE, base64.b64encode(photo).decode()) for photo in photos]
        if screenshot:
            page.set_input_files("#picker", {"name": "photo.jpg", "mimeType": "image/jpeg", "buffer": photos[0]})
            page.click("#send")
            page.wait_for_selector("#answer div")
            page.screenshot(path=screenshot)
    return [bytes(payload) for payload, _ in results], float(np.median([milliseconds for _, milliseconds in results]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path, help="Parquet with an image column")
    parser.add_argument("--screenshot", type=Path)
    args = parser.parse_args()
    run = veilset.load(args.run)
    client, server = run.obfuscator.client, run.obfuscator.server
    photos = pl.read_parquet(args.photos)["image"].struct.field("bytes").to_list()

    start = time.monotonic()
    payloads = [client.payload(photo) for photo in photos]
    print(f"client: {1000 * (time.monotonic() - start) / len(photos):.1f} ms a photo with decoding,", end=" ")
    print(f"{len(run.stored.files['client.onnx']) / 1e6:.1f} MB, payload of {len(payloads[0])} bytes")

    with tempfile.TemporaryDirectory() as folder:
        veilset.export(run, to="web", out=(site := Path(folder) / "site"), force=True)
        command = [sys.executable, "-m", "veilset", "serve", args.run, "--port", "0", "--web", site]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                url = next(line for line in process.stderr if "Serving on" in line).split()[-1]
                port, path = int(url.rpartition(":")[2]), f"/releases/{run.hash}/predict"
                batch = json.dumps({"payloads": [payloads[i % len(payloads)].hex() for i in range(BATCH)]}).encode()
                for _ in range(ROUNDS):
                    singly, errors = load(port, path, payloads[0], "application/octet-stream", 100)
                    batches, more = load(port, f"{path}-batch", batch, "application/json", 20)
                    memory = psutil.Process(process.pid).memory_info().rss / 1e6
                    print(
                        f"{CLIENTS} clients: {singly:,.0f} payloads a second singly, "
                        f"{batches * BATCH:,.0f} in batches of {BATCH}; {errors + more} errors; {memory:.0f} MB"
                    )
                theirs, milliseconds = in_browser(url, photos, args.screenshot)
            finally:
                process.terminate()
        megabytes = sum(file.stat().st_size for file in site.iterdir()) / 1e6
        print(f"browser: {milliseconds:.1f} ms a photo, page of {megabytes:.1f} MB")
    name = run.obfuscator.spec.targets[0].name
    same_label = (server.predict(theirs)[name] == server.predict(payloads)[name]).mean()
    same_payload = np.mean([one == other for one, other in zip(theirs, payloads, strict=True)])
    print(f"of {len(photos)} photos, {same_label:.1%} get Python's label and {same_payload:.1%} its very payload")


if __name__ == "__main__":
    main()
