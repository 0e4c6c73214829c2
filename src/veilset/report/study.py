"""The page that participants answer, and the page of their scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from veilset.data.formats.gallery import as_png
from veilset.report import plots
from veilset.report.names import Record
from veilset.report.page import render

OUTCOMES = ("correct", "wrong", "cannot_judge")


def questions(study: str, sensitive: str, classes: Sequence[str], images: np.ndarray) -> str:
    """It is given neither methods nor true classes, so it cannot give them away."""
    pictures = [plots.data_uri(as_png(Image.fromarray(image)), "png") for image in images]
    return render("study.html", study=study, sensitive=sensitive, classes=classes, pictures=pictures)


def results(scores: Record) -> str:
    chart = plots.shares(scores["methods"], len(scores["classes"])) if plots.AVAILABLE else None
    return render("study_scores.html", **scores, outcomes=OUTCOMES, chart=chart)


def rows(scores: Record) -> list[dict[str, Any]]:
    """The lines of scores.csv: for each method, each outcome's share and the ends of its interval."""
    lines = []
    for method in scores["methods"]:
        line = {"method": method["method"], "answers": method["answers"]}
        for outcome in OUTCOMES:
            line[outcome] = method[outcome]["share"]
            line[f"{outcome}_low"], line[f"{outcome}_high"] = method[outcome]["interval"]
        lines.append(line)
    return lines
