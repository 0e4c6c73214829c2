"""Parquet and Feather files, with the categories that pandas and Hugging Face datasets declare in them."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import feather

from veilset import limits
from veilset.data.formats.value_labels import Naming, ValueLabels
from veilset.data.names import escaped, listed
from veilset.errors import InputError

PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".ftr", ".arrow", ".ipc")
NO_CLASS = -1  # what Hugging Face datasets stores for a row without a label
PERIODS = {"D": "d", "M": "mo", "Q-DEC": "q", "Y-DEC": "y"}  # pandas' frequencies, in Polars' words


def check_not_piped(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} is a pipe, through which only CSV and the like can come. Save it to a file first.")


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise InputError(f"{path} needs more memory than is free. Keep fewer columns, or shorten lists.") from error
    except (pa.ArrowException, OSError, TypeError) as error:  # the last from pandas, for some types of its own
        raise InputError(f"{path} is empty, cut short or not a {kind} file. Export it again.") from error


@contextmanager
def _parquet(path: Path) -> Iterator[pq.ParquetFile]:
    """Spark's timestamps are read in microseconds, as nanoseconds overflow after the year 2262."""
    options = {"buffer_size": 1 << 20, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
    with _reading(path, "Parquet"), pq.ParquetFile(path, **options) as file:
        yield file


def for_polars(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Polars has no zones such as +05:30, which become UTC, and no decimals of 76 digits, which become text."""
    kind = column.type
    if pa.types.is_timestamp(kind) and re.fullmatch(r"[-+]\d\d:?(?!00)\d\d", kind.tz or ""):
        return column.cast(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_decimal256(kind):
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$|^(0)E-\d+$", r"\1")
    return column


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    notes = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return {
        name: feature["names"]
        for name, feature in notes.get("info", {}).get("features", {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
    }


def arrow_labels(schema: pa.Schema, read: Callable[[str], pa.ChunkedArray], naming: Naming) -> dict[str, ValueLabels]:
    """`read` gives a whole column, so that all batches get the same categories."""
    classes, chosen = _class_names(schema), naming.chosen(schema.names)
    described = (schema.pandas_metadata or {}).get("columns", [])
    categorical = {column["name"] for column in described if column.get("pandas_type") == "categorical"}
    declared: dict[str, ValueLabels | None] = {}
    for field in (field for field in schema if field.name in chosen):
        stored = _frame(pa.schema([field]).empty_table()).dtypes[0]
        is_declared = stored == (pl.Enum if getattr(field.type, "ordered", False) else pl.Categorical)
        if is_declared or not (stored.is_numeric() or stored in (pl.String, pl.Categorical, pl.Enum)):
            continue
        if pa.types.is_dictionary(field.type):
            parts = [chunk.dictionary for chunk in read(field.name).chunks]
            values = pl.Series(pa.chunked_array(parts, field.type.value_type).unique())
            declared[field.name] = ValueLabels.of_categories(values)
        elif field.name in classes and pa.types.is_integer(field.type):
            codes = pl.Series(read(field.name).unique())
            labels = dict(enumerate(classes[field.name]))
            declared[field.name] = ValueLabels.of_codes(labels, codes.filter(codes != NO_CLASS), naming)
        elif field.name in categorical:  # Parquet keeps the dictionary of text only
            declared[field.name] = ValueLabels.of_categories(pl.Series(read(field.name).unique()).drop_nulls().sort())
    return {escaped(name): labels for name, labels in declared.items() if labels}


def _plain(column: pl.Series) -> pl.Series:
    """pandas' intervals as their text, its calendar periods as their first day, and other extensions as stored."""
    kind = column.dtype
    if not isinstance(kind, pl.Extension):
        return column
    column, name = column.ext.storage(), kind.ext_name()
    notes = json.loads(kind.ext_metadata() or "{}") if name.startswith("pandas.") else {}
    if name == "pandas.interval":
        shape = {"left": "[{}, {})", "right": "({}, {}]", "both": "[{}, {}]"}.get(notes["closed"], "({}, {})")
        return pl.select(pl.format(shape, *column.struct.unnest()).alias(column.name)).to_series()
    if unit := PERIODS.get(notes.get("freq", "")):
        start = pl.datetime(1970, 1, 1).dt.offset_by(pl.lit(column.cast(pl.String) + unit))
        return pl.select(start.alias(column.name)).to_series()
    return column


def _frame(table: pa.Table | pa.RecordBatch) -> pl.DataFrame:
    for i, column in enumerate(table.columns):
        converted = for_polars(column)
        if converted is not column:
            table = table.set_column(i, table.schema.names[i], converted)
    return pl.DataFrame(table)


def from_arrow(table: pa.Table | pa.RecordBatch, labels: dict[str, ValueLabels]) -> pl.DataFrame:
    if len(set(table.schema.names)) < table.num_columns:
        raise InputError("The table has several columns of one name. Give each its own name.")
    frame = _frame(table).rename(escaped)
    return frame.with_columns(
        labels[column.name].apply(column) if column.name in labels else _plain(column) for column in frame
    )


def read_feather(path: Path, naming: Naming) -> pl.DataFrame:
    with _reading(path, "Feather"):
        table = feather.read_table(path)
    return from_arrow(table, arrow_labels(table.schema, table.column, naming))


def _footer(path: Path) -> tuple[pa.Schema, Counter[str], int]:
    """From the footer alone: the schema, the values in each column, and the rows. An empty column has no type."""
    check_not_piped(path)
    with _parquet(path) as file:
        schema, footer = file.schema_arrow, file.metadata
    values, nulls, names = Counter[str](), Counter[str](), set(schema.names)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            name = chunk.path_in_schema
            while name not in names and "." in name:  # a list's values lie under NAME.list.element
                name = name.rpartition(".")[0]
            values[name] += chunk.num_values
            nulls[name] += (chunk.statistics and chunk.statistics.null_count) or 0
    fields = [field.with_type(pa.null()) if nulls[field.name] == values[field.name] else field for field in schema]
    return pa.schema(fields, schema.metadata), values, footer.num_rows


class Shards:
    """One or more Parquet files with the same columns, as one table."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        schemas, values, rows = zip(*map(_footer, paths), strict=True)
        self.values, self.rows = sum(values, Counter[str]()), sum(rows)
        with _parquet(paths[0]) as file:
            first = file.schema_arrow
        typed = {field.name: field for schema in schemas[::-1] for field in schema if field.type != pa.null()}
        self.schema = pa.schema([typed.get(field.name, field) for field in first], first.metadata)
        for path, schema in zip(paths[1:], schemas[1:], strict=True):
            differing = {
                field.name for field in schema if field.type not in (pa.null(), typed.get(field.name, field).type)
            }
            differing |= set(schema.names) ^ set(first.names)
            if differing:
                raise InputError(
                    f"{path} and {paths[0]} differ in {listed(sorted(differing))}. Give only the files of one table."
                )
        self.columns = [escaped(name) for name in self.schema.names]

    def _read(self, schema: pa.Schema, rows: int) -> Iterator[pa.RecordBatch]:
        for path in self.paths:
            with _parquet(path) as file:
                for batch in file.iter_batches(rows, columns=schema.names):
                    empty = {
                        field.name: pa.nulls(len(batch), field.type)
                        for field in schema
                        if batch[field.name].type != field.type
                    }
                    yield pa.record_batch([empty.get(name, batch[name]) for name in schema.names], schema=schema)

    def _column(self, name: str) -> pa.ChunkedArray:
        field = self.schema.field(name)
        return pa.chunked_array([batch[name] for batch in self._read(pa.schema([field]), self.rows or 1)], field.type)

    def batches(self, columns: list[str], cells: int, naming: Naming) -> Iterator[pl.DataFrame]:
        """Of about `cells` values each. There is a batch even where there is no row."""
        fields = {escaped(field.name): field for field in self.schema}
        schema = pa.schema([fields[name] for name in columns], self.schema.metadata)
        widths = {name: self.values[name] // max(self.rows, 1) for name in schema.names}
        for name, width in widths.items():
            if width > limits.VECTOR_WIDTH and self.values[name] * 8 > limits.UNPACKED_BYTES:
                raise InputError(
                    f"Column '{name}' has lists of about {width:,} values, and the limit is {limits.VECTOR_WIDTH:,}. "
                    "Shorten them, or save the table without it."
                )
        labels = arrow_labels(schema, self._column, naming)
        rows_a_batch = max(cells // max(sum(widths.values()), 1), 1)
        read = self._read(schema, rows_a_batch) if self.rows else [schema.empty_table()]
        return (from_arrow(batch, labels) for batch in read)
