"""Where a leak hides from models of magnitude: trailing digits, the lowest bits, and gaps."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from veilset.audit.attackers.models import boost
from veilset.audit.attackers.task import Task
from veilset.audit.features.views import Views
from veilset.statistics import chi_squared, cross_table

CELLS = 100  # values of one feature: two digits
MOST_FEATURES = 24
SCREENED_ROWS = 30_000
REMEMBERED_CELLS = 8_000_000  # up to here a table's features, some 25 bytes a cell, are computed only once


def _of_numbers(values: np.ndarray) -> Iterator[np.ndarray]:
    """Small integers below CELLS: gaps, each pair of digits, the number of decimals, low bits and remainders."""
    yield np.isnan(values).astype(np.int64)
    values = np.nan_to_num(values)
    places = np.zeros(len(values), np.int64)
    for place in range(-3, 16):
        shifted = values * 10.0**place
        # The next two digits, rounded first, so that 0.299999… reads as 0.30.
        digits = np.floor(np.rint((shifted - np.floor(shifted)) * CELLS * 100) / 100).astype(np.int64) % CELLS
        yield digits
        if place >= 0:
            inexact = np.abs(shifted - np.rint(shifted)) > np.abs(shifted) * 1e-15
            places += inexact
            if not inexact.any():
                break
    yield places
    bits = values.view(np.int64)
    yield bits & 15
    yield np.log2((bits | 1 << 52) & -(bits | 1 << 52)).astype(np.int64)  # trailing zero bits: float32, halves
    yield np.signbit(values).astype(np.int64)
    for modulus in (2, 3, 7):
        yield (np.floor(values) % modulus).astype(np.int64)


def _features(frame: pl.DataFrame) -> Iterator[np.ndarray]:
    yield np.minimum(frame.select(pl.sum_horizontal(pl.all().is_null())).to_series().to_numpy(), CELLS - 1)
    for series in frame:
        if series.dtype in (pl.Date, pl.Datetime):
            yield from (
                part.fill_null(0).to_numpy() for part in (series.dt.day(), series.dt.month(), series.dt.weekday())
            )
        series = series.to_physical() if series.dtype.is_temporal() else series
        if series.dtype.is_numeric():
            yield from _of_numbers(np.clip(series.cast(pl.Float64).to_numpy(), -1e150, 1e150))
            if series.dtype.is_integer():  # beyond 2⁵³ a float has lost these digits
                yield (series.fill_null(0) % CELLS).to_numpy()
            continue
        text = series.cast(pl.String)
        yield text.is_null().to_numpy()
        yield (text.str.len_chars().fill_null(0) % CELLS).to_numpy()
        for end in (text.str.head(1), text.str.tail(1)):
            yield (end.rank("dense").fill_null(0) % CELLS).to_numpy()


def telling_digits(views: Views, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The features that depend most on the label in the training rows, for every distinct row."""
    rows, codes = rows[:SCREENED_ROWS], codes[:SCREENED_ROWS]
    groups = codes.max() + 1
    best: list[tuple[float, np.ndarray]] = []
    features: Iterable[np.ndarray] = (feature.astype(np.uint8) for feature in _features(views.frame))
    if views.size * len(views.columns) <= REMEMBERED_CELLS:
        features = views.once("digits", lambda: list(features))
    for feature in features:
        dependence = chi_squared(cross_table(feature[rows], codes, (CELLS, groups)))
        if feature[rows].min() < feature[rows].max():
            best = sorted([*best, (dependence.z_score, feature)], key=lambda pair: -pair[0])[:MOST_FEATURES]
    return np.column_stack([feature for _, feature in best]) if best else np.zeros((views.size, 1))


def digits(task: Task) -> np.ndarray:
    """The most telling features come a second time as categories, for patterns such as odd and even."""
    features = telling_digits(task.views, task.rows, task.codes)
    matrix = np.hstack([features, features[:, :2]])
    return boost(task, matrix, np.arange(matrix.shape[1]) >= features.shape[1])
