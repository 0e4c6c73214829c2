"""One offline HTML page, built from the audit record alone."""

import html
import shlex
from statistics import fmean
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from veilset.audit import record
from veilset.report import charts, figures, groups_plot, names, numbers, overview, plots, privacy, usefulness
from veilset.report.names import Record
from veilset.report.regressions import regressions

CONTROLS = {
    record.RAW: "should succeed, or the attackers prove little",
    record.SHUFFLED: "should fail, near 0.5",
    record.PLANTED: "one more column that is just over the limit; must not pass",
    record.TARGET_ALONE: "what the labels give away by themselves",
    record.WITH_TARGET: "what a recipient with labels holds",
}


@pass_context
def _shown(context: Context, value: Any) -> Any:
    """Any text on a page may hold users' names."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return names.as_html(names.shortened(value, context.get("long_names", ())))


_templates = Environment(
    loader=PackageLoader("veilset.report"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["score"] = lambda value: "–" if value is None else f"{value:.3f}"
_templates.filters["percent"] = lambda value: "–" if value is None else f"{value:.1%}"
_templates.filters["interval"] = lambda pair: (
    f"{f'{pair[0]:.3f}' if pair[0] else 'up'} to {pair[1]:.3f}" if pair else "–"
)
_templates.filters["in_full"] = lambda name: names.as_html(names.short(name, 4 * names.LONGEST))
_templates.filters["plain"] = lambda text: escape(names.printable(text))  # for a <title>, which takes no markup
_templates.filters["quoted"] = shlex.quote
_templates.filters["joined"] = names.joined
_templates.filters["groups_plot"] = groups_plot.groups
_templates.filters["count"] = "{:,}".format
_templates.filters["share"] = numbers.share
_templates.filters["factor"] = numbers.factor
_templates.filters["without_noise"] = numbers.without_noise
_templates.filters["like"] = lambda value, step: numbers.with_decimals(value, numbers.decimals_for(step))
_templates.globals.update(overview=overview, privacy=privacy, usefulness=usefulness)


def render(template: str, **values: Any) -> str:
    return _templates.get_template(template).render(**values)


def _command(audit: Record) -> list[tuple[str, str]]:
    """The flags that made a record, each with its value as a shell needs it."""
    provenance = audit["provenance"]
    labels = {"labels": provenance["labels"]["name"]} if provenance["labels"] else {}
    return [
        (f"--{flag}", "" if item is True else shlex.quote(str(item)))
        for flag, value in (labels | provenance["settings"]).items()
        for item in (value if isinstance(value, list) else [value])
    ]


def audit_page(audit: Record, gallery: bytes | None = None) -> str:
    plot = None
    if audit["utility"] and plots.AVAILABLE:
        utilities = audit["utility"].values()
        worst = max(audit["sensitive"].values(), key=lambda leak: leak["attack_auc"])
        point = {**worst, "name": "this release", "utility": fmean(utility["score"] for utility in utilities)}
        metric = ", ".join(dict.fromkeys(utility["metric"] for utility in utilities))
        plot = plots.trade_off([point], audit["alternatives"], metric, audit["max_attack_auc"])
    return render(
        "audit.html",
        **audit,
        title=overview.title(audit),
        has_bounds=privacy.has_bounds(audit),
        plot=plot,
        long_names=names.long_names(audit),
        is_earlier=overview.is_earlier(audit),
        meaning=overview.meaning(audit),
        steps=overview.next_steps(audit),
        answers=overview.answers(audit),
        figures=figures.figures(audit),
        at_fit=audit["earlier"] and figures.figures(audit["earlier"]),
        regressions=regressions(audit),
        charts=audit["fidelity"] and charts.most_moved(audit["fidelity"]),
        command=audit["provenance"] and _command(audit),
        gallery=gallery and plots.data_uri(gallery, "png"),
        purposes=CONTROLS,
        moved_pairs=charts.moved_pairs(audit["fidelity"]) if audit["fidelity"] else [],
    )


def frontier_page(frontier: Record) -> str:
    plot = plots.trade_off(frontier["releases"], frontier["alternatives"], frontier["metric"], title=frontier["data"])
    return render("frontier.html", **frontier, plot=plot, headings=figures.compared(frontier))


def in_frame(page: str) -> str:
    """For a notebook, whose own styles the page must not touch."""
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="width:100%;height:640px;border:0"></iframe>'
