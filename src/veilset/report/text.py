"""Records as lines for a terminal."""

from collections.abc import Iterator

from veilset.report import figures, overview, privacy
from veilset.report.names import Record, long_names, printable, shortened
from veilset.report.numbers import without_noise
from veilset.report.regressions import regressions


def _labelled(word: str, lines: list[str]) -> Iterator[str]:
    return (f"  {'' if i else word:<10} {line}" for i, line in enumerate(lines))


def summary(audit: Record, run: str = "RUN") -> list[str]:
    """`run` is the run's folder, for the command that comes next."""
    lines = [overview.GENERATED] if audit["generated_data"] else []
    lines.append(audit["summary"])
    if overview.is_earlier(audit):
        lines.append(overview.EARLIER)
    lines += _labelled("meaning", [overview.meaning(audit), privacy.AUC])
    for answer in overview.answers(audit):
        lines += _labelled(answer.word, answer.sentences)
    for title, terms in regressions(audit).items():
        rows = [
            f"{term.name}: {term.before} before, {term.after} after{f': {term.change}' if term.change else ''}"
            for term in terms
        ]
        lines += _labelled("analysis", [title, *rows])
    lines += [f"Next: {step}" for step in overview.next_steps(audit, run)]
    names = long_names(audit)
    return [printable(shortened(line, names)) for line in lines]


def description(release: Record) -> list[str]:
    lines = [f"{name} = {formula}".replace("\n", "\n    ") for name, formula in release["formulas"]]
    for table in release["tables"]:
        rows = [(without_noise(key), without_noise(value)) for key, value in table["rows"]]
        width = max(len(key) for key, _ in rows)
        lines += ["", f"{table['name']}({table['of']})", *(f"  {key:<{width}}  {value:>8}" for key, value in rows)]
    if release["notes"]:
        lines += ["", *release["notes"]]
    return [printable(line) for line in lines]


def frontier_lines(frontier: Record) -> list[str]:
    headings = figures.compared(frontier)
    rows = [["On validation rows", *headings.values()]]
    for point in frontier["releases"] + frontier["alternatives"]:
        rows.append([point["name"], *("–" if point[key] is None else f"{point[key]:.3f}" for key in headings)])
    width = max(len(row[0]) for row in rows)
    return [name.ljust(width) + "".join(f"{cell:>12}" for cell in cells) for name, *cells in rows]


def study_lines(study: Record) -> list[str]:
    lines = [
        f"Participants: {study['participants']}",
        f"{'':<24}  {'correct (95% interval)':<24}   wrong  cannot judge",
    ]
    for method in study["methods"]:
        correct = "{:6.1%} ({:.1%} to {:.1%})".format(method["correct"]["share"], *method["correct"]["interval"])
        wrong, undecided = method["wrong"]["share"], method["cannot_judge"]["share"]
        lines.append(f"{method['method']:<24}  {correct:<24}  {wrong:6.1%}  {undecided:12.1%}")
    return lines
