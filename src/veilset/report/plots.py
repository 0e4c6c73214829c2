"""The reports' plots. Each repeats a table of its page, so veilset-lite can leave them out, and matplotlib too."""

import base64
import io
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup

from veilset.report.names import Record, short

if TYPE_CHECKING:
    from matplotlib.figure import Figure

AVAILABLE = find_spec("matplotlib") is not None
INK, ACCENT, LIMIT = "#444c56", "#0b5cad", "#b42318"
MARKERS = "sD^vP<>"
WIDTH = 4.8  # inches: on a phone's 360 px, type of 10 pt then stands over 10 px high
DPI = 200
BAR_LABEL = 24  # characters a line, which leave a bar more than half of the width


def data_uri(content: bytes, kind: str) -> str:
    return Markup(f"data:image/{kind};base64,{base64.b64encode(content).decode()}")


def as_png(figure: "Figure") -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI, metadata={"Software": None})
    return data_uri(buffer.getvalue(), "png")


def trade_off(
    releases: Sequence[Record], others: Sequence[Record], metric: str, limit: float | None = None, title: str = ""
) -> str:
    """`releases` holds the audited one, with its `interval`, or those along a frontier.

    Points often lie on each other, so their names stand in the legend, and their markers differ.
    """
    figure = _figure(3.1)
    axes = figure.subplots()
    x, y = [point["attack_auc"] for point in releases], [point["utility"] for point in releases]
    axes.plot(x, y, color=ACCENT, linewidth=1)
    for i, point in enumerate(releases):
        size, colour = 6 + 6 * (i + 1) / (len(releases) + 1), f"C{i}" if i else ACCENT
        axes.plot(x[i], y[i], "o", color=colour, markersize=size, zorder=3 - i / len(releases), label=point["name"])
        if "interval" in point:
            axes.plot(point["interval"], [y[i]] * 2, "|-", color=ACCENT, label="its 95% interval")
    for point, marker in zip(others, cycle(MARKERS)):
        name = textwrap.fill(point["name"], 2 * BAR_LABEL)
        axes.plot(point["attack_auc"], point["utility"], marker, color=INK, fillstyle="none", markersize=10, label=name)
    if limit is not None:
        axes.axvline(limit, color=LIMIT, linestyle="--", linewidth=1.2, label=f"limit {limit:g}")
        axes.axvspan(limit, 1.02, color=LIMIT, alpha=0.05, linewidth=0)
    axes.set(xlabel="attack AUC (0.5 is a coin toss; lower is better)", ylabel=f"utility ({metric})")
    axes.set_title(short(title, 2 * BAR_LABEL), fontsize="medium", parse_math=False)
    axes.set_xlim(min([0.48, *(value - 0.02 for value in x)]), 1.02)
    low, high = axes.get_ylim()
    pad = max(0.1 * (high - low), (0.06 - (high - low)) / 2)
    axes.set_ylim(low - pad, min(high + pad, 1.005))
    return _finish(figure)


def sweep(rows: Sequence[Record], setting: str, constant_guess: float) -> str:
    """Both accuracies above, and their gap below."""
    figure = _figure(3.4)
    above, below = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    values = [row["value"] for row in rows]
    lines = ((above, "utility", ACCENT), (above, "attack_accuracy", LIMIT), (below, "gap", INK))
    for axes, key, colour in lines:
        axes.plot(values, [100 * row[key] for row in rows], "o-", color=colour, label=key.replace("_", " "))
    above.axhline(100 * constant_guess, color=LIMIT, linestyle=":", linewidth=1, label="constant guess")
    above.set(ylabel="%", ylim=(0, 102))
    below.set(xlabel=setting, xticks=values, ylabel="points")
    below.margins(y=0.3)
    return _finish(figure)


def shares(methods: Sequence[Record], classes: int) -> str:
    """The answers of a study as stacked bars, with the interval of the correct ones, beside guessing at random."""
    figure = _figure(0.7 + 0.42 * (len(methods) + 1))
    axes, places = figure.subplots(), np.arange(len(methods) + 1)
    guessing, start = {"correct": 1 / classes, "cannot_judge": 0, "wrong": 1 - 1 / classes}, np.zeros(len(places))
    for key, colour in (("correct", "#5b9bd5"), ("cannot_judge", "#c9ced4"), ("wrong", "#f0b27a")):
        widths = 100 * np.array([*(method[key]["share"] for method in methods), guessing[key]])
        axes.barh(places, widths, left=start, color=colour, label=key.replace("_", " "))
        start += widths
    for place, method in enumerate(methods):
        axes.plot(100 * np.array(method["correct"]["interval"]), [place] * 2, "|-", color=INK)
    names = [textwrap.fill(method["method"], BAR_LABEL) for method in methods]
    axes.set_yticks(places, [*names, "ideal: guessing"], parse_math=False)
    axes.set(xlabel="% of answers", xlim=(0, 100))
    axes.invert_yaxis()
    return _finish(figure)


def _figure(height: float) -> "Figure":
    from matplotlib.figure import Figure

    return Figure(figsize=(WIDTH, height), layout="constrained")


def _finish(figure: "Figure") -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    for columns in (3, 2, 1):  # the most that fit
        figure.legends.clear()
        legend = figure.legend(loc="outside lower center", ncols=columns, frameon=False, columnspacing=1)
        extent = legend.get_window_extent()
        if extent.width / figure.dpi <= WIDTH:
            break
    figure.set_figheight(figure.get_figheight() + extent.height / figure.dpi)
    return as_png(figure)
