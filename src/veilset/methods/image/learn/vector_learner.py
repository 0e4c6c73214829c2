"""The learner of vectors from images: a frozen backbone, and the map of the vector release behind it."""

from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import nn

from veilset.data.dataset import Dataset
from veilset.data.formats import vectors
from veilset.data.formats.pixels import usual_side
from veilset.data.sources.image_source import ImageSource
from veilset.errors import InputError
from veilset.methods.image.learn import assemble, freeze
from veilset.methods.image.learn.embedding import frozen
from veilset.methods.image.networks import backbones, embedders
from veilset.methods.image.networks.training import fabric_for, seeded
from veilset.methods.image.release import spectrum
from veilset.methods.image.release.image_spec import VectorSpec
from veilset.methods.image.release.image_vectors import ImageVectors
from veilset.methods.vector.learn import learner
from veilset.methods.vector.release import CODES, MIDDLE_CODE, VectorRelease
from veilset.progress import Progress
from veilset.search.protocol import Candidate, Config, Evaluate, Path
from veilset.settings import Effort, Settings
from veilset.store import run_folder

MOST_WIDTH = 64  # numbers, of one byte each
# Whole patches of DINOv2. A backbone's time grows with the square, and small photos too gain from being enlarged.
SIDES: dict[Effort, int] = {"quick": 70, "normal": 84, "thorough": 224}
SMALL_SIDES = (16, 64)  # the least and the most for the fixed filters, which read a coarse grid


def _default_side(encoder: str, effort: Effort, source: ImageSource) -> int:
    if encoder == backbones.SMALL:
        return int(np.clip(usual_side(source.images), *SMALL_SIDES))
    return SIDES[effort]


def settle(settings: Settings, source: ImageSource, progress: Progress) -> Settings:
    """With the backbone and the size of the images. What cannot work is refused before any image is read."""
    options = settings.images
    given = [f"--{name}" for name in ("radius", "coefficients", "bits", "epochs") if getattr(options, name) is not None]
    if options.processes > 1:
        given.append("--processes")
    if settings.method == "paper":
        given.append("--method paper")
    if given:
        raise InputError(
            f"A vector release trains no encoder, so it takes no {' or '.join(given)}. To train one, name the column "
            "that must stay predictable with --target, and leave out --release."
        )
    encoder = options.encoder or embedders.DEFAULT
    embedders.check_name(encoder)
    fabric_for(options.device)
    size = options.size or _default_side(encoder, settings.effort, source)
    frozen(encoder, size)
    return replace(settings, images=replace(options, encoder=encoder, size=size))


class _Decoder(nn.Module):
    """Without a target, all that a server does."""

    def __init__(self, steps: tuple[float, ...]) -> None:
        super().__init__()
        self.steps = nn.Parameter(torch.tensor(steps), requires_grad=False)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        return (codes.float() - MIDDLE_CODE) * self.steps


def _server(release: VectorRelease, data: Dataset) -> bytes:
    """The ONNX graph that reads a payload: it predicts the targets or, without any, gives the vector."""
    codes = torch.from_numpy(release.map.codes(vectors.as_matrix(data.typed.to_series()), release.key))
    if not data.targets:
        return freeze.exported(_Decoder(release.map.steps), codes[:2], (CODES, vectors.COLUMN))
    rows = np.concatenate([data.split.fit, data.split.validation])
    server = freeze.calibrated_server(codes[rows], 8, [label.take(rows) for label in data.targets])
    return freeze.exported(server, codes[:2], (CODES, "scores"))


def _for_images(release: VectorRelease, data: Dataset, settings: Settings) -> ImageVectors:
    encoder, size = settings.images.encoder, data.pixel_file.size
    assert encoder is not None
    with seeded(settings.seed):
        server = _server(release, data)
    fields = {
        "encoder": encoder,
        "waves": spectrum.lowest(size, size, release.map.width),
        "bits": 8,
        "steps": release.map.steps,
        "input_width": release.map.input_width,
    }
    files = assemble.files(VectorSpec, data, frozen(encoder, size), release.map.graph, server, **fields)
    return ImageVectors(run_folder.Stored("image-vector", files))


def learn(data: Dataset, config: Config, evaluate: Evaluate, progress: Progress) -> Path:
    """A client on a device has no secret key to draw noise with, so these maps add none."""
    path = learner.learn(data, config, evaluate, progress, most_width=MOST_WIDTH, with_noise=False)

    def for_images(candidate: Candidate) -> Candidate:
        @cache
        def release() -> ImageVectors:
            of_embeddings = candidate.release()
            assert isinstance(of_embeddings, VectorRelease)
            return _for_images(of_embeddings, data, config.settings)

        return replace(candidate, release=release)

    return replace(path, candidates=[for_images(candidate) for candidate in path.candidates])
