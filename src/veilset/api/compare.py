"""A release beside the other ways to make one."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from veilset.api.run import PathLike
from veilset.data.formats.tables import Data, as_path
from veilset.data.labels.roles import Names, Roles
from veilset.data.sources.source import open_source
from veilset.errors import require_torch
from veilset.methods import registry
from veilset.progress import NO_BARS, Progress
from veilset.settings import (
    DEFAULT_EXPERIMENTS,
    DEFAULT_IMAGES,
    DEFAULT_READING,
    Effort,
    Experiments,
    ImageOptions,
    ReadOptions,
    Settings,
)

if TYPE_CHECKING:
    from veilset.experiments.comparison_record import Comparison
    from veilset.experiments.frontier import Frontier


def compare(
    data: Data,
    *,
    sensitive: Names,
    target: Names = None,
    out: PathLike | None = None,
    release: str | None = None,
    limits: Sequence[float] | None = None,
    effort: Effort = "normal",
    seed: int = 0,
    id: Names = None,
    keep: Names = None,
    ignore: Names = None,
    group: Names = None,
    weight: str | None = None,
    overwrite: bool = False,
    images: ImageOptions = DEFAULT_IMAGES,
    experiments: Experiments = DEFAULT_EXPERIMENTS,
    reading: ReadOptions = DEFAULT_READING,
    progress: Progress = NO_BARS,
) -> "Frontier | Comparison":
    """Set a release beside the alternatives: at several limits or, for images, in the paper's experiments.

    Args:
        data, sensitive, target, release, effort, seed, id, keep, ignore, group, weight, images: As for `fit`.
        out: A folder for compare.json, the tables as CSV and report.html. A comparison on images resumes from it.
        limits: The limits to try, by default five from 0.55 to 0.80, and 0.60 for images.
        overwrite: Replace an earlier result in `out`.
        experiments: The methods and ablations to run on images.
        reading: Answers for an ambiguous file.
        progress: Receives stages and notices.

    Returns:
        A `Frontier` with figures from validation rows or, for images, a `Comparison`.

    Example:
        import veilset

        frontier = veilset.compare("loans.csv", target="repaid", sensitive="sex", limits=[0.7], effort="quick")
        assert frontier.releases[0].attack_auc < frontier.alternatives[0].attack_auc
    """
    require_torch("Comparing")
    from veilset.data.sources.image_source import ImageSource
    from veilset.experiments import frontier, image_comparison
    from veilset.experiments.request import Request

    roles = Roles.of(target, sensitive, id, keep, ignore, group, None, weight)
    settings = [Settings(limit, effort, seed=seed, images=images) for limit in sorted(set(limits or [0.60]))]
    source = open_source(data, roles, reading, wanted=release, progress=progress)
    fitting = registry.choose(source.name, release, has_target=bool(roles.target)).fitting()
    path = as_path(data)
    name = path.name if path else ""
    folder = None if out is None else Path(out)
    request = Request(fitting, roles, settings, bool(limits), experiments, folder, overwrite, name)
    if fitting.peers is not None:
        return frontier.compare(source, request, progress)
    assert isinstance(source, ImageSource)
    return image_comparison.compare(source, request, progress)
