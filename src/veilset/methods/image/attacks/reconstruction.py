"""The reconstruction attack: learn to rebuild an image from its release."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from veilset.audit.record import Reconstruction
from veilset.data.labels.splits import Split
from veilset.methods.image.attacks.networks import SAMPLED_VALUES
from veilset.methods.image.attacks.similarity import compare
from veilset.methods.image.networks.backbones import stride_at
from veilset.methods.image.networks.training import Inputs, Trainer
from veilset.methods.image.networks.unet import WIDTHS, UNet, convolution

MOST_SCORED = 1_000  # images
DECODER = "a decoder on the codes"


class _Decoder(nn.Module):
    def __init__(self, codes: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.dense = nn.Sequential(nn.BatchNorm1d(codes), nn.Linear(codes, 256), nn.ReLU(), nn.Linear(256, 64 * 4 * 4))
        stages = [nn.Sequential(nn.Upsample(scale_factor=2), convolution(a, b)) for a, b in pairwise((64, 48, 24, 12))]
        self.grow, self.out = nn.Sequential(*stages), nn.Conv2d(12, 3, 1)

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        small = self.out(self.grow(self.dense(codes).view(-1, 64, 4, 4)))
        return nn.functional.interpolate(small, self.size, mode="bilinear")


class _OnFeatureMaps(UNet):
    """Spreads each position's channels over the pixels that it stands for, and goes on as on an image."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__(WIDTHS[0])
        self.size, self.spread = size, nn.ConvTranspose2d(channels, WIDTHS[0], stride_at(channels), stride_at(channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(self.spread(x)[:, :, : self.size, : self.size])


class Rebuilder(nn.Module):
    """It starts from the mean image, so it cannot fall far short of that for want of training."""

    mean: torch.Tensor

    def __init__(self, attacker: str, channels: int, mean: torch.Tensor) -> None:
        """`channels` are those of the attacker's input: codes, colours or feature maps."""
        super().__init__()
        size = mean.shape[1]
        self.change: _Decoder | UNet
        if attacker == DECODER:
            self.change = _Decoder(channels, size)
        elif channels == 3:
            self.change = UNet()
        else:
            self.change = _OnFeatureMaps(channels, size)
        self.register_buffer("mean", mean)
        for weights in self.change.out.parameters():
            nn.init.zeros_(weights)

    def forward(self, release: torch.Tensor) -> torch.Tensor:
        return self.mean + self.change(release)


@dataclass(frozen=True)
class Rebuilt:
    record: Reconstruction
    rows: np.ndarray
    images: torch.Tensor
    rebuilder: Rebuilder


def reconstruct(
    originals: Inputs, rendered: Inputs, codes: Inputs | None, split: Split, trainer: Trainer, images: int
) -> Rebuilt:
    """Trains each attacker on squared error, and scores the one that errs least on the validation rows."""
    sample = split.fit[:10_000]
    mean = sum(originals(part).sum(dim=0) for part in np.array_split(sample, len(sample) // 64 + 1)) / len(sample)
    assert isinstance(mean, torch.Tensor)
    scored = min(max(SAMPLED_VALUES // mean.numel(), 50), MOST_SCORED)
    validation, audit = split.validation[: scored // 2], split.audit[:scored]

    def loss(guess: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return nn.functional.mse_loss(guess, originals(rows).to(guess.device))

    attackers = {"a U-Net on the rendered release": (rendered, images)}
    if codes:
        attackers[DECODER] = (codes, 4 * images)
    models, errors = {}, {}
    for name, (inputs, shown) in attackers.items():
        model = models[name] = Rebuilder(name, inputs(sample[:1]).shape[1], mean)
        trainer.fit(
            model, inputs, loss, split.fit, images=shown, rate=4e-3, stage=f"Rebuilding with {name.split(' on ')[0]}"
        )
        errors[name] = float(loss(trainer.predict(model, inputs, validation), validation))
    best = min(errors, key=errors.__getitem__)
    rebuilt = trainer.predict(models[best], attackers[best][0], audit).clamp(0, 1)
    record = Reconstruction(
        attacker=best, validation_mse=errors, images=len(audit), metrics=compare(rebuilt, mean, originals(audit))
    )
    return Rebuilt(record, audit, rebuilt, models[best])
