"""The layouts in which images come with their labels. Pixels are not touched here."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PureWindowsPath

import polars as pl

from veilset.data.formats.arrow_files import Shards, from_arrow
from veilset.data.formats.inputs import IMAGES, Data, Input, as_input
from veilset.data.formats.tables import Table, open_parquet, open_table
from veilset.data.formats.value_labels import ALL, Naming
from veilset.data.labels.roles import Roles
from veilset.data.names import among, listed, plain
from veilset.errors import InputError
from veilset.settings import ReadOptions

FILE = "file"  # the column of file names, where images come without a table
IMAGE_START = re.compile(rb"(?s)\xff\xd8\xff|\x89PNG|GIF8|BM.{4}\0{4}|II\*\0|MM\0\*|RIFF.{4}WEBP|.{4}ftyp(hei|mif|avi)")
AT_ONCE = 64  # cells of image bytes in a batch

Encoded = bytes | Path | None


@dataclass(frozen=True)
class ImageSet:
    labels: pl.DataFrame  # a row for each image
    images: Callable[[], Iterator[Encoded]]
    file_column: str | None = None  # the column of `labels` that holds file names
    is_folder: bool = False

    def name(self, row: int) -> str:
        return f"row {row + 1}" if self.file_column is None else f"row {row + 1} ({self.labels[self.file_column][row]})"


def open_data(data: Data, roles: Roles, options: ReadOptions, naming: Naming = ALL) -> Table | ImageSet:
    """Images if the data is laid out as images, and otherwise a table."""
    source = as_input(data, may_be_images=True)
    if source.format == "image":
        return ImageSet(pl.DataFrame({FILE: [source.path.name]}), lambda: iter(source.files), FILE, is_folder=True)
    if source.format == "images":
        return _image_files(source, roles)
    if source.format == "celeba":
        return _celeba(source.path)
    if source.format == "parquet" and (images := _in_parquet(source, roles, replace(naming, but=options.numbers))):
        return images
    return _table_or_its_images(open_table(source, roles.named, options, naming=naming), roles, source.root)


def _in_parquet(source: Input, roles: Roles, naming: Naming) -> ImageSet | None:
    """The images in a column of bytes, if there is one. They are streamed, and only the other columns are held."""
    shards = Shards(source.files)
    with_bytes = [column.name for column in from_arrow(shards.schema.empty_table(), {}) if _holds_bytes(column)]
    if not with_bytes:
        return None
    column = _image_column(next(open_parquet(shards, with_bytes, AT_ONCE).batches), roles)
    if column is None:
        return None
    others = [name for name in shards.columns if name != column]
    labels = open_parquet(shards, others, naming=naming) if others else None
    return _embedded(lambda: open_parquet(shards, [column], AT_ONCE).batches, labels, source.path.parent)


def _table_or_its_images(table: Table, roles: Roles, root: Path) -> Table | ImageSet:
    """A table stands for images if its first rows have a column of images, or of their paths."""
    first = next(table.batches)
    table = replace(table, batches=chain([first], table.batches))
    if embedded := _image_column(first, roles):
        frame = table.whole()
        labels = Table([], iter([frame.drop(embedded)])) if frame.width > 1 else None
        return _embedded(lambda: frame[[embedded]].iter_slices(AT_ONCE), labels, root)
    ignored = {plain(name) for name in roles.ignore}
    for name in table.columns:
        if plain(name) not in ignored and _holds_paths(first[name]):
            return _listed(table.without_declared_missing(table.columns).whole(), name, root)
    return table


def _image_column(frame: pl.DataFrame, roles: Roles) -> str | None:
    """The column of bytes called `image`, or else the one that holds images and has no other role."""
    columns = [column for column in frame if _holds_bytes(column)]
    if called_so := [column.name for column in columns if plain(column.name) == "image"]:
        return called_so[0]
    taken = among(roles.named, frame.columns)
    with_images = [column.name for column in columns if column.name not in taken and _starts_as_image(column)]
    if len(with_images) > 1:
        raise InputError(f"Columns {listed(with_images)} all hold images. Name all but one with --ignore.")
    return with_images[0] if with_images else None


def open_images(data: Data, roles: Roles, options: ReadOptions, naming: Naming = ALL) -> ImageSet:
    source = open_data(data, roles, options, naming)
    if isinstance(source, Table):
        raise InputError(
            "This run was fitted on images, but the data has no column of images and no column of image paths. "
            "Give such a table, a folder of images, or one image."
        )
    return source


def _holds_bytes(column: pl.Series) -> bool:
    return column.dtype == pl.Binary or (column.dtype == pl.Struct and "bytes" in column.struct.fields)


def _starts_as_image(column: pl.Series) -> bool:
    """Whether one of the first cells is an image. Other bytes, such as hashes or sounds, leave a table a table."""
    cells = (cell if isinstance(cell, dict) else {"bytes": cell} for cell in column.head(AT_ONCE).drop_nulls())
    return any(
        IMAGE_START.match(cell["bytes"]) if cell["bytes"] else str(cell.get("path")).lower().endswith(IMAGES)
        for cell in cells
    )


def _holds_paths(column: pl.Series) -> bool:
    if column.dtype != pl.String or not column.count():
        return False
    endings = "|".join(map(re.escape, IMAGES))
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
            where = f"nowhere under {root}"
            if folders:
                where = f"in several folders: {listed(folder.name for folder in folders)}"
            raise InputError(
                f"Column '{column}' names image files, but they are {where}. Write their paths from the folder of the "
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


def _image_files(source: Input, roles: Roles) -> ImageSet:
    """Each level of subfolders is a label: the targets, then the sensitive attributes, unless written as name=value."""
    rows = []
    for path in source.files:
        file = path.relative_to(source.root).as_posix()
        folders = file.split("/")[:-1]
        if folders and all("=" in folder for folder in folders):
            rows.append({FILE: file} | dict(folder.split("=", 1) for folder in folders))
        elif not roles.labels or len(folders) == len(roles.labels):
            rows.append({FILE: file} | dict(zip(roles.labels, folders, strict=False)))
        else:
            layout = "/".join(f"<{name}>" for name in roles.labels)
            raise InputError(f"{path} has no labels. Lay the images out as {layout}/image.jpg, or give a labels table.")
    return ImageSet(pl.DataFrame(rows, infer_schema_length=None), lambda: iter(source.files), FILE, is_folder=True)
