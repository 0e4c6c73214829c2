"""Dates as people write them, turned into days since 1970."""

import re
from datetime import date

import numpy as np
import polars as pl

from veilset.data.names import plain
from veilset.errors import InputError

MICROSECONDS_A_DAY = 86_400_000_000
_NUMERIC = [
    order.replace(" ", mark).replace("Y", year)
    for order in ("%d %m %Y", "%m %d %Y")
    for mark in "/.-"
    for year in ("Y", "y")
]
_NAMED = [f"%d{mark}%B{mark}%{year}" for mark in (" ", "-", "/", "") for year in "Yy"]
_NAMED += ["%B %d, %Y", "%B %d %Y", "%B-%d-%Y", "%Y-%B-%d", "%A, %B %d, %Y", "%A, %d %B %Y"]
DAYS = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", *_NUMERIC, *_NAMED]
CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"]  # alone, they are times of 1 January 1970
TIMES = ["", *(f" {clock}" for clock in CLOCKS), " %H:%M:%S%.f%#z", ":%H:%M:%S%.f"]
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
SHAPE = (
    r"(?i)^([a-z]{3,9}, )?(\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}[ -][a-z]{3,9}[ -]\d{2,4}|[a-z]{3,9} \d{1,2},? \d{4}"
    rf"|\d\d?/{_MONTH}/\d{{2,4}}|\d{{4}}-{_MONTH}-\d\d?|{_MONTH}-\d\d?-\d{{4}})([ T]|$)"
)
SAS_SHAPE = rf"(?i)^\d\d?{_MONTH}(\d\d){{1,2}}([ :]|$)"
UP_TO = " up to "  # in a stored spelling, before the last year that two digits can mean
NEAR_FUTURE = 10  # years. Two-digit years that all lie further ahead than this are more likely past.
BIRTH = re.compile(r"birth|born|\bdob\b|geburt|naissance|nacimiento")


def to_days(column: pl.Series) -> pl.Series:
    micros = column.cast(pl.Datetime("us")) if column.dtype == pl.Date else column.dt.cast_time_unit("us")
    return pl.Series(column.name, micros.to_physical().to_numpy() / MICROSECONDS_A_DAY, nan_to_null=True)


def parse(text: pl.Series, spelling: str) -> pl.Series:
    """Null where a cell is no date in this spelling. A time of day may follow the date."""
    text = text.str.replace(r"(\d)T(\d)", "$1 $2")
    spelling, _, last_year = spelling.replace("T%", " %").partition(UP_TO)
    if spelling in CLOCKS:
        text, spelling = ("1970-01-01 " + text).alias(text.name), f"{DAYS[0]} {spelling}"
    if re.fullmatch("(%[Yymd])+", spelling):  # digits only, of which a spreadsheet may have dropped a leading zero
        width = len(date(2000, 1, 1).strftime(spelling))
        text = text.set(~text.str.contains(rf"^\d{{{width - 1},{width}}}$").fill_null(False), None).str.zfill(width)
    days = pl.Series(text.name, dtype=pl.Float64).extend_constant(None, len(text))
    for time in TIMES if "%M" not in spelling and text.str.contains(":", literal=True).any() else [""]:
        try:
            stamps = text.str.to_datetime(spelling + time, strict=False, time_unit="us")
        except pl.exceptions.PolarsError as error:
            raise InputError("--date-format is no valid pattern. Write it like %d/%m/%Y.") from error
        if last_year:
            stamps = stamps.dt.offset_by(((int(last_year) - stamps.dt.year()) // 100 * 100).cast(pl.String) + "y")
        days = days.fill_null(to_days(stamps.set((stamps.dt.year() < 1000).fill_null(False), None)))
        if days.null_count() == text.null_count():
            break
    return days


def is_date(text: pl.Series) -> pl.Series:
    return text.str.contains(SHAPE)


def are_unusual_dates(values: pl.Series) -> bool:
    """Whether all are real dates such as 01JAN1980, or times of day such as 13:05. Codes and scores look alike."""
    has_shape = values.str.contains(SAS_SHAPE).all() or values.str.contains(r"(?i)^\d\d?:\d\d[\d:.]*( [ap]m)?$").all()
    return has_shape and not parse(values, _day_order(values, None, None)).has_nulls()


def mostly_match(values: pl.Series, spelling: str) -> bool:
    """Whether nearly all distinct `values` are dates in this spelling."""
    probe = values.gather_every(len(values) // 200 + 1)
    return parse(probe, spelling).count() >= max(0.9 * len(probe), 1)


def _years(days: pl.Series) -> np.ndarray:
    return days.drop_nulls().floor().cast(pl.Int32).cast(pl.Date).dt.year().to_numpy()


def spelling_of(text: pl.Series, usual: str | None = None, given: str | None = None) -> str:
    """The `given` spelling if it reads any cell, or else the one that reads most.

    `usual` settles a tie between day first and month first, and the century of two-digit years.
    """
    values = text.drop_nulls().unique(maintain_order=True)
    if values.is_empty():
        return usual or given or DAYS[0]
    usual_order = usual and usual.partition(UP_TO)[0]
    spelling = given if given and parse(values, given).count() else _day_order(values, usual_order, given)
    if usual and spelling == usual_order:
        return usual
    return f"{spelling}{UP_TO}{_last_year(values, spelling)}" if "%y" in spelling else spelling


def _last_year(values: pl.Series, spelling: str) -> int:
    """The end of the hundred years that have these two-digit years in their middle."""
    years, now = _years(parse(values, spelling)), date.today().year
    past = years - 100 * (years > now)
    is_near = years.max() <= now + NEAR_FUTURE
    is_closer_together = years.max() - years.min() < past.max() - past.min()
    if BIRTH.search(plain(values.name)) or not (is_near or is_closer_together):
        years = past
    return int(years.max() + (99 - years.max() + years.min()) // 2)


def are_day_numbers(column: pl.Series) -> bool:
    """Whether numbers look like a spreadsheet's dates that lost their format: by their name, and from 1927 to 2064."""
    name = plain(column.name)
    is_named = BIRTH.search(name) or re.search(r"date\b|datum", name)
    return bool(is_named and column.count() and column.is_between(10_000, 60_000).mean() > 0.5)  # type: ignore[operator]


def doubt_about_century(days: pl.Series, spelling: str) -> str | None:
    """A notice, unless the years have four digits or lie between 1970 and today."""
    if UP_TO not in spelling or not days.count():
        return None
    years = _years(days)
    if years.min() >= 1970 and years.max() <= date.today().year:
        return None
    return (
        f"The two-digit years in column '{days.name}' are read as lying between {years.min() // 10 * 10} and "
        f"{years.max() // 10 * 10 + 9}. If that is the wrong century, save them with four digits."
    )


def _day_order(values: pl.Series, usual: str | None, given: str | None) -> str:
    """The spelling that reads most of the distinct `values`. Two that read as many, but differently, are refused."""
    probe = values.gather_every(len(values) // 200 + 1)
    known = [*DAYS, *CLOCKS, *filter(None, [usual])]  # a run may have been fitted with a --date-format of its own
    readings = {spelling: parse(values, spelling) for spelling in known if parse(probe, spelling).is_not_null().any()}
    most = max((days.count() for days in readings.values()), default=0)
    best = [spelling for spelling, days in readings.items() if days.count() == most] or DAYS[:1]
    if usual and usual in best:
        return usual
    if any(not readings[other].equals(readings[best[0]]) for other in best[1:]):
        misfit = f"do not fit --date-format '{given}', and " if given else ""
        raise InputError(
            f"The dates in column '{values.name}' {misfit}can be read day first or month first. "
            f"Say which with --date-format '{best[0]}' or --date-format '{best[1]}'."
        )
    return best[0]
