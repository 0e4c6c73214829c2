"""From prepared data to an audited release: learn, and then audit a list of candidates in order, or one release."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from veilset import parallel
from veilset.audit import trial
from veilset.audit.attackers.informed import Informed, WhiteBox
from veilset.audit.baseline import Baseline
from veilset.audit.record import Audit, Giveaway, Tested
from veilset.audit.release import Attacked, Extras
from veilset.audit.statistics.power import forecast
from veilset.data.dataset import Batch, Dataset
from veilset.data.labels import input_checks
from veilset.data.unlabelled import with_unlabelled_audit_rows
from veilset.methods.fitting import Fitting
from veilset.methods.method import Method
from veilset.progress import NO_BARS, Progress
from veilset.report.verdict import worded
from veilset.search.limit import Limit
from veilset.search.protocol import Candidate, Config
from veilset.search.sequence import sequence
from veilset.settings import Settings
from veilset.store.protocol import Release
from veilset.store.run_folder import Stored

MOST_CELLS_AT_ONCE = 2_000_000  # with more, and with images, learning and attacking take turns to save memory


@dataclass(frozen=True)
class Job:
    """One fit."""

    method: Method
    fitting: Fitting
    data: Dataset
    settings: Settings
    giveaways: Sequence[Giveaway]
    scratch: Path
    progress: Progress

    def stored(self, release: Release) -> Stored:
        return Stored(self.method.name, release.files())

    def loaded(self, stored: Stored) -> Any:
        """The audit sees what `apply` would write, so each release is loaded from its files."""
        return self.method.release().load(stored)


@dataclass(frozen=True)
class Audited:
    stored: Stored  # the release's own files
    release: Release
    rows: Batch  # as `apply` would read them
    released: pl.DataFrame
    audit: Audit
    gallery: bytes | None = None
    # Where the fitted rows are a sample of the file: the release, calibrated on all of the file's batches.
    calibrate: Callable[[Iterable[Batch]], Release] | None = None


def learn(job: Job, informed: Informed) -> tuple[list[Candidate], Dataset, Baseline]:
    """The candidates, the data as they read it, and the attack on the raw inputs.

    A table's learner keeps one core busy, and the raw inputs are attacked on the others. It never sees that.
    """
    data, fitting, settings, progress = job.data, job.fitting, job.settings, job.progress
    seen = data.before_audit()
    limit = Limit.of(seen, len(data.split.audit), settings)
    for notice in input_checks.notices(seen, limit.auc):
        progress.notice(notice)
    if fitting.calibrator:
        seen = with_unlabelled_audit_rows(data)
    else:  # without stand-ins, few rows may cost the PASS
        for text in (
            text for label in data.sensitive for text in forecast(label, data.split, limit.auc, is_fitted=True)
        ):
            progress.tell(text)
    config = Config(settings, [limit], job.scratch, may_refit=data.split.cross_fitted)

    def search() -> tuple[list[Candidate], Dataset]:
        path = fitting.learn(seen, config, partial(trial.evaluate, seed=settings.seed, informed=informed), progress)
        candidates = sequence(path, limit, progress)
        for candidate in progress.track(candidates[:1], "Training"):
            candidate.release()  # the first is always audited, so it is made while the other cores are busy
        return candidates, path.embed(data)

    if not 0 < data.cells <= MOST_CELLS_AT_ONCE:
        return *search(), fitting.baseline(data, settings, progress)
    with parallel.meanwhile(lambda: fitting.baseline(data, settings, NO_BARS)) as measured:
        return *search(), measured()


def recorded(job: Job, attacked: Attacked, raw: Baseline, extras: Extras, tested: list[Tested], count: int) -> Audit:
    """In words. `count` candidates were on the list, and those that were `tested` are in order."""
    audit = attacked.record(raw, extras, job.giveaways, job.progress)
    audit.candidates, audit.tested, audit.settings = count, tested, {"method": job.settings.method}
    return worded(audit, job.progress)


def audit_in_order(job: Job) -> Audited:
    """The audit stops at the first candidate that does not pass, and the one before it is released."""
    data, settings, progress = job.data, job.settings, job.progress
    informed, tested = Informed(settings.seed), list[Tested]()
    candidates, embedded, raw = learn(job, informed)
    for place, candidate in enumerate(progress.track(candidates, "Auditing candidates")):
        stored = job.stored(candidate.release())
        release = job.loaded(stored)
        rows = embedded.read_as(release.inputs)
        released = release.transform(rows)[list(release.columns)]
        white_box = WhiteBox(release, rows, informed)
        attacked = Attacked(released, data, settings, white_box, len(candidates), candidate.tried)
        passed = attacked.run(progress, {}, to_the_end=not place)
        attacked.views.forget()
        tested.append(Tested(passed=passed, attack_auc=attacked.highest))
        if passed or not place:
            chosen = stored, release, rows, attacked
        if not passed:
            break
    stored, release, rows, attacked = chosen
    extras = job.fitting.extras(release, attacked.released, data, settings, progress)
    if extras.guesses:
        attacked.run(progress, extras.guesses, to_the_end=True)
    audit = recorded(job, attacked, raw, extras, tested, len(candidates))
    return Audited(stored, release, rows, attacked.released, audit, extras.gallery)
