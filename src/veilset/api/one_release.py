"""A table's own columns take one release and one audit. Stand-ins, chosen after that audit, meet the limit."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import polars as pl

from veilset.api.apply import read_batches
from veilset.api.learning import Audited, Job, learn, recorded
from veilset.api.run import Run
from veilset.audit import attackers, stand_ins
from veilset.audit.attackers.informed import Informed, WhiteBox
from veilset.audit.record import Tested
from veilset.audit.release import Attacked
from veilset.data.dataset import Batch
from veilset.data.formats.inputs import Data, as_path
from veilset.errors import InputError
from veilset.methods.columns.extend import TableRelease
from veilset.methods.columns.release.columns import Columns
from veilset.progress import NO_BARS, Progress
from veilset.settings import ReadOptions
from veilset.store.protocol import Release

CONTROL = (*attackers.FAST, attackers.CELLS)


def _released(release: TableRelease, rows: Batch) -> pl.DataFrame:
    return release.transform(rows)[release.columns]


def _control(job: Job, released: pl.DataFrame, audited: Attacked, plan: stand_ins.Plan) -> Attacked:
    """A quick attack on the final file. It can withdraw the PASS that the bounds give, and is never its ground."""
    control = Attacked(released, job.data, job.settings, None, only=CONTROL)
    control.labels = audited.labels
    control.run(job.progress, {}, to_the_end=True)
    for name, leak in control.leaks.items():
        leak.bounds = plan.bounds[name]
        if single := audited.leaks[name].single_known:  # measured without the stand-ins, which can only lower it
            leak.single_known = single
    return control


def audit_once(job: Job, vouched: stand_ins.UpperBounds) -> Audited:
    """`vouched` bounds the columns that were sent before, if the release extends them."""
    data, settings, progress = job.data, job.settings, job.progress
    (candidate,), _, raw = learn(job, Informed(settings.seed))
    release: TableRelease = job.loaded(job.stored(candidate.release()))
    rows = data.read_as(release.inputs)
    assert job.fitting.calibrator
    calibrator = job.fitting.calibrator(release, rows, data, settings.analysis)
    for _ in progress.track([None], "Calibrating"):
        release = calibrator.fitted_rows(release)

    # Calibration chose the audit rows' own draws, so they are also attacked under fresh ones.
    white_box, redrawn = WhiteBox(release, rows, Informed(settings.seed)), release.redrawn(settings.seed + 10**6)
    is_raw = isinstance(release, Columns) and not release.alters
    if is_raw:
        attacked = Attacked(_released(release, rows), stand_ins.as_unfitted(data, settings), settings, white_box)
    else:
        attacked = Attacked(_released(release, rows), data, settings, white_box, redrawn=_released(redrawn, rows))
    passed = attacked.run(progress, {}, to_the_end=True, in_full=True)
    attacked.views.forget()
    attacked.data = replace(attacked.data, is_fitted=True)  # its record is that of a fit all the same
    tested = [Tested(passed=passed, attack_auc=attacked.highest)]

    if not passed and set(release.columns) - set(release.shared):
        everybody = _released(redrawn.with_stand_ins(1), rows)
        shared = [name for name in release.columns if name in release.shared]
        telling_apart = stand_ins.telling_apart(attacked.released, everybody, data, settings.seed)
        if plan := stand_ins.plan(attacked, telling_apart, shared, vouched, is_raw=is_raw):
            share = round(release.stand_in_share + plan.share * (1 - release.stand_in_share), 6)
            for _ in progress.track([None], "Making stand-ins"):
                release = calibrator.stand_ins(release, share)
            attacked = _control(job, _released(job.loaded(job.stored(release)), rows), attacked, plan)

    extras = job.fitting.extras(release, attacked.released, data, settings, progress)
    extras = replace(extras, records={**extras.records, "stand_ins": release.stand_in_share})
    audit = recorded(job, attacked, raw, extras, tested, 1)
    calibrate = partial(calibrator.other_rows, release)
    return Audited(job.stored(release), release, rows, attacked.released, audit, calibrate=calibrate)


def on_whole_file(
    run: Run, calibrate: Callable[[Iterable[Batch]], Release], data: Data, reading: ReadOptions, progress: Progress
) -> Run:
    """The run with the rows outside the sample calibrated too. They are read again, as `apply` will read them."""
    try:
        if (path := as_path(data)) and not (path.is_file() or path.is_dir()):
            raise InputError("It came through a pipe. Save it to a file first.")
        batches = map(run.intake().conform, read_batches(run, data, reading, NO_BARS))
        return run.with_files(calibrate(progress.track(batches, "Calibrating the other rows")).files())
    except InputError as error:
        progress.notice(f"Only the sampled rows are calibrated, as the table could not be read again. {error}")
        return run
