"""A client that obfuscates on this machine, and sends only payloads."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, Self

import httpx

from veilset import limits
from veilset.deploy.bearer_token import checked_token
from veilset.errors import InputError
from veilset.methods.image.release.obfuscator import Client, Photo


class RemoteClient:
    """Asks a `veilset serve` about photos, and sends it only their payloads. It needs the `serve` extra.

    Args:
        client: Of the release that the server holds.
        url: The server's address.
        token: The server's bearer token, if it has one.

    Example:
        import veilset

        client = veilset.load("image-run").obfuscator.client
        with veilset.RemoteClient(client, "http://127.0.0.1:8000", token="secret") as remote:
            print(remote.predict("photo.png")["shape"]["label"])
    """

    def __init__(self, client: Client, url: str, token: str | None = None) -> None:
        self.client = client
        headers = {"Authorization": f"Bearer {checked_token(token)}"} if token else {}
        self.http = httpx.Client(base_url=f"{url.rstrip('/')}/releases/{client.release}/", headers=headers, timeout=60)

    def predict(self, photo: Photo) -> dict[str, Any]:
        """For each target, its `label` and `probabilities`, or its `value`."""
        return self.predict_many([photo])[0]

    def predict_many(self, photos: Iterable[Photo]) -> list[dict[str, Any]]:
        """What `predict` gives for each photo, in as few requests as the server's limits allow."""
        payloads = (self.client.payload(photo).hex() for photo in photos)
        size = min(limits.BATCH_PAYLOADS, limits.BODY_BYTES // (2 * self.client.spec.payload_bytes + 8))
        answers = []
        while batch := list(islice(payloads, size)):
            response = self.http.post("predict-batch", json={"payloads": batch})
            if response.is_client_error:
                raise InputError(f"The server refused the request with status {response.status_code}: {response.text}")
            try:
                answers += response.raise_for_status().json()["predictions"]
            except (ValueError, KeyError, TypeError) as error:
                raise InputError("The reply is not from a veilset server. Check the address, and any proxy.") from error
        return answers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
