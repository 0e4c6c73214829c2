"""The groups of a sensitive column before and after a release of vectors."""

import math

import numpy as np

from veilset.report import plots
from veilset.report.names import Record

HALF = float(np.sqrt(2 * np.log(2)))  # standard deviations, within which half of a normal group lies in a plane
LEGEND_LABEL = 22  # characters, so that two names fit side by side


def _ellipse(shape: Record) -> np.ndarray:
    variances, axes = np.linalg.eigh(shape["covariance"])
    angles = np.linspace(0, 2 * np.pi, 90)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return shape["mean"] + HALF * circle * np.sqrt(variances.clip(0)) @ axes.T


def _cut(name: str) -> str:
    return name if len(name) <= LEGEND_LABEL else f"{name[: LEGEND_LABEL - 1]}…"


def groups(picture: Record) -> str | None:
    if not plots.AVAILABLE:
        return None
    from matplotlib.figure import Figure

    legend_rows = math.ceil(len(picture["before"]) / 2)
    figure = Figure(figsize=(plots.WIDTH, 2.7 + 0.22 * legend_rows), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, side in zip(panels, ("before", "after"), strict=True):
        for i, shape in enumerate(picture[side]):
            x, y = _ellipse(shape).T
            axes.fill(x, y, color=f"C{i}", alpha=0.08, linewidth=0)
            axes.plot(x, y, color=f"C{i}", linestyle=("-", "--", ":")[i % 3], linewidth=1.4)
        axes.set(title=side, xticks=[], yticks=[], aspect="equal")
    names = [_cut(shape["name"]) for shape in picture["before"]]
    legend = figure.legend(panels[0].lines, [" "] * len(names), loc="outside lower center", ncols=2, frameon=False)
    for label, name in zip(legend.get_texts(), names, strict=True):
        label.set(text=name, parse_math=False)  # a name is text, even with $ or a leading _
    return plots.as_png(figure)
