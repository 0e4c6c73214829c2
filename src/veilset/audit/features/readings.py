"""Every way in which a recipient could read a released column, whatever a reader would decide."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from veilset import limits
from veilset.audit.features import details, relations
from veilset.audit.features.views import Derived, Views
from veilset.audit.threats import linkage
from veilset.data.labels.splits import Split
from veilset.data.types import dates
from veilset.data.types.kinds import Reader, kinds_of
from veilset.data.types.text import encoded
from veilset.errors import InputError
from veilset.settings import DEFAULT_READING, ReadOptions

NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?"
DATES = (*dates.DAYS, "%d%b%Y", "%d%b%y", "%Y%m%d", "%d%m%Y", "%m%d%Y", "%d%m%y", "%m%d%y", "%A, %B %d, %Y")
LEAST_SHARE = 0.1  # of a column's distinct values that a reading must fit
FEW_VALUES = 10  # up to here, categories hold all that any reading could
LONGEST_ID = 64  # characters of a SHA-256 in hexadecimal. Longer text without words holds something else


def _is_text(column: pl.Series) -> bool:
    return column.dtype in (pl.String, pl.Categorical, pl.Enum)


def _flattened(column: pl.Series) -> Iterator[pl.Series]:
    """Records by field, and lists by position and length."""
    if column.dtype in (pl.Binary, pl.Object):
        raise InputError(f"Column '{column.name}' holds bytes or objects, which no attacker can read. Decode them.")
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from _flattened(field.alias(column.name))
    elif column.dtype.is_nested():
        lists = column.arr.to_list() if column.dtype == pl.Array else column
        lengths = lists.list.len()
        longest = int(lengths.fill_null(0).to_numpy().max())
        if longest > limits.COLUMNS:
            raise InputError(f"Column '{column.name}' holds lists of over {limits.COLUMNS:,} values. Shorten them.")
        if lengths.n_unique() > 1 or not longest:
            yield lengths
        if lists.dtype == pl.List(pl.String):
            yield lists.list.join(" ")
        for position in range(longest):
            yield from _flattened(lists.list.get(position, null_on_oob=True))
    else:
        yield column


def flat(frame: pl.DataFrame) -> Views:
    """Typed inputs as they are, with a column for each number of a vector."""
    return Views(
        pl.DataFrame(height=frame.height), [((column.name,), part) for column in frame for part in _flattened(column)]
    )


def _as_values(text: pl.Series) -> Iterator[pl.Series]:
    """Each number in a cell; the cell as one number under either decimal mark; and as a date in any spelling."""
    text = text.str.normalize("NFKC").str.replace_all("−", "-").str.strip_chars()
    tokens = text.str.extract_all(NUMBER)
    count = int(np.quantile(tokens.list.len().fill_null(0).to_numpy(), 1 - LEAST_SHARE, method="higher"))
    yield from (
        tokens.list.get(i, null_on_oob=True).cast(pl.Float64, strict=False) for i in range(min(count, limits.COLUMNS))
    )
    if not count or (text.str.len_chars() > LONGEST_ID).mean() > 0.5:  # type: ignore[operator]
        return
    signed = text.str.replace(r"^\((.*)\)$", "-$1")  # as accountants write it
    for mark in ".,":
        yield (
            signed.str.replace_all(rf"[^-\d{mark}]", "")
            .str.replace(",", ".")
            .str.strip_chars(".")
            .cast(pl.Float64, strict=False)
        )
    probe = text.drop_nulls().head(50)
    for spelling in DATES:
        with suppress(pl.exceptions.PolarsError):
            if probe.str.to_date(spelling, strict=False, exact=False).count() > len(probe) / 2:
                yield text.str.to_date(spelling, strict=False, exact=False)


def _readings(column: pl.Series) -> Iterator[pl.Series]:
    """The work is done once for each distinct cell. Of readings that put the cells in one order, one is enough."""
    if not _is_text(column) or column.n_unique() <= FEW_VALUES:
        return
    cells = column.cast(pl.String)
    distinct, orders = cells.unique(maintain_order=True), set()
    places = cells.replace_strict(distinct, np.arange(len(distinct)))
    for reading in _as_values(distinct):
        order = reading.rank("dense").fill_null(0).to_numpy().tobytes()
        if reading.count() >= LEAST_SHARE * len(distinct) and reading.n_unique() > 1 and order not in orders:
            orders.add(order)
            yield reading.gather(places)


def as_read(column: pl.Series, options: ReadOptions) -> pl.Series:
    """Text as the numbers, dates or categories that it holds. What is ambiguous stays text, to be read in every way."""
    if not _is_text(column):
        return column
    places = None
    if column.dtype == pl.String and not column.unique().str.contains(r"\d").any():
        places, column = encoded(column)  # words are read in the same way however often each occurs, so once will do
    options, frame = replace(options, missing=()), column.to_frame()  # a recipient sees those cells too
    with suppress(InputError):
        column = Reader(options).read(frame, kinds_of(frame, frame.columns, options)).to_series()
    return column if places is None else column.gather(places)


def _long_integers(written: pl.Series) -> Iterator[pl.Series]:
    """The lowest 64 bits of whole numbers that are too long for a float, such as a hash or a packed embedding."""
    if written.drop_nulls().head(100).str.contains(r"^-?\d{16,38}$").any():
        yield written.cast(pl.Int128, strict=False).cast(pl.UInt64, wrap_numerical=True)


def _ways_of_writing(written: pl.Series) -> Iterator[pl.Series]:
    """Of numbers: their units and marks, zeros in front, and how many decimals were written."""
    traits = [written.str.replace_all(r"[-\d]|\.\d+", ""), written.str.contains(r"^0\d")]
    if written.str.contains(r"[.,]\d+0$").any():  # 1.50 beside 1.7 tells more than the numbers
        traits.append(written.str.extract(r"[.,](\d*)$").str.len_chars())
    return (trait for trait in traits if trait.drop_nulls().n_unique() > 1)


def _with_spelling(column: pl.Series, options: ReadOptions) -> Iterator[pl.Series]:
    """The column as it is read, and whatever that loses of how it was written."""
    typed = as_read(column, options)
    yield typed
    if not _is_text(column):
        return
    written, is_number = column.cast(pl.String), typed.dtype.is_float()
    yield from _long_integers(written)
    if is_number and dates.is_date(written.drop_nulls().head(20)).any():
        yield from details.of_days(typed)
        yield from details.of_clock(written)
    values = len(np.unique(typed.to_numpy().view(np.int64))) if is_number else typed.n_unique()  # −0 is not 0
    if written.n_unique() > values:
        yield written
    elif is_number:
        yield from _ways_of_writing(written)


def views_of(
    released: pl.DataFrame, split: Split | None, options: ReadOptions = DEFAULT_READING, further: Sequence[Derived] = ()
) -> Views:
    """The release with its other readings, the mismatches in its relations, and what linked rows add."""
    parts = (part for column in released for part in _flattened(column))
    columns: list[Derived] = [((part.name,), read) for part in parts for read in _with_spelling(part, options)]
    columns += [(names, reading) for names, column in columns for reading in _readings(column)]
    mismatches = relations.mismatches(columns) if columns else []
    columns += [(names, part) for names, column in columns for part in details.of(column)] + mismatches
    columns += further
    summaries = [summary for link in (split.links if split else ()) for summary in linkage.summaries(columns, link)]
    views = Views(pl.DataFrame(height=released.height), columns + summaries)
    views.unlinked = Views(pl.DataFrame(height=released.height), columns) if summaries else None
    return views


def unread(released: pl.DataFrame) -> tuple[list[str], list[str]]:
    """Text columns with mostly unique cells: those that are read in part, and those that look encoded."""
    partly, unreadable = list[str](), list[str]()
    for column in released:
        if not _is_text(column):
            continue
        cells = column.cast(pl.String).drop_nulls().unique()
        if len(cells) < column.count() / 2:
            continue
        rest = cells.str.replace_all(NUMBER, "").str.replace_all(r"[^\p{L}]", "").str.len_chars()
        if (rest <= 5).sum() > 0.9 * len(cells) or len(cells) <= FEW_VALUES:  # numbers, with a unit or a month at most
            continue
        is_encoded = cells.str.contains(rf"[A-Za-z0-9+/=_-]{{{LONGEST_ID + 1}}}").sum() > len(cells) / 2
        (unreadable if is_encoded else partly).append(column.name)
    return partly, unreadable
