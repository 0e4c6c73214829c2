"""Excel and OpenDocument workbooks as rows of text cells, before anything is known about headers or types."""

import io
import re
import zipfile
import zlib
from itertools import islice, pairwise
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from veilset import limits
from veilset.data.formats.text_files import Row
from veilset.data.names import listed
from veilset.errors import InputError
from veilset.settings import ReadOptions

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
LABELS_SHEET = "Codes and labels"  # beside the rows, in a workbook that veilset writes

# calamine holds a sheet as a full grid from its first cell to its last, so one stray cell can cost gigabytes.
GRID_CELL_BYTES = 32
LONGEST_GAP = 10_000  # empty rows in a row. It only bounds their memory, as empty rows are skipped in any case
SHEET_PART = re.compile(r"xl/worksheets/[^/]+\.xml")
FILLED_ROW = re.compile(rb'<row\b[^<>]*?\br="(\d+)"[^<>]*(?<!/)>')
EMPTY_ROW = re.compile(rb"<row\b[^<>]*/>")
ROW_NUMBER = re.compile(rb'(<(?:row|c)\b[^<>]*?\br="[A-Z]*)(\d+)')  # in the tag of a row or of a cell
FAR_COLUMN = re.compile(rb'<c r="([A-Z]{3})(\d+)"[^<>]*(?<!/)>')  # a filled cell from column 703 on


def _without_gaps(sheet: bytes) -> bytes | None:
    """A sheet's XML with the rows after each long gap moved up. None if it has no such gap."""
    numbers = [int(row[1]) for row in FILLED_ROW.finditer(sheet)]
    moved_up, shift = {}, 0
    for above, number in pairwise(numbers):
        if number - above > LONGEST_GAP:
            shift += number - above - 1
        if shift:
            moved_up[number] = number - shift
    if not moved_up:
        return None

    def renumbered(tag: re.Match[bytes]) -> bytes:
        number = int(tag[2])
        return b"%s%d" % (tag[1], moved_up.get(number, number))

    return ROW_NUMBER.sub(renumbered, EMPTY_ROW.sub(b"", sheet))


def _check_width(sheet: bytes, path: Path) -> None:
    letters, row = max((cell.groups() for cell in FAR_COLUMN.finditer(sheet)), default=(b"", b""))
    width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
    if width > limits.COLUMNS or width * sheet.count(b"</row>") * GRID_CELL_BYTES > limits.UNPACKED_BYTES:
        raise InputError(
            f"{path} has a sheet that reaches to cell {(letters + row).decode()}, which is too many columns. Delete "
            "that cell if it is a stray one, or keep only the columns that matter."
        )


def _opened(path: Path) -> CalamineWorkbook:
    """The workbook, or a copy in memory if a sheet of it has long gaps to close."""
    if not zipfile.is_zipfile(path):
        return CalamineWorkbook.from_path(path)
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > limits.UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to over {limits.UNPACKED_BYTES:,} bytes. Save it as CSV.")
        closed = {}
        for name in filter(SHEET_PART.fullmatch, archive.namelist()):
            sheet = archive.read(name)
            _check_width(sheet, path)
            closed[name] = _without_gaps(sheet)
        if not any(closed.values()):
            return CalamineWorkbook.from_path(path)
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, closed.get(name) or archive.read(name))
    content.seek(0)
    return CalamineWorkbook.from_filelike(content)


def _cell(value: object) -> str:
    """A number keeps every digit, and never has exactly three decimals, which as text could be thousands."""
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text


def _rows(sheet: CalamineSheet) -> list[Row]:
    """Without empty rows, unless the table has one column, in which they are missing values."""
    if sheet.start is None:
        return []
    numbered = islice(enumerate(sheet.iter_rows(), 1), sheet.start[0], None)
    return [(number, list(map(_cell, row))) for number, row in numbered if len(row) == 1 or row.count("") < len(row)]


def sheets(path: Path, options: ReadOptions) -> dict[str, list[Row]]:
    """The rows of each sheet that has any, or of the one sheet asked for."""
    try:
        book = _opened(path)
        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet '{options.sheet}'. It has {listed(book.sheet_names)}.")
        names = book.sheet_names if options.sheet is None else [options.sheet]
        rows = {name: _rows(book.get_sheet_by_name(name, load_merged_cells=False)) for name in names}
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as a workbook. Save it again, without a password.") from error
    return {name: rows[name] for name in names if rows[name]}
