"""From measurements to PASS, FAIL or INCONCLUSIVE. Nothing else decides, and nothing here measures or words."""

from collections.abc import Iterable, Iterator
from typing import Literal

from veilset.audit.record import (
    RULES,
    SHUFFLED,
    Attack,
    Audit,
    Cause,
    Exposure,
    Leakage,
    Projection,
    Reason,
    Verdict,
    View,
)
from veilset.trial import gain_of, is_useful

ORDER = ["PASS", "INCONCLUSIVE", "FAIL"]
SHUFFLED_MOST = 0.52  # for the lower end of that control's interval. At 0.5, chance would veto one audit in forty
LEAST_VARIANCE = 0.01  # that vectors without a target must keep; one number of a hundred alike keeps that
CLEARLY_EXPOSED = 2  # times the odds, as a lower bound. A choice: eleven people of one of two equal groups reach it
COARSE = 64  # distinct released rows. Up to here, the verdict rests on looking each one up, under any rules


def worst(causes: Iterable[Cause]) -> Verdict:
    verdicts: list[Verdict] = ["PASS", *(cause.verdict for cause in causes)]
    return max(verdicts, key=ORDER.index)


def of_exposure(exposure: Exposure | None) -> Verdict:
    """The limit is a ceiling: people who clearly stand out must not be estimated above it."""
    if exposure is None:
        return "PASS"
    if exposure.ratio > exposure.limit:
        return "FAIL"
    is_likely_over = exposure.estimate is not None and exposure.estimate > exposure.limit
    return "INCONCLUSIVE" if is_likely_over and exposure.ratio > CLEARLY_EXPOSED else "PASS"


def _failing_groups(attack: Attack, limit: float) -> list[float]:
    """The AUC of each group whose whole interval is over the limit."""
    return [group.auc for group in attack.groups if group.auc and group.interval and group.interval[0] > limit]


def of_attack(attack: Attack, limit: float) -> list[Cause]:
    """The causes that fail an attack or, without any, those that leave it open."""
    low, high = attack.interval
    exposed, is_measured = of_exposure(attack.exposure), any(group.measured for group in attack.groups)
    failures: dict[Reason, bool] = {
        "attack": low > limit,
        "group": low <= limit and bool(_failing_groups(attack, limit)),
        "exposure": exposed == "FAIL",
    }
    if any(failures.values()):
        return [Cause(reason=reason, verdict="FAIL") for reason, holds in failures.items() if holds]
    doubts: dict[Reason, bool] = {
        "small groups": not is_measured,
        "interval": is_measured and high > limit,
        "exposure": exposed == "INCONCLUSIVE",
    }
    return [Cause(reason=reason) for reason, holds in doubts.items() if holds]


def _with_more_rows(attack: Attack, projection: Projection | None, allowance: float, limit: float) -> Iterator[Cause]:
    """What a recipient with more labelled rows than the audit's attackers could reach."""
    if projection and projection.upper > limit:
        yield Cause(reason="projection")
    if attack.interval[1] + allowance > limit:
        yield Cause(reason="few rows")


def _doubts(leak: Leakage, limit: float) -> Iterator[Cause]:
    """What withholds a PASS that the attack on the audit rows would give."""
    yield from _with_more_rows(leak.attack, leak.projection, leak.allowance, limit)
    if leak.on_validation:
        failures = (cause for cause in of_attack(leak.on_validation, limit) if cause.verdict == "FAIL")
        yield from (Cause(reason=cause.reason, view="validation") for cause in failures)


def _in_view(causes: Iterable[Cause], view: View) -> list[Cause]:
    return [cause.model_copy(update={"view": view}) for cause in causes]


def _of_attacks(leak: Leakage, limit: float) -> list[Cause]:
    causes = of_attack(leak.attack, limit) or list(_doubts(leak, limit))
    if leak.as_copies:
        as_copies = _in_view(of_attack(leak.as_copies, limit), "copies")
        if ORDER.index(worst(as_copies)) > ORDER.index(worst(causes)):
            causes += as_copies
    if known := leak.known:
        doubts = _with_more_rows(known.attack, known.projection, known.allowance, limit)
        causes += _in_view(of_attack(known.attack, limit) or doubts, "known")
    return causes


def of_leakage(leak: Leakage, limit: float) -> list[Cause]:
    """With stand-ins, a proven bound grants the PASS, and an attack on the file that leaves it open does not count.

    That bound is on the AUC, so it answers no doubt about exposure.
    """
    causes = _of_attacks(leak, limit)
    if leak.bounds:
        causes = [cause for cause in causes if cause.verdict == "FAIL" or cause.reason == "exposure"]
        causes += [Cause(reason="bound", view=bound.view) for bound in leak.bounds if bound.auc > limit]
    shuffled = leak.controls.get(SHUFFLED)
    if shuffled and shuffled.interval[0] > SHUFFLED_MOST:
        causes.append(Cause(reason="shuffled labels"))
    return causes


def _upper_bound(attack: Attack, limit: float, projection: Projection | None = None, allowance: float = 0) -> float:
    if not any(group.measured for group in attack.groups):
        return 1.0
    projected = projection.upper if projection else 0.5
    return min(max(attack.interval[1] + allowance, projected, *_failing_groups(attack, limit)), 1.0)


def upper_bounds(leak: Leakage, limit: float) -> dict[Literal["release", "known"], float]:
    """The worst upper bound that the audit has on the release's AUC and, with known columns, on what it adds to them.

    Both are within the limit exactly when nothing but exposure or a control stands in the way of a PASS. A single group
    and the validation rows are tested as floors, so they count only where they fail, and then with their estimate.
    """
    candidates = [_upper_bound(leak.attack, limit, leak.projection, leak.allowance)]
    if leak.as_copies:
        candidates.append(_upper_bound(leak.as_copies, limit))
    if validation := leak.on_validation:
        candidates += _failing_groups(validation, limit)
        if validation.interval[0] > limit:
            candidates.append(validation.auc)
    bounds: dict[Literal["release", "known"], float] = {"release": max(candidates)}
    if known := leak.known:
        bounds["known"] = _upper_bound(known.attack, limit, known.projection, known.allowance)
    return bounds


def exposures(leak: Leakage) -> dict[View, Exposure]:
    """By view, each exposure that stands in the way of a PASS."""
    attacks: dict[View, Attack | None] = {
        "release": leak.attack,
        "validation": leak.on_validation,
        "copies": leak.as_copies,
        "known": leak.known.attack if leak.known else None,
    }
    standing = {}
    for view, attack in attacks.items():
        tolerated = ("PASS", "INCONCLUSIVE") if view == "validation" else ("PASS",)
        if attack and attack.exposure and of_exposure(attack.exposure) not in tolerated:
            standing[view] = attack.exposure
    return standing


def useless_targets(audit: Audit) -> list[str]:
    useless = []
    for name, utility in audit.utility.items():
        continuous = utility.metric == "R²"
        gain, raw_gain = (gain_of(score or 0, continuous=continuous) for score in (utility.score, utility.raw_score))
        if not is_useful(gain, raw_gain):
            useless.append(name)
    return useless


def _is_useless(audit: Audit) -> bool:
    """Stand-ins change cells and keep findings, so a release that has them is judged by its findings alone."""
    if audit.stand_ins:
        return False
    if audit.utility:
        return len(useless_targets(audit)) == len(audit.utility)
    if audit.retention:
        return audit.retention.variance < LEAST_VARIANCE
    return audit.fidelity is not None and not is_useful(audit.fidelity.agreement, 1)


def _of_use(audit: Audit) -> Iterator[Cause]:
    """A release that hides the attribute by saying nothing, or by saying what is untrue, is no success."""
    if _is_useless(audit):
        yield Cause(reason="useless")
    elif audit.fidelity and audit.fidelity.analyses and audit.fidelity.analyses.are_mostly_wrong:
        yield Cause(reason="findings")


def _of_giveaways(audit: Audit, sensitive: str) -> Iterator[Cause]:
    if audit.is_fitted:  # `apply` does not write such ids or such an order as they are
        return
    for giveaway in audit.giveaways:
        if giveaway.sensitive == sensitive and giveaway.interval[0] > audit.max_attack_auc:
            yield Cause(reason="id" if giveaway.column else "order", verdict="FAIL")


def decide(audit: Audit) -> Audit:
    """The same record with its verdicts, and with their causes, the gravest first."""
    decided = audit.model_copy(deep=True)
    causes = list(_of_use(audit)) if audit.is_fitted else []
    for name, leak in decided.sensitive.items():
        of_column = [*of_leakage(leak, audit.max_attack_auc), *_of_giveaways(audit, name)]
        if audit.on_fitted_rows and not of_column:
            of_column.append(Cause(reason="fitted rows"))
        leak.verdict = worst(of_column)
        if leak.known:
            leak.known.verdict = worst(cause for cause in of_column if cause.view == "known")
        causes += [cause.model_copy(update={"sensitive": name}) for cause in of_column]
    if audit.encoded:
        causes.append(Cause(reason="encoded text"))
    decided.verdict = worst(causes)
    decided.causes = sorted(causes, key=lambda cause: -ORDER.index(cause.verdict))
    return decided


def needs_renewal(audit: Audit) -> bool:
    """Whether a stored PASS may rest on something that its rules missed and today's would find.

    Rules 1 and 2 missed too much for any PASS to stand. Each line below is one gap of rules 3.
    """
    if audit.rules != 3:
        return audit.rules < RULES
    leaks = audit.sensitive.values()
    has_repeated_people = "group" in audit.roles or audit.has_linked_rows
    is_coarse = all(leak.certificate and leak.certificate.distinct_rows <= COARSE for leak in leaks)
    attacks = [attack for leak in leaks for attack in (leak.attack, leak.as_copies) if attack]
    return (
        (has_repeated_people and not is_coarse)  # evidence was counted in rows
        or any(attack.exposure and attack.exposure.ratio > CLEARLY_EXPOSED for attack in attacks)  # tested as a floor
        or len(leaks) > 1  # the columns were not attacked crossed
        or "known" in audit.roles  # only the plain attackers read those columns
        or "quasi" in audit.roles  # they did not count as known
        or not audit.is_fitted  # a renewal could be retried, and another tool's file may have held a target or bits
    )
