"""A column's values in a few named bins. No name gives a rare value away."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.types.kinds import Kind
from veilset.data.types.text import OTHER

MOST_VALUES = 32  # that get a bin each
MISSING = "(missing)"


@dataclass(frozen=True)
class NamedBins:
    """Either single `values` and then all others, or the intervals up to each of `edges`. Missing cells come last."""

    names: list[str]
    values: pl.Series | None = None
    edges: np.ndarray | None = None

    def of(self, typed: pl.Series) -> np.ndarray:
        if self.values is None:
            assert self.edges is not None
            places = np.searchsorted(self.edges, typed.to_numpy())
        else:
            count = len(self.values)
            places = typed.replace_strict(self.values, range(count), default=count, return_dtype=pl.Int64).to_numpy()
        return np.where(typed.is_null().to_numpy(), len(self.names) - 1, places)


def _text(value: float, kind: Kind) -> str:
    if kind == "date":
        return str(np.datetime64(round(value * 86_400), "s")).replace("T", " ").removesuffix(" 00:00:00")
    return f"{value:.12g}"


def _edges(values: np.ndarray, kind: Kind) -> np.ndarray:
    """Deciles; and quartiles without the most common value, which may fill most deciles."""
    distinct, counts = np.unique(values, return_counts=True)
    edges = np.quantile(values, np.arange(1, 10) / 10, method="lower")
    if counts.max() > len(values) / 2 and len(distinct) > 1:
        rest = values[values != distinct[counts.argmax()]]
        edges = np.append(edges, np.quantile(rest, [0.25, 0.5, 0.75], method="lower"))
    edges = np.unique(edges)
    # An edge that few rows share may be one person's value, so it is rounded as far as the edges stay apart.
    smallest_gap = np.diff(edges).min() if len(edges) > 1 else max(np.abs(edges[0]), 1)
    decimals = -int(np.floor(np.log10(smallest_gap / 2)))
    is_whole = kind == "date" or not (values % 1).any()
    rounded = edges.round(min(decimals, 0) if is_whole else decimals)
    is_common = counts[np.searchsorted(distinct, edges)] >= limits.FEWEST_IN_BIN
    return np.unique(np.where(is_common, edges, rounded))


def bins_of(column: pl.Series, kind: Kind) -> NamedBins:
    """Categories come as their names, with the rare ones pooled."""
    cells, is_number = column.drop_nulls().rename("value"), column.dtype.is_float()
    if is_number and cells.n_unique() > MOST_VALUES:
        edges = _edges(cells.filter(cells.is_finite()).to_numpy(), kind)
        ends = [_text(edge, kind) for edge in edges]
        between = (f"{low} to {high}" for low, high in pairwise(ends))
        return NamedBins([f"up to {ends[0]}", *between, f"over {ends[-1]}", MISSING], edges=edges)
    named = cells if is_number else cells.filter(cells != OTHER)
    counts = named.value_counts().sort("count", "value", descending=True)
    common = counts.filter(pl.col("count") >= limits.FEWEST_SHARING)["value"].head(MOST_VALUES)
    if not is_number:
        return NamedBins([*common, OTHER, MISSING], values=common)
    common = common.sort()
    return NamedBins([*(_text(value, kind) for value in common), OTHER, MISSING], values=common)
