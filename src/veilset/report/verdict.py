"""A verdict in words: its causes, the gravest first, or the ground of its PASS."""

from collections.abc import Iterator, Mapping

from veilset.audit.features.views import MOST_CHARACTERS
from veilset.audit.record import RAW, TARGET_ALONE, WITH_TARGET, Audit, Bound, Cause, Estimate, Exposure, Leakage
from veilset.audit.verdict import of_attack, useless_targets, worst
from veilset.data.names import listed
from veilset.progress import Progress
from veilset.report.advice import attack_of, next_steps, projection_of, with_allowance
from veilset.report.numbers import share

NOT_COVERED = [
    "Attributes that were not named as sensitive.",
    "Side information: whatever the recipient knows about a person that was not named with --known or --quasi.",
    "Other releases about the same people, and rows of one person that are linked by anything but a released id.",
    "A population that differs from the audited one.",
    "Attackers stronger than those listed, except where a certificate bounds them.",
]
THROUGH = {
    "cells": "the small categories of",
    "directions": "a weighted sum of",
    "bits": "the bits of the whole numbers in",
    "second moments": "the spreads and correlations of",
    "pairs of categories": "pairs of values in",
}


def _figure(estimate: Estimate) -> str:
    return f"AUC {estimate.auc:.3f} (95% interval {estimate.interval[0]:.3f} to {estimate.interval[1]:.3f})"


def _recovered(name: str, leak: Leakage) -> str:
    return f"attackers recover {name} at {_figure(leak.attack)}"


def _beside_known(name: str, leak: Leakage) -> str:
    known = leak.known
    assert known is not None
    return (
        f"beside {listed(known.columns)}, which alone give {name} away at AUC {known.alone.auc:.3f}, attackers reach "
        f"{known.together.auc:.3f}, so the release adds as much as {_figure(known.added)}"
    )


def _exposed(exposure: Exposure, name: str) -> str:
    through = f" through {listed(exposure.columns)}" if exposure.columns else ""
    if exposure.ratio > exposure.limit:
        factor = f"at least {exposure.ratio:.1f} times"
    else:
        factor = f"at least {exposure.ratio:.1f} times, and probably about {exposure.estimate:.0f} times"
    return (
        f"{exposure.share:.1%} of the group '{exposure.group}' of {name} stand out{through}: for them, an attacker's "
        f"odds improve {factor} (limit {exposure.limit:g})"
    )


def _of_attack(cause: Cause, name: str, leak: Leakage, limit: float) -> str:
    attack = attack_of(cause, leak)
    figure = f"AUC {attack.auc:.3f}" if cause.view == "validation" else _figure(attack)
    mean = _beside_known(name, leak) if cause.view == "known" else f"attackers recover {name} at {figure}"
    where = {"copies": "if equal rows are copies, ", "validation": "on the validation rows, "}.get(cause.view, "")
    if cause.reason == "group":
        group = max(attack.groups, key=lambda group: group.interval[0] if group.interval else 0)
        return (
            f"{where}the group '{group.name}' of {name} is recovered at AUC {group.auc:.3f}, above the limit of "
            f"{limit:g}; over all groups, {mean}"
        )
    if cause.reason == "exposure" and attack.exposure:
        return where + _exposed(attack.exposure, name)
    if cause.reason == "few rows":
        upper = with_allowance(cause, leak)
        return f"{mean}, and with more rows to learn from that could reach {upper:.3f}, over the limit of {limit:g}"
    endings = {
        "attack": f"above the limit of {limit:g}",
        "interval": f"which leaves the limit of {limit:g} open",
        "small groups": "but its groups are too small to measure",
    }
    return f"{where}{mean}, {endings[cause.reason]}"


def _of_projection(cause: Cause, name: str, leak: Leakage, limit: float) -> str:
    projection = projection_of(cause, leak)
    assert projection
    figure = f"up to AUC {projection.upper:.3f} (best estimate {projection.auc:.3f}), over the limit of {limit:g}"
    source = f"{THROUGH[projection.kind]} {listed(projection.columns, 4)}"
    if leak.known and cause.view == "known":
        return (
            f"for an attacker with more labelled rows, the release could add {figure}, to what "
            f"{listed(leak.known.columns)} tell about {name}, from {source}"
        )
    return f"an attacker with more labelled rows could recover {name} at {figure}, from {source}"


def _bounded(bound: Bound, name: str, leak: Leakage) -> str:
    """What a bound is on."""
    if bound.view == "known" and leak.known:
        return f"what the file adds to {listed(leak.known.columns)} about {name}"
    return f"any attack on {name}"


def _of_bound(cause: Cause, name: str, leak: Leakage, audit: Audit) -> str:
    bound, limit = next(bound for bound in leak.bounds if bound.view == cause.view), audit.max_attack_auc
    text = (
        f"with made-up rows for {share(audit.stand_ins)} of the people, the bound on {_bounded(bound, name, leak)} is "
        f"still AUC {bound.auc:.3f}, over the limit of {limit:g}"
    )
    if bound.shared <= limit:
        return text
    kept = [f"the kept {listed(audit.roles['keep'])}"] if audit.roles.get("keep") else []
    rows = ["the number of a person's rows"] if audit.has_linked_rows else []
    shared = " and ".join([*kept, *rows]) or "what they share with the real ones"
    return f"{text}, since made-up rows cannot hide {shared} (up to AUC {bound.shared:.3f})"


def _proven(leaks: Mapping[str, Leakage], audit: Audit) -> str:
    """The ground of a PASS with stand-ins: what holds, why, and what the control found."""
    names = [name for name, leak in leaks.items() if not leak.crossed] or list(leaks)
    subject = " or ".join(names) + (", alone or combined," if len(names) < len(leaks) else "")
    highest = max(bound.auc for leak in leaks.values() for bound in leak.bounds)
    sentences = [
        f"{subject} can be guessed at AUC {highest:.3f} at most, within the limit of {audit.max_attack_auc:g}",
        f"That is proven from the audit, as {share(audit.stand_ins)} of the people have made-up rows",
    ]
    if known := next((leak.known for leak in leaks.values() if leak.known), None):
        sentences.append(f"What the file adds to {listed(known.columns)} is within the limit too")
    sentences.append(f"A control attack on the file reached {max(leak.attack_auc for leak in leaks.values()):.3f}")
    return ". ".join(sentences)


def _predicted(audit: Audit) -> str:
    useless = ((name, audit.utility[name]) for name in useless_targets(audit))
    return " and ".join(f"{name} at {utility.metric} {utility.score:.3f}" for name, utility in useless)


def _of_use(cause: Cause, audit: Audit) -> str:
    if cause.reason == "findings" and audit.fidelity and (analyses := audit.fidelity.analyses):
        return (
            f"the findings on the release are mostly wrong: {analyses.lost or 0:.0%} of the clear ones are lost, and "
            f"{analyses.invented or 0:.0%} of the null ones become clear"
        )
    if audit.utility:
        kept = f"the release predicts {_predicted(audit)}"
    elif audit.retention:
        kept = f"the release keeps {audit.retention.variance:.1%} of the vectors' variance"
    else:
        assert audit.fidelity
        kept = f"{audit.fidelity.altered_far:.0%} of the cells changed category or moved far"
    return f"nothing useful fits the limit: {kept}"


def _of_giveaway(cause: Cause, audit: Audit) -> str:
    giveaway = next(
        giveaway
        for giveaway in audit.giveaways
        if giveaway.sensitive == cause.sensitive
        and giveaway.interval[0] > audit.max_attack_auc
        and (giveaway.column is None) == (cause.reason == "order")
    )
    subject = f"the id '{giveaway.column}'" if giveaway.column else "the order of the rows"
    return f"{subject} gives {cause.sensitive} away at {_figure(giveaway)}, above the limit of {audit.max_attack_auc:g}"


def _because(cause: Cause, audit: Audit) -> str:
    if cause.reason == "encoded text":
        return f"no attacker could read the encoded text in {listed(audit.encoded)}"
    if cause.sensitive is None:
        return _of_use(cause, audit)
    name, leak = cause.sensitive, audit.sensitive[cause.sensitive]
    match cause.reason:
        case "order" | "id":
            return _of_giveaway(cause, audit)
        case "projection":
            return _of_projection(cause, name, leak, audit.max_attack_auc)
        case "bound":
            return _of_bound(cause, name, leak, audit)
        case "shuffled labels":
            auc = leak.controls[cause.reason].auc
            return f"shuffled labels were recovered at AUC {auc:.3f}, so the attack is unsound"
        case "fitted rows":
            return "the run was fitted on these rows, so they can show a leak and cannot confirm that there is none"
    return _of_attack(cause, name, leak, audit.max_attack_auc)


def _reason(name: str, leak: Leakage, audit: Audit) -> str:
    causes = [cause for cause in audit.causes if cause.sensitive == name]
    if leak.bounds and not causes:
        return _proven({name: leak}, audit)
    parts = list(dict.fromkeys(_because(cause, audit) for cause in causes))
    if not causes:
        parts = [f"{_recovered(name, leak)}, within the limit of {audit.max_attack_auc:g}"]
        if leak.unconfirmed and not leak.crossed:
            parts[0] += f", though not confirmed for {listed(leak.unconfirmed, len(leak.unconfirmed))} taken singly"
    elif not any(_recovered(name, leak) in part for part in parts):
        parts.append(f"from the released columns and on average, {_recovered(name, leak)}")
    if leak.known and not causes:
        parts.append(f"the release also stays within it for a recipient who knows {listed(leak.known.columns)}")
    elif leak.known and not any(cause.view == "known" for cause in causes):
        parts.append(_beside_known(name, leak))
    return "; ".join(parts)


def _summary(audit: Audit) -> str:
    """It names the columns that decide the verdict or, where none does, all of them."""
    deciding = {name: leak for name, leak in audit.sensitive.items() if leak.verdict == audit.verdict}
    named = deciding or audit.sensitive
    proven = {name: leak for name, leak in named.items() if leak.bounds and leak.verdict == "PASS"}
    parts = [_because(cause, audit) for cause in audit.causes if cause.sensitive is None and audit.verdict != "FAIL"]
    if proven:
        parts.append(_proven(proven, audit))
    parts += [leak.reason for name, leak in named.items() if name not in proven]
    return f"{audit.verdict}: {'; '.join(parts)}."


def _notices_of_column(name: str, leak: Leakage, limit: float) -> Iterator[str]:
    if leak.crossed:
        return
    if small := [group.name for group in leak.groups if not group.measured]:
        yield f"Groups of '{name}' too small to measure, and so not covered: {listed(small, 100)}."
    if (raw := leak.controls.get(RAW)) and raw.interval[0] <= 0.5:
        yield f"Even the raw data was not shown to give '{name}' away, so the attack proves little."
    if (joint := leak.controls.get(WITH_TARGET)) and joint.auc > limit and leak.verdict != "FAIL":
        yield (
            f"A recipient who also holds the target recovers '{name}' at AUC {joint.auc:.3f} (from the target "
            f"alone: {leak.controls[TARGET_ALONE].auc:.3f}). The verdict covers the release by itself."
        )


def _notices(audit: Audit) -> Iterator[str]:
    limit = audit.max_attack_auc
    if audit.has_linked_rows:
        yield "A released id repeats, so the attackers were given all of a person's rows together."
    for name, leak in audit.sensitive.items():
        yield from _notices_of_column(name, leak, limit)
    readings = [(leak.attack, leak.as_copies) for leak in audit.sensitive.values() if leak.as_copies]
    if any(worst(of_attack(people, limit)) != worst(of_attack(copies, limit)) for people, copies in readings):
        yield (
            f"{audit.equal_rows:,} rows equal others. They were attacked as different people and as copies, and the "
            "worse verdict stands. To settle it, name each row's person with --group, or remove the copies."
        )
    if audit.is_fitted and 0 < len(useless_targets(audit)) < len(audit.utility):
        yield f"The release is of no use for some targets: it predicts {_predicted(audit)}."


def worded(decided: Audit, progress: Progress) -> Audit:
    """The record with its sentences. `progress` is told what else a reader should know."""
    audit = decided.model_copy(deep=True)
    for name, leak in audit.sensitive.items():
        leak.reason = _reason(name, leak, audit)
        if leak.known:
            leak.known.reason = _beside_known(name, leak)
    audit.summary, audit.next_steps = _summary(audit), next_steps(audit)
    audit.not_covered, notices = list(NOT_COVERED), list(_notices(audit))
    if unread := audit.partly_read + audit.encoded:
        text = (
            f"The cells of {listed(unread)} were attacked only as exact values, numbers and short pieces of their "
            f"first {MOST_CHARACTERS} characters."
        )
        audit.not_covered.append(f"The meaning of text. {text}")
        notices.append(f"{text} A recipient who understands them may learn more.")
    for notice in notices:
        progress.notice(notice)
    return audit
