"""The attacks on an obfuscator's codes that render them as images."""

import numpy as np
import polars as pl
import torch
from torch.nn.functional import interpolate

from veilset import limits
from veilset.audit import alternatives
from veilset.audit.release import Extras
from veilset.data.dataset import Dataset
from veilset.data.formats.gallery import SHOWN, gallery
from veilset.methods.image.attacks import networks
from veilset.methods.image.attacks.baseline import training_for
from veilset.methods.image.attacks.reconstruction import reconstruct
from veilset.methods.image.networks.filters import Render
from veilset.methods.image.networks.training import as_squares, images_of, images_to_train_on, seeded
from veilset.methods.image.release import payload
from veilset.methods.image.release.obfuscator import Obfuscator
from veilset.progress import Progress
from veilset.settings import Effort, Settings

REBUILDING: dict[Effort, int] = {"quick": 1_500, "normal": 8_000, "thorough": 60_000}  # images for the U-Net


def measure(
    release: Obfuscator,
    released: pl.DataFrame,
    data: Dataset,
    settings: Settings,
    progress: Progress,
    most_side: int = limits.IMAGE_SIDE,
) -> Extras:
    spec, split, training = release.spec, data.split, training_for(data, settings, progress)
    codes, _ = release.codes_in(released[spec.columns])
    values = torch.tensor(codes, dtype=torch.float32)
    coefficients = torch.from_numpy(payload.coefficients(codes, spec.bits))
    side = min(spec.size, most_side)
    render = Render(side, side, spec.waves)
    whole = images_of(data.pixel_file)

    def rendered(rows: np.ndarray) -> torch.Tensor:
        return render(coefficients[rows])

    def originals(rows: np.ndarray) -> torch.Tensor:
        return whole(rows) if side == spec.size else interpolate(whole(rows), side, mode="bilinear", antialias=True)

    images = min(REBUILDING[settings.effort], images_to_train_on(settings.effort, len(split.fit), None))
    with seeded(settings.seed):
        guesses = networks.by_resnet(rendered, data.sensitive, training) if settings.effort == "thorough" else []
        rebuilt = reconstruct(originals, rendered, lambda rows: values[rows], split, training.trainer, images)
    rows, others = rebuilt.rows[:SHOWN], []
    if data.targets:
        predicted = release.server.predict_codes(codes)[list(data.roles.target)]
        others.append(alternatives.measure("send only the predicted label", predicted, data, settings))
    pictures = [as_squares(stage) for stage in (originals(rows), rendered(rows), rebuilt.images[:SHOWN])]
    return Extras(
        {label.name: {networks.RESNET: guess} for label, guess in zip(data.sensitive, guesses, strict=False)},
        others,
        {"reconstruction": rebuilt.record},
        gallery(pictures) if settings.images.gallery else None,
    )
