"""From trained networks to the two ONNX models of a release."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from veilset.data.labels.label import Label
from veilset.methods.image.learn.encoders import centred, levels
from veilset.methods.image.networks.heads import Heads
from veilset.methods.image.networks.training import as_images
from veilset.methods.image.release.payload import FLOAT_BITS
from veilset.methods.to_onnx import to_onnx


class Codes(nn.Module):
    """The first `count` outputs of `encoder`, as floats or as levels."""

    def __init__(self, encoder: nn.Module, count: int, bits: int) -> None:
        super().__init__()
        self.encoder, self.count, self.bits = encoder, count, bits

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        outputs = self.encoder(images)[:, : self.count]
        return outputs if self.bits == FLOAT_BITS else levels(outputs, self.bits).to(torch.uint8)


class FromPixels(nn.Module):
    """A network on images, which reads them as bytes."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.network(as_images(pixels))


class _Reader(nn.Module):
    """Linear in the levels' log-odds, which the encoder was taught to emit, plus a small correction."""

    def __init__(self, count: int, bits: int, outputs: int) -> None:
        super().__init__()
        self.bits, self.linear = bits, nn.Linear(count, outputs)
        self.correction = nn.Sequential(nn.Linear(count, 16), nn.Tanh(), nn.Linear(16, outputs))

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        middle = centred(codes.float(), self.bits)
        log_odds = (1 + middle).log() - (1 - middle).log()
        return self.linear(log_odds) + self.correction(log_odds)


def _mean_and_scale(label: Label) -> tuple[float, float] | None:
    """What undoes `Label.standardised` for a number, whose variance counts the rows without a value as zeros."""
    if label.values is None:
        return None
    return float(np.nanmean(label.values)), float(np.nanstd(label.values) * label.known.mean() ** 0.5)


class ServerNetwork(nn.Module):
    """Probabilities for classes, and numbers in the units of `targets`, on which `reader` was trained."""

    def __init__(self, reader: nn.Module, targets: Sequence[Label]) -> None:
        super().__init__()
        self.reader, self.heads = reader, Heads(targets, numbers=True)
        self.units = [_mean_and_scale(label) for label in targets]

    def forward(self, codes: torch.Tensor) -> torch.Tensor:
        parts = zip(self.heads.split(self.reader(codes)), self.units, strict=True)
        return torch.cat(
            [part.softmax(dim=1) if unit is None else unit[0] + unit[1] * part for part, unit in parts], dim=1
        )


def calibrated_server(codes: torch.Tensor, bits: int, targets: Sequence[Label]) -> ServerNetwork:
    """Fitted on validation images: on those it was trained on, the encoder is surer than it deserves to be."""
    heads = Heads(targets, numbers=True)
    reader = _Reader(codes.shape[1], bits, heads.outputs)
    optimiser = torch.optim.LBFGS(reader.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        correction_norm = sum(weight.square().sum() for weight in reader.correction.parameters())
        ridge_penalty = correction_norm + 0.1 * reader.linear.weight.square().sum()
        value = heads.loss(reader(codes), heads.truth) + ridge_penalty / len(codes)
        value.backward()
        return value

    optimiser.step(loss)
    return ServerNetwork(reader, targets)


def exported(network: nn.Module, example: torch.Tensor, names: tuple[str, str]) -> bytes:
    """In ONNX, with these names for its input and its output."""
    network = network.cpu().to(memory_format=torch.contiguous_format)
    return to_onnx(network, {names[0]: example}, names[1:]).SerializeToString()
