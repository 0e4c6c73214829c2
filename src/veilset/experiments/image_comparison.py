"""The image paper's experiments: each method trained and attacked under one protocol."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from veilset.audit.attack import constant_guess
from veilset.data.formats.gallery import SHOWN, gallery
from veilset.data.formats.pixels import usual_side
from veilset.data.formats.write import write_table
from veilset.data.sources.image_source import ImageSource
from veilset.experiments import comparison_folder as files
from veilset.experiments.comparison_folder import Folder, Protocol, Saved
from veilset.experiments.comparison_record import Comparison, Swept
from veilset.experiments.image_methods import Variant, methods_of, noise_variance, sweep
from veilset.experiments.image_rows import digest_of, read_for
from veilset.experiments.method_runner import MethodRunner
from veilset.experiments.request import Request
from veilset.experiments.time_estimate import in_words, seconds_for
from veilset.files import write_whole
from veilset.methods.image.learn import plan as planning
from veilset.methods.image.networks.training import fabric_for, images_to_train_on
from veilset.progress import Notices, Progress
from veilset.report import comparison as report
from veilset.store import run_folder


def compare(source: ImageSource, request: Request, listener: Progress) -> Comparison:
    """The default method runs at each limit."""
    settings, experiments, out, overwrite = request.settings, request.experiments, request.out, request.overwrite
    options = settings[0].images
    progress = Notices(listener)
    first = settings[0]
    published = replace(first, method="paper")
    fabric_for(options.device, options.processes)
    encoder = planning.encoder_of(first, options)
    size = options.size or planning.size_of(first, "unet", usual_side(source.images))
    papers_coefficients = len(planning.waves_of(published, options, size, progress) or ())
    methods = methods_of(
        experiments.kinds,
        variance=noise_variance(size) if experiments.noise_variance is None else experiments.noise_variance,
        papers=papers_coefficients,
        limits=[at_limit.max_attack_auc for at_limit in settings],
        bits=options.bits,
    )
    sweeps = {name: sweep(name, size, papers_coefficients, first.max_attack_auc) for name in experiments.ablations}
    protocol = Protocol(
        columns=request.roles.resolve(source.frame.columns),
        reading=source.reading,
        skip_broken=options.skip_broken,
        image_size=size,
        rows=experiments.rows,
        encoder=encoder,
        seed=first.seed,
    )
    if out is not None:
        Folder(out).check(protocol, overwrite=overwrite, unknown={"data", "training_images"})

    with files.scratch_beside(out) as scratch:
        data = read_for(source, protocol, scratch, progress)
        split = data.split
        protocol.data = digest_of(data)
        protocol.training_images = images_to_train_on(first.effort, len(split.fit), options.epochs)
        folder = Folder(out or scratch / "comparison")
        folder.begin(protocol, overwrite=overwrite)
        runner = MethodRunner(data, protocol, folder, listener, options.device, options.processes)
        saved = _run(runner, methods, [method for by_value in sweeps.values() for method in by_value.values()])
        pictures = _gallery(runner, [saved[method] for method in methods]) if options.gallery else {}

    comparison = Comparison(
        image_size=size,
        training_images=protocol.training_images,
        encoder=encoder,
        rows={"fit": len(split.fit), "validation": len(split.validation), "scored": len(split.audit)},
        targets={label.name: constant_guess(label, split.audit) for label in data.targets},
        sensitive={label.name: constant_guess(label, split.audit) for label in data.sensitive},
        methods=[saved[method].measured for method in methods],
        ablations={
            name: [Swept(value=value, measured=saved[method].measured) for value, method in by_value.items()]
            for name, by_value in sweeps.items()
        },
        notices=progress.texts,
        gallery=pictures,
    )
    if out is not None:
        _write(comparison, out)
    return comparison


def _run(runner: MethodRunner, methods: Sequence[Variant], swept: Sequence[Variant]) -> dict[Variant, Saved]:
    """Whatever the folder does not hold yet. Ablations are not rebuilt, and raw images need not be."""
    every, folder = list(dict.fromkeys([*methods, *swept])), runner.folder

    def lacks_rebuilding(method: Variant) -> bool:
        done = folder.saved(method)
        is_settled = done and (done.measured.reconstruction or done.measured.stopped)
        return method in methods and method.kind != "raw" and not is_settled

    unmeasured = [method for method in every if not folder.saved(method)]
    unbuilt = [method for method in every if lacks_rebuilding(method)]
    left = [method for method in every if method in unmeasured or method in unbuilt]
    if left:
        runner.progress.tell(
            f"{len(left)} of {len(every)} methods are still to run, which will take roughly "
            f"{in_words(seconds_for(runner, unmeasured, unbuilt))}. --rows, --epochs and --image-size set that time."
        )
    for number, method in enumerate(left, 1):
        runner.progress.tell(f"Method {number} of {len(left)}: {method}.")
        done = folder.saved(method)
        if done is None:
            done = runner.measure(method)
            folder.save(done)
            folder.file(method, "ckpt").unlink(missing_ok=True)
        if lacks_rebuilding(method):
            folder.save(runner.attack_by_rebuilding(done))
    return {method: done for method in every if (done := folder.saved(method))}


def _gallery(runner: MethodRunner, saved: Sequence[Saved]) -> dict[str, bytes]:
    rows = runner.data.split.audit[:SHOWN]
    rebuilt = {
        result.measured.title: runner.rebuilt(result, rows) for result in saved if result.measured.reconstruction
    }
    return {title: gallery([images]) for title, images in {"original": runner.data.pixel_file[rows], **rebuilt}.items()}


def _write(comparison: Comparison, out: Path) -> None:
    record = comparison.model_dump()
    write_whole(out / files.RECORD, comparison.model_dump_json(indent=1).encode())
    write_whole(out / run_folder.REPORT, comparison.page().encode())
    tables = {
        files.UTILITY: report.utility_rows(record),
        files.RECONSTRUCTION: report.reconstruction_rows(record),
        files.ABLATIONS: report.ablation_rows(record),
    }
    for name, rows in tables.items():
        if rows:
            write_table(out / name, [pl.DataFrame(rows, infer_schema_length=None)])
        else:
            (out / name).unlink(missing_ok=True)
