"""Read, split, learn, save, load, apply, audit: `fit`."""

from pathlib import Path

import polars as pl

from veilset.api import extension, preflight
from veilset.api.learning import Audited, Job, audit_in_order
from veilset.api.one_release import audit_once, on_whole_file
from veilset.api.run import PathLike, Run, as_run, limits_of
from veilset.audit import provenance
from veilset.audit.threats import ids_and_order
from veilset.data.formats.tables import Data
from veilset.data.labels.joins import read_labels
from veilset.data.labels.roles import Names, Roles, as_names
from veilset.data.sources.source import open_source
from veilset.errors import InputError, require_torch
from veilset.files import check_folder_is_free, scratch_folder
from veilset.methods import registry
from veilset.progress import NO_BARS, Notices, Progress
from veilset.search.protocol import CHECKPOINT
from veilset.settings import DEFAULT_IMAGES, DEFAULT_READING, Approach, Effort, ImageOptions, ReadOptions, Settings
from veilset.store import run_folder
from veilset.store.arrays import to_npz
from veilset.store.contract import contract_of
from veilset.store.fitted_rows import FittedRows
from veilset.store.keyed import Key
from veilset.store.secret import owners_secret


def fit(
    data: Data,
    *,
    sensitive: Names = None,
    target: Names = None,
    out: PathLike | None = None,
    release: str | None = None,
    labels: Data | None = None,
    known: Names = None,
    quasi: Names = None,
    analysis: Names = None,
    max_attack_auc: float | None = None,
    max_exposure: float | None = None,
    margin: float | None = None,
    effort: Effort = "normal",
    method: Approach = "auto",
    seed: int = 0,
    id: Names = None,
    keep: Names = None,
    ignore: Names = None,
    group: Names = None,
    weight: str | None = None,
    stratum: str | None = None,
    cluster: str | None = None,
    shuffle: bool = False,
    pseudonyms: bool = False,
    extend: Run | PathLike | None = None,
    use_sensitive: bool = False,
    overwrite: bool = False,
    images: ImageOptions = DEFAULT_IMAGES,
    reading: ReadOptions = DEFAULT_READING,
    progress: Progress = NO_BARS,
) -> Run:
    """Learn a release of a table, of vectors or of images, and audit it.

    Args:
        data: A path, a frame or an array.
        sensitive: The columns that must stay private.
        target: The columns that must stay predictable. Without any, the release serves questions that nobody named.
        out: The run folder to write.
        release: "score", "features", "columns" or "vector". By default it follows from the data and the targets.
        labels: A second table that holds the columns with a role. It is joined on `id`, or else by position.
        known: Columns that the recipient already has. They are no inputs; what the release adds to them is judged.
        quasi: Columns that a recipient could look up. They count as known, and the report says who they single out.
        analysis: Regressions such as "y ~ a + b", which the report shows before and after.
        max_attack_auc: The most leakage that you accept, by default 0.60. 0.5 is a coin toss.
        max_exposure: The most that the odds may move for anyone, by default 10 up to a limit of 0.60.
        margin: How far under the limit to aim. By default it follows from the rows.
        effort: How much work the search does.
        method: veilset's own, or the paper's as published.
        seed: The same seed, data and settings give the same release.
        id: Columns that pass through for joins, and are no inputs.
        keep: Columns that are released unchanged, and attacked with the rest.
        ignore: Columns that are left out.
        group: Columns that name each row's person.
        weight: A survey's sampling weight. It is altered only where it gives the attribute away; with `keep`, never.
        stratum, cluster: A survey's design. The release keeps the design-based standard errors.
        shuffle: Have `apply` write the rows in an order that tells nothing.
        pseudonyms: Have `apply` write a keyed hash in the place of each id.
        extend: The run of a table that was already sent. Its columns keep their cells, and new ones are added.
            Its roles and flags hold too, and its limits where none are given here.
        use_sensitive: With the paper's method or with features, let formulas read the sensitive columns.
        overwrite: Replace an earlier run in `out`.
        images: Settings for images.
        reading: Answers for an ambiguous file.
        progress: Receives stages and notices.

    Returns:
        The `Run`, whatever its verdict.

    Example:
        import veilset

        run = veilset.fit("loans.csv", target="repaid", sensitive="sex", max_attack_auc=0.7, effort="quick")
        assert run.audit.sensitive["sex"].attack_auc < 0.7
    """
    require_torch("Fitting")
    roles = Roles.of(target, sensitive, id, keep, ignore, group, known, weight, quasi, stratum, cluster)
    notices = Notices(progress)
    if sent := None if extend is None else as_run(extend):
        extension.check(sent, release, data, reading)
        roles, release = extension.roles_with(sent, roles), sent.method.flag
        reading = sent.reading(reading, sent.contract.table or sent.release.needs)
        shuffle, pseudonyms = shuffle or sent.contract.shuffle, pseudonyms or sent.contract.pseudonyms
    limit, max_exposure = limits_of(sent, max_attack_auc, max_exposure)
    settings = Settings(limit, effort, method, seed, use_sensitive, margin, max_exposure, images, as_names(analysis))
    if use_sensitive and method != "paper" and release != "features":
        raise InputError("--use-sensitive needs --method paper or --release features. Add one, or leave it out.")
    if out is not None:
        check_folder_is_free(Path(out), overwrite=overwrite, marker=run_folder.MANIFEST)
    owners_secret()  # a problem with it shows before any training
    beside = read_labels(labels, roles, reading)
    source = open_source(data, roles, reading, wanted=release, labels=beside, progress=notices)
    inputs = provenance.input_of(data, source.frame), None if beside is None else provenance.input_of(labels, beside)
    chosen = registry.choose(source.name, release, has_target=bool(roles.target))
    chosen, fitting = extension.fitting(sent) if sent else (chosen, chosen.fitting())
    roles.resolve(source.frame.columns)
    if pseudonyms and not roles.id and source.name != "images":
        raise InputError("--pseudonyms takes the place of ids. Name their column with --id.")
    settings = fitting.settle(settings, source, notices)
    with scratch_folder(None if out is None else Path(out).resolve(), CHECKPOINT) as scratch:
        prepared = fitting.embed(source.prepare(roles, settings, scratch, notices), settings, notices)
        prepared = extension.as_sent(sent, prepared) if sent else prepared
        flags = {"shuffle": shuffle, "pseudonyms": pseudonyms}
        giveaways = list(ids_and_order.giveaways(prepared, settings))
        for text in (*preflight.beyond_mending(prepared, settings), *preflight.needing_flags(giveaways, **flags)):
            progress.tell(text)
        job = Job(chosen, fitting, prepared, settings, giveaways, scratch, notices)
        if fitting.calibrator:
            audited = audit_once(job, extension.vouched(sent, prepared.roles) if sent else {})
        else:
            audited = audit_in_order(job)
        run, audit = _run_of(audited, job, sent, flags), audited.audit
        if audited.calibrate and prepared.positions.max() >= len(prepared.positions):  # they were only a sample
            run = on_whole_file(run.with_audit(audit), audited.calibrate, data, reading, notices)
        extended = sent and (sent.stored.folder.name or None)
        audit.provenance = provenance.record(inputs, prepared, settings, chosen.flag, **flags, extend=extended)
        audit.release, audit.release_hash = audited.release.describe().model_dump(), run.hash
        audit.settings = {name: value for name, value in vars(settings).items() if name != "images"}
        audit.settings |= {"encoder": settings.images.encoder, "image_size": settings.images.size}
        audit.notices = notices.texts
        run = run.with_audit(audit)
        if out is not None:
            run.save(out, overwrite=overwrite)
    return run


def _run_of(audited: Audited, job: Job, sent: Run | None, flags: dict[str, bool]) -> Run:
    """With its key, its contract and its fitted rows, and still without its audit."""
    release, rows, data = audited.release, audited.rows, job.data
    run = Run(audited.stored, audited.gallery)
    if run_folder.KEY not in run.stored.files:
        key = sent.key if sent else Key.derive(job.settings.seed, pl.DataFrame({"release": [run.hash]}))
        run = run.with_files({run_folder.KEY: key.to_file()})
    contract = contract_of(release, rows, data, gives_back=run.method.gives_back).model_copy(update=flags)
    contract = extension.contract_with(sent, contract) if sent else contract
    profile = contract.profile(release, rows, audited.released, data)
    return run.with_files(
        {
            run_folder.PROFILE: contract.model_copy(update={"profiles": (profile,)}).model_dump_json().encode(),
            run_folder.FITTED: to_npz(FittedRows.of(run.key, rows, data).arrays),
        }
    )
