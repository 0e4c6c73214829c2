"""Reading SPSS, Stata and SAS files as they are stored: no two codes of a column become one value."""

from pathlib import Path
from typing import Any

import polars as pl

from veilset.data.formats.dictionary import Declared, Dictionary, Program, Storage
from veilset.data.formats.text_files import known_encoding
from veilset.data.formats.value_labels import MOST_UNLABELLED, Naming
from veilset.data.types.text import as_text
from veilset.errors import InputError

READERS: dict[str, tuple[str, Program]] = {
    ".sav": ("read_sav", "spss"),
    ".zsav": ("read_sav", "spss"),
    ".por": ("read_por", "spss"),
    ".dta": ("read_dta", "stata"),
    ".sas7bdat": ("read_sas7bdat", "sas"),
    ".xpt": ("read_xport", "sas"),
}
STORAGES: dict[str, Storage] = {"string": "text", "float": "single", "double": "double"}  # the others are integers


def call_reader(path: Path, encoding: str | None, **options: Any) -> tuple[Any, Any]:
    """pyreadstat's cells and metadata."""
    import pyreadstat

    ending = path.suffix.lower()
    if ending in (".por", ".xpt"):
        options.pop("user_missing", None)
    if encoding and ending != ".por":
        options["encoding"] = known_encoding(encoding).replace("_", "-")  # as iconv spells it
    try:
        return getattr(pyreadstat, READERS[ending][0])(str(path), **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{path} is cut short, is no {ending} file, or needs another --encoding. Export it again."
        ) from error


def _declared(name: str, metadata: Any, program: Program) -> Declared:
    storage = STORAGES.get(metadata.readstat_variable_types[name], "integer")

    def code(value: str | float) -> str:
        if isinstance(value, str):
            return value if storage == "text" else f".{value.lower()}"
        return as_text(pl.Series([value]))[0]

    return Declared(
        program=program,
        storage=storage,
        wording=metadata.column_names_to_labels[name] or "",
        labels={code(value): label for value, label in metadata.variable_value_labels.get(name, {}).items()},
        ranges=tuple((code(ends["lo"]), code(ends["hi"])) for ends in metadata.missing_ranges.get(name, ())),
        format=metadata.original_variable_types[name] or "",
        measure=metadata.variable_measure[name],
        width=metadata.variable_storage_width[name],
        display_width=metadata.variable_display_width[name],
    )


def _restore_tags(transport: bytes, values: dict[str, list], columns: dict[str, Declared]) -> None:
    """pyreadstat reads .A to .Z of a SAS transport file as plain blanks. The letter is the first byte of its cell."""
    start = transport.index(b"HEADER RECORD*******OBS") + 80
    row_length = sum(declared.width for declared in columns.values())
    for name, declared in columns.items():
        if declared.tags:
            letters = transport[start::row_length].decode("latin-1")
            values[name] = [
                letter if value is None and letter != "." else value
                for value, letter in zip(values[name], letters, strict=False)
            ]
        start += declared.width


def _read(path: Path, encoding: str | None, *, metadataonly: bool) -> tuple[dict[str, list], Dictionary]:
    options = {"output_format": "dict", "user_missing": True, "disable_datetime_conversion": True}
    values, metadata = call_reader(path, encoding, metadataonly=metadataonly, **options)
    program = READERS[path.suffix.lower()][1]
    columns = {name: _declared(name, metadata, program) for name in metadata.column_names}
    if path.suffix.lower() == ".xpt" and not metadataonly:
        _restore_tags(path.read_bytes(), values, columns)
    return values, Dictionary(title=metadata.file_label or "", columns=columns)


def read_dictionary(path: Path, encoding: str | None) -> Dictionary:
    return _read(path, encoding, metadataonly=True)[1]


def read_stat_file(path: Path, encoding: str | None, naming: Naming) -> tuple[pl.DataFrame, Dictionary]:
    values, dictionary = _read(path, encoding, metadataonly=False)
    columns, to_name = [], naming.chosen(list(values))
    for name, declared in dictionary.columns.items():
        column = _stored(name, values.pop(name), declared)
        if declared.clock:
            column = declared.as_times(column)
        elif declared.labels and name in to_name:
            column = _named(column, declared, naming)
        if declared.storage == "single" and naming.keeps_single_precision and _has_fractions(column):
            column = column.cast(pl.Float32)  # so that a release stores the values that it draws in the same way
        columns.append(column)
    return pl.DataFrame(columns), dictionary


def _has_fractions(column: pl.Series) -> bool:
    """Whole numbers stay doubles, since a Float32 would print the id 123456792 as 123456790."""
    return column.dtype.is_float() and (column != column.round()).any()


def _stored(name: str, values: list, declared: Declared) -> pl.Series:
    if declared.storage == "text":
        return pl.Series(name, values, pl.String).replace("", None)  # these programs have no other missing text
    if declared.tags:
        values = [declared.tags[f".{value.lower()}"] if isinstance(value, str) else value for value in values]
    column = pl.Series(name, values, pl.Float64).fill_nan(None)
    return column.cast(pl.Int64) if declared.storage == "integer" else column


def _holds_amounts(stored: pl.Series, declared: Declared) -> bool:
    """Whether labels name no answer at all, or only a few special values such as "90 or older"."""
    answers = declared.as_codes(stored.filter(~declared.is_missing(stored)).unique())
    labelled = sum(declared.names.get(code, code) != code for code in answers)
    return not labelled or len(answers) - labelled > MOST_UNLABELLED


def _named(stored: pl.Series, declared: Declared, naming: Naming) -> pl.Series:
    """The column as the names of its codes, unless it holds amounts. A code without a label is its own name."""
    was_named_at_fit = naming.is_fitted(stored.name)
    if not was_named_at_fit and _holds_amounts(stored, declared):
        return stored
    labelled = declared.stored(pl.Series(list(declared.labels), dtype=pl.String)).cast(stored.dtype)
    codes = declared.as_codes(pl.concat([labelled, stored]).drop_nulls().unique().sort())
    tags_last = sorted(codes, key=lambda code: code if code in declared.tags else "")
    names = {code: declared.names.get(code, code) for code in tags_last}
    if len(set(names.values())) < len(names):
        raise InputError(f"In column '{stored.name}', one code's label is another code. Change that label.")
    # An altered cell of new rows may take a name that they lack, and an enum could not hold it.
    dtype = pl.Categorical if was_named_at_fit else pl.Enum(names.values())
    return declared.as_codes(stored).replace(names).cast(dtype)
