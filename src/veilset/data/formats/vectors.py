"""Vectors: list and array columns, lists saved as text, NumPy arrays and .npy files. No file is ever unpickled."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.lib import format as npy

from veilset import limits
from veilset.errors import InputError, refuse

COLUMN = "embedding"  # what an array is called as a table, and the column that a release writes
MOST_WIDTH = limits.VECTOR_WIDTH
PROBED = 100  # cells that decide whether a text column holds lists
LARGEST = 1e15  # beyond it, squares overflow in single precision

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?|null|none))"
# As Python, JSON, NumPy, torch, PostgreSQL and pgvector print a list, with whatever wraps the list or its numbers.
_WRAPPERS = r"(?:np\.|numpy\.)?(?:float\d*|array|tensor)\(|,\s*dtype=[\w.]+|[\[\]{}()]"
_LIST = rf"^[\s,;]*(?:{_NUMBER}|\.\.\.)(?:[\s,;]+(?:{_NUMBER}|\.\.\.))+[\s,;]*$"
SAVE_WHOLE = "Save the vectors as a list column in Parquet, or with numpy.save."


def holds_vectors(column: pl.Series) -> bool:
    """Lists of numbers, or text that spells them: in brackets, or more of them than a date or an address has."""
    if isinstance(column.dtype, pl.List | pl.Array):
        inner = column.dtype.inner
        return inner.is_numeric() or (isinstance(inner, pl.List | pl.Array) and inner.inner.is_numeric())
    if column.dtype != pl.String or not column.count():
        return False
    cells = column.drop_nulls().head(PROBED)
    is_list = cells.str.replace_all(_WRAPPERS, " ").str.contains(_LIST)
    is_plain = cells.str.contains(r"[\]})]\s*$") | (cells.str.count_matches(r"\d[\s,;]+[-+.\d]") >= 7)
    return (is_list & is_plain).sum() > len(cells) / 2


def _from_text(column: pl.Series) -> pl.Series:
    if column.str.contains("...", literal=True).any():
        raise InputError(
            f"The lists in column '{column.name}' were cut short with '...' when they were printed. {SAVE_WHOLE}"
        )
    tokens = column.str.replace_all(_WRAPPERS, " ").str.extract_all(r"[^\s,;]+")
    return tokens.cast(pl.List(pl.Float64), strict=False)


def as_lists(column: pl.Series) -> pl.Series:
    """A list or an array of numbers in each cell. A model's output of shape (1, width) counts as its one vector."""
    if column.dtype == pl.Null:
        return column.cast(pl.List(pl.Float32))
    if column.dtype == pl.String:
        return _from_text(column)
    if isinstance(column.dtype, pl.List | pl.Array) and isinstance(column.dtype.inner, pl.List | pl.Array):
        outer = column.arr.to_list() if column.dtype == pl.Array else column
        if (outer.list.len() > 1).any():
            raise InputError(f"Column '{column.name}' holds several vectors in a row. Pool them, or give each a row.")
        column = outer.list.first()
    if not isinstance(column.dtype, pl.List | pl.Array) or not (
        column.dtype.inner.is_numeric() or column.dtype.inner == pl.Null
    ):
        raise InputError(f"Column '{column.name}' holds no lists of numbers. {SAVE_WHOLE}")
    return column


def _rows(numbers: np.ndarray) -> str:
    named = ", ".join(f"{number:,}" for number in numbers[: limits.LISTED])
    more = f" and {len(numbers) - limits.LISTED:,} more" if len(numbers) > limits.LISTED else ""
    return f"{'rows' if len(numbers) > 1 else 'row'} {named}{more}"


def _check_width(width: int, subject: str) -> None:
    if width > MOST_WIDTH:
        raise InputError(f"{subject} has vectors of {width:,} numbers, and the limit is {MOST_WIDTH:,}. Shorten them.")


def parse(
    column: pl.Series, width: int | None = None, positions: np.ndarray | None = None
) -> tuple[np.ndarray, list[str]]:
    """The vectors in single precision, with NaN throughout a broken row; and what is wrong with which rows.

    Without `width`, the most common one counts. `positions` are the rows' places in their file, from 0.
    """
    lists = as_lists(column)
    lengths = (lists.arr.len() if lists.dtype == pl.Array else lists.list.len()).fill_null(0).to_numpy()
    if width is None:
        width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax()) or 1
    _check_width(width, f"Column '{column.name}'")
    fits = lengths == width
    flat = (lists if fits.all() else lists.filter(pl.Series(fits))).explode(empty_as_null=False)
    matrix = flat.cast(pl.Float32).to_numpy().reshape(-1, width)
    is_finite = np.ones(len(lengths), bool)
    if matrix.size and not (matrix.min() >= -LARGEST and matrix.max() <= LARGEST):
        is_finite[fits] = (np.abs(matrix) <= LARGEST).all(axis=1)
    good = fits & is_finite
    if not good.all():
        whole = np.full((len(lengths), width), np.nan, np.float32)
        whole[good] = matrix[is_finite[fits]]
        matrix = whole
    numbers = 1 + (np.arange(len(lengths)) if positions is None else positions)
    others = ~fits & (lengths > 0)
    other_widths = " or ".join(f"{length:,}" for length in np.unique(lengths[others])[:3])
    faults = {
        "no vector": lengths == 0,
        f"{other_widths} numbers instead of {width:,}": others,
        f"NaN, a gap, text or a number beyond ±{LARGEST:g}": ~is_finite,
    }
    return matrix, [
        f"Column '{column.name}' has {fault} in {_rows(numbers[at])} (the first row is 1)."
        for fault, at in faults.items()
        if at.any()
    ]


def as_matrix(column: pl.Series, width: int | None = None, positions: np.ndarray | None = None) -> np.ndarray:
    """Like `parse`, but broken rows are refused."""
    matrix, problems = parse(column, width, positions)
    if problems:
        refuse([*problems, "Embed those rows again with the same model, or remove them."])
    return matrix


def as_column(matrix: np.ndarray, name: str = COLUMN) -> pl.Series:
    """An array column. A row that starts with NaN becomes null."""
    column = pl.Series(name, matrix.ravel()).reshape((-1, matrix.shape[1]))
    is_broken = np.isnan(matrix[:, 0])
    if not is_broken.any():
        return column
    return pl.select(pl.when(pl.Series(~is_broken)).then(column).alias(name)).to_series()


def stacked(numbers: pl.DataFrame) -> pl.Series:
    """Columns of numbers as one column of vectors."""
    name = f"{numbers.columns[0]} … {numbers.columns[-1]}"
    return pl.Series(name, numbers.to_numpy(order="c").astype(np.float32).ravel()).reshape((-1, numbers.width))


def as_text(column: pl.Series) -> pl.Series:
    """Each vector as a list in JSON."""
    return ("[" + column.cast(pl.List(pl.String)).list.join(",") + "]").alias(column.name)


def digests(matrix: np.ndarray) -> list[bytes]:
    """Equal for equal rows."""
    return [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in matrix]


def mapped(path: Path) -> np.ndarray:
    try:
        return npy.open_memmap(path, "r")
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{path} is empty, cut short or not a .npy file, or holds Python objects, which are never unpickled. "
            "Make one array of floats with numpy.stack, and save it with numpy.save."
        ) from error


def array_batches(opened: Callable[[], np.ndarray], subject: str, cells: int) -> Iterator[pl.DataFrame]:
    """As a table of one column. There is a batch even where there is no row.

    A file is mapped anew for each batch, or the pages that were read would add up in memory.
    """
    shape, dtype = opened().shape, opened().dtype
    if dtype.kind not in "fiu":
        raise InputError(f"{subject} holds no plain numbers. Make one array of floats with numpy.stack.")
    if not shape or not shape[-1] or shape[1:-1] not in ((), (1,)):
        raise InputError(f"{subject} has the shape {shape}. Give one row for each vector: (rows, width).")
    width = shape[-1]
    _check_width(width, subject)
    rows = shape[0] if len(shape) > 1 else 1
    size = max(cells // width, 1)  # rows in a batch
    kept = np.promote_types(dtype.newbyteorder("="), np.float32)  # an audit must see every digit that was shared

    def batch(start: int) -> pl.DataFrame:
        values = np.ma.filled(np.atleast_2d(opened())[start : start + size].astype(kept), np.nan)
        return pl.Series(COLUMN, values.ravel()).reshape((-1, width)).to_frame()

    return map(batch, range(0, max(rows, 1), size))


def write_npy(file: BinaryIO, batches: Iterable[pl.DataFrame]) -> None:
    """Single precision, with NaN for a row without a vector. NumPy pads the header so that the row count can grow."""
    rows = width = 0

    def write_header() -> None:
        npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})

    for batch in batches:
        dtype = batch.dtypes[0]
        if batch.width != 1 or not isinstance(dtype, pl.Array):
            raise InputError(
                "A .npy file holds vectors alone, and this output has other columns. Let --out end in .parquet."
            )
        if not width:
            width = dtype.size
            write_header()
        file.write(parse(batch.to_series(), width)[0].astype("<f4").tobytes())
        rows += batch.height
    file.seek(0)
    write_header()
