"""Frames of any library that narwhals knows: in as Polars, and back out as they came."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias, cast

import narwhals as nw
import numpy as np
import polars as pl
import pyarrow as pa

from veilset.data.formats.arrow_files import arrow_labels, for_polars, from_arrow
from veilset.data.formats.value_labels import ALL, Naming, ValueLabels
from veilset.data.names import escaped, unescaped
from veilset.data.types.text import as_text
from veilset.errors import InputError

MOST_ROWS = 10**8  # of a pandas frame. A larger number in an index is a national number, a phone number or a time

Categories: TypeAlias = Mapping[str, Collection[str]]  # by column


def as_frame(data: Any, naming: Naming = ALL) -> pl.DataFrame:
    try:
        frame = nw.from_native(data, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError("The frame has several columns of one name. Give each its own name.") from error
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise InputError(
            f"A table is a path, or a frame of pandas, Polars, PyArrow or the like, not a {type(data).__name__}."
        )
    if frame.implementation.is_pandas():
        columns = {escaped(str(name)): column for name, column in frame.to_native().items()}
        chosen = naming.chosen(list(columns))
        return pl.DataFrame([_from_pandas(column, name in chosen).alias(name) for name, column in columns.items()])
    if frame.implementation.is_polars():
        return frame.to_polars().rename(escaped)
    table = frame.to_arrow()
    return from_arrow(table, arrow_labels(table.schema, table.column, naming))


def _from_pandas(column: Any, named: bool) -> pl.Series:
    kind = column.dtype.name.partition("[")[0]
    if kind == "category":
        values = _from_pandas(column.cat.categories.to_series(), named)
        if named or values.dtype == pl.String:
            values = ValueLabels.of_categories(values).apply(values)
        places = pl.Series(column.cat.codes.to_numpy())
        return values.gather(places.set(places < 0, None))
    if kind in ("period", "interval"):
        column = column.dt.start_time if kind == "period" else column.astype("string")
    try:
        cells = pa.array(column)
    except (pa.ArrowException, TypeError, OverflowError):  # objects of several types in one column
        cells = pa.array(column.astype("string"))
    return pl.Series(cells.cast(pa.string()) if cells.type == pa.null() else for_polars(cells))


def index_of(data: Any) -> Any:
    """The index of a pandas frame, or None for other data."""
    given = nw.from_native(data, pass_through=True)
    return given.to_native().index if isinstance(given, nw.DataFrame) and given.implementation.is_pandas() else None


def repeats_a_column(data: Any, names: Collection[str]) -> bool:
    """Whether each level of the index of a pandas frame is a copy of one of these columns."""
    frame = nw.from_native(data).to_native()
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    columns = [column for name, column in frame.items() if name in names]
    return all(any(level.tolist() == column.tolist() for column in columns) for level in levels)


def as_row_numbers(index: Any) -> np.ndarray | None:
    """The numbers in a pandas index that only numbers its rows, as 0, 1, 2 or "row1", "row2" do. Otherwise None.

    Sampling and filtering leave gaps and another order. An index with a name must have neither, or it was a column.
    """
    if index.nlevels > 1 or not index.is_unique:
        return None
    labels = _from_pandas(index.to_series(), named=False)
    if labels.dtype == pl.String:
        word_in_front = labels.str.extract(r"^(\D*)")
        labels = labels.str.strip_prefix(word_in_front).cast(pl.Int64, strict=False)
        if word_in_front.n_unique() > 1:
            return None
    if not len(labels):
        return np.zeros(0, int)
    if not labels.dtype.is_integer() or labels.has_nulls() or not labels.is_between(0, MOST_ROWS).all():
        return None
    numbers = labels.cast(pl.Int64).to_numpy()
    return numbers if index.name is None or (np.diff(numbers) == 1).all() else None


def in_library_of(data: Any, result: pl.DataFrame, *, with_index: bool = True, common: Categories | None = None) -> Any:
    """`result` as a frame of the library that `data` comes from. It stays Polars where `data` is no frame.

    `common` categories stay among a column's levels whether these rows hold them or not, so that its type is stable.
    """
    common = common or {}
    given = nw.from_native(data, pass_through=True)
    enums = [column for column in result if column.dtype == pl.Enum]
    result = result.with_columns(_without_lost_levels(column, given, common.get(column.name, ())) for column in enums)
    if isinstance(given, nw.DataFrame) and given.implementation.is_pandas():
        native = _to_pandas(result, given.to_native(), common)
        if with_index and len(native) == len(given):
            native = native.set_axis(given.to_native().index)
    elif isinstance(given, nw.DataFrame) and not given.implementation.is_polars():
        native = nw.from_arrow(result.rename(unescaped).to_arrow(), backend=given.implementation).to_native()
    else:
        native = result.rename(unescaped)
    return nw.from_native(native) if isinstance(data, nw.DataFrame) else native


def _without_lost_levels(column: pl.Series, given: Any, common: Collection[str]) -> pl.Series:
    """An enum lists all its levels, also the rare answers that a release pooled. They stay only if none was lost."""
    cells = column.cast(pl.String)
    used = pl.Series([*cells.drop_nulls().unique(), *common], dtype=pl.String).implode()
    if isinstance(given, nw.DataFrame) and column.name in given.columns:
        before = as_frame(given.select(column.name)).to_series().cast(pl.String)
        if before.drop_nulls().is_in(used).all():
            return column
    levels = cast(pl.Enum, column.dtype).categories
    return cells.cast(pl.Enum(levels.filter(levels.is_in(used))))


def _to_pandas(result: pl.DataFrame, data: Any, common: Categories) -> Any:
    """With the categories and nullable types of `data`, in the columns that it has too."""
    dtypes = {escaped(str(name)): dtype for name, dtype in data.dtypes.items()}
    frame = result.to_pandas()
    for column in result:
        dtype = dtypes.get(column.name)
        name = "" if dtype is None else dtype.name
        if name == "category":
            given = data.iloc[:, list(dtypes).index(column.name)]
            frame[column.name] = _to_categorical(column, given, common.get(column.name, ()))
        elif (name.startswith("period") or getattr(dtype, "tz", None)) and column.dtype == pl.Datetime:
            frame[column.name] = frame[column.name].astype(dtype)
        elif column.dtype.is_integer() or column.dtype == pl.Boolean:
            if name.endswith("[pyarrow]"):
                frame[column.name] = column.to_pandas(use_pyarrow_extension_array=True)
            elif name.startswith(("Int", "UInt", "boolean")) or (dtype is not None and column.has_nulls()):
                nullable = "boolean" if column.dtype == pl.Boolean else str(column.dtype)
                frame[column.name] = column.to_pandas(use_pyarrow_extension_array=True).astype(nullable)
    return frame.rename(columns=unescaped)


def _to_categorical(column: pl.Series, given: Any, common: Collection[str]) -> Any:
    """In the categories of `given`, unless it holds a value that they lack. If one was lost, the unused ones go."""
    import pandas as pd

    dtype = given.dtype
    labels = ValueLabels.of_categories(_from_pandas(dtype.categories.to_series(), named=False))
    cells = column.cast(pl.String) if column.dtype in (pl.Enum, pl.Categorical) else as_text(column)
    names = labels.names if column.dtype in (pl.Enum, pl.Categorical) else as_text(labels.values)
    places = {name: place for place, name in enumerate(names)}
    codes = cells.replace_strict(places, default=-1, return_dtype=pl.Int64).fill_null(-1)
    if (codes < 0).sum() > column.null_count():
        return column.to_pandas()
    released = pd.Categorical.from_codes(codes.to_numpy(), dtype=dtype)
    staying = dtype.categories[dtype.categories.isin(released) | names.is_in(list(common)).to_numpy()]
    return released if given.dropna().isin(staying).all() else released.set_categories(staying)
