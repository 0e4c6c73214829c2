"""The paper's light U-Net: that of Ronneberger et al. at a quarter of its width."""

from itertools import pairwise

import torch
from torch import nn

from veilset.methods.image.networks.convolutions import Convolution, ExactConvolution

WIDTHS = (16, 32, 64, 128, 256)


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    layer = (ExactConvolution if inputs == 3 else Convolution)(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def quadrant_means(side: int) -> nn.Module:
    """What AdaptiveAvgPool2d(2) computes, which MPS refuses for an odd side."""
    return nn.AvgPool2d(side - side // 2, stride=side // 2)


def _two_convolutions(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, outputs), convolution(outputs, outputs))


class UNet(nn.Module):
    """An image of any size from 16 px to three unbounded channels of the same size."""

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.down = nn.ModuleList(_two_convolutions(a, b) for a, b in pairwise((channels, *WIDTHS)))
        self.narrow = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in pairwise(WIDTHS[::-1]))
        self.up = nn.ModuleList(_two_convolutions(2 * width, width) for width in WIDTHS[-2::-1])
        self.out = ExactConvolution(WIDTHS[0], 3, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for narrow, block, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            enlarged = nn.functional.interpolate(narrow(x), skip.shape[2:])
            x = block(torch.cat([skip, enlarged], dim=1))
        return self.out(x)
