"""Dates as people write them, turned into days since 1970."""

import polars as pl

from veilset.errors import InputError

MICROSECONDS_A_DAY = 86_400_000_000
_NUMERIC = [
    order.replace(" ", mark).replace("Y", year)
    for order in ("%d %m %Y", "%m %d %Y")
    for mark in "/.-"
    for year in ("Y", "y")
]
DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", *_NUMERIC, "%d %B %Y", "%d-%B-%Y", "%d-%B-%y", "%B %d, %Y", "%B %d %Y"]
TIMES = ["", " %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S%.f%#z"]
SHAPE = r"^(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d{1,2},? \d{4})([ T]|$)"


def to_days(column: pl.Series) -> pl.Series:
    micros = column.cast(pl.Datetime("us")) if column.dtype == pl.Date else column.dt.cast_time_unit("us")
    return pl.Series(column.name, micros.to_physical().to_numpy() / MICROSECONDS_A_DAY, nan_to_null=True)


def parse(text: pl.Series, spelling: str) -> pl.Series:
    """Null where a cell is no date in this spelling. A time of day may follow the date."""
    text = text.str.replace(r"(\d)T(\d)", "$1 $2")
    spelling = spelling.replace("T%", " %")
    days = pl.Series(text.name, dtype=pl.Float64).extend_constant(None, len(text))
    for time in [""] if "%M" in spelling else TIMES:
        try:
            stamps = text.str.to_datetime(spelling + time, strict=False, time_unit="us")
        except pl.exceptions.PolarsError as error:
            raise InputError("--date-format is no valid pattern. Write it like %d/%m/%Y.") from error
        days = days.fill_null(to_days(stamps.set((stamps.dt.year() < 1000).fill_null(False), None)))
        if days.null_count() == text.null_count():
            break
    return days


def is_date(text: pl.Series) -> pl.Series:
    return text.str.contains(SHAPE)


def spelling_of(text: pl.Series, usual: str | None = None) -> str:
    """The spelling that reads most cells. `usual` settles a tie between day first and month first."""
    values = text.drop_nulls().unique(maintain_order=True)
    probe = values.gather_every(len(values) // 200 + 1)
    readings = {spelling: parse(values, spelling) for spelling in DAYS if parse(probe, spelling).is_not_null().any()}
    most = max((days.count() for days in readings.values()), default=0)
    best = [spelling for spelling, days in readings.items() if days.count() == most] or DAYS[:1]
    if usual in best:
        return usual
    if any(not readings[other].equals(readings[best[0]]) for other in best[1:]):
        raise InputError(
            f"The dates in column '{text.name}' can be read day first or month first. "
            f"Say which with --date-format '{best[0]}' or --date-format '{best[1]}'."
        )
    return best[0]
