"""Convolutional attackers: on raw images as the control, and on rendered releases as in the paper."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from veilset.audit import attack
from veilset.audit.intervals import r_squared
from veilset.audit.record import Utility
from veilset.audit.utility import of_outcome
from veilset.data.labels import Label
from veilset.data.splits import Split
from veilset.networks import backbones
from veilset.networks.heads import Heads
from veilset.networks.training import Inputs, Trainer, augment

RESNET = "ResNet-18 on rendered images"


def _outputs(
    model: nn.Module,
    heads: Heads,
    shown: Inputs,
    inputs: Inputs,
    split: Split,
    trainer: Trainer,
    images: int,
    rate: float,
    stage: str,
) -> list[attack.Guesses]:
    def loss(outputs: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return heads.loss(outputs, heads.truth[rows].to(outputs.device))

    trainer.fit(model, shown, loss, split.fit, images=images, rate=rate, stage=stage)
    validation, audit = (heads.split(trainer.predict(model, inputs, rows)) for rows in (split.validation, split.audit))
    guesses = []
    for is_number, *parts in zip(heads.is_number, validation, audit, strict=True):
        on_validation, on_audit = ((part if is_number else part.softmax(dim=1)).numpy() for part in parts)
        guesses.append(attack.Guesses(on_validation, on_audit, np.zeros(len(split.audit), int)))
    return guesses


def on_raw_images(
    inputs: Inputs,
    size: int,
    network: str,
    targets: Sequence[Label],
    sensitive: Sequence[Label],
    split: Split,
    trainer: Trainer,
    images: int,
) -> tuple[list[Utility], list[attack.Outcome]]:
    """One classifier with a head for every label: what the raw images are good for, and what they give away."""
    groups = [Label(label.name, label.groups, label.codes) for label in sensitive]
    heads = Heads([*targets, *groups], numbers=True)
    body = backbones.backbone(network, size)
    model = nn.Sequential(body, nn.Linear(body.features, heads.outputs))
    guesses = _outputs(
        model,
        heads,
        lambda rows: augment(inputs(rows)),
        inputs,
        split,
        trainer,
        images,
        body.rate,
        "Attacking the raw images",
    )
    utilities = []
    for label, one in zip(targets, guesses, strict=False):
        if label.values is None:
            utilities.append(of_outcome(attack.score({network: one}, label, split)))
        else:
            known = label.known[split.audit]
            score, interval = r_squared(label.standardised()[split.audit][known, 0], one.audit[known, 0])
            utilities.append(Utility(metric="R²", score=score, interval=interval))
    outcomes = [
        attack.score({network: one}, label, split)
        for label, one in zip(sensitive, guesses[len(targets) :], strict=True)
    ]
    return utilities, outcomes


def on_rendered_images(
    inputs: Inputs, sensitive: Sequence[Label], split: Split, trainer: Trainer, images: int
) -> dict[str, dict[str, attack.Guesses]]:
    heads = Heads(sensitive, numbers=False)
    guesses = _outputs(
        backbones.resnet18(heads.outputs),
        heads,
        inputs,
        inputs,
        split,
        trainer,
        images,
        1e-3,
        "Attacking with ResNet-18",
    )
    return {label.name: {RESNET: one} for label, one in zip(sensitive, guesses, strict=True)}
