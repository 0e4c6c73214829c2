"""From a comparison on images to a blind page for people, and from their answers to scores."""

import glob
import os
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

from veilset import limits
from veilset.api.run import PathLike
from veilset.data.formats.image_sets import open_images
from veilset.data.formats.tables import Data, files_of
from veilset.data.formats.write import write_table
from veilset.data.names import find_columns, listed
from veilset.data.sources.image_source import ImageSource
from veilset.errors import InputError, require_torch
from veilset.experiments import study_scores as study
from veilset.experiments.study_scores import Item, Key, Scores
from veilset.files import check_folder_is_free, whole_folder
from veilset.progress import NO_BARS, Progress
from veilset.report import study as pages
from veilset.settings import Device, ImageOptions
from veilset.store import run_folder

PAGE, KEY, SCORES = "study.html", "key.json", "scores.json"
SCORES_TABLE = "scores.csv"


def create_study(
    comparison: PathLike,
    data: Data,
    *,
    out: PathLike,
    sensitive: str | None = None,
    per_class: int | None = None,
    seed: int = 0,
    device: Device = "auto",
    overwrite: bool = False,
    progress: Progress = NO_BARS,
) -> Path:
    """Write a blind page that asks people what reconstructed images give away, and its answer key.

    Args:
        comparison: The `out` of `compare` on images.
        data: The images that it was run on.
        out: The folder to write.
        sensitive: The column to ask about, if there are several.
        per_class: Images of each class, by default about 30 in all.
        seed: Draws the sample and its order.
        device: Where the images are rebuilt.
        overwrite: Replace an earlier result in `out`.
        progress: Receives stages and notices.

    Returns:
        The path of the page for participants.

    Example:
        import veilset

        page = veilset.create_study("comparison", "shapes.parquet", out="study", per_class=2)
        assert page.name == "study.html"
    """
    require_torch("Creating a study")
    from veilset.experiments.comparison_folder import Folder, scratch_beside
    from veilset.experiments.image_methods import TITLES
    from veilset.experiments.image_rows import digest_of, read_for
    from veilset.experiments.method_runner import MethodRunner

    if (per_class is not None and per_class < 1) or seed < 0:
        raise InputError("--per-class must be at least 1, and --seed at least 0.")
    folder, options = Folder(Path(comparison)), ImageOptions(device=device)
    protocol = folder.protocol()
    name = _asked_about(sensitive, protocol.columns.sensitive)
    saved = [result for result in folder.all_saved() if result.recognised or result.measured.reconstruction]
    saved.sort(key=lambda result: list(TITLES).index(result.method.kind))
    if len(saved) < 2 or not saved[0].recognised:
        raise InputError(f"{comparison} needs raw images and one more method. Run `veilset compare` with --method all.")
    titles = [result.measured.title for result in saved]
    titles = [
        title if titles.count(title) == 1 else str(result.method) for title, result in zip(titles, saved, strict=True)
    ]
    check_folder_is_free(Path(out), overwrite=overwrite, marker=KEY)

    rng = np.random.default_rng(seed)
    with scratch_beside(Path(out)) as scratch:
        source = ImageSource(open_images(data, protocol.columns, protocol.reading), data, protocol.reading)
        prepared = read_for(source, protocol, scratch, progress)
        if digest_of(prepared) != protocol.data:
            raise InputError(f"These are not the images and labels that {comparison} was run on. Give those.")
        label = next(label for label in prepared.sensitive if label.name == name)
        sample = study.balanced_sample(label, np.array(saved[0].recognised[name], int), per_class, rng, progress)
        rows = np.concatenate(list(sample.values()))
        if len(rows) * len(saved) > limits.STUDY_IMAGES:
            raise InputError(f"The page would show more than {limits.STUDY_IMAGES:,} images. Lower --per-class.")
        runner = MethodRunner(prepared, protocol, folder, progress, options.device)
        images = np.concatenate(
            [runner.rebuilt(result, rows) for result in progress.track(saved, "Rebuilding the sample")]
        )

    order = rng.permutation(len(images))  # `images` runs by method, and within a method by class
    class_size = len(rows) // len(sample)
    places = (divmod(position, len(rows)) for position in order)
    items = [Item(method=method, image=image, truth=image // class_size) for method, image in places]
    identity = run_folder.digest(images[order].tobytes())[:16]
    key = Key(study=identity, sensitive=name, classes=list(sample), methods=titles, items=items)
    with whole_folder(Path(out), overwrite=overwrite, marker=KEY) as written:
        (written / PAGE).write_text(pages.questions(identity, name, key.classes, images[order]), encoding="utf-8")
        (written / KEY).write_text(key.model_dump_json(indent=1), encoding="utf-8")
    return Path(out) / PAGE


def _asked_about(given: str | None, compared: Sequence[str]) -> str:
    if given is not None:
        return find_columns([given], compared)[given]
    if len(compared) > 1:
        raise InputError(f"Choose the column to ask about with --sensitive: {listed(compared)}.")
    return compared[0]


def _answer_files(given: Iterable[PathLike], progress: Progress) -> list[Path]:
    """Each file that is named, and each .json file at any depth of a folder that is named.

    Hidden files and the study's own are no answers. Any other file that is passed over is named in a notice.
    """
    written_by_veilset = {PAGE, KEY, SCORES, SCORES_TABLE, run_folder.REPORT}
    files, passed_over = list[Path](), list[Path]()
    for path in chain.from_iterable(map(files_of, given)):
        if not path.is_dir():
            files.append(path)
            continue
        # Unlike Path.rglob, this leaves hidden files out, and follows links to folders.
        for name in sorted(glob.glob("**", root_dir=path, recursive=True)):  # noqa: PTH207
            file = path / name
            if file.is_file():
                (files if file.suffix.lower() == ".json" else passed_over).append(file)
    unread = [str(file) for file in passed_over if file.name not in written_by_veilset]
    if unread:
        progress.notice(f"Not read, as answer files end in .json: {listed(unread)}.")
    distinct = {file.resolve(): file for file in files if file.name not in written_by_veilset}
    return list(distinct.values())


def score_study(
    folder: PathLike,
    answers: PathLike | Iterable[PathLike],
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = NO_BARS,
) -> Scores:
    """Score the answers to a study.

    Args:
        folder: The `out` of `create_study`.
        answers: Files that the page saved, or folders of them. Subfolders are read too.
        out: A folder for scores.json, scores.csv and report.html.
        overwrite: Replace an earlier result in `out`.
        progress: Receives stages and notices.

    Returns:
        For each method, the shares of correct, wrong and cannot-judge answers, with intervals.

    Example:
        import veilset

        def score():  # once participants have saved their answers
            return veilset.score_study("study", "answers", out="scores")
    """
    path = Path(folder) / KEY
    if not path.is_file():
        raise InputError(f"{folder} has no {KEY}. Give the --out folder of `veilset study create`.")
    key = run_folder.parse(run_folder.read_file(path), Key, path)
    files = _answer_files([answers] if isinstance(answers, str | os.PathLike) else answers, progress)
    scores = study.score(key, study.read_answers(files, key, progress))
    if out is not None:
        record = scores.model_dump()
        with whole_folder(Path(out), overwrite=overwrite, marker=SCORES) as written:
            (written / SCORES).write_text(scores.model_dump_json(indent=1), encoding="utf-8")
            (written / run_folder.REPORT).write_text(pages.results(record), encoding="utf-8")
            write_table(written / SCORES_TABLE, [pl.DataFrame(pages.rows(record))])
    return scores
