"""Writing so that a kill or a full disk leaves earlier output whole and nothing partial under the final name."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from veilset.errors import InputError


def _beside(path: Path, ending: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{secrets.token_hex(4)}.{ending}")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A scratch path that replaces `path` once the block has finished."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file.")
    scratch = _beside(path, "partial")
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_folder_is_free(path: Path, *, overwrite: bool, marker: str) -> None:
    """Refuse a taken path. `overwrite` covers only a folder that veilset wrote, known by its `marker` file."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        nearest = next(folder for folder in path.resolve().parents if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"{path} cannot be created, as {nearest} is no writable folder. Choose another --out.")
    elif not (path / marker).is_file():
        raise InputError(f"{path} exists and is not this command's own output. Choose another --out.")
    elif not overwrite:
        raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")


@contextmanager
def whole_folder(path: Path, *, overwrite: bool, marker: str, own: Collection[str] = ()) -> Iterator[Path]:
    """A scratch folder that becomes `path` once the block has finished.

    Files that a user added to the earlier folder are carried over: those whose names are neither new nor `own`.
    """
    check_folder_is_free(path, overwrite=overwrite, marker=marker)
    path = path.resolve()
    scratch = _beside(path, "partial")
    scratch.mkdir()
    try:
        yield scratch
        for file in scratch.rglob("*"):
            if file.is_file():
                _flush(file)
        check_folder_is_free(path, overwrite=overwrite, marker=marker)  # another process may have taken it meanwhile
        _swap(scratch, path, own)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _swap(new: Path, path: Path, own: Collection[str]) -> None:
    if not path.exists():
        new.rename(path)
        return
    earlier = _beside(path, "earlier")
    path.rename(earlier)
    try:
        new.rename(path)
    except BaseException:
        earlier.rename(path)
        raise
    for entry in earlier.iterdir():
        if entry.name not in own and not (path / entry.name).exists():
            entry.rename(path / entry.name)
    shutil.rmtree(earlier)
