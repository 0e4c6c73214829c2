"""Distributions before and after, as the bars of small charts that need no plotting library."""

from dataclasses import dataclass

from veilset.report.names import Record

MOST_CHARTS = 12
LEAST_SHIFT, LEAST_CHANGE = 0.005, 0.01  # of a share, and of Cramér's V, that is worth a reader's attention
MOST_BARS = 13  # the deciles of a number, with room for its common values and blanks


@dataclass(frozen=True)
class Chart:
    bars: list[tuple[str, float, float]]  # a bin's name, and its shares before and after
    top: float  # the share of the longest bar
    left_out: int


def largest_shift(column: Record) -> float:
    return max((abs(new - old) for old, new in zip(column["before"], column["after"], strict=True)), default=0)


def _chart(column: Record) -> Chart:
    """Of many bins, those that moved most, in their own order."""
    bars = list(zip(column["bins"], column["before"], column["after"], strict=True))
    shown = sorted(sorted(bars, key=lambda bar: -abs(bar[2] - bar[1]))[:MOST_BARS], key=bars.index)
    return Chart(shown, max(max(bar[1:]) for bar in shown), len(bars) - len(shown))


def most_moved(fidelity: Record) -> dict[str, Chart]:
    moved = sorted(fidelity["columns"].items(), key=lambda item: -largest_shift(item[1]))
    return {name: _chart(column) for name, column in moved[:MOST_CHARTS] if largest_shift(column) >= LEAST_SHIFT}


def moved_pairs(fidelity: Record) -> list[Record]:
    return [pair for pair in fidelity["pairs"] if abs(pair["after"] - pair["before"]) >= LEAST_CHANGE]
