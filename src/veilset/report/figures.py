"""The figures behind a verdict, each beside its limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from veilset.audit.record import RAW
from veilset.report.names import Record, joined
from veilset.report.privacy import worst_exposure


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    interval: Sequence[float] | None = None  # from 0 where it has only an upper end
    limit: float | None = None
    before: float | None = None  # from the raw data
    decimals: int = 3
    is_control: bool = False  # it can withdraw a PASS, but need not confirm one

    @property
    def state(self) -> str:
        """Either "over" its limit, or "open" while the interval reaches over it, or nothing."""
        low, high = self.interval or (self.value, self.value)
        if self.limit is None or high <= self.limit:
            return ""
        if low > self.limit:
            return "over"
        return "" if self.is_control else "open"


def _of_attack(
    subject: str, attack: Record, limit: float, before: float | None = None, *, is_control: bool = False
) -> Iterator[Figure]:
    """The mean over the groups, after any group that fails where the mean does not."""
    label = f"{subject} ({'control attack' if is_control else 'attack'} AUC)"
    mean = Figure(label, attack["auc"], attack["interval"], limit, before, is_control=is_control)
    for group in attack["groups"]:
        single = Figure(f"{subject}, in the group '{group['name']}'", group["auc"], group["interval"], limit)
        if single.interval and single.state == "over" and mean.state != "over":
            yield single
    yield mean
    if exposure := attack["exposure"]:
        label = f"{subject}, for the most exposed (at least this many times the odds)"
        lowest = Figure(label, max(exposure["ratio"], 1), limit=exposure["limit"], decimals=1)
        yield lowest
        if lowest.value > 1 and not lowest.state and (exposure["estimate"] or 0) > exposure["limit"]:
            yield replace(lowest, label=f"{subject}, for the most exposed (best estimate)", value=exposure["estimate"])


def _of_leak(name: str, leak: Record, limit: float) -> Iterator[Figure]:
    subjects = {"release": f"Leakage of {name}", "known": f"What the release adds on {name}"}
    for bound in leak["bounds"]:
        yield Figure(f"{subjects[bound['view']]} (bound on the AUC)", bound["auc"], limit=limit)
    is_control, raw = bool(leak["bounds"]), leak["controls"].get(RAW, {}).get("auc")
    attack = leak | {"auc": leak["attack_auc"], "exposure": worst_exposure(leak)}
    yield from _of_attack(subjects["release"], attack, limit, raw, is_control=is_control)
    if known := leak["known"]:
        for key, source in (("alone", "alone"), ("together", "and the release")):
            label = f"Leakage of {name} from {joined(known['columns'])} {source}"
            yield Figure(label, known[key]["auc"], known[key]["interval"])
        yield from _of_attack(subjects["known"], known | known["added"], limit, is_control=is_control)


def _of_cause(cause: Record, audit: Record) -> Iterator[Figure]:
    """The figures that are shown only where they withhold a PASS."""
    name, limit = cause["sensitive"], audit["max_attack_auc"]
    if not (leak := audit["sensitive"].get(name)):
        return
    subject, attack = f"Leakage of {name}", leak | {"auc": leak["attack_auc"]}
    if cause["view"] == "known":
        subject, attack = f"What the release adds on {name}", leak["known"] | leak["known"]["added"]
    match cause["reason"], cause["view"]:
        case _, "validation":
            yield from _of_attack(f"{subject} on the validation rows", leak["on_validation"], limit)
        case _, "copies":
            yield from _of_attack(f"{subject} if equal rows are copies", leak["as_copies"] | {"exposure": None}, limit)
        case "projection", _:
            projected = attack["projection"]
            yield Figure(f"{subject} with more labelled rows", projected["auc"], (0, projected["upper"]), limit)
        case "few rows", _:
            upper = attack["interval"][1] + attack["allowance"]
            yield Figure(f"{subject}, allowing for few rows", attack["auc"], (0, upper), limit)
        case "order" | "id", _:
            for giveaway in audit["giveaways"]:
                if giveaway["sensitive"] == name:
                    source = giveaway["column"] or "the order of rows"
                    yield Figure(f"{subject} from {source}", giveaway["auc"], giveaway["interval"], limit)


def figures(audit: Record) -> dict[str, Figure]:
    """By label, with those that withhold a PASS first."""
    shown = [figure for cause in audit["causes"] for figure in _of_cause(cause, audit) if figure.state]
    for name, leak in audit["sensitive"].items():
        shown += _of_leak(name, leak, audit["max_attack_auc"])
    for name, utility in audit["utility"].items():
        label = f"Utility for {name} ({utility['metric']})"
        shown.append(Figure(label, utility["score"], utility["interval"], before=utility["raw_score"]))
    return {figure.label: figure for figure in shown}


def compared(frontier: Record) -> dict[str, str]:
    """The figures that some point of a comparison has, with their headings."""
    headings = {"utility": "Utility", "attack_auc": "Attack AUC", "overlap": "Overlap", "cells_kept": "Cells kept"}
    points = frontier["releases"] + frontier["alternatives"]
    return {key: heading for key, heading in headings.items() if any(point[key] is not None for point in points)}
