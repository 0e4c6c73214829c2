"""Repeatable random draws: SHAKE-128 of a secret key and a row's identity.

A recipient who got two releases of one row with fresh draws could average them. So a row's draws depend on nothing but
the key and the row, and not on its batch, the platform or a library's version. Whoever holds the key can undo much of
what the draws hide, so it has a file of its own, and neither a report nor a `repr` shows it.
"""

import hashlib
import hmac
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from scipy.special import ndtri

from veilset.data.ids import ID_FORMAT, joined_ids
from veilset.data.repeats import comparable
from veilset.data.types.text import as_text, encoded
from veilset.errors import InputError
from veilset.store import run_folder
from veilset.store.secret import owners_secret

KEY_FILE = run_folder.KEY
KEY_BYTES = 32
PROJECTIONS = 16  # of a vector, which place it in the grid of `Key.grid_cells`

Cells: TypeAlias = pl.DataFrame | np.ndarray  # flat columns as a Reader read them, or a matrix of numbers


def _number_words(values: np.ndarray) -> np.ndarray:
    """One bit pattern for each number, whatever its type, the sign of a zero or the kind of a NaN."""
    values = values.astype(np.float64) + 0.0
    return np.where(np.isnan(values), np.nan, values).astype("<f8").view("<u8")


def _text_words(column: pl.Series) -> np.ndarray:
    places, distinct = encoded(as_text(column))
    digests = (bytes(8) if text is None else hashlib.shake_128(text.encode()).digest(8) for text in distinct)
    return np.frombuffer(b"".join(digests), "<u8")[places]


def _words(cells: Cells) -> np.ndarray:
    """Eight bytes for each cell."""
    if isinstance(cells, np.ndarray):
        return _number_words(cells)
    columns = [
        _number_words(column.to_numpy()) if column.dtype.is_numeric() else _text_words(column) for column in cells
    ]
    return np.column_stack(columns) if columns else np.zeros((cells.height, 0), "<u8")


def _row_bytes(words: np.ndarray) -> list[bytes]:
    return np.ascontiguousarray(words, "<u8").view(f"V{8 * words.shape[1]}").ravel().tolist()


def identities(ids: pl.DataFrame, cells: Cells, positions: np.ndarray) -> list[bytes]:
    """A row's ids or, where it has none, its position and its cells. Runs of format 2 draw by these."""
    if not ids.width:
        return _row_bytes(np.column_stack([positions.astype("<u8"), _words(cells)]))
    words = np.column_stack([_text_words(column) for column in ids])
    by_row, unnamed = _row_bytes(words), np.flatnonzero(~words.any(axis=1))
    if len(unnamed):
        for row, identity in zip(unnamed, identities(pl.DataFrame(), cells[unnamed], positions[unnamed]), strict=True):
            by_row[row] = identity
    return by_row


def row_identities(
    ids: pl.DataFrame, cells: pl.DataFrame, repeats: np.ndarray | int = 0, id_format: int = ID_FORMAT
) -> list[bytes]:
    """What a row's draws depend on: its ids or, where it has none, its cells and how many equal rows came before it.

    `ids` may have no columns. `cells` are as a Reader read them. `id_format` is the release's own format.
    """
    by_id = [b""] * cells.height
    if ids.width:
        by_id = joined_ids(ids, id_format).fill_null("").cast(pl.Binary).to_list()
    if all(by_id):
        return by_id
    counts = np.broadcast_to(repeats, cells.height).astype("<u8")
    by_content = _row_bytes(np.column_stack([counts, _words(comparable(cells))]))
    return [name or content for name, content in zip(by_id, by_content, strict=True)]


def spacing(matrix: np.ndarray) -> float:
    """The usual distance from a vector to the nearest other one, in a sample."""
    from scipy.spatial.distance import pdist, squareform  # slow to import, and only `fit` needs it

    sample = np.unique(matrix[:: len(matrix) // 1000 + 1], axis=0)
    distances = squareform(pdist(sample)) + np.diag(np.full(len(sample), np.inf))
    return float(f"{np.median(distances.min(axis=1)):.2g}") if len(sample) > 1 else 1.0


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    @classmethod
    def derive(cls, seed: int, table: Cells) -> Self:
        """The same fit by the same owner gives the same key. Nobody can work it out without the owner's secret."""
        digest = hmac.new(owners_secret(), f"veilset key {seed}".encode(), "sha256")
        digest.update(np.ascontiguousarray(_words(table)).data)
        return cls(digest.digest())

    @classmethod
    def throw_away(cls, seed: int) -> Self:
        return cls(np.random.default_rng(seed).bytes(KEY_BYTES))

    @classmethod
    def from_file(cls, content: bytes) -> Self:
        try:
            secret = bytes.fromhex(content.decode())
        except ValueError:
            secret = b""
        if len(secret) != KEY_BYTES:
            raise InputError(f"{KEY_FILE} holds no key. Restore the run folder from a copy, or fit again.")
        return cls(secret)

    def to_file(self) -> bytes:
        return self.secret.hex().encode() + b"\n"

    @property
    def fingerprint(self) -> str:
        """Tells two keys apart and gives neither away. A release's hashed file holds it."""
        return hashlib.sha256(b"veilset fingerprint" + self.secret).hexdigest()

    def _stream(self, rows: Sequence[bytes], size: int) -> bytes:
        secret, shake = self.secret, hashlib.shake_128
        return b"".join([shake(secret + row).digest(size) for row in rows])

    def apart(self, purpose: str) -> Self:
        """A key whose output says nothing about this one's draws."""
        return type(self)(hmac.digest(self.secret, purpose.encode(), "sha256"))

    def digests(self, rows: Sequence[bytes]) -> np.ndarray:
        """64 bits for each identity."""
        return np.frombuffer(self._stream(rows, 8), "<i8")

    def grid_cells(self, matrix: np.ndarray, step: float) -> list[bytes]:
        """An identity for each vector that its last bits do not change: its cell in a grid of keyed projections.

        The cell of a vector x is ⌊a·x / step + b⌋ for each of some normal directions a and uniform offsets b.
        With the `spacing` of the vectors as `step`, only near copies share a cell: this is locality-sensitive hashing.
        """
        directions, offsets = _grid(self, matrix.shape[1])
        return _row_bytes(_number_words(np.floor(matrix @ directions / step + offsets)))

    def uniform(self, rows: Sequence[bytes], count: int) -> np.ndarray:
        """`count` draws for each identity, strictly between 0 and 1. A larger count only adds draws."""
        return (np.frombuffer(self._stream(rows, 4 * count), "<u4").reshape(len(rows), count) + 0.5) / 2**32

    def normal(self, rows: Sequence[bytes], count: int) -> np.ndarray:
        """`count` standard normal draws for each identity."""
        return ndtri(self.uniform(rows, count))


@lru_cache(maxsize=1)
def _grid(key: Key, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal directions, (width, PROJECTIONS), and a uniform offset for each."""
    draws = key.apart("grid").uniform([bytes([i]) for i in range(PROJECTIONS)], width + 1).T
    return ndtri(draws[1:]), draws[0]
