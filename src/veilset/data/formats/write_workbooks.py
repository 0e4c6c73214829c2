"""Writing Excel workbooks: the rows on one sheet and, for a labelled input, its labels on a second."""

import io
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from veilset import limits
from veilset.data.formats.dictionary import Clock, Declared, Dictionary
from veilset.data.formats.workbooks import LABELS_SHEET
from veilset.data.formats.write_types import in_basic_type
from veilset.data.names import unescaped
from veilset.errors import InputError

TIME_FORMATS: dict[Clock, str] = {"date": "yyyy-mm-dd", "datetime": "yyyy-mm-dd hh:mm:ss", "duration": "[h]:mm:ss"}
COLUMN_WIDTH = 18  # characters: enough to show a date with its time


def check_rows(rows: int) -> None:
    if rows > limits.SHEET_ROWS:
        raise InputError(
            f"The table has over {limits.SHEET_ROWS:,} rows, which is all that a workbook holds. Let --out end in .csv "
            "or .parquet."
        )


def _whole(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The batches as one frame. It stops at the first with which they no longer fit a sheet."""
    parts, rows = [], 0
    for batch in batches:
        parts.append(batch)
        rows += batch.height
        check_rows(rows)
    return pl.concat(parts)


def _sheet_column(cells: pl.Series, declared: Declared | None) -> list:
    if cells.dtype == pl.Float32:  # Excel has only doubles, and would show 62.48 as 62.4799995422363
        return _sheet_column(cells.cast(pl.String).cast(pl.Float64), declared and declared.changed(storage="double"))
    if declared is None:
        return in_basic_type(cells).to_list()
    if cells.dtype.is_temporal():
        return in_basic_type(declared.blanked(cells)).to_list()
    tags = {value: tag for tag, value in declared.tags.items()}
    return [tags.get(value, value) for value in declared.codes(cells)]


def _label_rows(frame: pl.DataFrame, dictionary: Dictionary) -> Iterator[tuple]:
    yield "column", "wording", "declared missing", "code", "label"
    for cells in frame:
        if cells.name in dictionary.columns:
            declared = dictionary.columns[cells.name].as_sent(cells)
            yield cells.name, declared.wording, ", ".join(declared.missing)
            yield from ((cells.name, None, None, code, label) for code, label in declared.labels.items())


def write_workbook(path: Path, batches: Iterable[pl.DataFrame], dictionary: Dictionary) -> None:
    import xlsxwriter

    frame = _whole(batches)
    columns = [_sheet_column(cells, dictionary.columns.get(cells.name)) for cells in frame]
    sheets: dict[str, list] = {"Data": [map(unescaped, frame.columns), *zip(*columns, strict=True)]}
    if set(frame.columns) & set(dictionary.columns):
        sheets[LABELS_SHEET] = list(_label_rows(frame, dictionary))
    content = io.BytesIO()  # xlsxwriter would hide a full disk in an error of its own
    book = xlsxwriter.Workbook(content, {"in_memory": True, "use_zip64": True})
    formats = {clock: book.add_format({"num_format": pattern}) for clock, pattern in TIME_FORMATS.items()}
    for title, rows in sheets.items():
        sheet = book.add_worksheet(title)
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, frame.width, COLUMN_WIDTH)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                if cell is not None and _write_cell(sheet, (row, column), cell, formats) != 0:
                    raise InputError(
                        f"Row {row:,} does not fit a workbook, which holds 32,767 characters in a cell. Let --out end "
                        "in .csv or .parquet."
                    )
    book.close()
    path.write_bytes(content.getbuffer())


def _write_cell(sheet: Any, place: tuple[int, int], cell: Any, formats: dict[Clock, Any]) -> int:
    """Never `sheet.write`, which makes formulas and links of text. Returns 0 if the cell fits."""
    if isinstance(cell, bool):
        return sheet.write_boolean(*place, cell)
    if isinstance(cell, int | float) and abs(cell) < float("inf"):
        return sheet.write_number(*place, cell)
    if isinstance(cell, date) and cell.year > 1900:  # Excel's calendar is wrong or absent before
        return sheet.write_datetime(*place, cell, formats["datetime" if isinstance(cell, datetime) else "date"])
    if isinstance(cell, time):
        return sheet.write_datetime(*place, cell, formats["duration"])
    if isinstance(cell, timedelta):
        return sheet.write_number(*place, cell / timedelta(days=1), formats["duration"])
    text = str(cell)
    if text.startswith("<r>"):  # xlsxwriter would take it for its own markup
        return sheet.write_rich_string(*place, text[0], text[1], text[2:])
    return sheet.write_string(*place, text)
