"""CSV and other text files as rows of cells, before anything is known about headers or types."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from veilset import limits
from veilset.errors import InputError
from veilset.settings import ReadOptions

Row = tuple[int, list[str]]  # the line number as an editor shows it, and the cells

STDIN = Path("-")
SEPARATORS = ",;\t| "
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that fits, as nearly all UTF-8 reads as cp1252 too, but garbled
HEAD_LINES = 200  # from which the separator and the header are judged
HEAD_BYTES = 16_000_000  # from which the encoding is judged
BINARY_STARTS = (b"PK\x03\x04", b"PAR1\x15", b"ARROW1\0", b"$FL2@", b"<stata_dta>", b"\x1f\x8b")


@contextmanager
def _open(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The file, and its unpacked bytes. A pipe can be read only once, so it is held in memory."""
    read = sys.stdin.buffer.read if path == STDIN else path.read_bytes
    with path.open("rb") if path != STDIN and path.is_file() else io.BytesIO(read()) as file:
        try:
            with UNPACKERS.get(path.suffix.lower(), nullcontext)(file) as unpacked:
                yield file, unpacked
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if path.suffix.lower() not in UNPACKERS:
                raise
            kind = path.suffix.lower().replace(".gz", ".gzip")[1:]
            raise InputError(f"{path} is not a whole {kind} file. Copy or pack it again.") from error


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not any(part.startswith((".", "__MACOSX")) for part in Path(member.filename).parts)
    ]
    if len(members) != 1:
        raise InputError(f"The zip file holds {len(members)} files, not one. Unpack it, and give the table's own file.")
    try:
        return archive.open(members[0])
    except RuntimeError as error:
        raise InputError("The zip file has a password or an unusual packing. Unpack it first.") from error


UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}


def known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError as error:
        raise InputError(f"--encoding '{name}' is no known encoding. Try utf-8, cp1252 or cp1250.") from error
    return codecs.lookup(name).name


def _encoding(head: bytes, path: Path) -> str:
    if head.startswith(BINARY_STARTS):
        raise InputError(f"{path} holds no text. Unpack it if it is packed, and give it the ending of its format.")
    if len(head) == HEAD_BYTES:
        head = head.rstrip(bytes(range(128, 256)))  # do not end inside a character
    matches = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=1.0)
    if not matches:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Western Windows text. Name its encoding with --encoding.")
    return min((match.encoding for match in matches), key=ENCODINGS.index)


def _lines(path: Path, encoding: str | None) -> Iterator[str]:
    with _open(path) as (file, unpacked):
        head = unpacked.read(HEAD_BYTES)
        ratio = len(head) / max(file.tell(), 1)
        if ratio > limits.PACKING and ratio * path.stat().st_size > limits.UNPACKED_BYTES:
            raise InputError(
                f"{path} would unpack to over {limits.PACKING} times its size, and over {limits.UNPACKED_BYTES:,} "
                "bytes. If it is a real table, unpack it first."
            )
        unpacked.seek(0)
        text = io.TextIOWrapper(unpacked, known_encoding(encoding or _encoding(head, path)), newline="")
        try:
            while line := text.readline(limits.LINE_CHARACTERS):
                if len(line) == limits.LINE_CHARACTERS:
                    raise InputError(f"{path} has a line of over {limits.LINE_CHARACTERS:,} characters. Is it a table?")
                yield line.removeprefix("\ufeff")
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding or text.encoding} text. Name its true --encoding.") from error


def _separator(head: list[str]) -> str:
    """The separator that gives most lines one width. Spaces count only where nothing else does."""

    def regularity(separator: str) -> tuple[bool, float, int]:
        rows = csv.reader((line for line in head if line.strip()), delimiter=separator, skipinitialspace=True)
        lengths = [len(row) for row in rows]
        if len(set(lengths[1:])) == 1 and lengths[0] == lengths[1] - 1 > 1:  # R gives its row names no header
            lengths[0] += 1
        widths = Counter(lengths)
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(0, 0))
        share = count / max(widths.total(), 1)
        if width < 2 or (separator == " " and (share < 0.95 or width < 3)):
            return False, 0, 0
        return separator != " " and share >= 0.5, share, width

    return max(SEPARATORS, key=regularity)


def text_rows(path: Path, options: ReadOptions) -> tuple[str, Iterator[Row]]:
    """The separator, and the rows."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))  # a cell may hold a long list
    lines = _lines(path, options.encoding)
    head = list(islice(lines, HEAD_LINES))
    try:
        separator = options.separator or _separator(head)
    except csv.Error as error:
        raise InputError(f"{path} is no valid CSV ({error}). Check its quotes.") from error

    def rows() -> Iterator[Row]:
        number = 0
        reader = csv.reader(chain(head, lines), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                yield number + 1, cells
                number = reader.line_num
        except csv.Error as error:
            raise InputError(f"{path} is no valid CSV after line {number} ({error}). Check its quotes.") from error

    return separator, rows()
