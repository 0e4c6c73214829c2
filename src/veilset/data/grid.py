"""CSV and Excel files as rows of text cells, before anything is known about headers or types."""

import csv
import gzip
import io
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook

from veilset import limits
from veilset.data.names import listed
from veilset.errors import InputError
from veilset.settings import ReadOptions

Row = tuple[int, list[str]]  # the line number as an editor shows it, and the cells

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
SEPARATORS = ",;\t| "
HEAD_LINES = 200
HEAD_BYTES = 16_000_000


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb"))


def _encoding(path: Path) -> str:
    with _open(path) as file:
        head = file.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES:
        head = head.rstrip(bytes(range(128, 256)))  # do not end inside a character
    match = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if match is None:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Western Windows text. Name its encoding with --encoding.")
    return match.encoding


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    with io.TextIOWrapper(_open(path), encoding or _encoding(path), newline="") as file:
        while line := file.readline(limits.LINE_CHARACTERS):
            if len(line) == limits.LINE_CHARACTERS:
                raise InputError(f"{path} has a line of over {limits.LINE_CHARACTERS:,} characters. Is it a table?")
            yield line.removeprefix("\ufeff")


def _separator(head: list[str]) -> str:
    """The separator that gives most lines one width. Spaces count only where nothing else does."""

    def regularity(separator: str) -> tuple[bool, float, int]:
        rows = csv.reader((line for line in head if line.strip()), delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        share = count / max(widths.total(), 1)
        if width < 2 or (separator == " " and (share < 0.95 or width < 3)):
            return False, 0, 0
        return separator != " " and share >= 0.5, share, width

    return max(SEPARATORS, key=regularity)


def text_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    number = 0
    try:
        lines = _lines(path, options.encoding)
        head = list(islice(lines, HEAD_LINES))
        separator = options.separator or _separator(head)
        reader = csv.reader(chain(head, lines), delimiter=separator, skipinitialspace=True, strict=True)
        for cells in reader:
            yield number + 1, cells
            number = reader.line_num
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} cannot be read as text. Name its encoding with --encoding.") from error
    except csv.Error as error:
        raise InputError(f"{path} is no valid CSV after line {number} ({error}). Check its quotes.") from error
    except (gzip.BadGzipFile, EOFError) as error:
        raise InputError(f"{path} is not a whole gzip file. Copy or pack it again.") from error


def _cell(value: object) -> str:
    """A number keeps every digit, and never has exactly three decimals, which as text could be thousands."""
    if not isinstance(value, float):
        return str(value)
    text = repr(value).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text


def sheets(path: Path, options: ReadOptions) -> dict[str, list[Row]]:
    """The rows of each sheet that has any, or of the one sheet asked for."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > limits.WORKBOOK_BYTES:
                    raise InputError(f"{path} unpacks to over {limits.WORKBOOK_BYTES:,} bytes. Save it as CSV.")
        book = CalamineWorkbook.from_path(path)
        if options.sheet is not None and options.sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet '{options.sheet}'. It has {listed(book.sheet_names)}.")
        found = {}
        for name in book.sheet_names if options.sheet is None else [options.sheet]:
            sheet = book.get_sheet_by_name(name)
            if sheet.start is not None:
                found[name] = [
                    (i, list(map(_cell, row))) for i, row in enumerate(sheet.to_python(), sheet.start[0] + 1)
                ]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a workbook. Save it again, without a password.") from error
    return found
