"""What a release costs and what researchers get from it, in plain words. The report and the codebook share these."""

from collections.abc import Iterator
from statistics import fmean, median

from veilset.audit.fidelity import SECOND_SAMPLE_OVERLAP
from veilset.report.names import Record, joined
from veilset.report.numbers import factor, share

NO_WIDENING = 1.005  # a factor under this is not worth a researcher's while
MANY = 0.05  # of the clear findings. Where later rows would lose more, the owner is told
SMALL_STEPS = 0.02  # of the cells. Where more than these moved only a little, a sentence says so
SHRUNK = 0.9  # a design-based standard error under this share of the true one is named


def stand_ins(audit: Record) -> Iterator[str]:
    if audit["stand_ins"]:
        kept = audit["roles"].get("keep", []) + audit["roles"].get("id", [])
        real = f" It shares only {joined(kept)} with the real one." if kept else ""
        yield (
            f"{share(audit['stand_ins'])} of the people have a stand-in: a made-up row in place of their own.{real} "
            "Stand-ins are not marked."
        )


def alterations(fidelity: Record, *, with_stand_ins: bool = False) -> str:
    columns = fidelity["columns"]
    answers = [column["altered_filled"] for column in columns.values() if column["altered_filled"] is not None]
    if not answers:  # format 2 did not count blanks apart
        return f"{fidelity['altered']:.1%} of the cells, blank ones included, were altered."
    counted = ", with the stand-ins counted" if with_stand_ins else ""
    sentences = [f"In an average column, {fmean(answers):.1%} of the values differ from the real ones{counted}."]
    if fidelity["altered"] - fidelity["altered_far"] > SMALL_STEPS:
        sentences.append(
            f"Some numbers moved only a little, so {1 - fidelity['altered_far']:.0%} of all cells are true or near."
        )
    if filled := [name for name, column in columns.items() if column["blanks_filled"]]:
        sentences.append(f"Some blanks were filled, in {joined(filled, 3)}.")
    return " ".join(sentences)


def predictions(audit: Record) -> Iterator[str]:
    for name, utility in audit["utility"].items():
        before = "" if utility["raw_score"] is None else f", against {utility['raw_score']:.3f} from the raw data"
        scale = "1 is perfect" if utility["metric"] == "AUC" else "0 is no better than its mean, and 1 is perfect"
        yield f"{name} can be predicted at {utility['metric']} {utility['score']:.3f}{before} ({scale})."


def cost(audit: Record) -> Iterator[str]:
    yield from predictions(audit)
    if audit["fidelity"]:
        yield alterations(audit["fidelity"], with_stand_ins=bool(audit["stand_ins"]))
    if kept := audit["retention"]:
        yield (
            f"{kept['variance']:.0%} of the vectors' variance can be rebuilt, and {kept['neighbours']:.1f} of a row's "
            f"{kept['neighbours_of']} nearest neighbours survive."
        )


def findings(measured: Record) -> Iterator[str]:
    """Of the random regressions."""
    if measured["overlap"] is None:
        yield "The table has too few rows or columns to try regressions on it."
        return
    outcomes = []
    if measured["lost"] is not None:
        outcomes.append(f"{_some(measured['lost'])} of the clear effects were reversed or halved")
    if measured["invented"]:
        outcomes.append(f"{share(measured['invented'])} of the effects that are not there appeared")
    elif measured["invented"] is not None:
        outcomes.append("no effect appeared that is not there")
    tried = f"The same {measured['regressions']:,} random regressions were run on the real and the released rows"
    yield f"{tried}: {', and '.join(outcomes)}." if outcomes else f"{tried}."
    yield (
        f"Their confidence intervals overlap by {measured['overlap']:.0%}. "
        f"A second sample of the same population would reach {SECOND_SAMPLE_OVERLAP:.0%}."
    )


def _some(value: float) -> str:
    return share(value) if value else "none"


def widening(analyses: Record) -> Iterator[str]:
    """For the owner. The codebook says it at more length."""
    if (fitted := analyses.get("widening")) is None:
        return
    if fitted < NO_WIDENING:
        advice = "Researchers can use their usual standard errors"
    else:
        advice = f"Researchers should multiply their standard errors by {factor(fitted)}"
    yield f"{advice}."
    later = analyses.get("later") or {}
    if later.get("widening") and factor(later["widening"]) != factor(fitted):
        lost = f", and {share(later['lost'])} of the clear effects to be lost" if (later["lost"] or 0) > MANY else ""
        yield (
            f"For rows that come later, expect a factor of about {later['widening']:.1f}{lost}. "
            "Each file's codebook gives its own figures."
        )


def realism(analyses: Record) -> Iterator[str]:
    if (auc := analyses["tell_apart"]) is not None:
        ability = "could not" if auc < 0.55 else "could sometimes" if auc < 0.75 else "could mostly"
        yield f"A model {ability} tell released rows from real ones (AUC {auc:.2f})."


def joined_sizes(fidelity: Record) -> str:
    """What is left of findings whose outcome comes from another file."""
    analyses = fidelity["analyses"] or {}
    if analyses.get("joined") is None:
        return "Findings about a column that is joined from another file will be weaker than they really are."
    return (
        f"Findings about a column that is joined from another file keep about {analyses['joined']:.0%} of their size, "
        f"and {_some(analyses['joined_lost'])} of them lose over half."
    )


def joins(fidelity: Record) -> Iterator[str]:
    yield joined_sizes(fidelity)
    sizes = {name: column["joined"] for name, column in fidelity["columns"].items() if column.get("joined") is not None}
    if weakest := [name for name in sorted(sizes, key=sizes.__getitem__)[:3] if sizes[name] < 0.95]:
        yield f"Least is left of the effects of {joined(f'{name} ({max(sizes[name], 0):.0%})' for name in weakest)}."
    yield "To keep such findings, put that column into the table and fit again, before you send anything."


def design_ratios(design: Record) -> dict[str, float]:
    """Each column's design-based standard error in the release, as a multiple of that in the real table."""
    return {name: error["after"] / error["before"] for name, error in design["columns"].items()}


def design_errors(design: Record) -> Iterator[str]:
    if not (ratios := design_ratios(design)):
        return
    roles = {"strata": design["stratum"], "clusters": design["cluster"]}
    named = joined(f"{design[part]:,} {part} of {name}" for part, name in roles.items() if name)
    yield (
        f"With the {named}, the standard errors of the columns' means are {min(ratios.values()):.2f} to "
        f"{max(ratios.values()):.2f} times the real table's, and typically {median(ratios.values()):.2f} times."
    )
    if shrunk := [name for name in sorted(ratios, key=ratios.__getitem__) if ratios[name] < SHRUNK]:
        yield f"They are over a tenth too small for {joined(shrunk, 4)}."
