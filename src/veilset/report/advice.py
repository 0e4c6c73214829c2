"""What to do about a verdict that is no PASS. Each step is something that the user can do."""

import math

from veilset import limits
from veilset.audit.record import Attack, Audit, Cause, Leakage, Projection
from veilset.audit.statistics.power import rounded
from veilset.data.names import listed

LOOSEST_OFFERED = 0.8  # a higher limit would say next to nothing
MOST_NAMED = 4  # columns in one step
FOR_WANT_OF_ROWS = ("interval", "small groups", "few rows")


def attack_of(cause: Cause, leak: Leakage) -> Attack:
    known = leak.known.attack if leak.known else None
    return {"copies": leak.as_copies, "validation": leak.on_validation, "known": known}.get(cause.view) or leak.attack


def projection_of(cause: Cause, leak: Leakage) -> Projection | None:
    return leak.known.projection if leak.known and cause.view == "known" else leak.projection


def with_allowance(cause: Cause, leak: Leakage) -> float:
    """What the attackers could reach with more rows to learn from."""
    allowance = leak.known.allowance if leak.known and cause.view == "known" else leak.allowance
    return attack_of(cause, leak).interval[1] + allowance


def _is_columns_fit(audit: Audit) -> bool:
    """It pays for few rows with stand-ins, so more rows are never what it lacks for a PASS."""
    return audit.is_fitted and audit.fidelity is not None


def _more_rows(audit: Audit) -> list[str]:
    """One number for all causes, the highest that any asks for. None where no audit would read that many rows."""
    if _is_columns_fit(audit):
        return []
    wanted = []
    for cause in audit.causes:
        if leak := audit.sensitive.get(cause.sensitive or ""):
            projection = projection_of(cause, leak)
            if cause.reason == "projection" and projection and projection.growth:
                wanted.append(rounded(projection.growth * sum(audit.rows.values())))
            elif cause.reason in FOR_WANT_OF_ROWS and leak.table_rows_to_settle:
                wanted.append(leak.table_rows_to_settle)
    if max(wanted, default=sum(audit.rows.values())) >= limits.SAMPLE_ROWS:
        return []
    return [f"bring a table of about {max(wanted):,} rows" if wanted else "bring more rows"]


def _looser(auc: float) -> list[str]:
    offer = f"accept more leakage with --max-attack-auc {math.ceil(100 * auc) / 100:g}"
    return [offer] if auc < LOOSEST_OFFERED else []


def _leak_less(cause: Cause, leak: Leakage, audit: Audit) -> list[str]:
    """After a fit, the proxies are the inputs' and not the release's."""
    columns = [name for name, auc in leak.proxies.items() if auc > audit.max_attack_auc]
    exposure = attack_of(cause, leak).exposure
    is_exposed = exposure and (cause.reason == "exposure" or exposure.ratio > exposure.limit)
    if exposure and is_exposed and (not audit.is_fitted or set(exposure.columns) <= set(leak.proxies)):
        columns = exposure.columns or columns
    columns = columns[:MOST_NAMED]
    if not audit.is_fitted:
        steps = [f"drop or coarsen {listed(columns)} and audit again"] if columns else []
        return [*steps, "make a release that hides it with `veilset fit`"]
    unaltered = [name for role in ("keep", "weight") for name in audit.roles.get(role, ())]
    if kept := [name for name in unaltered if name in columns] or audit.roles.get("keep"):
        return [f"fit again without --keep for {listed(kept)}", "leave such a column out with --ignore"]
    if audit.settings.get("method") == "paper":
        return ["fit again without --method paper, which takes no limit into account"]
    without = [f"leave {listed(columns)} out with --ignore and fit again"] if columns else []
    return [*without, "see with `veilset compare` which limit this data can keep"]


def _for_bound(cause: Cause, leak: Leakage, audit: Audit) -> list[str]:
    """Stand-ins hide everything but what they share with their person."""
    steps = []
    if kept := audit.roles.get("keep"):
        steps.append(f"fit again without --keep for {listed(kept)}")
    if audit.has_linked_rows:
        steps.append("give everybody the same number of rows")
    bound = next(bound for bound in leak.bounds if bound.view == cause.view)
    return [*steps, *_looser(bound.auc)] or _leak_less(cause, leak, audit)


def _for_projection(cause: Cause, leak: Leakage, audit: Audit) -> list[str]:
    projection = projection_of(cause, leak)
    assert projection
    if not audit.is_fitted:
        are_categories = projection.kind in ("cells", "pairs of categories")
        steps = ["release fewer columns", "merge small categories" if are_categories else "add noise"]
    elif _is_columns_fit(audit):
        steps = ["leave columns that the recipient does not need out with --ignore"]
    else:
        steps = ["fit again with a wider --margin"]
    return [*(_more_rows(audit) if projection.growth else []), *steps, *_looser(projection.upper)]


def _alternatives(cause: Cause, audit: Audit) -> list[str]:
    match cause.reason:
        case "useless" | "findings":
            return ["raise --max-attack-auc (`veilset compare` shows what each limit keeps)", *_more_rows(audit)]
        case "fitted rows":
            return ["audit rows of people that the run was not fitted on"]
        case "encoded text":
            return [f"decode {listed(audit.encoded)}", "leave such columns out"]
        case "order":
            return ["shuffle the rows, and audit the shuffled file (in `fit`, --shuffle does it)"]
        case "id":
            return [
                "replace the ids with random ones that stay the same in every send (in `fit`, --pseudonyms does it)"
            ]
        case "shuffled labels":
            return ["name each row's person with --group if people have several rows", "try another --seed"]
    leak = audit.sensitive[cause.sensitive or ""]
    if cause.view == "copies":
        return ["name each row's person with --group", "remove the copies"]
    if cause.reason == "bound":
        return _for_bound(cause, leak, audit)
    if cause.reason == "projection":
        return _for_projection(cause, leak, audit)
    if cause.reason in FOR_WANT_OF_ROWS:
        others = ["merge small groups"] if cause.reason == "small groups" else _looser(with_allowance(cause, leak))
        return [*_more_rows(audit), *others] or _leak_less(cause, leak, audit)
    return _leak_less(cause, leak, audit)


def next_steps(audit: Audit) -> list[str]:
    """A sentence for each of the gravest causes. Within one, each step is an alternative to the others."""
    gravest = [cause for cause in audit.causes if cause.verdict == audit.verdict]
    if not gravest:
        return []
    steps = dict.fromkeys(", or ".join(_alternatives(cause, audit)) for cause in gravest)
    return ["Hold the file back.", *(f"{step[0].upper()}{step[1:]}." for step in steps)]
