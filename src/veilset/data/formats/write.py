"""Writing a table, whole or not at all. A labelled column is written as its codes."""

import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import accumulate, chain
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow.parquet as pq

from veilset.data.formats import vectors
from veilset.data.formats.arrow_files import PARQUET, Shards
from veilset.data.formats.dictionary import Declared, Dictionary
from veilset.data.formats.inputs import Data, as_input
from veilset.data.formats.tables import open_table
from veilset.data.formats.write_stat_files import PROGRAMS, missing_codes, write_stat_file
from veilset.data.formats.write_workbooks import check_rows, write_workbook
from veilset.data.names import unescaped
from veilset.data.types import numbers
from veilset.data.types.text import as_text
from veilset.errors import InputError
from veilset.files import whole_file
from veilset.progress import NO_BARS, Progress
from veilset.settings import ReadOptions

SEPARATORS = {".csv": ",", ".tsv": "\t"}
FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"  # text that a spreadsheet would run


def check_format(path: Path) -> None:
    if path.suffix.lower() not in (*PARQUET, *SEPARATORS, *PROGRAMS, ".xlsx", ".npy"):
        raise InputError(
            f"{path} has no known ending. Let --out end in .parquet, .csv, .tsv, .xlsx, .sav or .dta, or for vectors "
            "in .npy."
        )


def check_room(path: Path, data: Data, expected: Collection[str], options: ReadOptions) -> None:
    """Refuses rows that are too many for the file at `path`, before any time goes into releasing them."""
    if path.suffix.lower() != ".xlsx":
        return
    source = as_input(data, may_be_images=True)
    if source.format == "parquet":
        check_rows(Shards(source.files).rows)
    elif source.format in ("frame", "array", "text", "feather", "statistics") and not source.is_pipe:
        table = open_table(source, expected, options, only_expected=True)
        for rows in accumulate(batch.height for batch in table.batches):
            check_rows(rows)


def write_table(
    path: Path,
    batches: Iterable[pl.DataFrame],
    metadata: Mapping[str, str] | None = None,
    progress: Progress = NO_BARS,
    dictionary: Dictionary | None = None,
) -> None:
    """`metadata` is kept in Parquet only. `dictionary` is that of the file from which the rows came."""
    check_format(path)
    ending, dictionary = path.suffix.lower(), dictionary or Dictionary()
    rest = iter(batches)
    first = next(rest)  # most bad input shows here, before a folder is made
    batches = chain([first], rest)
    if ending not in PROGRAMS:
        batches = (_pooled_as_blanks(batch, dictionary) for batch in batches)
    with whole_file(path) as scratch:
        if ending in PROGRAMS:
            write_stat_file(scratch, ending, pl.concat(batches), dictionary, progress)
        elif ending == ".xlsx":
            write_workbook(scratch, batches, dictionary)
        elif ending in PARQUET:
            _write_parquet(scratch, batches, dictionary, metadata or {})
        elif ending == ".npy":
            with scratch.open("wb") as file:
                vectors.write_npy(file, batches)
        else:
            header = pl.DataFrame([pl.Series(f"{i}", [unescaped(name)]) for i, name in enumerate(first.columns)])
            with scratch.open("wb") as file:
                _write_text(file, chain([header], batches), SEPARATORS[ending], dictionary, progress)


def respelled_codes(path: Path, cells: pl.Series, declared: Declared) -> dict[str, str | None]:
    """For a codebook: the codes that the file at `path` holds in another way, each with that way, or None for a blank.

    `declared` is that of the input, and the codes are those of `declared.as_sent(cells)`.
    """
    ending, sent = path.suffix.lower(), declared.as_sent(cells)
    respelled: dict[str, str | None] = {}
    if ending in (*PARQUET, ".sav", ".zsav") and not declared.clock:
        respelled |= {tag: f"{value:.0f}" for tag, value in declared.tags.items()}
    if ending not in PROGRAMS:
        respelled |= {declared.other_code: None} if declared.is_pooled(cells).any() else {}
    elif not declared.clock and (stored := declared.codes(cells)).dtype.is_numeric():
        respelled |= missing_codes(stored, sent, PROGRAMS[ending])
    return respelled


def _pooled_as_blanks(batch: pl.DataFrame, dictionary: Dictionary) -> pl.DataFrame:
    """Where a format cannot declare a code missing, any code for pooled answers would pass for a valid number."""
    blanked = [
        pl.when(~declared.is_pooled(batch[name])).then(batch[name]).alias(name)
        for name, declared in dictionary.columns.items()
        if name in batch
    ]
    return batch.with_columns(blanked)


def _stored(cells: pl.Series, dictionary: Dictionary) -> pl.Series:
    """A declared column's stored values. Dates stay dates, among which a missing code would pass for a real day."""
    declared = dictionary.columns.get(cells.name)
    if declared is None:
        return cells
    return declared.blanked(cells) if cells.dtype.is_temporal() else declared.codes(cells)


def _write_batches(path: Path, batches: Iterator[pl.DataFrame], metadata: Mapping[str, str]) -> None:
    first = next(batches).to_arrow()
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema.with_metadata(metadata)) as writer:
        writer.write_table(first)
        for batch in batches:
            writer.write_table(batch.to_arrow())


def _write_parquet(
    path: Path, batches: Iterable[pl.DataFrame], dictionary: Dictionary, metadata: Mapping[str, str]
) -> None:
    """An enum lists all its levels, also the rare answers that a release pooled. So unused levels are dropped."""
    unused_levels: dict[str, set[str]] = {}

    def stored_batches() -> Iterator[pl.DataFrame]:
        for batch in batches:
            stored = pl.DataFrame([_stored(cells, dictionary) for cells in batch]).rename(unescaped)
            for column in stored:
                if isinstance(column.dtype, pl.Enum):
                    levels = unused_levels.setdefault(column.name, set(column.dtype.categories))
                    levels -= set(column.unique())
            yield stored

    _write_batches(path, stored_batches(), metadata)
    if any(unused_levels.values()):
        _drop_levels(path, unused_levels, metadata)


def _drop_levels(path: Path, unused_levels: dict[str, set[str]], metadata: Mapping[str, str]) -> None:
    """Writes the file a second time, since only its last batch tells which levels are used."""

    def without_unused(column: pl.Series) -> pl.Series:
        if not isinstance(column.dtype, pl.Enum):
            return column
        levels = [level for level in column.dtype.categories if level not in unused_levels[column.name]]
        return column.cast(pl.String).cast(pl.Enum(levels))

    with tempfile.TemporaryFile(dir=path.parent) as copy:
        with path.open("rb") as file:
            shutil.copyfileobj(file, copy)
        written = pq.ParquetFile(copy)
        groups = (pl.DataFrame(written.read_row_group(i)) for i in range(written.num_row_groups))
        _write_batches(path, (pl.DataFrame([without_unused(column) for column in group]) for group in groups), metadata)


def _as_text(cells: pl.Series, dictionary: Dictionary) -> pl.Series:
    if cells.dtype == pl.Array:
        return vectors.as_text(cells)
    stored = _stored(cells, dictionary)
    return dictionary.columns[cells.name].as_codes(stored) if cells.name in dictionary.columns else as_text(stored)


def _write_text(
    file: BinaryIO, batches: Iterable[pl.DataFrame], separator: str, dictionary: Dictionary, progress: Progress
) -> None:
    has_formulas = False
    for batch in batches:
        texts = []
        for cells in batch:
            text = _as_text(cells, dictionary)
            if not (cells.dtype.is_numeric() or cells.dtype.is_temporal()):
                is_formula = (text.str.contains(FORMULA_START) & ~numbers.is_number(text)).fill_null(False)
                if is_formula.any():
                    text = ("'" + text).zip_with(is_formula, text).alias(cells.name)
                    has_formulas = True
            texts.append(text)
        empty = '""' if batch.width == 1 else ""  # or the row would be a blank line
        file.write(pl.DataFrame(texts).write_csv(include_header=False, separator=separator, null_value=empty).encode())
    if has_formulas:
        progress.notice("Text that a spreadsheet would run as a formula got a leading '. Parquet keeps it exact.")
