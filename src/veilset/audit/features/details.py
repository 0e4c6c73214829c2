"""What a person sees in a value besides its size: the hour and weekday of a date, and whether a number is round."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from veilset.data.types.dates import MICROSECONDS_A_DAY

ENDINGS = 100  # two digits. A column with fewer values is read value by value
YEARS = (1850, 2200)  # within which digits may be a date


def _of_stamps(stamps: pl.Series) -> Iterator[pl.Series]:
    yield from (stamps.dt.weekday(), stamps.dt.day(), stamps.dt.month())
    if stamps.dtype == pl.Datetime:
        yield from (stamps.dt.time().to_physical(), stamps.dt.minute(), stamps.dt.second())


def _varying(parts: Iterator[pl.Series]) -> Iterator[pl.Series]:
    return (part for part in parts if part.n_unique() > 1 + part.has_nulls())


def of_days(days: pl.Series) -> Iterator[pl.Series]:
    """Of dates as a reader gives them, in days since 1970."""
    milliseconds = (days * (MICROSECONDS_A_DAY / 1000)).round().cast(pl.Int64, strict=False)
    return _varying(_of_stamps(milliseconds.cast(pl.Datetime("ms"))))


def of_clock(text: pl.Series) -> Iterator[pl.Series]:
    """A reader takes a time to UTC. These are the hour and the offset as they were written."""
    offset = text.str.extract(r":\d\d(?:\.\d+)? ?(Z|[-+]\d\d:?\d\d)$").fill_null("")
    if offset.n_unique() > 1:
        yield from (offset, text.str.extract(r"(\d\d?):").cast(pl.Int8, strict=False))


def _as_dates(whole: pl.Series) -> Iterator[pl.Series]:
    """Numbers such as 20190930, with the digits of those that are no date; and seconds or milliseconds since 1970."""
    if whole.drop_nulls().is_between(10**4 * YEARS[0], 10**4 * YEARS[1]).mean() > 0.9:  # type: ignore[operator]
        stamps = whole.cast(pl.String).str.to_date("%Y%m%d", strict=False)
        if stamps.count() > whole.count() / 2:
            yield from (stamps.is_null(), stamps.dt.weekday(), whole % 100, whole // 100 % 100)
    for unit in (1000, 1):
        if whole.drop_nulls().is_between(9 * 10**11 // unit, 22 * 10**11 // unit).all():  # 1998 to 2039
            yield from _of_stamps((whole * unit).cast(pl.Datetime("ms")))


def _rarities(values: np.ndarray) -> Iterator[pl.Series]:
    """How common a cell's last digits are in its column, where some are far more common than others."""
    spread = np.subtract(*np.nanquantile(values, [0.9, 0.1]))
    for unit in (1, ENDINGS):  # the two digits after the point, and the two before it
        if spread <= 3 * unit:  # the last digits would be the first ones
            continue
        ending = (np.floor(np.nan_to_num(values) * ENDINGS / unit + 1e-6) % ENDINGS).astype(np.int64)
        counts = np.bincount(ending[np.isfinite(values)], minlength=ENDINGS)
        if np.log(counts[ending] + 10).std() > 0.5:  # chance alone gives under 0.2
            yield pl.Series(counts[ending])


def of(column: pl.Series) -> Iterator[pl.Series]:
    """Further columns, with one row for each of this one's."""
    if column.dtype in (pl.Date, pl.Datetime):
        yield from _varying(_of_stamps(column))
    elif column.dtype.is_numeric() and column.dtype != pl.Float32 and column.n_unique() > ENDINGS:
        values = column.cast(pl.Float64).to_numpy()
        values = np.where(np.abs(values) < 2**53, values, np.nan)
        if np.isnan(values).all():
            return
        yield from _rarities(values)
        if not np.nan_to_num(values % 1).any():
            yield from _varying(_as_dates(pl.Series(values, nan_to_null=True).cast(pl.Int64)))
