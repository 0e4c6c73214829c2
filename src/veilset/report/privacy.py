"""What a release leaks, who is exposed and who can be recognised, in plain words."""

from collections.abc import Iterator
from statistics import fmean

from veilset.audit.record import RAW
from veilset.report.names import Record, joined

AUC = (
    "AUC says how well something can be guessed. Shown one person from a group and one from outside it, it is how "
    "often a guesser tells which is which: 0.5 is a coin toss, and 1 is certainty."
)


def has_bounds(audit: Record) -> bool:
    """Whether stand-ins are the ground of the verdict, so that the attacks are only a control."""
    return any(leak["bounds"] for leak in audit["sensitive"].values())


def _bound(name: str, bound: Record, leak: Record) -> str:
    source = "from the unaltered table" if bound["is_of_raw_table"] else "without stand-ins"
    before, after = bound["without_stand_ins"], bound["auc"]
    if bound["view"] == "known":
        columns = joined(leak["known"]["columns"]) if leak["known"] else "the known columns"
        return (
            f"For a recipient who knows {columns}, what the release adds on {name} is worth an AUC of at most "
            f"{after:.3f} ({before:.3f} {source})."
        )
    return (
        f"The audit estimates that {name} could be guessed at up to AUC {before:.3f} {source}. "
        f"If that holds, the stand-ins bring it down to {after:.3f}."
    )


def _beside_known(known: Record) -> str:
    adds_nothing = known["verdict"] == "PASS" and known["added"]["interval"][0] <= 0.5
    figures = f"AUC {known['alone']['auc']:.3f} without it, {known['together']['auc']:.3f} with it"
    added = "nothing measurable" if adds_nothing else f"as much as AUC {known['added']['auc']:.3f}"
    return f"The release adds {added} to what the recipient learns from {joined(known['columns'])} ({figures})."


def _beside_one_cell(name: str, single: Record, audit: Record) -> Iterator[str]:
    """It is measured before any stand-ins, so with them it only says how much it could be."""
    alone, together, added = (single[key]["auc"] for key in ("alone", "together", "added"))
    if audit["stand_ins"]:
        remark = ". That is before the stand-ins, which lower it"
    else:
        remark = ", which is over your limit" if added > audit["max_attack_auc"] else ""
    yield (
        f"Someone who already knows a person's true {single['column']} guesses {name} at AUC {alone:.3f} without the "
        f"release, and at {together:.3f} with it. By itself, that gain is worth an AUC of {added:.3f}{remark}."
    )
    yield "The verdict does not cover known cells. If a recipient could look a column up, name it with --quasi."


def accuracy_gap(audit: Record) -> str | None:
    """The image paper's figures: the mean accuracy on the targets, and the best attack's accuracy."""
    accuracies = [utility["accuracy"] for utility in audit["utility"].values()]
    if not audit["reconstruction"] or not accuracies or None in accuracies:
        return None
    utility, attack = fmean(accuracies), max(leak["accuracy"] for leak in audit["sensitive"].values())
    return f"As accuracies: utility {utility:.1%}, attack {attack:.1%}, a gap of {100 * (utility - attack):.1f} points."


def leakage(audit: Record) -> Iterator[str]:
    for name, leak in audit["sensitive"].items():
        yield from (_bound(name, bound, leak) for bound in leak["bounds"])
        comparisons = []
        if raw := leak["controls"].get(RAW):
            comparisons.append(f"{raw['auc']:.3f} from the raw data")
        if at_fit := audit["earlier"] and audit["earlier"]["sensitive"].get(name):
            comparisons.append(f"{at_fit['attack_auc']:.3f} when the run was fitted")
        against = f", against {joined(comparisons)}" if comparisons else ""
        attack = "As a control, a quick attack on the final file" if leak["bounds"] else "The best attack"
        yield f"{attack} guessed {name} at AUC {leak['attack_auc']:.3f}{against}."
        is_settled = leak["verdict"] == "PASS" and any(bound["view"] == "known" for bound in leak["bounds"])
        if leak["known"] and not is_settled:
            yield _beside_known(leak["known"])
        if leak["single_known"]:
            yield from _beside_one_cell(name, leak["single_known"], audit)
        if leak["verdict"] == "PASS" and (certified := leak["certified_balanced_accuracy"]):
            yield (
                f"From one row, no attacker can guess right more than {certified:.1%} of the time, with all groups "
                f"counted alike (guessing blindly gets {leak['certificate']['chance']:.1%}; with 95% confidence)."
            )
    if gap := accuracy_gap(audit):
        psnr = audit["reconstruction"]["metrics"]["PSNR"]
        yield gap
        yield (
            f"An attacker rebuilds the images at a PSNR of {psnr['attack']:.2f} dB, where higher is closer. "
            f"The average image, which needs no release, has {psnr['mean_image']:.2f}."
        )


def worst_exposure(leak: Record) -> Record | None:
    """From the release alone, whether equal rows are different people or copies."""
    exposures = [attack["exposure"] for attack in (leak, leak["as_copies"]) if attack and attack["exposure"]]
    return max(exposures, key=lambda exposure: exposure["ratio"], default=None)


def _exposed(name: str, exposure: Record, recipient: str = "") -> Iterator[str]:
    ratio, limit, estimate = exposure["ratio"], exposure["limit"], exposure["estimate"]
    if ratio <= 1:
        yield f"No small group of people was found whose {name} is much easier to guess{recipient}."
        return
    likely = f", and likely {estimate:.1f} times" if estimate and estimate > limit >= ratio else ""
    yield (
        f"For the people whose {name} is easiest to guess{recipient}, an attacker's odds improve at least "
        f"{ratio:.1f} times{likely}. The limit is {limit:g} times."
    )
    if ratio > limit or likely:
        through = f", and stand out through {joined(exposure['columns'])}" if exposure["columns"] else ""
        yield f"They are {exposure['share']:.1%} of the group '{exposure['group']}'{through}."


def _single_groups(name: str, leak: Record, limit: float) -> Iterator[str]:
    """Of two groups, each has the mean's own figure."""
    if len(leak["groups"]) <= 2:
        return
    groups = {group["name"]: group for group in leak["groups"] if group["interval"]}

    def listed(names: list[str]) -> str:
        return joined(f"'{name}' (AUC {groups[name]['auc']:.3f})" if name in groups else f"'{name}'" for name in names)

    if over := [name for name, group in groups.items() if group["interval"][0] > limit]:
        yield f"Groups of {name} that are over the limit: {listed(over)}."
    if unsure := [group for group in leak["unconfirmed"] if group not in over]:
        yield (
            f"The limit applies to the mean over the groups of {name}. Taken singly, these could be over it, as their "
            f"rows are too few to tell: {listed(unsure)}."
        )


def exposure(audit: Record) -> Iterator[str]:
    for name, leak in audit["sensitive"].items():
        if worst := worst_exposure(leak):
            yield from _exposed(name, worst)
        else:
            yield f"The earlier audit did not measure whether single people's {name} is given away."
        if (known := leak["known"]) and known["exposure"]["ratio"] > 1:
            yield from _exposed(name, known["exposure"], f" for a recipient who knows {joined(known['columns'])}")
        yield from _single_groups(name, leak, audit["max_attack_auc"])


def identity(audit: Record) -> Iterator[str]:
    if not (matches := audit["reidentification"]):
        yield "Identity was not tested. To test it, name the columns that a recipient could look up with --quasi."
        return
    if not matches["unique"]:
        yield f"None of the {matches['people']:,} people is unique on {joined(matches['columns'])}."
        return
    yield f"{matches['unique']:,} of {matches['people']:,} people are unique on {joined(matches['columns'])}."
    if not (released := matches["released"]):
        yield "None of these columns is released, so nobody can be matched on them."
    else:
        columns = "these columns" if released == matches["columns"] else f"the released {joined(released)}"
        yield f"A match on {columns} would link {matches['linked']:,} of them to their own row and to no other."
        if not audit["release"]:
            yield "The released cells were taken as true."
    yield "These counts are no part of the verdict."
