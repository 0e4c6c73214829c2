"""Counting equal rows in a stream of batches."""

import numpy as np
import polars as pl


def comparable(typed: pl.DataFrame) -> pl.DataFrame:
    """Fractions in single precision, since a table that is saved again may have other last digits."""
    number = pl.col(pl.Float64)
    return typed.with_columns(pl.when(number == number.round()).then(number).otherwise(number.cast(pl.Float32)))


def row_hashes(frame: pl.DataFrame, seed: int = 0) -> np.ndarray:
    """Equal for equal rows of any batch. They may change with Polars' version, so they are never stored."""
    return frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String)).hash_rows(seed).to_numpy()


class Repeats:
    """It holds eight bytes a row."""

    def __init__(self) -> None:
        self.seen = np.zeros(0, np.uint64)  # sorted

    def count(self, typed: pl.DataFrame) -> np.ndarray:
        """For each row, how many equal ones came before it, in this batch and in earlier ones."""
        hashes = row_hashes(comparable(typed))
        order = np.argsort(hashes, kind="stable")
        ordered = hashes[order]
        first, last = (np.searchsorted(self.seen, ordered, side) for side in ("left", "right"))
        in_earlier_batches = last - first
        in_this_batch = np.arange(len(order)) - np.searchsorted(ordered, ordered)
        counts = np.empty(len(order), np.int64)
        counts[order] = in_earlier_batches + in_this_batch
        self.seen = np.insert(self.seen, first, ordered)
        return counts
