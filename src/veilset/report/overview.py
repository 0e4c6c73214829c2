"""An audit in plain words: the first screen of its page, and what the terminal prints."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from veilset.audit.record import Audit
from veilset.audit.verdict import needs_renewal
from veilset.report import privacy, usefulness
from veilset.report.names import Record, joined

GENERATED = "This is a demo on generated data: no real person is behind it."
EARLIER = (
    "This verdict is from the earlier audit, which missed leaks that the present one finds. "
    "Renew it with `veilset audit DATA --run RUN` before you rely on it."
)
AT_FIT = "When the run was fitted (not measured on these rows):"


@dataclass(frozen=True)
class Answer:
    question: str  # its heading on the page
    word: str  # and in the terminal
    sentences: list[str]


def is_earlier(audit: Record) -> bool:
    """Whether the verdict is from rules that could have missed a leak in this release."""
    return needs_renewal(Audit.model_validate(audit))


def is_set(audit: Record, flag: str) -> bool:
    """Whether the release was fitted with a flag."""
    provenance = (audit["earlier"] or audit)["provenance"]
    return bool(provenance and provenance["settings"].get(flag))


def title(audit: Record) -> str:
    if not (provenance := audit["provenance"]):
        return "Audit of a data release"
    given = provenance["input"]
    data = given["name"] if given["of"] == "file" else f"{provenance['rows']:,} rows ({given['name']})"
    return f"Audit of the release of {data}" if audit["release"] else f"Audit of {data}"


def meaning(audit: Record) -> str:
    columns = [name for name, leak in audit["sensitive"].items() if not leak["crossed"]]
    deciding = [name for name, leak in audit["sensitive"].items() if leak["verdict"] == audit["verdict"]]
    names = joined([name for name in deciding if name in columns] or deciding or columns)
    if audit["verdict"] == "FAIL":
        return f"This release gives {names} away more than your limit allows."
    if audit["verdict"] == "INCONCLUSIVE":
        is_useless = any(cause["reason"] in ("findings", "useless") for cause in audit["causes"])
        if is_useless or "nothing useful" in audit["summary"]:  # records of format 1 name no causes
            return "This release is of too little use to be worth sending."
        return f"The audit could not confirm that this release keeps {names} within your limit."
    if privacy.has_bounds(audit):
        return f"With some rows replaced by made-up ones, the audit expects {names} to stay within your limit."
    return f"None of the attackers that were tried could tell {names} from this release better than your limit allows."


def _remedy(giveaway: Record) -> str:
    return "pseudonyms" if giveaway["column"] else "shuffle"


def next_steps(audit: Record, run: str = "RUN") -> list[str]:
    """`run` is the run's folder. Records of an earlier audit name no steps, and their PASS must first be renewed."""
    if audit["verdict"] != "PASS":
        return audit["next_steps"] or ["Hold the file back."]
    if not audit["release"]:
        return [] if is_earlier(audit) else ["You can send the file, exactly as it was audited."]
    remedies = dict.fromkeys(_remedy(giveaway) for giveaway in audit["giveaways"])
    if flags := [f"--{flag}" for flag in remedies if not is_set(audit, flag)]:
        return [f"Fit again with {joined(flags)} before you send it."]
    if is_earlier(audit):
        return []
    given = audit["provenance"] and audit["provenance"]["input"]
    data = shlex.quote(given["name"]) if given and given["of"] == "file" else "DATA"
    has_codebook = (audit["earlier"] or audit)["contents"]
    return [
        f"Write the file to send: `veilset apply {shlex.quote(run)} {data} --out FILE`",
        f"Send that file{' with the codebook that is written beside it' if has_codebook else ''}. "
        "Keep the run folder and this report to yourself.",
    ]


def _giveaways(audit: Record) -> Iterator[str]:
    for giveaway in audit["giveaways"]:
        column, flag = giveaway["column"], _remedy(giveaway)
        if is_set(audit, flag):
            remedy = f"It does not leave, as the run has --{flag}."
        elif audit["release"]:
            remedy = f"Such rows cannot be sent as they are: fit with --{flag}."
        else:
            remedy = "Replace it by a pseudonym." if column else "Shuffle them."
        source = f"The id {column}" if column else "The order of rows"
        yield f"{source} gives {giveaway['sensitive']} away at AUC {giveaway['auc']:.3f}. {remedy}"


def _released(audit: Record) -> Iterator[str]:
    fitted, keep, ids = audit["earlier"] or audit, audit["roles"].get("keep", []), audit["roles"].get("id", [])
    if made := [name for name in audit["columns"] if name not in keep]:
        columns = f"{len(made):,} columns" if len(made) > 1 else "1 column"
        yield f"{columns}{' of the table, with some cells altered' if fitted['fidelity'] else ''}: {joined(made)}."
    if kept := fitted["retention"]:
        yield f"Each cell is a vector of length {kept['width']:,}, made from one of {kept['width_before']:,}."
    if not audit["roles"]:  # format 1 names them in its notes only
        yield from (note for note in audit["release"].get("notes", []) if note.startswith(("Released", "Passed")))
    if keep:
        yield f"Unchanged, and attacked with the rest: {joined(keep)}."
    if ids:
        yield f"For joins, {'as pseudonyms' if is_set(audit, 'pseudonyms') else 'unchanged'}: {joined(ids)}."
    if is_set(audit, "shuffle"):
        yield "The rows are shuffled."
    yield from usefulness.stand_ins(audit if audit["stand_ins"] else fitted)


def _of_fit(audit: Record, sentences: Iterable[str]) -> list[str]:
    """An audit of new rows repeats what the fit measured, and says so."""
    sentences = list(sentences)
    return [AT_FIT, *sentences] if audit["earlier"] and sentences else sentences


def _cost(audit: Record) -> list[str]:
    sentences = list(usefulness.cost(audit))
    if audit["earlier"]:
        sentences += _of_fit(audit, usefulness.cost(audit["earlier"]))
    return sentences or ["Not measured, as no target was named."]


def _for_researchers(audit: Record) -> Iterator[Answer]:
    if not (fidelity := (audit["earlier"] or audit)["fidelity"]):
        return
    if analyses := fidelity["analyses"]:
        findings = [*usefulness.findings(analyses), *usefulness.widening(analyses), *usefulness.realism(analyses)]
        yield Answer("What researchers get", "findings", _of_fit(audit, findings))
        if design := analyses.get("design"):
            yield Answer("The survey's design", "design", _of_fit(audit, usefulness.design_errors(design)))
    if audit["roles"].get("id"):
        yield Answer("What a join by id keeps", "joins", _of_fit(audit, usefulness.joins(fidelity)))


def answers(audit: Record) -> list[Answer]:
    """To each question that applies."""
    all_answers = [
        Answer("Ids and order", "ids, order", list(_giveaways(audit))),
        Answer("What is released", "released", list(_released(audit))),
        Answer("What leaks", "leakage", list(privacy.leakage(audit))),
        Answer("Who is exposed", "exposure", list(privacy.exposure(audit))),
        Answer("Who can be recognised", "identity", list(privacy.identity(audit))),
        Answer("What it cost", "cost", _cost(audit)),
        *_for_researchers(audit),
    ]
    return [answer for answer in all_answers if answer.sentences]
