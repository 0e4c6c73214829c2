"""Stored arrays. Reading them runs no code, and takes no more memory than their file."""

import io
import math
import zipfile
from collections.abc import Mapping

import numpy as np

from veilset.errors import InputError
from veilset.store.run_folder import RESTORE, Stored


def to_npz(arrays: Mapping[str, np.ndarray]) -> bytes:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getvalue()


def from_npz(stored: Stored, name: str) -> dict[str, np.ndarray]:
    content = stored.files[name]
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > len(content):
                raise ValueError("veilset never compresses arrays")
            return {member.filename.removesuffix(".npy"): _array(archive.read(member)) for member in members}
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{stored.folder / name} does not hold the arrays that it claims. {RESTORE}") from error


def _array(content: bytes) -> np.ndarray:
    file = io.BytesIO(content)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if math.prod(shape) * dtype.itemsize != len(content) - file.tell():
        raise ValueError("the header claims another size")
    return np.load(io.BytesIO(content))
