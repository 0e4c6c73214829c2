"""The reconstruction attack: learn to rebuild an image from its release."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from veilset.audit.record import Reconstruction
from veilset.audit.similarity import compare
from veilset.data.splits import Split
from veilset.networks.training import Inputs, Trainer
from veilset.networks.unet import UNet, convolution

SCORED_VALUES = 12_000_000  # about 1,000 images at 64 px
UNET, DECODER = "a U-Net on the rendered release", "a decoder on the codes"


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


@dataclass(frozen=True)
class Rebuilt:
    record: Reconstruction
    rows: np.ndarray
    images: torch.Tensor


def reconstruct(
    originals: Inputs, rendered: Inputs, codes: np.ndarray | None, split: Split, trainer: Trainer, images: int
) -> Rebuilt:
    """Both attackers start from the mean image, so neither can fall far short of it for want of training."""
    sample = split.fit[:10_000]
    mean = sum(originals(part).sum(dim=0) for part in np.array_split(sample, len(sample) // 64 + 1)) / len(sample)
    assert isinstance(mean, torch.Tensor)
    scored = max(SCORED_VALUES // mean.numel(), 50)
    validation, audit = split.validation[: scored // 2], split.audit[:scored]

    def loss(change: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        return nn.functional.mse_loss(change, (originals(rows) - mean).to(change.device))

    attackers: dict[str, tuple[UNet | _Decoder, Inputs, int]] = {UNET: (UNet(), rendered, images)}
    if codes is not None:
        values = torch.tensor(codes, dtype=torch.float32)
        attackers[DECODER] = _Decoder(codes.shape[1], mean.shape[1]), lambda rows: values[rows], 4 * images
    errors = {}
    for name, (model, inputs, shown) in attackers.items():
        for weights in model.out.parameters():
            nn.init.zeros_(weights)
        trainer.fit(
            model, inputs, loss, split.fit, images=shown, rate=4e-3, stage=f"Rebuilding with {name.split(' on ')[0]}"
        )
        errors[name] = float(loss(trainer.predict(model, inputs, validation), validation))
    best = min(errors, key=errors.__getitem__)
    rebuilt = (mean + trainer.predict(*attackers[best][:2], audit)).clamp(0, 1)
    record = Reconstruction(
        attacker=best, validation_mse=errors, images=len(audit), metrics=compare(rebuilt, mean, originals(audit))
    )
    return Rebuilt(record, audit, rebuilt)
