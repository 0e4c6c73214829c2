"""From measurements to PASS, FAIL or INCONCLUSIVE. Nothing else decides, and nothing here measures or words."""

from collections.abc import Iterable, Iterator
from typing import Literal

from veilset.audit.record import PLANTED, SHUFFLED, Attack, Audit, Cause, Leakage, Reason, Verdict
from veilset.trial import gain_of, is_useful

ORDER = ["PASS", "INCONCLUSIVE", "FAIL"]
SHUFFLED_MOST = 0.52  # for the lower end of that control's interval. At 0.5, chance would veto one audit in forty
LEAST_VARIANCE = 0.01  # that vectors without a target must keep; one number of a hundred alike keeps that


def worst(causes: Iterable[Cause]) -> Verdict:
    verdicts: list[Verdict] = ["PASS", *(cause.verdict for cause in causes)]
    return max(verdicts, key=ORDER.index)


def of_attack(attack: Attack, limit: float) -> list[Cause]:
    low, high = attack.interval
    failed: dict[Reason, bool] = {
        "attack": low > limit,
        "group": low <= limit and any(group.interval and group.interval[0] > limit for group in attack.groups),
        "exposure": attack.exposure is not None and attack.exposure.ratio > attack.exposure.limit,
    }
    if any(failed.values()):
        return [Cause(reason=reason, verdict="FAIL") for reason, holds in failed.items() if holds]
    if not any(group.measured for group in attack.groups):
        return [Cause(reason="small groups")]
    return [Cause(reason="interval")] if high > limit else []


def _doubts(leak: Leakage, limit: float) -> Iterator[Cause]:
    """What withholds a PASS that the attack on the audit rows would give."""
    shuffled, planted = leak.controls.get(SHUFFLED), leak.controls.get(PLANTED)
    doubts: dict[Reason, bool] = {
        "projection": leak.projection is not None and leak.projection.upper > limit,
        "few rows": leak.interval[1] + leak.allowance > limit,
        "shuffled labels": shuffled is not None and shuffled.interval[0] > SHUFFLED_MOST,
        "planted leak": planted is not None and planted.interval[1] <= limit < 1,
        "certificate": leak.certificate is not None and leak.certificate.is_contradicted,
    }
    yield from (Cause(reason=reason) for reason, holds in doubts.items() if holds)
    for cause in of_attack(leak.on_validation, limit) if leak.on_validation else ():
        if cause.verdict == "FAIL":
            yield Cause(reason=cause.reason, view="validation")


def of_leakage(leak: Leakage, limit: float) -> list[Cause]:
    """With stand-ins, a proven bound grants the PASS. Attacks on the file can then only withdraw it, by a FAIL."""
    causes = _of_attacks(leak, limit)
    if not leak.bounds:
        return causes
    unproven = [Cause(reason="bound", view=bound.view) for bound in leak.bounds if bound.auc > limit]
    return [cause for cause in causes if cause.verdict == "FAIL"] + unproven


def _of_attacks(leak: Leakage, limit: float) -> list[Cause]:
    causes = of_attack(leak.attack, limit) or list(_doubts(leak, limit))
    others: dict[Literal["copies", "known"], Attack | None] = {
        "copies": leak.as_copies,
        "known": leak.known.attack if leak.known else None,
    }
    for view, attack in others.items():
        found = [cause.model_copy(update={"view": view}) for cause in (of_attack(attack, limit) if attack else ())]
        if view == "known" or ORDER.index(worst(found)) > ORDER.index(worst(causes)):
            causes += found
    return causes


def useless_targets(audit: Audit) -> list[str]:
    return [
        name
        for name, one in audit.utility.items()
        if not is_useful(*(gain_of(score or 0, continuous=one.metric == "R²") for score in (one.score, one.raw_score)))
    ]


def _of_use(audit: Audit) -> Iterator[Cause]:
    """A release that hides the attribute by saying nothing, or by saying what is untrue, is no success."""
    if audit.utility:
        is_useless = len(useless_targets(audit)) == len(audit.utility)
    elif audit.retention:
        is_useless = audit.retention.variance < LEAST_VARIANCE
    else:
        is_useless = audit.fidelity is not None and not is_useful(audit.fidelity.agreement, 1)
    if is_useless:
        yield Cause(reason="useless")
    elif audit.fidelity and audit.fidelity.analyses and audit.fidelity.analyses.are_mostly_wrong:
        yield Cause(reason="findings")


def decide(audit: Audit) -> Audit:
    """The same record with its verdicts, and with their causes, the gravest first."""
    decided, limit = audit.model_copy(deep=True), audit.max_attack_auc
    causes = list(_of_use(audit)) if audit.is_fitted else []
    for name, leak in decided.sensitive.items():
        own = of_leakage(leak, limit)
        for one in () if audit.is_fitted else audit.giveaways:  # after a fit, `apply` does not write them as they are
            if one.sensitive == name and one.interval[0] > limit:
                own.append(Cause(reason="id" if one.column else "order", verdict="FAIL"))
        own += [Cause(reason="fitted rows")] * (audit.on_fitted_rows and not own)
        leak.verdict = worst(own)
        if leak.known:
            leak.known.verdict = worst(cause for cause in own if cause.view == "known")
        causes += [cause.model_copy(update={"sensitive": name}) for cause in own]
    causes += [Cause(reason="encoded text")] * bool(audit.encoded)
    decided.verdict, decided.causes = worst(causes), sorted(causes, key=lambda cause: -ORDER.index(cause.verdict))
    return decided
