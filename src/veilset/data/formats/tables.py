"""Tables from files and frames, in batches. Cells of CSV and Excel files stay text here; `kinds` types them."""

from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import polars as pl

from veilset import limits
from veilset.data.formats import format2, stat_files, text_files, vectors, workbooks
from veilset.data.formats.arrow_files import PARQUET, Shards, read_feather
from veilset.data.formats.dictionary import Dictionary
from veilset.data.formats.frames import as_frame, in_library_of
from veilset.data.formats.header import names_found, split_header
from veilset.data.formats.inputs import Data, Input, as_input, as_path, files_of, is_read_from
from veilset.data.formats.value_labels import ALL, Naming
from veilset.data.names import among, escaped, find_columns, listed
from veilset.data.types import numbers
from veilset.errors import InputError
from veilset.settings import DEFAULT_READING, ReadOptions

__all__ = [
    "PARQUET",
    "Data",
    "Table",
    "as_frame",
    "as_path",
    "files_of",
    "in_library_of",
    "is_read_from",
    "open_table",
    "read_ahead",
    "read_table",
]

T = TypeVar("T")

BATCH_CELLS = 1_000_000


@dataclass(frozen=True)
class Table:
    """A table that can be read once."""

    columns: list[str]  # all of them, even where the batches hold only some
    batches: Iterator[pl.DataFrame]
    dictionary: Dictionary = field(default_factory=Dictionary)

    def __post_init__(self) -> None:
        if len(self.columns) > limits.COLUMNS:
            raise InputError(f"The table has more than {limits.COLUMNS:,} columns. Keep only those that matter.")

    def whole(self) -> pl.DataFrame:
        return whole(self.batches)

    def without_declared_missing(self, names: Collection[str]) -> "Table":
        """For columns that do not leave. What is only computed from has no use for the reasons why a cell is empty."""
        columns = {name: declared for name, declared in self.dictionary.columns.items() if name in names}

        def blanked(batch: pl.DataFrame) -> pl.DataFrame:
            return batch.with_columns(declared.blanked(batch[name]) for name, declared in columns.items())

        return replace(self, batches=map(blanked, self.batches)) if columns else self


def whole(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    frame = pl.concat(batches).rechunk()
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


def dictionary_of(data: Data, options: ReadOptions = DEFAULT_READING) -> Dictionary:
    """What a statistics file declares. No row is read."""
    path = as_path(data)
    if path is None or path.suffix.lower() not in stat_files.READERS or not path.is_file():
        return Dictionary()
    return stat_files.read_dictionary(path, options.encoding)


def read_table(data: Data, expected: Collection[str] = (), options: ReadOptions = DEFAULT_READING) -> pl.DataFrame:
    return open_table(data, expected, options).whole()


def open_table(
    data: Data | Input,
    expected: Collection[str] = (),
    options: ReadOptions = DEFAULT_READING,
    *,
    only_expected: bool = False,
    if_present: Collection[str] = (),
    naming: Naming = ALL,
) -> Table:
    """`expected` holds names that the caller will look for. They help to find the header and the sheet.

    `only_expected` says that no other column will be used, so none need be read but those in `if_present`.
    """
    source = data if isinstance(data, Input) else as_input(data)
    naming = replace(naming, but=options.numbers)
    match source.format:
        case "frame":
            return _from_frame(as_frame(source.given, naming))
        case "array":
            return _from_array(source)
        case "parquet":
            shards = Shards(source.files)
            wanted = [*expected, *sorted(among(if_present, shards.columns))] if only_expected else None
            return open_parquet(shards, wanted, naming=naming)
        case "feather":
            return _from_frame(read_feather(source.path, naming))
        case "statistics":
            return _from_stat_file(source.path, options, naming)
        case "workbook":
            rows = _sheet(source.path, expected, options)
            return _from_cells(*split_header(iter(rows), expected, options, str(source.path)))
        case _:
            return _from_text(source.path, expected, options, is_new=only_expected)


def _from_frame(frame: pl.DataFrame) -> Table:
    return Table(frame.columns, iter([frame]))


def _from_array(source: Input) -> Table:
    if source.files:
        batches = vectors.array_batches(lambda: vectors.mapped(source.path), str(source.path), BATCH_CELLS)
    else:
        batches = vectors.array_batches(lambda: source.given, "The array", BATCH_CELLS)
    return Table([vectors.COLUMN], batches)


def open_parquet(
    shards: Shards, wanted: Collection[str] | None = None, batch_cells: int | None = None, naming: Naming = ALL
) -> Table:
    names = shards.columns if wanted is None else list(dict.fromkeys(find_columns(wanted, shards.columns).values()))
    return Table(shards.columns, shards.batches(names, batch_cells or BATCH_CELLS, naming))


def _from_stat_file(path: Path, options: ReadOptions, naming: Naming) -> Table:
    if naming.is_format2:
        return _from_frame(format2.read_stat_file(path, options.encoding, naming))
    frame, dictionary = stat_files.read_stat_file(path, options.encoding, naming)
    return Table(frame.columns, iter([frame]), dictionary)


def _sheet(path: Path, expected: Collection[str], options: ReadOptions) -> list[text_files.Row]:
    """The rows of the sheet that has most of the expected names near its top."""
    sheets = workbooks.sheets(path, options)
    hits = {name: max(names_found(cells, expected) for _, cells in rows[:50]) for name, rows in sheets.items()}
    best = [name for name in sheets if hits[name] == max(hits.values())]
    if len(best) > 1 and workbooks.LABELS_SHEET in best:
        best.remove(workbooks.LABELS_SHEET)
    if len(best) > 1:
        raise InputError(f"{path} has several sheets that could be meant: {listed(best)}. Choose one with --sheet.")
    return sheets[best[0]] if best else []


def _from_text(path: Path, expected: Collection[str], options: ReadOptions, *, is_new: bool) -> Table:
    """`is_new` is for new rows of a run, which knows its decimal mark."""
    separator, rows = text_files.text_rows(path, options)
    table = _from_cells(*split_header(rows, expected, options, str(path)))
    if separator != ";" or options.decimal or is_new:
        return table
    first = next(table.batches)
    numbers.refuse_lone_points(first, among(options.categories, first.columns))
    return Table(table.columns, chain([first], table.batches))


def _from_cells(names: list[str], body: Iterator[list[str]]) -> Table:
    width = len(names)

    def read() -> list[str]:
        """A batch as one flat list: a list for each row would keep the garbage collector busy."""
        return list(chain.from_iterable(islice(body, max(BATCH_CELLS // width, 1))))

    first = read()
    # A column with no name and no values is a stray separator. With values, it is usually a saved row index.
    kept = {escaped(name) or f"column_{i + 1}": i for i, name in enumerate(names) if name or any(first[i::width])}
    batches = (
        pl.DataFrame([pl.Series(name, cells[i::width], pl.String).replace("", None) for name, i in kept.items()])
        for cells in chain([first], iter(read, []))
    )
    return Table(list(kept), batches)
