"""Writing SPSS and Stata files, with what the input declared. pyreadstat takes a table whole."""

import errno
import mmap
from collections import defaultdict
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import polars as pl

from veilset.data.formats import stat_limits
from veilset.data.formats.dictionary import Clock, Declared, Dictionary, Program
from veilset.data.formats.write_types import in_basic_type
from veilset.data.names import listed
from veilset.errors import InputError
from veilset.progress import Progress

PROGRAMS: dict[str, Program] = {".sav": "spss", ".zsav": "spss", ".dta": "stata"}
TIME_FORMATS: dict[Program, dict[Clock, str]] = {
    "spss": {"date": "SDATE10", "datetime": "DATETIME20", "duration": "TIME8"},
    "stata": {"date": "%td", "datetime": "%tc", "duration": "%tcHH:MM:SS"},
}
STATA_VERSION = 14  # writes format 118, which every edition opens. Format 119 is for Stata/MP alone
STATA_NAME_BYTES = 129  # of a name's field in format 118
STATA_LABELLED = range(-2_147_483_647, 2_147_483_621)  # the numbers that can have a label

Options = dict[str, Any]  # for one column, by the names of pyreadstat's arguments


def _undeclared(cells: pl.Series, program: Program, wording: str) -> tuple[pl.Series, Declared]:
    """Stored values and a declaration that follow from the cells' type alone."""
    cells = in_basic_type(cells)
    if cells.dtype == pl.Boolean:
        cells = cells.cast(pl.Float64)
    display_format = ""
    if cells.dtype.is_temporal():
        clock: Clock = "date" if cells.dtype == pl.Date else "datetime" if cells.dtype == pl.Datetime else "duration"
        display_format = TIME_FORMATS[program][clock]
    elif program == "spss" and cells.dtype.is_float() and (cells == cells.round()).all():
        display_format = "F8.0"
    storage: Any = "text" if cells.dtype == pl.String else "double"
    declared = Declared(program=program, storage=storage, format=display_format, wording=wording)
    return declared.codes(cells), declared


def _in_program(cells: pl.Series, declared: Declared | None, program: Program) -> tuple[pl.Series, Declared]:
    """The stored values of a column, and as much of its declaration as holds for them in `program`."""
    if declared is None:
        return _undeclared(cells, program, "")
    if declared.clock and declared.program != program:  # each program has its own calendar
        return _undeclared(declared.blanked(cells), program, declared.wording)
    stored = declared.codes(cells)
    if stored.dtype.is_temporal() or (stored.dtype == pl.String) != (declared.storage == "text"):  # as pseudonyms are
        return _undeclared(cells, program, declared.wording)
    declared = declared.as_sent(cells)
    is_wider = declared.storage == "text" and declared.width and (stored.str.len_bytes() > declared.width).any()
    if declared.program != program or is_wider:
        declared = declared.changed(format="", display_width=0)
    return stored, declared


def _spss_can_declare(ranges: tuple[tuple[Any, Any], ...]) -> bool:
    """SPSS has room for three numbers, of which a range takes two."""
    return sum(1 if low == high else 2 for low, high in ranges) <= 3


def missing_codes(stored: pl.Series, declared: Declared, program: Program) -> dict[str, str | None]:
    """The codes of missing values that `program` must store otherwise, each with its new code, or None for a blank.

    Stata has no missing numbers, so SPSS's become .a, .b, ... The declared ones come first, so that they get the same
    letters in every file. In SPSS, pooled answers are blanks if there is no room to declare their code missing.
    """
    if declared.storage == "text" or declared.program != "spss":
        return {}
    if program == "spss":
        return {} if _spss_can_declare(declared.ranges) else {declared.other_code: None}
    named = [*declared.labels, *(low for low, high in declared.ranges if low == high)]
    named_values = declared.stored(pl.Series([code for code in named if code != declared.other_code], dtype=pl.String))
    values = pl.concat([named_values.unique().sort(), stored.cast(pl.Float64).unique().sort()]).drop_nulls()
    codes = declared.as_codes(values.filter(declared.is_missing(values))).unique(maintain_order=True)
    tags = (f".{letter}" for letter in ascii_lowercase if letter != "o")
    return {code: ".o" if code == declared.other_code else next(tags, None) for code in codes}


def _recoded(stored: pl.Series, declared: Declared, program: Program) -> tuple[pl.Series, Declared]:
    """The column with `missing_codes` applied. A tag that has no label is labelled with the number that it was."""
    new_codes = missing_codes(stored, declared, program)
    if not new_codes:
        return stored, declared
    labels = {code: label for code, label in declared.labels.items() if code not in new_codes}
    labels |= {new: declared.labels.get(code, code) for code, new in new_codes.items() if new}
    ranges = tuple(ends for ends in declared.ranges if program == "spss" and ends[0] not in new_codes)
    recoded = declared.changed(program=program, labels=labels, ranges=ranges)
    old_values = declared.stored(pl.Series(list(new_codes), dtype=pl.String))
    new_values = recoded.stored(pl.Series(list(new_codes.values()), dtype=pl.String))
    return stored.cast(pl.Float64).replace(old_values, new_values), recoded


def _labels_by_value(declared: Declared) -> dict[Any, str]:
    values = declared.stored(pl.Series(list(declared.labels), dtype=pl.String))
    return dict(zip(values, declared.labels.values(), strict=True))


def _for_spss(stored: pl.Series, declared: Declared) -> tuple[pl.Series, Options]:
    """The range of Stata's or SAS's tags is declared only in a column that has one, in a cell or among its labels."""
    has_no_tag = declared.tags and not declared.missing and not stored.filter(declared.is_missing(stored)).count()
    if declared.storage == "text" and len(stored):  # the longest cell sets the width, and SPSS pads with spaces
        first = stored[0] or ""
        stored = stored.clone().scatter(0, first + " " * (declared.width - len(first.encode())))
    return stored, {
        "variable_value_labels": _labels_by_value(declared),
        "missing_ranges": [] if has_no_tag else [{"lo": low, "hi": high} for low, high in declared.stored_ranges],
        "variable_measure": declared.measure if declared.measure != "undetermined" else None,
        "variable_display_width": declared.display_width,
    }


def _for_stata(stored: pl.Series, declared: Declared) -> tuple[pl.Series, Options]:
    """Stata labels only whole numbers and its tags, which pyreadstat takes as letters among the numbers."""
    if declared.storage == "text":
        return stored.fill_null(""), {}
    if "._" in declared.tags:  # only SAS has it
        stored = stored.set(stored.eq_missing(declared.tags["._"]), None)
    letters = {value: tag[1] for tag, value in declared.tags.items() if tag != "._"}
    labels = {
        letters.get(value, int(value)): label
        for value, label in _labels_by_value(declared).items()
        if value in letters or (value.is_integer() and int(value) in STATA_LABELLED)
    }
    values = set(stored.unique())
    used_letters = [letter for value, letter in letters.items() if value in values or letter in labels]
    is_integer = declared.storage == "integer" and (stored == stored.round()).all()
    stored = stored.cast(pl.Int32 if is_integer else pl.Float64)
    if used_letters:
        stored = pl.Series(stored.name, [letters.get(value, value) for value in stored], pl.Object)
    return stored, {"variable_value_labels": labels, "missing_user_values": used_letters}


def _write_spss(path: Path, ending: str, frame: pl.DataFrame, title: str, options: dict[str, Any]) -> None:
    import pyreadstat

    compression: dict[str, Any] = {"compress" if ending == ".zsav" else "row_compress": True}
    pyreadstat.write_sav(frame, str(path), file_label=title, **compression, **options)


def _write_stata(path: Path, frame: pl.DataFrame, title: str, options: dict[str, Any]) -> None:
    """Writes the columns under short stand-in names, and then puts the real ones into the file's list of names.

    pyreadstat names a set of value labels by adding a count to its column's name. With the real names, that can be too
    long for Stata, and the first set of `q1` (q1 + 0) can be the eleventh of `q` (q + 10).
    """
    import pyreadstat

    def name_fields(names: Any) -> bytes:
        return b"".join(name.encode().ljust(STATA_NAME_BYTES, b"\0") for name in names)

    short = {name: f"{name[:20]}_{place}_" for place, name in enumerate(frame.columns)}
    renamed: dict[str, Any] = {
        option: {short[name]: value for name, value in by_column.items()} for option, by_column in options.items()
    }
    pyreadstat.write_dta(frame.rename(short), str(path), file_label=title, version=STATA_VERSION, **renamed)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        file.seek(content.find(name_fields(short.values())))
        file.write(name_fields(short))


NOTICES = {
    "renamed": "A {ending} file cannot have the names {columns}. They were changed to fit.",
    "cut": "Wordings or value labels of {columns} are too long for a {ending} file, and were cut to fit.",
    "tagged": "The missing codes of {columns} became Stata's .a, .b and so on, with their labels.",
    "reduced": "Stata cannot hold some labels or missing codes of {columns}: it has none for text or fractions.",
}


def write_stat_file(path: Path, ending: str, frame: pl.DataFrame, dictionary: Dictionary, progress: Progress) -> None:
    import pyreadstat

    program = PROGRAMS[ending]
    limits, for_program = (stat_limits.STATA, _for_stata) if program == "stata" else (stat_limits.SPSS, _for_spss)
    columns = []
    options: dict[str, Options] = defaultdict(dict)
    affected: dict[str, list[str]] = defaultdict(list)
    for cells, name in zip(frame, limits.names(frame.columns), strict=True):
        stored, given = _in_program(cells, dictionary.columns.get(cells.name), program)
        stored, recoded = _recoded(stored, given, program)
        declared = recoded.changed(labels=limits.labels(recoded.labels))
        wording = declared.wording or (cells.name if name != cells.name else "")
        stored, column_options = for_program(stored, declared)
        column_options |= {"column_labels": limits.wording.cut(wording), "variable_format": declared.format}
        columns.append(stored.alias(name))
        for option, value in column_options.items():
            if value:
                options[option][name] = value
        loses_labels = len(column_options.get("variable_value_labels", ())) < len(declared.labels)
        changes = {
            "renamed": name != cells.name,
            "cut": declared.labels != recoded.labels or column_options["column_labels"] != wording,
            "tagged": recoded.program != given.program,
            "reduced": loses_labels or (program == "stata" and declared.storage == "text" and declared.ranges),
        }
        for change in filter(changes.get, changes):
            affected[change].append(cells.name)
    title = limits.title.cut(dictionary.title)
    try:
        if program == "stata":
            _write_stata(path, pl.DataFrame(columns), title, options)
        else:
            _write_spss(path, ending, pl.DataFrame(columns), title, options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        if "Unable to write data" in str(error):  # ReadStat does not pass on why
            raise OSError(errno.EIO, "The file could not be written to its end", str(path)) from error
        raise InputError(f"The {ending} file cannot be written ({error}). Let --out end in .parquet.") from error
    for change, names in affected.items():
        progress.notice(NOTICES[change].format(ending=ending, columns=listed(names)))
    if title != dictionary.title:
        progress.notice(f"The file's title is too long for a {ending} file, and was cut to fit.")
