"""What a run remembers of its later audits."""

from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from veilset.audit.record import Audit
from veilset.errors import InputError
from veilset.store import renewal_files, run_folder
from veilset.store.contract import Contract


class UsedRows(BaseModel):
    """The rows of an audit, as the keyed hashes of `FittedRows`."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    cells: bytes
    people: bytes

    @classmethod
    def of(cls, cells: np.ndarray, people: np.ndarray) -> Self:
        return cls(cells=np.sort(cells).astype("<i8").tobytes(), people=people.astype("<i8").tobytes())

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {"cells": np.frombuffer(self.cells, "<i8"), "people": np.frombuffer(self.people, "<i8")}


class Renewal(BaseModel):
    """The record of one `audit --run`. Before format 4 only the one that stood was kept, without its rows."""

    audit: Audit
    rows: UsedRows | None = None
    stands: bool = True  # whether its verdict replaced the run's
    is_failed_try: bool = False  # whether a PASS would have done so, and it gave none
    contract: Contract | None = None  # that its PASS covers

    def __str__(self) -> str:
        made, verdict = self.audit.provenance, self.audit.verdict
        source = f"On {made.created[:10]}, an audit of {made.input.name}" if made else "An audit"
        effect = "renewed the run's verdict" if verdict == "PASS" else "withdrew the run's verdict"
        rows = sum(self.audit.rows.values())
        return f"{source} ({rows:,} rows) gave {verdict}, and {effect if self.stands else 'changed nothing'}."


def audits_without_pass(folder: Path, release_hash: str) -> renewal_files.Records:
    """The records that `folder` holds against this release. The same fit gives the same release, and its old PASS."""
    try:
        records = renewal_files.read(folder)
        audits = [run_folder.parse(content, Renewal, folder / name).audit for name, content in records]
    except (InputError, OSError):  # a damaged run may be replaced too
        return ()
    is_against = [audit.release_hash == release_hash and audit.verdict != "PASS" for audit in audits]
    return tuple(compress(records, is_against))
