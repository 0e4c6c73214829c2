"""Whether new rows are still like the audited ones."""

from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from veilset import limits
from veilset.store.profile import Histogram, Profile

# The first two are tolerances. A test on real data checks that the next year's census stays within them.
MOVED = 0.1  # the share of rows that may have changed cells beyond chance; in a proxy of the attribute, half of it
FEW = 0.01  # the share of rows that may be of a sort that the audit hardly saw
ERRORS = 3  # standard errors by which chance may move a share in few rows


def exceeds(count: float, rows: float, bar: float) -> bool:
    """Whether `count` of `rows` is more than the share `bar`, by ERRORS standard errors of a binomial count."""
    return bool(count > rows * bar + ERRORS * np.sqrt(rows * max(bar * (1 - bar), 0)))


def _change(before: Histogram, counts: np.ndarray, allowed: float) -> str | None:
    """How new rows, with these `counts` in the histogram's cells, differ from the audited ones, if they do.

    `allowed` is the share of rows that may have moved. Overall, that share is the total variation distance.
    """
    if not counts.any():
        return None
    name, now, then = before.column, counts / counts.sum(), np.array(before.shares)
    rows = 1 / (1 / counts.sum() + 1 / (before.rows or np.inf))  # both samples vary by chance

    def has_grown(cell: int, least: float = 0) -> bool:
        return exceeds(now[cell] * rows, rows, max(then[cell] + allowed, least))

    if before.aspect == "sizes":
        words = [word for word, cell in (("smaller", 0), ("larger", 2)) if has_grown(cell, 0.5)]
        return f"most of '{name}' is much {words[0]}, as if in other units" if words else None
    if has_grown(-1):
        return f"{now[-1]:.0%} of '{name}' is blank, against {then[-1]:.0%}"
    distance = np.abs(now - then).sum() / 2
    # By chance the distance is at most √(cells / rows) / 2 on average, and has a standard error under 1 / (2 √rows).
    by_chance = (np.sqrt(len(now)) + ERRORS) / np.sqrt(rows) / 2
    if distance <= allowed + by_chance:
        return None
    how = "has moved to other values" if before.aspect == "values" else "is rounded anew"
    return f"{distance:.0%} of '{name}' {how}"


class Drift:
    """Counts samples of new rows, then says what sets them apart from those of one audit."""

    def __init__(self, profile: Profile, proxies: Collection[str]) -> None:
        self.profile, self.proxies = profile, proxies
        self.counts = [np.zeros(histogram.size) for histogram in profile.histograms]

    def see(self, sample: pl.DataFrame) -> None:
        for counts, histogram in zip(self.counts, self.profile.histograms, strict=True):
            counts += histogram.count(sample)

    def changes(self, unfamiliar: Mapping[str, int], rows: int, exempt: Collection[str]) -> dict[str, str]:
        """By column. `unfamiliar` counts cells among all `rows`."""
        changes: dict[str, str] = {}
        for counts, histogram in zip(self.counts, self.profile.histograms, strict=True):
            name = histogram.column
            allowed = MOVED / 2 if name in self.proxies else MOVED
            change = None if name in exempt else _change(histogram, counts, allowed)
            if change and (name not in changes or histogram.aspect == "sizes"):  # other units explain the rest
                changes[name] = change
        for name, audited_share in self.profile.unfamiliar.items():
            count = unfamiliar.get(name, 0)
            if count >= limits.FEWEST_SHARING and exceeds(count, rows, 2 * audited_share + FEW):
                changes.setdefault(name, f"{count:,} cells of '{name}' hold values that were rare or never seen")
        return changes
