"""The trade-off at several limits, to choose one from. The audit rows stay untouched for the one final audit."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
from pydantic import BaseModel

from veilset.audit import trial
from veilset.audit.attackers.informed import Informed
from veilset.audit.record import Point
from veilset.audit.stand_ins_bound import most_kept
from veilset.data.formats.write import write_table
from veilset.data.sources.source import Source
from veilset.errors import InputError
from veilset.experiments.request import Request
from veilset.files import check_folder_is_free, scratch_folder, whole_folder
from veilset.methods.columns.release.columns import Columns
from veilset.progress import Notices, Progress
from veilset.report.page import frontier_page, in_frame
from veilset.search.limit import Limit
from veilset.search.protocol import Config
from veilset.search.sequence import for_each_limit
from veilset.settings import DEFAULT_EXPERIMENTS
from veilset.store import run_folder
from veilset.trial import Trial

RECORD = "compare.json"
LIMITS = (0.55, 0.60, 0.65, 0.70, 0.80)


class Frontier(BaseModel):
    """Every figure is from validation rows."""

    data: str = ""  # the name of the input
    sensitive: list[str] = []
    target: list[str] = []
    metric: str
    validation_rows: int
    releases: list[Point]
    alternatives: list[Point]
    notices: list[str]

    def _repr_html_(self) -> str:
        return in_frame(frontier_page(self.model_dump()))


def _write(frontier: Frontier, out: Path, *, overwrite: bool) -> None:
    with whole_folder(out, overwrite=overwrite, marker=RECORD) as folder:
        (folder / RECORD).write_text(frontier.model_dump_json(indent=1), encoding="utf-8")
        (folder / run_folder.REPORT).write_text(frontier_page(frontier.model_dump()), encoding="utf-8")
        points = [point.model_dump(exclude_none=True) for point in frontier.releases + frontier.alternatives]
        write_table(folder / "compare.csv", [pl.DataFrame(points)])


def compare(source: Source, request: Request, progress: Progress) -> Frontier:
    """Learns once for all limits, and measures each limit's release and the method's peers on validation rows."""
    if request.experiments != DEFAULT_EXPERIMENTS:
        if source.name == "images":
            raise InputError("The paper's experiments need --target, and take no --release vector.")
        raise InputError("Options for images were given, but the data is a table. Leave them out.")
    if request.out is not None:
        check_folder_is_free(request.out, overwrite=request.overwrite, marker=RECORD)
    fitting, notices = request.fitting, Notices(progress)
    assert fitting.peers is not None
    settings = request.settings[0]
    by_limit = request.settings if request.has_limits else [replace(settings, max_attack_auc=auc) for auc in LIMITS]
    evaluate = partial(trial.evaluate, seed=settings.seed, informed=Informed(settings.seed))
    settings = fitting.settle(settings, source, notices)
    with scratch_folder(None) as scratch:
        data = source.prepare(request.roles, settings, scratch, notices)
        data = fitting.embed(data, settings, notices)
        seen = data.before_audit()
        limits = [Limit.of(seen, len(data.split.audit), at_limit) for at_limit in by_limit]
        path = fitting.learn(seen, Config(settings, limits, scratch), evaluate, notices)
        embedded = path.embed(seen)
        candidates = for_each_limit(path, limits, notices)
        chosen = [(candidate.release(), candidate.trial()) for candidate in candidates]
    peers = fitting.peers(seen, settings)

    def point(name: str, released: pl.DataFrame, tried: Trial | None = None) -> Point:
        tried = tried or evaluate(released, seen, quick=peers.attackers)
        utility = peers.utility(released) if peers.utility else tried.utility
        return Point(name=name, utility=utility, attack_auc=max(tried.attack_aucs), **peers.findings(released))

    releases = []
    for limit, (release, tried) in zip(limits, chosen, strict=True):
        kept = most_kept(limit.auc, max(tried.attack_aucs), 0.5, 0)
        if isinstance(release, Columns) and kept < 1:  # a fit would add at least these stand-ins
            released = release.with_stand_ins(1 - kept).transform(embedded)[release.columns]
            releases.append(point(f"limit {limit.auc:g}", released))
            continue
        releases.append(point(f"limit {limit.auc:g}", release.transform(embedded)[release.columns], tried))
        if limit.excess(tried) > 0 and not path.one_for_each_limit:
            notices.notice(
                f"At the limit of {limit.auc:g}, no useful candidate leaves room for the audit's interval. "
                "The nearest is shown, and may not get a PASS."
            )
    others = [point(*item) for item in notices.track(list(peers.released.items()), "Measuring alternatives")]
    frontier = Frontier(
        data=request.name,
        sensitive=list(seen.roles.sensitive),
        target=list(seen.roles.target),
        metric=peers.metric,
        validation_rows=len(seen.split.validation),
        releases=releases,
        alternatives=others,
        notices=notices.texts,
    )
    if request.out is not None:
        _write(frontier, request.out, overwrite=request.overwrite)
    return frontier
