"""Writing so that a kill or a full disk leaves earlier output whole and nothing partial under the final name."""

import errno
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from veilset import limits
from veilset.errors import InputError

# Other tools write files of these names too. Ours have held these keys in every format.
MARKER_KEYS = {
    "run.json": {"format", "kind", "sha256"},
    "audit.json": {"verdict", "sensitive", "release_hash"},
    "compare.json": {"releases", "alternatives", "validation_rows"},
    "protocol.json": {"format", "columns", "image_size", "encoder"},
    "release.json": {"release", "waves", "bits"},
    "key.json": {"study", "methods", "items"},
    "scores.json": {"sensitive", "participants", "methods"},
}
SCRATCH_FILES = ("pixels.bin", "*.ckpt", ".*.partial")
NAME_CHARACTERS = 50  # of a name that its scratch name repeats: at 4 bytes each they stay under a file system's 255


def _scratch(folder: Path, path: Path, ending: str = "partial") -> Path:
    return folder / f".{path.name[:NAME_CHARACTERS]}.{secrets.token_hex(4)}.{ending}"


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _followed(path: Path) -> Path:
    """Output goes where a link leads, and the link stays."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(f"{path} is a link that leads back to itself. Choose another --out.") from error
    return path.resolve()


def _check_writable(path: Path, folder: Path) -> None:
    nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{path} cannot be created, as {nearest} is no writable folder. Choose another --out.")


@contextmanager
def _errors_name(path: Path, scratch: Path) -> Iterator[None]:
    """An error about the scratch path names the path that the user gave."""
    try:
        yield
    except OSError as error:
        if str(scratch) not in str(error.filename):
            raise
        raise OSError(error.errno, error.strerror, str(error.filename).replace(str(scratch), str(path))) from error


def _copy_access(earlier: Path, new: Path) -> None:
    """Group and owner as far as this user may set them, then permissions and access lists."""
    if not earlier.exists() or earlier.is_dir() != new.is_dir():
        return
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, earlier.stat().st_gid)
            os.chown(new, earlier.stat().st_uid, -1)
    with suppress(PermissionError):  # a file system that has none
        shutil.copystat(earlier, new)
        os.utime(new)


@contextmanager
def _into_stream(path: Path) -> Iterator[Path]:
    """A pipe or a device gets the output once it is whole, and otherwise an end of file."""
    try:
        with path.open("wb") as stream, tempfile.TemporaryDirectory(prefix="veilset-") as folder:
            scratch = Path(folder) / "output"
            yield scratch
            with scratch.open("rb") as file:
                shutil.copyfileobj(file, stream)
    except BrokenPipeError as error:
        raise InputError(f"{path} was closed before all of the output was read. Let --out be a file.") from error


@contextmanager
def whole_file(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """A scratch path that replaces `path` once the block has finished. `mode` is for a new file."""
    real = _followed(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file.")
    if path.exists() and not path.is_file():
        with _into_stream(path) as scratch:
            yield scratch
        return
    _check_writable(path, real.parent)
    real.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch(real.parent, real)
    with _errors_name(path, scratch):
        scratch.touch(0o600 if real.exists() else mode)
        try:
            yield scratch
            _flush(scratch)
            _copy_access(real, scratch)
            scratch.replace(real)
        finally:
            scratch.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | memoryview, mode: int = 0o666) -> None:
    with whole_file(path, mode) as scratch:
        scratch.write_bytes(content)


def _is_own(marker: Path) -> bool:
    if not marker.is_file() or marker.stat().st_size > limits.JSON_BYTES:
        return False
    try:
        content = json.loads(marker.read_bytes())
    except (ValueError, RecursionError):
        return False
    return isinstance(content, dict) and MARKER_KEYS.get(marker.name, set()) <= content.keys()


def check_not_interrupted(folder: Path, marker: str) -> None:
    """For a folder without its `marker`. If a kill stopped `_swap_content` there, say where the earlier output is."""
    moved = sorted(folder.glob(f".*.earlier/{marker}"), key=lambda file: file.stat().st_mtime)
    if moved:
        raise InputError(
            f"{folder} was being replaced when its command was stopped. The earlier files are in {moved[-1].parent}. "
            f"Move them all back into {folder}, over any of the same name, and it is whole again."
        )


def check_folder_is_free(path: Path, *, overwrite: bool, marker: str) -> None:
    """Refuse a taken path. `overwrite` covers only a folder that veilset wrote, known by its `marker` file."""
    real = _followed(path)
    is_empty = real.is_dir() and all(entry.match(".*.partial") for entry in real.iterdir())
    if real.exists() and not is_empty:
        if not _is_own(real / marker):
            check_not_interrupted(path, marker)
            raise InputError(f"{path} exists and is not this command's own output. Choose another --out.")
        if not overwrite:
            raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to replace it.")
    _check_writable(path, real)


@contextmanager
def whole_folder(
    path: Path, *, overwrite: bool, marker: str, own: Collection[str] = (), mode: int = 0o777
) -> Iterator[Path]:
    """A scratch folder whose content becomes that of `path` once the block has finished.

    A folder that exists stays in place, since a shell may stand in it or a volume be mounted on it. So do the files
    that a user added to it: those whose names are neither new nor `own`.
    """
    check_folder_is_free(path, overwrite=overwrite, marker=marker)
    real = path.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch(real if real.exists() else real.parent, real)
    with _errors_name(path, scratch):
        scratch.mkdir(0o700 if real.exists() else mode)
        try:
            yield scratch
            for file in scratch.rglob("*"):
                if file.is_file():
                    _flush(file)
            check_folder_is_free(path, overwrite=overwrite, marker=marker)  # another process may have taken it
            if real.exists():
                _swap_content(scratch, real, marker, own)
            else:
                scratch.rename(real)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _swap_content(new: Path, path: Path, marker: str, own: Collection[str]) -> None:
    """The marker leaves first and arrives last, so that a mix of earlier and new files never passes for output."""
    names = sorted((entry.name for entry in new.iterdir()), key=lambda name: name == marker)
    for name in names:
        _copy_access(path / name, new / name)
    earlier = _scratch(path, path, "earlier")
    leaving = [name for name in dict.fromkeys([marker, *names, *own]) if os.path.lexists(path / name)]
    moves = [(path / name, earlier / name) for name in leaving] + [(new / name, path / name) for name in names]
    earlier.mkdir(0o700)
    with ExitStack() as undo:
        undo.callback(earlier.rmdir)
        for source, target in moves:
            undo.callback(_move_back, source, target)
            source.rename(target)
        undo.pop_all()
    shutil.rmtree(earlier)


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.rename(source)


@contextmanager
def scratch_folder(out: Path | None, kept: str = "") -> Iterator[Path]:
    """A private place for large files, on the disk that the user chose. Its user creates it, with mode 700.

    After a failure the file `kept` stays, for the same command to resume from.
    """
    folder = Path(tempfile.mkdtemp(prefix="veilset-")) if out is None else out.with_name(f"{out.name}.checkpoint")
    try:
        yield folder
        kept = ""
    finally:
        for name in SCRATCH_FILES:
            for file in folder.glob(name):
                if file.name != kept or out is None:
                    file.unlink()
        with suppress(OSError):  # it still holds something, or was never made
            folder.rmdir()
