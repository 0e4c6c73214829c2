"""Train an encoder, and offer its payloads as releases."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import nn

from veilset.data.dataset import Dataset
from veilset.data.formats.pixels import usual_side
from veilset.data.sources.image_source import ImageSource
from veilset.methods.image.learn import assemble, freeze
from veilset.methods.image.learn.adversarial import job_of, train
from veilset.methods.image.learn.embedding import Embedder, with_vectors
from veilset.methods.image.learn.encoders import Encoder
from veilset.methods.image.learn.models import Sender
from veilset.methods.image.learn.payloads import Payload, payloads
from veilset.methods.image.learn.plan import EncoderPlan, encoder_of, make_plan, size_of, waves_of
from veilset.methods.image.learn.published import PublishedSender
from veilset.methods.image.networks import backbones
from veilset.methods.image.networks.training import Trainer, fabric_for
from veilset.methods.image.release.image_spec import ImageSpec
from veilset.methods.image.release.obfuscator import Obfuscator
from veilset.methods.vector.release import CODES, VECTORS
from veilset.progress import Progress
from veilset.search.protocol import CHECKPOINT, Candidate, Config, Evaluate, Path
from veilset.settings import Settings
from veilset.store import run_folder


def settle(settings: Settings, source: ImageSource, progress: Progress) -> Settings:
    """With the encoder and the size of the images. What cannot work is refused before any image is read."""
    options = settings.images
    encoder = encoder_of(settings, options)
    fabric_for(options.device, options.processes)
    size = options.size or size_of(settings, encoder, usual_side(source.images))
    waves_of(settings, options, size, progress)
    backbones.check_usable(encoder, size, partial(freeze.exported, names=("images", "features")))
    return replace(settings, images=replace(options, encoder=encoder, size=size))


def learn(data: Dataset, config: Config, evaluate: Evaluate, progress: Progress) -> Path:
    (limit,) = config.limits
    settings, options = config.settings, config.settings.images
    size, rows = data.pixel_file.size, len(data.split.fit)
    assert options.encoder is not None
    waves = waves_of(settings, options, size, progress)
    plan = make_plan(settings, options, options.encoder, size, waves, data.targets, rows, limit.aims(), limit.auc)
    job = job_of(data, plan, config.scratch / CHECKPOINT)
    sender = train(job, fabric_for(options.device, options.processes), progress)
    trainer = Trainer(fabric_for(options.device), settings.seed, progress)
    body, offered = payloads(data, plan, sender, evaluate, trainer)
    return path_of(plan, sender, body, offered, trainer)


def path_of(
    plan: EncoderPlan, sender: PublishedSender | Sender, body: nn.Module, offered: Sequence[Payload], trainer: Trainer
) -> Path:
    """The payloads as candidates for the search. Each is exported to ONNX only once it is asked for."""
    assert isinstance(sender.encoder, Encoder)
    backbone = Embedder(body, plan.size, sender.encoder.backbone.mean, sender.encoder.backbone.std)

    def candidate(payload: Payload) -> Candidate:
        @cache
        def release() -> Obfuscator:
            example = torch.zeros(2, backbone.width)
            head = freeze.exported(payload.head, example, (VECTORS, CODES))
            server = freeze.exported(payload.server(), payload.head(example).detach(), (CODES, "scores"))
            fields = {"encoder": plan.encoder, "waves": plan.waves[: payload.count], "bits": payload.bits}
            files = assemble.files(ImageSpec, payload.sample, backbone, head, server, **fields)
            return Obfuscator(run_folder.Stored("images", files))

        # A lookup is the best attack on one byte. A larger payload meets the informed attacker too.
        return Candidate(release, cache(lambda: payload.trial if payload.is_one_byte else payload.tried(release())))

    def embed(data: Dataset) -> Dataset:
        chunks = backbone.chunks(data.pixel_file, np.arange(len(data.positions)), trainer)
        return with_vectors(data, np.concatenate([features for _, features in chunks]))

    most_trials = None if offered[0].is_one_byte else 4
    return Path([candidate(payload) for payload in offered], most_trials, start=len(offered) - 1, embed=embed)
