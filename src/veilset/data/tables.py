"""Tables from files and frames, in batches. Cells of CSV and Excel files stay text here; `kinds` types them."""

import os
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from veilset import limits
from veilset.data import grid
from veilset.data.header import names_found, split_header
from veilset.data.names import find_columns, listed
from veilset.errors import InputError
from veilset.settings import DEFAULT_READING, ReadOptions

Data: TypeAlias = Any  # a path, or a pandas or Polars frame
T = TypeVar("T")

BATCH_CELLS = 1_000_000
PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class Table:
    """A table that can be read once."""

    columns: list[str]
    batches: Iterator[pl.DataFrame]

    def whole(self) -> pl.DataFrame:
        frame = pl.concat(self.batches).rechunk()
        if frame.is_empty():
            raise InputError("The table is empty: it has no rows. Check the export that made it.")
        return frame


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before it is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


def as_path(data: Data) -> Path | None:
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data)
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return path


def read_table(data: Data, expected: Collection[str] = (), options: ReadOptions = DEFAULT_READING) -> pl.DataFrame:
    return open_table(data, expected, options).whole()


def open_table(
    data: Data, expected: Collection[str] = (), options: ReadOptions = DEFAULT_READING, *, only_expected: bool = False
) -> Table:
    """`expected` holds names that the caller will look for. They help to find the header and the sheet.

    `only_expected` says that no other column will be used, so it need not be read.
    """
    path = as_path(data)
    if path is None:
        frame = as_frame(data)
        return Table(_within_limit(frame.columns), iter([frame]))
    if path.is_dir():
        raise InputError(f"{path} is a folder, but a table is needed. Give a CSV, TSV, Parquet or Excel file.")
    if path.suffix.lower() in PARQUET:
        table = open_parquet(path)
        return open_parquet(path, list(find_columns(expected, table.columns).values())) if only_expected else table
    is_workbook = path.suffix.lower() in grid.WORKBOOKS
    rows = iter(_sheet(path, expected, options)) if is_workbook else grid.text_rows(path, options)
    names, body = split_header(rows, expected, options, str(path))
    return _from_cells(names, body)


def as_frame(data: Data) -> pl.DataFrame:
    if isinstance(data, pl.LazyFrame):
        return data.collect()
    if isinstance(data, pl.DataFrame):
        return data
    if not type(data).__module__.startswith("pandas") or data.ndim != 2:
        raise InputError(f"A table is a path, or a pandas or Polars frame, not a {type(data).__name__}.")
    if not data.columns.is_unique:
        raise InputError("The frame has several columns of one name. Give each its own name.")
    columns = {}
    for name, column in data.items():
        try:
            columns[str(name)] = pl.from_pandas(column)
        except (pa.ArrowException, TypeError):  # numbers and text in one column
            columns[str(name)] = pl.from_pandas(column.astype("string"))
    return pl.DataFrame(columns)


def _within_limit(columns: list[str]) -> list[str]:
    if len(columns) > limits.COLUMNS:
        raise InputError(f"The table has more than {limits.COLUMNS:,} columns. Keep only those that matter.")
    return columns


def open_parquet(path: Path, columns: list[str] | None = None, batch_rows: int | None = None) -> Table:
    damaged = f"{path} is empty, cut short or not a Parquet file. Export it again."
    try:
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise InputError(damaged) from error
    names = _within_limit(file.schema_arrow.names) if columns is None else columns

    def batches() -> Iterator[pl.DataFrame]:
        try:
            with file:
                if not file.metadata.num_rows:
                    yield pl.DataFrame(file.schema_arrow.empty_table().select(names))
                for batch in file.iter_batches(batch_rows or BATCH_CELLS // max(len(names), 1), columns=names):
                    yield pl.DataFrame(batch)
        except (pa.ArrowException, OSError) as error:
            raise InputError(damaged) from error

    return Table(names, batches())


def _sheet(path: Path, expected: Collection[str], options: ReadOptions) -> list[grid.Row]:
    sheets = grid.sheets(path, options)
    hits = {name: max(names_found(cells, expected) for _, cells in rows[:50]) for name, rows in sheets.items()}
    best = [name for name in sheets if hits[name] == max(hits.values())]
    if len(best) > 1:
        raise InputError(f"{path} has several sheets that could be meant: {listed(best)}. Choose one with --sheet.")
    return sheets[best[0]] if best else []


def _from_cells(names: list[str], body: Iterator[list[str]]) -> Table:
    size = max(BATCH_CELLS // len(names), 1)
    first = list(islice(body, size))
    # A column with no name and no values is a stray separator. With values, it is usually a saved row index.
    kept = {name or f"column_{i + 1}": i for i, name in enumerate(names) if name or any(row[i] for row in first)}

    def batches(rows: list[list[str]]) -> Iterator[pl.DataFrame]:
        while True:
            cells = list(zip(*rows, strict=True)) or [()] * len(names)
            yield pl.DataFrame([pl.Series(name, cells[i], pl.String) for name, i in kept.items()]).select(
                pl.all().replace("", None)
            )
            if not (rows := list(islice(body, size))):
                return

    return Table(list(kept), batches(first))
