"""A coarse picture of the audited rows, to tell when new rows have drifted away from them."""

from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from veilset import limits
from veilset.data.ids import spelled_id
from veilset.data.repeats import row_hashes
from veilset.data.types.kinds import is_flat
from veilset.store.forms import is_multiple
from veilset.store.frozen import Frozen

OTHER_UNITS = 1.4  # the factor on a median that prices do not reach in a few years, and miles to kilometres exceed
WATCHED = 16  # of the numbers in a vector

Aspect = Literal["values", "sizes", "rounding"]


class Histogram(Frozen):
    """Shares of the rows in each of `keys` and all other categories, or between `edges`; and last, of the blanks.

    "sizes" count the numbers other than 0 by their magnitude, since quintiles miss a change of units in a column that
    is mostly zero. "rounding" counts them by the largest power of ten that divides them.
    """

    column: str
    aspect: Aspect = "values"
    keys: tuple[str, ...] | None = None
    edges: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()
    rows: int | None = None  # behind the shares

    def places(self, column: pl.Series) -> np.ndarray:
        """The cell of each row. For "sizes" and "rounding", only of the numbers other than 0."""
        if self.keys is not None:
            places = column.cast(pl.Enum(self.keys), strict=False).to_physical().fill_null(len(self.keys)).to_numpy()
        elif self.aspect == "values":
            places = np.searchsorted(self.edges, column.to_numpy(), side="right")
        elif self.aspect == "sizes":
            return np.searchsorted(self.edges, _magnitudes(column), side="right")
        else:
            return np.sum([is_multiple(_magnitudes(column), step) for step in self.edges], axis=0, dtype=int)
        return np.where(column.is_null().to_numpy(), self.size - 1, places)

    @property
    def size(self) -> int:
        return len(self.keys or self.edges) + 2

    def count(self, typed: pl.DataFrame) -> np.ndarray:
        return np.bincount(self.places(typed[self.column]), minlength=self.size)


class Predictor(Frozen):
    """A rough linear guess at whether a row belongs to one group. It judges the order of rows that have no label."""

    sensitive: str
    weights: dict[str, tuple[float, ...]]  # by input: for each cell of its histogram, or for each number of a vector
    r2: float = Field(gt=0)  # on rows that it was not fitted on


class Profile(Frozen):
    """Of the rows of one audit."""

    histograms: tuple[Histogram, ...]
    # The share of each released column that holds rare or unseen values.
    unfamiliar: dict[str, float] = Field(default_factory=dict)
    # For each released column of people, the most rows that all but a few ids have.
    rows_per_id: dict[str, int] = Field(default_factory=dict)
    predictors: tuple[Predictor, ...] | None = None  # None before format 4
    # What the order of these rows told: see `order.OrderLeaks`.
    order_measured: dict[str, float] = Field(default_factory=dict)
    order_predicted: dict[str, float] = Field(default_factory=dict)
    is_ordered: bool = False  # in the place of those, format 3 says whether the proxies changed along the rows


def _magnitudes(column: pl.Series) -> np.ndarray:
    return column.filter(column != 0).abs().to_numpy()


def histogram_of(column: pl.Series) -> Histogram:
    """Without its shares. It names no value that fewer than 20 rows have."""
    values, name = column.drop_nulls(), column.name
    if column.dtype == pl.String:
        counts = values.rename("key").value_counts().sort("count", "key", descending=True).head(20)
        return Histogram(column=name, keys=tuple(counts.filter(pl.col("count") >= limits.FEWEST_SHARING)["key"]))
    parts = min(len(values) // limits.FEWEST_SHARING, 10)
    if parts < 2:
        return Histogram(column=name)
    # Between neighbouring values, so that an edge is nobody's own, and a value that most rows share has its own cell.
    ordered = values.clip(-1e29, 1e29).sort().to_numpy()
    distinct = np.unique(ordered)
    distinct = np.r_[distinct[0] - 1, distinct, distinct[-1] + 1]
    quantiles = np.searchsorted(distinct, ordered[np.arange(1, parts) * len(ordered) // parts])
    repeated = quantiles[1:][np.diff(quantiles) == 0]
    below_edges = np.union1d(quantiles, repeated - 1)
    return Histogram(column=name, edges=tuple(map(_between, distinct[below_edges], distinct[below_edges + 1])))


def _between(low: float, high: float) -> float:
    """Their middle, with as few digits as keep it between them."""
    middle = low / 2 + high / 2
    roundings = (float(f"{middle:.{digits}e}") for digits in range(17))
    return next((rounded for rounded in roundings if low < rounded < high), middle)


def _histograms(column: pl.Series, *, is_released: bool) -> Iterator[Histogram]:
    yield histogram_of(column)
    if column.dtype != pl.String and len(sizes := _magnitudes(column)) >= limits.FEWEST_SHARING:
        median = float(np.clip(np.median(sizes), 1e-29, 1e29))
        edges = tuple(float(f"{median * factor:.2g}") for factor in (1 / OTHER_UNITS, OTHER_UNITS))
        yield Histogram(column=column.name, aspect="sizes", edges=edges)
        if is_released:
            steps = 10.0 ** (np.floor(np.log10(median)) - np.arange(6))
            yield Histogram(column=column.name, aspect="rounding", edges=tuple(steps))


def watched(typed: pl.DataFrame, released: pl.DataFrame) -> pl.DataFrame:
    """The inputs or, where those are pixels or vectors, the first of the numbers that they are released as."""
    if typed.width and all(map(is_flat, typed)):
        return typed
    parts = {
        f"{column.name}[{i}]": column.cast(pl.List(pl.Float64)).list.get(i, null_on_oob=True)
        for column in released
        if not is_flat(column)
        for i in range(WATCHED)
    }
    return released.select(pl.selectors.numeric().cast(pl.Float64), **parts)


def id_hashes(column: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """For each row, a hash of its id in whichever spelling, and whether it has an id."""
    ids = spelled_id(column)
    return row_hashes(ids.to_frame()), ids.is_not_null().to_numpy()


def rows_per_id(ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each row, how many rows its id has. Both are hashes, and equal rows of one id count once."""
    return pl.DataFrame({"id": ids, "row": rows}).unique().select(pl.len().over("id")).to_series().to_numpy()


def profile_of(
    typed: pl.DataFrame, released: pl.DataFrame, unfamiliar: Mapping[str, int], counts: Mapping[str, np.ndarray]
) -> Profile:
    """`counts` are the `rows_per_id` of each column of people."""
    typed, histograms = watched(typed, released), []
    for column in typed:
        for histogram in _histograms(column, is_released=column.name in unfamiliar):
            in_cells = histogram.count(typed)
            shares = tuple((in_cells / in_cells.sum()).round(3))
            histograms.append(histogram.model_copy(update={"shares": shares, "rows": int(in_cells.sum())}))
    return Profile(
        histograms=tuple(histograms),
        unfamiliar={name: round(count / released.height, 3) for name, count in unfamiliar.items()},
        rows_per_id={name: int(np.quantile(rows, 0.995, method="higher")) for name, rows in counts.items()},
    )
