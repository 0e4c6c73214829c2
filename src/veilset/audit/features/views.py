"""Released values as the matrices that attackers read. Text is taken exactly as it is: spelling can leak too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import RLock
from typing import Any, TypeVar

import numpy as np
import polars as pl
from scipy.stats import rankdata

from veilset import limits
from veilset.data.labels.splits import first_equal_row

MOST_INDICATORS = 64  # of one text column; rarer values are read by the attackers on exact values and on text
MOST_INDICATORS_IN_ALL = 2_000
MOST_CODES = 250  # of a category for trees, which take 255 at most
FEWEST_PACKED = 8  # values of a column whose bits are read. With fewer, trees and lookups try each value
RAREST_BIT = 0.02  # of the rows. A rarer one is mostly the top of an amount's range
MOST_TEXT_COLUMNS = 20
MOST_CHARACTERS = 300  # of a cell, for the attacker on pieces of text

T = TypeVar("T")
Derived = tuple[tuple[str, ...], pl.Series]  # the released columns that a further column was computed from, and it


@dataclass(frozen=True)
class Column:
    numbers: np.ndarray | None  # NaN where missing; None for text
    codes: np.ndarray  # of exact values, the most common first


def _column(series: pl.Series) -> Column:
    _, inverse, counts = np.unique(first_equal_row(series.to_frame()), return_inverse=True, return_counts=True)
    codes = np.argsort(np.argsort(-counts, kind="stable")).astype(np.int32)[inverse]
    if series.dtype.is_temporal():
        series = series.to_physical()
    if not (series.dtype.is_numeric() or series.dtype == pl.Boolean):
        return Column(None, codes)
    return Column(np.clip(series.cast(pl.Float64).to_numpy(), -1e150, 1e150), codes)


def _bits(series: pl.Series) -> np.ndarray:
    """Shape (rows, bits), of those that vary. A negative number is in two's complement, and a blank is 0."""
    if series.dtype.is_float() and (series.abs() < 2**53).all() and (series == series.round()).all():
        series = series.cast(pl.Int64)
    if not series.dtype.is_integer() or series.n_unique() <= FEWEST_PACKED:
        return np.zeros((len(series), 0), bool)
    words = series.fill_null(0).cast(pl.UInt64, wrap_numerical=True).to_numpy()
    bits = np.unpackbits(words.astype("<u8").view(np.uint8).reshape(-1, 8), axis=1, bitorder="little").view(bool)
    counts = bits.sum(axis=0)
    is_new = np.r_[True, (bits[:, 1:] != bits[:, :-1]).any(axis=0)]  # a sign fills all the higher bits
    return bits[:, is_new & (np.minimum(counts, len(bits) - counts) > RAREST_BIT * len(bits))]


def standardised(matrix: np.ndarray) -> np.ndarray:
    centred = matrix - matrix[0]  # first, so that a constant column is zero and not the rounding error of its mean
    centred = centred - centred.mean(axis=0)
    spread = centred.std(axis=0)
    centred /= np.where(spread > 0, spread, 1)
    return centred


class Views:
    """A release as several matrices, one for each kind of attacker. Each is built when it is first read.

    A view has one row for each distinct released row, and `row_of` leads from the table's rows to those.
    Views use no labels, so they can be built on all rows at once.
    """

    def __init__(self, frame: pl.DataFrame, derived: Sequence[Derived] = ()) -> None:
        every: list[Derived] = [*(((series.name,), series) for series in frame), *derived]
        every = every or [((), pl.Series(np.zeros(frame.height)))]
        self.sources = [names for names, _ in every]  # for each column, the released ones that it comes from
        self.names = list(dict.fromkeys(name for names in self.sources for name in names))  # of the released columns
        frame = pl.DataFrame([series.alias(str(i)) for i, (_, series) in enumerate(every)])
        firsts, self.row_of = np.unique(first_equal_row(frame), return_inverse=True)
        self.frame = frame[firsts]
        self.size = len(firsts)
        self.columns = [_column(series) for series in self.frame]
        self.numbers = [column.numbers for column in self.columns if column.numbers is not None]
        self._texts = [column.codes for column in self.columns if column.numbers is None]
        self._built: dict[str, Any] = {}
        self._lock = RLock()
        self.unlinked: Views | None = None  # the same without what linked rows add, where they add anything

    def derived(self) -> list[Derived]:
        """The columns again, for views that hold further ones."""
        return list(zip(self.sources, self.frame[self.row_of], strict=True))

    def once(self, name: str, build: Callable[[], T]) -> T:
        with self._lock:
            if name not in self._built:
                self._built[name] = build()
            return self._built[name]

    def forget(self) -> None:
        """Frees the matrices, which are built again when they are read."""
        self._built.clear()

    def _with_indicators(self, numbers: np.ndarray, dtype: type) -> np.ndarray:
        """Beside the numbers: where each is missing, and the common values of each text column."""
        most = max(min(MOST_INDICATORS, MOST_INDICATORS_IN_ALL // max(len(self._texts), 1)), 4)
        parts = [numbers, *(np.isnan(values)[:, None] for values in self.numbers if np.isnan(values).any())]
        parts += [codes[:, None] == np.arange(min(codes.max() + 1, most)) for codes in self._texts]
        return np.concatenate(parts, axis=1, dtype=dtype)

    def filled(self) -> np.ndarray:
        """The numbers, with their median for a gap."""
        columns = [np.nan_to_num(x, nan=0 if np.isnan(x).all() else np.nanmedian(x)) for x in self.numbers]
        return np.column_stack(columns) if columns else np.zeros((self.size, 1))

    def scaled(self) -> np.ndarray:
        return self.once("scaled", lambda: self._with_indicators(standardised(self.filled()), np.float32))

    def ranked(self) -> np.ndarray:
        return self.once(
            "ranked", lambda: self._with_indicators(standardised(rankdata(self.filled(), axis=0)), np.float32)
        )

    def whitened(self) -> np.ndarray:
        """Every direction at unit variance, the faintest too: linear erasers leave their trace there."""

        def build() -> np.ndarray:
            numbers = standardised(self.filled())
            step = self.size // 50_000 + 1
            indicators = self._with_indicators(numbers[:, :0], np.float32)
            sample = np.hstack([numbers[::step], indicators[::step]])
            mean = sample.mean(axis=0)
            _, spread, directions = np.linalg.svd(np.linalg.qr(sample - mean, mode="r"), full_matrices=False)
            kept = spread > spread[0] * 1e-11
            if not kept.any():
                return np.zeros((self.size, 1), np.float32)
            whitening = directions[kept].T / spread[kept] * np.sqrt(len(sample))
            whitened = np.empty((self.size, int(kept.sum())), np.float32)
            for start in range(0, self.size, 20_000):
                rows = slice(start, start + 20_000)
                whitened[rows] = (np.hstack([numbers[rows], indicators[rows]]) - mean) @ whitening
            return np.clip(whitened, -30, 30, out=whitened)

        return self.once("whitened", build)

    def for_trees(self) -> tuple[np.ndarray, np.ndarray]:
        """Numbers as ranks, then text as category codes; and which columns are categories."""

        def build() -> np.ndarray:
            ranks = [np.nan_to_num(rankdata(values, nan_policy="omit"), nan=-1) for values in self.numbers]
            return np.column_stack([*ranks, *(np.minimum(codes, MOST_CODES) for codes in self._texts)]).astype(
                np.float32
            )

        return self.once("trees", build), np.arange(len(self.columns)) >= len(self.numbers)

    def own_for_trees(self) -> np.ndarray:
        """Marks the columns of `for_trees` that are released ones, and no further reading, detail or mismatch."""
        is_own = np.array([len(names) == 1 and self.sources.index(names) == i for i, names in enumerate(self.sources)])
        return is_own[self.order_for_trees()]

    def order_for_trees(self) -> np.ndarray:
        """For each column of `for_trees`, its place in `columns`."""
        return np.argsort([column.numbers is None for column in self.columns], kind="stable")

    def bits(self) -> np.ndarray:
        """The binary digits of all whole numbers, as booleans."""

        def build() -> np.ndarray:
            parts, width = [np.zeros((self.size, 0), bool)], 0
            for series in self.frame:
                if width < limits.VECTOR_WIDTH:
                    parts.append(_bits(series))
                    width += parts[-1].shape[1]
            return np.hstack(parts)

        return self.once("bits", build)

    def exact(self) -> np.ndarray:
        """A code for each column's exact value, and one for the whole row."""
        return self.once(
            "exact", lambda: np.column_stack([np.arange(self.size, dtype=np.int32), *(c.codes for c in self.columns)])
        )

    def long_texts(self) -> list[str]:
        """Each row's cells in the text columns that have many values, if there are such columns."""
        names = [
            name
            for name, column in zip(self.frame.columns, self.columns, strict=True)
            if column.numbers is None and column.codes.max() >= MOST_INDICATORS
        ][:MOST_TEXT_COLUMNS]
        cells = [self.frame[name].cast(pl.String).fill_null("").str.head(MOST_CHARACTERS) for name in names]
        return [" ".join(row) for row in zip(*cells, strict=True)]
