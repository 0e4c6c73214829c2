"""The layouts in which images come with their labels. Pixels are not touched here."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PureWindowsPath

import polars as pl

from veilset.data.names import listed, plain
from veilset.data.roles import Roles
from veilset.data.tables import PARQUET, Data, Table, as_path, open_parquet, open_table
from veilset.errors import InputError
from veilset.settings import ReadOptions

ENDINGS = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif", ".bmp", ".gif", ".tif", ".tiff")
FILE = "file"
CELEBA = "list_attr_celeba.txt"

Encoded = bytes | Path | None


@dataclass(frozen=True)
class ImageSet:
    labels: pl.DataFrame  # a row for each image
    images: Callable[[], Iterator[Encoded]]
    file_column: str | None = None  # the column of `labels` that holds file names
    is_folder: bool = False

    def name(self, row: int) -> str:
        return f"row {row + 1}" if self.file_column is None else f"row {row + 1} ({self.labels[self.file_column][row]})"


def open_data(data: Data, roles: Roles, options: ReadOptions) -> Table | ImageSet:
    """Images if the data is laid out as images, and otherwise a table."""
    path = as_path(data)
    if path is not None and path.is_dir():
        return _celeba(path / CELEBA) if (path / CELEBA).is_file() else _folder(path, roles)
    if path is not None and path.suffix.lower() in ENDINGS:
        return ImageSet(pl.DataFrame({FILE: [path.name]}), lambda: iter([path]), FILE, is_folder=True)
    if path is not None and path.name.lower() == CELEBA:
        return _celeba(path)
    is_parquet = path is not None and path.suffix.lower() in PARQUET
    table = open_table(data, roles.named, options)
    embedded = next((name for name in table.columns if plain(name) == "image"), None)
    if embedded and path and is_parquet and _holds_bytes(next(open_parquet(path, [embedded], 1).batches)[embedded]):
        others = [name for name in table.columns if name != embedded]
        return _embedded(
            lambda: open_parquet(path, [embedded], 64).batches,
            open_parquet(path, others) if others else None,
            path.parent,
        )
    first = next(table.batches)
    table = Table(table.columns, chain([first], table.batches))
    root = Path() if path is None else path.parent
    if embedded and _holds_bytes(first[embedded]):
        frame = table.whole()
        labels = Table([], iter([frame.drop(embedded)])) if frame.width > 1 else None
        return _embedded(lambda: frame[[embedded]].iter_slices(64), labels, root)
    ignored = {plain(name) for name in roles.ignore}
    column = next((name for name in table.columns if plain(name) not in ignored and _holds_paths(first[name])), None)
    return table if column is None else _listed(table.whole(), column, root)


def open_images(data: Data, roles: Roles, options: ReadOptions) -> ImageSet:
    source = open_data(data, roles, options)
    if isinstance(source, Table):
        raise InputError(
            "This run was fitted on images, but the data has no `image` column and no column of image paths. "
            "Give such a table, a folder of images, or one image."
        )
    return source


def _holds_bytes(column: pl.Series) -> bool:
    return column.dtype == pl.Binary or (column.dtype == pl.Struct and "bytes" in column.struct.fields)


def _holds_paths(column: pl.Series) -> bool:
    if column.dtype != pl.String or not column.count():
        return False
    endings = "|".join(map(re.escape, ENDINGS))
    names = column.head(1000).drop_nulls()
    return names.str.contains(rf"(?i)({endings})\s*$").sum() > len(names) / 2 and not names.str.contains("://").any()


def _embedded(batches: Callable[[], Iterator[pl.DataFrame]], labels: Table | None, root: Path) -> ImageSet:
    def images() -> Iterator[Encoded]:
        for batch in batches():
            for cell in batch.to_series():
                if isinstance(cell, dict):  # as Hugging Face datasets writes it
                    yield cell["bytes"] or (_path(root, cell["path"]) if cell.get("path") else None)
                else:
                    yield cell

    frame = labels.whole() if labels else pl.DataFrame(height=sum(batch.height for batch in batches()))
    if not frame.height:
        raise InputError("The table is empty: it has no images. Check the export that made it.")
    return ImageSet(frame, images)


def _path(root: Path, written: str) -> Path:
    return root / PureWindowsPath(written.strip()).as_posix()


def _listed(labels: pl.DataFrame, column: str, root: Path) -> ImageSet:
    """Paths start at the labels' folder. Bare file names may also lie in one folder beside the labels."""
    names = labels[column]
    probes = names.drop_nulls().head(20)
    if not any(_path(root, name).exists() for name in probes):
        folders = [folder for folder in sorted(root.iterdir()) if any(_path(folder, name).is_file() for name in probes)]
        if len(folders) != 1:
            found = (
                f"in several folders: {listed(folder.name for folder in folders)}"
                if folders
                else f"nowhere under {root}"
            )
            raise InputError(
                f"Column '{column}' names image files, but they are {found}. Write their paths from the folder of the "
                f"labels. If this is a table and not a set of images, pass --ignore '{column}'."
            )
        root = folders[0]
    return ImageSet(labels, lambda: (None if name is None else _path(root, name) for name in names), column)


def _celeba(path: Path) -> ImageSet:
    """A count, a line of attribute names, and then for each image its file name and a 1 or −1 for each attribute."""
    lines = [
        line.split() for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if line.strip()
    ]
    if len(lines) < 3 or any(len(row) != len(lines[1]) + 1 for row in lines[2:]):
        raise InputError(f"{path} is cut short, or is not CelebA's attribute list. Copy it again.")
    return _listed(pl.DataFrame(lines[2:], schema=[FILE, *lines[1]], orient="row"), FILE, path.parent)


def _folder(root: Path, roles: Roles) -> ImageSet:
    """Each level of subfolders is a label: the targets, then the sensitive attributes, unless written as name=value."""
    files = sorted(
        relative.as_posix()
        for file in root.rglob("*")
        if (relative := file.relative_to(root)).suffix.lower() in ENDINGS
        and file.is_file()
        and not any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)
    )
    if not files:
        raise InputError(f"{root} holds no images. Give a folder of JPEG, PNG, WebP or HEIC files, or a table.")
    rows = []
    for file in files:
        folders = file.split("/")[:-1]
        if folders and all("=" in folder for folder in folders):
            rows.append({FILE: file} | dict(folder.split("=", 1) for folder in folders))
        elif not roles.labels or len(folders) == len(roles.labels):
            rows.append({FILE: file} | dict(zip(roles.labels, folders, strict=False)))
        else:
            layout = "/".join(f"<{name}>" for name in roles.labels)
            raise InputError(
                f"{root / file} has no labels. Lay the images out as {layout}/image.jpg, or give a labels table."
            )
    return ImageSet(
        pl.DataFrame(rows, infer_schema_length=None), lambda: (root / file for file in files), FILE, is_folder=True
    )
