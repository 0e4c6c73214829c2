"""The files in which `audit --run` records each later audit of a run.

A record is added and never changed. Its name holds the start of its own hash, so an edit shows, and a record counts
even if the manifest is older than it. The manifest lists it too, so a loss shows.
"""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from veilset import limits
from veilset.errors import InputError

_NAME = re.compile(r"renewal-([0-9]+)-[0-9a-f]{16}\.json")

Records = tuple[tuple[str, bytes], ...]  # names and contents, the oldest first


def is_record(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def _number(name: str) -> int:
    return int(name.split("-")[1])


def _name(number: int, content: bytes) -> str:
    return f"renewal-{number}-{hashlib.sha256(content).hexdigest()[:16]}.json"


def merged(*parts: Records) -> Records:
    records = {name: content for part in parts for name, content in part}
    return tuple((name, records[name]) for name in sorted(records, key=lambda name: (_number(name), name)))


def appended(records: Records, content: bytes) -> Records:
    number = 1 + max((_number(name) for name, _ in records), default=0)
    return (*records, (_name(number, content), content))


def read(folder: Path, listed: Collection[str] = ()) -> Records:
    """All records in a run folder. `listed` are the names in its manifest."""
    records = []
    for name in filter(is_record, {*listed, *(file.name for file in folder.iterdir())}):
        path = folder / name
        is_readable = path.is_file() and not path.is_symlink() and path.stat().st_size <= limits.MODEL_BYTES
        content = path.read_bytes() if is_readable else b""
        if name != _name(_number(name), content):
            raise InputError(
                f"{path} is missing or was edited. It records an audit of this run, which may have withdrawn its "
                "PASS. Restore that file from a copy."
            )
        records.append((name, content))
    return merged(tuple(records))
