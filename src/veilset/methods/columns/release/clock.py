"""Dates as a wall clock shows them, so that a visit that moves to another week stays within office hours."""

import polars as pl

from veilset.data.types.dates import to_days
from veilset.methods.columns.release.states import part_of
from veilset.store.frozen import Frozen

ZONE = r"^(.*:\d\d(?:\.\d+)?)( ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))$"
OFFSET = r"([-+]\d\d):?(\d\d)?"
DIGITS = "%Y%m%d"


def zone_of(name: str) -> str:
    return part_of(name, "zone")


def digits_as_dates(numbers: pl.Series) -> pl.Series:
    """Null where a number is no date such as 20240320."""
    plausible = numbers.set(~numbers.is_between(1800_00_00, 2200_00_00).fill_null(False), None)
    return plausible.cast(pl.Int64).cast(pl.String).str.to_date(DIGITS, strict=False)


def _offset_in_days(zone: pl.Series) -> pl.Series:
    hours, minutes = (zone.str.extract(OFFSET, group).cast(pl.Float64).fill_null(0) for group in (1, 2))
    sign = 1 - 2 * zone.str.contains("-").cast(pl.Int8).fill_null(0)
    return (hours + minutes / 60 * sign) / 24


def _in_zone(wall: pl.Series, zone: str | None) -> pl.Series:
    """The hour that a change to summer time skips goes to the next."""
    moved, an_hour_later = (
        times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for times in (wall, wall.dt.offset_by("1h"))
    )
    return moved.fill_null(an_hour_later)


class Clock(Frozen):
    """Takes such columns apart before they are altered, and puts them together again."""

    zoned: tuple[str, ...] = ()  # with a time zone. Text gets a further column, which holds its offsets as categories
    digits: tuple[str, ...] = ()  # numbers that are dates

    def local(self, frame: pl.DataFrame, typed: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The cells as they were given, and as they were read, with these columns as plain local dates."""
        for name in self.zoned:
            if frame[name].dtype == pl.Datetime:
                wall = frame[name].dt.replace_time_zone(None)
                days, zone = to_days(wall), pl.repeat(None, len(wall), dtype=pl.String, eager=True)
            else:
                text = frame[name].cast(pl.String).str.strip_chars()
                wall, zone = text.str.replace(ZONE, "$1"), text.str.extract(ZONE, 2)
                days = typed[name] + _offset_in_days(zone)
            zone = zone.alias(zone_of(name))
            frame, typed = frame.with_columns(wall, zone), typed.with_columns(days, zone)
        for name in self.digits:
            dates = digits_as_dates(typed[name])
            frame, typed = frame.with_columns(dates), typed.with_columns(to_days(dates))
        return frame, typed

    def restore(self, cells: dict[str, pl.Series], given: pl.DataFrame) -> None:
        """Undoes `local` in the released `cells`."""
        for name in self.zoned:
            wall, zone, dtype = cells[name], cells.pop(zone_of(name)), given[name].dtype
            if isinstance(dtype, pl.Datetime):
                is_unaltered = wall.eq_missing(given[name].dt.replace_time_zone(None))
                cells[name] = given[name].zip_with(is_unaltered, _in_zone(wall, dtype.time_zone))
            else:
                cells[name] = wall + zone.fill_null("")
        for name in self.digits:
            numbers = cells[name].dt.to_string(DIGITS).cast(pl.Int64)
            cells[name] = numbers.cast(given[name].dtype) if given[name].dtype.is_numeric() else numbers
