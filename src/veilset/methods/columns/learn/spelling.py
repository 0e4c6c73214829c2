"""How a column is written: its common categories and their order, its missing codes, and the format of its dates."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.formats.dictionary import Declared
from veilset.data.types.dates import MICROSECONDS_A_DAY, TIMES, UP_TO
from veilset.data.types.kinds import Kind
from veilset.data.types.text import OTHER, as_text, category_keys
from veilset.methods.columns.learn.ties import SAMPLE
from veilset.methods.columns.release.cells import TEXT, as_floats
from veilset.methods.columns.release.states import Variable, tags_of

MOST_CATEGORIES = 100  # with a state each, and so with an order
MOST_CODE_STATES = 27  # as many as Stata and SAS have codes
# A number in a band's name. A minus counts only where it cannot be the dash of a range.
NUMBER = re.compile(r"((?:(?<![\w%)])(?<![\d%] )-)?\d+(?:[,. ]\d{3}(?!\d))*)(?:[.,](\d+))?\s?([km]\b)?")
BELOW = re.compile(r"<|≤|under|below|less|fewer|up to|younger|before")
ABOVE = re.compile(r">|≥|\+|over|above|more|older|after")


def people_by_value(values: pl.Series | np.ndarray, person: np.ndarray) -> pl.DataFrame:
    """Each value that is present, in order, with its `rows` and its `people`."""
    cells = pl.DataFrame({"value": values, "person": person}).fill_nan(None).drop_nulls()
    return cells.group_by("value").agg(rows=pl.len(), people=pl.col("person").n_unique()).sort("value")


def _numbers_in(band: str) -> list[float]:
    return [
        float(f"{re.sub('[,. ]', '', whole)}.{decimals or 0}") * {"k": 1e3, "m": 1e6}.get(suffix, 1)
        for whole, decimals, suffix in NUMBER.findall(band)
    ]


def _place_of_band(band: str) -> tuple[float, float]:
    """Its lower end, and then its upper one. An answer without a number, such as "Don't know", comes last."""
    numbers = _numbers_in(band)
    if not numbers:
        return np.inf, np.inf
    if len(numbers) == 1 and BELOW.search(band):
        return -np.inf, numbers[0]
    low, high = numbers[0], numbers[-1]
    if re.search(r"\d[km]\b", band) and 1000 * low <= high:  # 10-20k
        low *= 1000
    return low, np.inf if ABOVE.search(band) and len(numbers) == 1 else high


def _are_bands(keys: list[str]) -> bool:
    """Most hold a range, such as "10-20%", or a number with words, such as "3 years". "Ward 7" and "01007" do not."""
    is_band = [
        len(_numbers_in(key)) == 2
        or (len(_numbers_in(key)) == 1 and bool(BELOW.search(key) or ABOVE.search(key)))
        or bool(re.match(r"\W*\d[\d,.]*(%|\W+[^\W\d]|(st|nd|rd|th)\b)", key))
        for key in keys
    ]
    ranges = sorted(_place_of_band(key) for key in keys if len(_numbers_in(key)) == 2)
    overlaps = sum(following[0] < band[1] for band, following in pairwise(ranges))  # as codes such as 25-00503 do
    return sum(is_band) >= max(3, len(keys) / 2) and overlaps <= len(ranges) / 4


def _categories(
    given: pl.Series, typed: pl.Series, person: np.ndarray, declared: Declared | None, fewest: int
) -> dict[str, Any]:
    """A declared order stands, but the alphabet's is the default of pandas and means nothing. Then come bands."""
    cells = pl.DataFrame({"value": typed, "spelling": as_text(given)})
    usual_spellings = cells.group_by("value").agg(pl.col("spelling").mode().min())
    common = people_by_value(typed, person).filter(pl.col("people") >= fewest).join(usual_spellings, on="value")
    if given.dtype == pl.Enum:
        common = common.sort(pl.col("spelling").cast(given.dtype), "value")
        is_ordered = not common["spelling"].is_sorted() or bool(declared and declared.measure == "ordinal")
    else:
        common, is_ordered = common.sort("rows", "value", descending=[True, False]), False
    keys = common["value"].to_list()
    if not is_ordered and len(keys) <= MOST_CATEGORIES and _are_bands(keys):
        common, is_ordered = common[sorted(range(len(keys)), key=lambda i: _place_of_band(keys[i]))], True
    return {
        "keys": tuple(common["value"]),
        "spellings": tuple(common["spelling"]),
        "ordered": is_ordered and len(keys) <= MOST_CATEGORIES,
    }


def _missing_codes(given: pl.Series, typed: pl.Series, person: np.ndarray, declared: Declared) -> dict[str, Any]:
    """The codes that a statistics file declares missing, from the commonest. Each common one gets a state."""
    is_code = declared.blanked(given).is_null() & typed.is_not_null()
    counts = people_by_value(typed.filter(is_code), person[is_code.to_numpy()])
    counts = counts.sort("people", "value", descending=[True, False])
    code_states = min(int((counts["people"] >= limits.FEWEST_IN_BIN).sum()), MOST_CODE_STATES)
    if typed.dtype.is_numeric():
        largest = np.finfo(float).max
        ranges = tuple((max(low, -largest), min(high, largest)) for low, high in declared.missing_intervals)
        return {"codes": tuple(counts["value"]), "code_ranges": ranges, "code_states": code_states}
    spellings = dict(zip(typed.filter(is_code), as_text(given.filter(is_code)), strict=True))
    labels = {key: spellings[key] for key in counts["value"]}
    if isinstance(given.dtype, pl.Enum):  # it also lists the codes that nobody gave
        levels = given.dtype.categories
        unused = levels.filter(declared.blanked(levels).is_null())
        labels |= {key: label for key, label in zip(category_keys(unused), unused, strict=True) if key} | labels
    return {"code_labels": labels, "code_states": code_states}


def _blank(given: pl.Series, values: np.ndarray) -> str | None:
    """The usual spelling of the missing cells that have no state of their own or, where those are few, of all."""
    is_missing = np.isnan(values)
    is_plain = is_missing & (tags_of(values) == 0)
    cells = given.filter(is_plain if is_plain.sum() >= limits.FEWEST_IN_BIN else is_missing)
    if given.dtype.is_temporal() or len(cells) < limits.FEWEST_SHARING:
        return None
    return as_text(cells).mode().sort()[0]


def _date_format(given: pl.Series, values: np.ndarray, spelling: str) -> str:
    """With the way of writing the time of day that gives most cells back as they are."""
    if "%M" in spelling or not np.nan_to_num(values % MICROSECONDS_A_DAY).any():
        return spelling
    stamps = pl.Series(values[:SAMPLE], nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))
    text = given.head(SAMPLE).cast(pl.String)
    times = [time for time in TIMES if time and "z" not in time]
    formats = [spelling + time for time in (*times, *(time.replace(" ", "T", 1) for time in times))]
    return max(formats, key=lambda date_format: (stamps.dt.to_string(date_format) == text).sum())


def describe(
    kind: Kind,
    given: pl.Series,
    typed: pl.Series,
    person: np.ndarray,
    declared: Declared | None,
    date_spelling: str,
    fewest: int = limits.FEWEST_SHARING,
) -> Variable:
    """A variable without its states. It keeps the categories that at least `fewest` people share."""
    variable = Variable(kind=kind, **(_missing_codes(given, typed, person, declared) if declared else {}))
    if variable.is_category:
        is_answer = ~typed.is_in(list(variable.code_labels)).fill_null(False)
        answers = given.filter(is_answer), typed.filter(is_answer), person[is_answer.to_numpy()]
        pooled = OTHER if kind == "category" and given.dtype in TEXT else None
        update = _categories(*answers, declared, fewest) | {"pooled": pooled, "drops_levels": True}
        variable = variable.model_copy(update=update)
    values = as_floats(typed, variable)
    update = {"blank": _blank(given, values)}
    if kind == "date":
        dates = np.unique(values[~np.isnan(values)] // MICROSECONDS_A_DAY).astype("M8[D]")
        update["calendar"] = "months" if (dates == dates.astype("M8[M]")).all() else "any"
        spelling = (date_spelling or variable.date_format).partition(UP_TO)[0]
        update["date_format"] = _date_format(given, values, spelling)
    return variable.model_copy(update=update)


def scores_of(variable: Variable, given: pl.Series, declared: Declared | None) -> tuple[float, ...] | None:
    """What each category would count in a sum: its declared code, 0 or 1 for no or yes, or its place in the order."""
    if declared and declared.storage != "text":
        codes = declared.codes(pl.Series(variable.spellings, dtype=pl.String))
        if codes.dtype.is_numeric() and not codes.has_nulls():
            return tuple(codes.cast(pl.Float64))
    if variable.kind == "boolean":
        return tuple(float(key == "true") for key in variable.keys)
    if not variable.ordered:
        return None
    levels = list(given.dtype.categories) if isinstance(given.dtype, pl.Enum) else variable.spellings
    return tuple(float(levels.index(spelling)) for spelling in variable.spellings)
