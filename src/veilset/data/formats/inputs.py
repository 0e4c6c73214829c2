"""What an input is. `as_input` decides that once, from its type or its path alone, and the readers go by the answer."""

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from veilset.data.formats import stat_files
from veilset.data.formats.arrow_files import FEATHER, PARQUET, check_not_piped
from veilset.data.formats.text_files import STDIN
from veilset.data.formats.workbooks import WORKBOOKS
from veilset.errors import InputError

Data: TypeAlias = Any  # what a user gives: a path or a pattern, an array, or a frame of any library that narwhals knows
Format = Literal["frame", "array", "text", "parquet", "feather", "workbook", "statistics", "image", "images", "celeba"]

IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif", ".tif", ".tiff")
CELEBA = "list_attr_celeba.txt"
# A file with any other ending is text.
FORMATS: dict[Format, Iterable[str]] = {
    "parquet": PARQUET,
    "feather": FEATHER,
    "workbook": WORKBOOKS,
    "statistics": stat_files.READERS,
    "array": (".npy",),
}


@dataclass(frozen=True)
class Input:
    given: Data
    format: Format
    files: tuple[Path, ...] = ()  # none for what is in memory, and several only of Parquet or images
    root: Path = Path()  # the folder from which the paths of images start

    @property
    def path(self) -> Path:
        return self.files[0]

    @property
    def is_pipe(self) -> bool:
        """Whether it can be read only once."""
        return self.format == "text" and (self.path == STDIN or not self.path.is_file())


def as_input(data: Data, *, may_be_images: bool = False) -> Input:
    """Without `may_be_images`, it is a table or an array, and images in its folder are passed over."""
    if not isinstance(data, str | os.PathLike):
        return Input(data, "array" if isinstance(data, np.ndarray) else "frame")
    matches = files_of(data)
    if len(matches) > 1:
        return _several_files(data, matches, may_be_images)
    if matches[0].is_dir():
        return _folder(data, matches[0], may_be_images)
    return _one_file(data, matches[0], may_be_images)


def _one_file(data: Data, path: Path, may_be_images: bool) -> Input:
    ending = path.suffix.lower()
    if may_be_images and ending in IMAGES:
        return Input(data, "image", (path,), path.parent)
    if may_be_images and path.name.lower() == CELEBA:
        return Input(data, "celeba", (path,), path.parent)
    for format, endings in FORMATS.items():
        if ending in endings:
            check_not_piped(path)
            return Input(data, format, (path,), path.parent)
    return Input(data, "text", (path,), path.parent)


def _several_files(data: Data, paths: list[Path], may_be_images: bool) -> Input:
    root = Path(os.path.commonpath(paths))
    if may_be_images and (images := _images_among(paths, root)):
        return Input(data, "images", images, root)
    if all(path.suffix.lower() in PARQUET and not path.is_dir() for path in paths):
        return Input(data, "parquet", tuple(paths), paths[0].parent)
    raise _no_table(data)


def _folder(data: Data, folder: Path, may_be_images: bool) -> Input:
    if may_be_images and (folder / CELEBA).is_file():
        return Input(data, "celeba", (folder / CELEBA,), folder)
    if may_be_images and (images := _images_among(folder.rglob("*"), folder)):
        return Input(data, "images", images, folder)
    if shards := _shards_in(folder):
        return Input(data, "parquet", shards, folder)
    if may_be_images:
        raise InputError(
            f"{folder} holds no images. Give a folder of JPEG, PNG, WebP, HEIC or Parquet files, or a table."
        )
    raise _no_table(data)


def _no_table(data: Data) -> InputError:
    return InputError(f"{data} is a folder or several files, but not of Parquet files. Give the table's own file.")


def _images_among(paths: Iterable[Path], root: Path) -> tuple[Path, ...]:
    """Without hidden files, and without those that macOS adds to an archive."""

    def is_hidden(path: Path) -> bool:
        return any(part.startswith(".") or part == "__MACOSX" for part in path.relative_to(root).parts)

    images = (path for path in paths if path.suffix.lower() in IMAGES and path.is_file() and not is_hidden(path))
    return tuple(sorted(images, key=Path.as_posix))


def _shards_in(folder: Path) -> tuple[Path, ...]:
    """Without the hidden files and the _metadata that Spark and others write beside the rows."""
    inside = [path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.suffix.lower() in PARQUET]
    inside = [path for path in inside if not any(part.startswith((".", "_")) for part in path.parts)]
    if any("=" in part for path in inside for part in path.parent.parts):
        raise InputError(f"{folder} keeps columns in the names of its folders. Save it without partitions.")
    return tuple(folder / path for path in inside if (folder / path).is_file())


def files_of(data: str | os.PathLike) -> list[Path]:
    """The path itself, or else what it matches as a pattern. A dash is the standard input."""
    path = Path(data)
    if path == STDIN or path.exists():
        return [path]
    matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{path} does not exist. Check the path.")
    return matches


def as_path(data: Data) -> Path | None:
    """For a pattern such as `train-*.parquet`, its first file."""
    return files_of(data)[0] if isinstance(data, str | os.PathLike) else None


def is_read_from(data: Data, file: Path) -> bool:
    """Whether writing `file` would destroy the input."""
    if not as_path(data) or not file.exists():
        return False
    paths = files_of(data)
    if paths == [STDIN]:
        return os.path.samestat(os.fstat(0), file.stat())
    shards = _shards_in(paths[0]) if len(paths) == 1 and paths[0].is_dir() else ()
    return any(path.samefile(file) for path in (*paths, *shards))
