"""Embeddings that earlier fits computed, by the digest of each image's pixels."""

import hashlib
import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from veilset.progress import Progress

VARIABLE, OFF = "VEILSET_CACHE", "off"


def _sealed(image: bytes, vector: bytes) -> bytes:
    """With a checksum, since SQLite reads the lost end of a file as zeros."""
    return vector + hashlib.blake2b(image + vector, digest_size=8).digest()


class Cache:
    """One file for each backbone. Embeddings tell what photos do, so only their owner can read it.

    A cache that cannot be used costs time and nothing else.
    """

    def __init__(self, backbone_sha256: str, progress: Progress) -> None:
        folder, self.progress = os.environ.get(VARIABLE) or user_cache_path("veilset"), progress
        self.path = None if folder == OFF else Path(folder).expanduser() / f"embeddings-{backbone_sha256[:16]}.sqlite"

    def _each(self, query: str, rows: Sequence[tuple[bytes, ...]]) -> list[tuple[bytes] | None]:
        """Runs the query once for each row of parameters, and gives the first result of each."""
        try:
            if self.path is not None:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
                with closing(sqlite3.connect(self.path)) as database, database:
                    database.execute("CREATE TABLE IF NOT EXISTS embeddings (image BLOB PRIMARY KEY, vector BLOB)")
                    return [database.execute(query, row).fetchone() for row in rows]
        except (OSError, sqlite3.Error) as error:
            self.progress.tell(f"Going on without the cache {self.path} ({error}). Delete it, or set {VARIABLE}.")
            self.path = None
        return [None] * len(rows)

    def read(self, digests: Sequence[bytes], into: np.ndarray) -> np.ndarray:
        """Fills the rows that it holds, and marks them."""
        is_cached = np.zeros(len(digests), bool)
        query = "SELECT CAST(vector AS BLOB) FROM embeddings WHERE image = ?"
        for row, cells in enumerate(self._each(query, [(digest,) for digest in digests])):
            if cells is None:
                continue
            (stored,) = cells
            vector = stored[: into[row].nbytes] if stored else b""
            if stored == _sealed(digests[row], vector):
                into[row] = np.frombuffer(vector, "<f4")
                is_cached[row] = True
        return is_cached

    def write(self, digests: Sequence[bytes], matrix: np.ndarray) -> None:
        pairs = zip(digests, matrix.astype("<f4"), strict=True)
        rows = [(digest, _sealed(digest, vector.tobytes())) for digest, vector in pairs]
        self._each("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", rows)
