"""When, from what and how an audit was made."""

import hashlib
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from veilset import __version__
from veilset.audit.record import Input, Provenance
from veilset.data.dataset import Dataset
from veilset.data.formats.tables import Data
from veilset.settings import DEFAULT_IMAGES, DEFAULT_READING, Settings

FLAGS = {"size": "image_size", "categories": "category", "numbers": "number"}  # that are not called like their fields
OF_AUDIT = ("max_attack_auc", "max_exposure", "seed")


def digest_of(frame: pl.DataFrame) -> str:
    """Of names and values, however they lie in memory."""
    content = hashlib.sha256()
    for column in frame:
        content.update(column.name.encode() + b"\0")
        for part in column.to_frame().iter_slices(10_000):
            is_vector = column.dtype == pl.Array and not part.to_series().has_nulls()
            values = part.to_series().to_numpy() if is_vector else None
            if values is not None and values.dtype != object:
                content.update(values.tobytes())
            else:
                content.update(part.select(pl.all().exclude(pl.Binary, pl.Object)).write_ndjson().encode())
    return content.hexdigest()


def input_of(data: Data, frame: pl.DataFrame) -> Input:
    """A file goes by its name alone, as its folders may say more than its owner wants."""
    path = Path(data) if isinstance(data, str) or hasattr(data, "__fspath__") else None
    if path is None or not path.is_file() or str(path).startswith("/dev/"):
        return Input(name=path.name if path else type(data).__name__, sha256=digest_of(frame), of="rows")
    with path.open("rb") as file:
        return Input(name=path.name, sha256=hashlib.file_digest(file, "sha256").hexdigest(), of="file")


def _flags(data: Dataset, settings: Settings, release: str | None, further: dict[str, Any]) -> dict[str, Any]:
    of_settings = {
        key: value for key, value in vars(settings).items() if key != "images" and (release or key in OF_AUDIT)
    }
    given: dict[str, Any] = asdict(data.roles) | {"release": release} | of_settings | further
    for options, usual in ((settings.images, DEFAULT_IMAGES), (data.reading, DEFAULT_READING)):
        given |= {FLAGS.get(key, key): value for key, value in vars(options).items() if value != getattr(usual, key)}
    given |= {key: ",".join(given[key]) for key in ("weight", "columns") if given.get(key)}
    return {
        key.replace("_", "-"): list(value) if isinstance(value, tuple) else value
        for key, value in given.items()
        if value is not None and value is not False and value != ()
    }


def record(
    inputs: tuple[Input, Input | None], data: Dataset, settings: Settings, release: str | None, **flags: Any
) -> Provenance:
    """`inputs` are the data and the labels. `release` is the kind that was fitted, if any. `flags` are further ones."""
    return Provenance(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        veilset=__version__,
        command="fit" if release else "audit",
        input=inputs[0],
        labels=inputs[1],
        rows=len(data.positions),
        settings=_flags(data, settings, release, flags),
    )
