"""How long a comparison on images will take, from a few timed steps of each kind of network."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import nn

from veilset.experiments.image_methods import Variant
from veilset.experiments.method_runner import REBUILDING_SHARE, MethodRunner
from veilset.methods.image.networks import backbones
from veilset.methods.image.networks.training import BATCH, seeded
from veilset.methods.image.networks.unet import UNet
from veilset.progress import NO_BARS

FORWARD = 0.3  # of the time of a training step
TABLE_SECONDS = 4e-4  # that the attackers of tables take for a row and a group

# Trainings of a ResNet-18, of a U-Net and of the default's encoder, with the attackers' among them.
TRAININGS = {
    "raw": (2, 0, 1),
    "noise": (2, 0, 1),
    "lp": (2, 0, 0),
    "unet": (3, 1, 1),
    "high-pass": (3, 1, 1),
    "disco": (2.6, 0, 0.3),
    "paper": (3, 1, 0),
    "auto": (1, 0, 1.2),
}


def _seconds_an_image(runner: MethodRunner, network: nn.Module) -> float:
    trainer, rows = replace(runner.trainer, progress=NO_BARS), runner.data.split.fit
    for steps in (1, 2):  # the first warms up
        start, images = time.monotonic(), steps * min(BATCH, len(rows))
        trainer.fit(network, runner.images, lambda out, _: out.mean(), rows, images=images, rate=0, stage="Timing")
    return (time.monotonic() - start) / images


def seconds_for(runner: MethodRunner, measured: Sequence[Variant], rebuilt: Sequence[Variant]) -> float:
    protocol, data = runner.protocol, runner.data
    with seeded(protocol.seed):
        size, encoder = protocol.image_size, backbones.classifier_like(protocol.encoder)
        networks = backbones.resnet18(2, size), UNet(), backbones.backbone(encoder, size)
        speeds = np.array([_seconds_an_image(runner, network) for network in networks])
    rows = len(data.split.person)
    images = protocol.training_images + FORWARD * rows / 2
    tables = TABLE_SECONDS * rows * sum(len(label.groups) for label in data.sensitive)
    rebuilding = 1.5 * REBUILDING_SHARE * protocol.training_images * speeds[1]
    measuring = sum(images * speeds @ TRAININGS[method.kind] + tables for method in measured)
    return float(measuring + len(rebuilt) * rebuilding)


def in_words(seconds: float) -> str:
    minutes = max(round(seconds / 60), 1)
    if minutes == 1:
        return "1 minute"
    return f"{minutes} minutes" if minutes < 120 else f"{minutes / 60:.1f} hours"
