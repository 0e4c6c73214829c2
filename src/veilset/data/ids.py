"""When two cells are the same id.

An id passes through spreadsheets, pandas and databases, and each writes it in its own way. Draws, pseudonyms and
Spark's partitions all go by the one spelling that is defined here, so none of them depends on the route.
"""

import polars as pl

from veilset.data.types.text import as_text, category_keys

ID_FORMAT = 4  # the run format that brought this spelling. Earlier runs keep theirs, or their draws would change

_NUMBER = r"^\+?(-?)0*([0-9]+)(?:\.0*|(\.[0-9]*?[1-9])0*)?$"
_TIME = (
    r"^(?<day>[0-9]{4}-[0-9]{2}-[0-9]{2})[t ](?<minute>[0-9]{2}:[0-9]{2})(?<second>:[0-9]{2})?"
    r"(?:\.0*|(?<fraction>\.[0-9]*?[1-9])0*)? ?(?:z|utc|(?<offset>[-+][0-9]{2}(?::?[0-9]{2})?))?$"
)


def spelled_id(column: pl.Series) -> pl.Series:
    """Each id as text, or null for a blank.

    Letter case and outer spaces make no other id. A number is the same with zeros in front or after its point. A time
    is the same in any unit and zone, and a day is the same as its midnight.
    """
    if column.dtype.is_integer():
        return as_text(column)
    text = category_keys(column).str.replace(_NUMBER, "$1$2$3")
    return _in_utc(text).fill_null(text) if text.str.contains(_TIME).any() else text


def _in_utc(text: pl.Series) -> pl.Series:
    """Times in ISO 8601 without their needless zeros, and null for other text. One without a zone counts as UTC."""
    second, offset = pl.col("second").fill_null(":00"), pl.col("offset").fill_null("+00")
    local = pl.format("{} {}{}{}", "day", "minute", second, offset)
    utc = local.str.to_datetime("%Y-%m-%d %H:%M:%S%#z", time_zone="UTC", strict=False)
    written = utc.dt.to_string("%Y-%m-%d %H:%M:%S") + pl.col("fraction").fill_null("")
    parts = text.str.extract_groups(_TIME).struct.unnest()
    return parts.select(written.str.strip_suffix(" 00:00:00").alias(text.name)).to_series()


def _spelled_in_format_3(column: pl.Series) -> pl.Series:
    return as_text(column) if column.dtype.is_integer() else category_keys(column).str.replace(r"^0+(.)", "$1")


def joined_ids(ids: pl.DataFrame, id_format: int = ID_FORMAT) -> pl.Series:
    """Each row's ids as one text, or null where all of them are blank."""
    spell = spelled_id if id_format >= ID_FORMAT else _spelled_in_format_3
    spelled = pl.DataFrame([spell(column) for column in ids])
    joined = pl.concat_str(pl.all().fill_null(""), separator="\0")
    return spelled.select(pl.when(pl.any_horizontal(pl.all().is_not_null())).then(joined)).to_series()
