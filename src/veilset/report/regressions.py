"""The regressions that the owner named with `--analysis`, before and after."""

import math
from dataclasses import dataclass

from veilset.report.names import Record
from veilset.report.numbers import decimals_for, with_decimals

SEPARATED = "no estimate, as it predicts the outcome perfectly"
NOT_ESTIMABLE = "not estimable"


@dataclass(frozen=True)
class Term:
    name: str
    before: str
    after: str
    change: str  # in what a researcher would conclude, if any


def _figures(coefficient: Record, model: str) -> list[float]:
    """The estimate and the ends of its interval, as odds ratios in a logistic model."""
    figures = [coefficient["value"], *coefficient["interval"]]
    return [math.exp(min(figure, 700)) for figure in figures] if model == "logistic" else figures  # e^710 is no float


def _change(before: Record | None, after: Record | None) -> str:
    if before is None:
        return "newly estimable" if after else ""
    if after is None:
        return "lost"
    (old_low, old_high), (new_low, new_high) = before["interval"], after["interval"]
    old_sign, new_sign = (old_low > 0) - (old_high < 0), (new_low > 0) - (new_high < 0)
    if old_sign != new_sign:
        return "reversed" if old_sign and new_sign else "no longer significant" if old_sign else "newly significant"
    return "of another size" if new_low > old_high or new_high < old_low else ""


def _term(term: Record, model: str) -> Term:
    """Both sides get the decimals that show the narrower interval, so any difference that matters can be seen."""
    sides = {side: _figures(term[side], model) for side in ("before", "after") if term[side]}
    decimals = decimals_for(min((value - low for value, low, _ in sides.values()), default=0))
    written = {
        side: "{} ({} to {})".format(*(with_decimals(figure, decimals) for figure in figures))
        for side, figures in sides.items()
    }
    before, after = written.get("before", SEPARATED), written.get("after", NOT_ESTIMABLE)
    return Term(term["name"], before, after, _change(term["before"], term["after"]))


def _title(regression: Record) -> str:
    if regression["model"] == "linear":
        return f"{regression['formula']} (coefficients)"
    event = f" for {regression['modelled']}" if regression.get("modelled") else ""
    return f"{regression['formula']} (odds ratios{event})"


def regressions(audit: Record) -> dict[str, list[Term]]:
    """The terms of each `--analysis`, under its formula and unit."""
    analyses = audit["fidelity"] and audit["fidelity"]["analyses"]
    named = analyses["named"] if analyses else []
    return {_title(model): [_term(term, model["model"]) for term in model["terms"]] for model in named}
