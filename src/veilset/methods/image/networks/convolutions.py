"""Convolutions with the weights and results of `nn.Conv2d`: one that a CPU trains faster, and one that is exact."""

from functools import cache
from itertools import product

import torch
from torch import nn

DENSE_SIDE = 2  # on maps this small, most of a kernel meets only padding, and one matrix product is four times as fast


@cache
def _taps(side: int, kernel: int, stride: int, padding: int) -> tuple[int, list[int]]:
    """The output's side, and the kernel's tap for each pair of an output and an input position."""
    outputs = (side + 2 * padding - kernel) // stride + 1
    offsets = product(range(outputs), range(outputs), range(side), range(side))
    return outputs, [(y - stride * i + padding) * kernel + x - stride * j + padding for i, j, y, x in offsets]


class Convolution(nn.Conv2d):
    """Square, without bias or groups. Outside training on a CPU it is the plain one, and so it is in ONNX."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        side, kernel = input.shape[2], self.kernel_size[0]
        if self.training and input.is_cpu and side == input.shape[3]:
            if side <= min(DENSE_SIDE, kernel):
                return self._dense(input)
            if (kernel, self.stride[0], side % 2) == (7, 2, 0):
                return self._stem(input)
        return super().forward(input)

    def _dense(self, maps: torch.Tensor) -> torch.Tensor:
        side, taps = _taps(maps.shape[2], self.kernel_size[0], self.stride[0], int(self.padding[0]))
        weights = self.weight.permute(0, 2, 3, 1).flatten(1, 2)
        if taps != list(range(weights.shape[1])):
            weights = weights.index_select(1, torch.tensor(taps))
        flat = maps.permute(0, 2, 3, 1).flatten(1)
        out = nn.functional.linear(flat, weights.reshape(-1, flat.shape[1]))
        return out.unflatten(1, (-1, side, side)).contiguous(memory_format=torch.channels_last)

    def _stem(self, images: torch.Tensor) -> torch.Tensor:
        """Three colours fill few of a CPU's lanes in the backward pass. Blocks of 2 × 2 pixels give it twelve."""
        blocks = nn.functional.pixel_unshuffle(nn.functional.pad(images, (4, 2, 4, 2)), 2)
        weights = nn.functional.pixel_unshuffle(nn.functional.pad(self.weight, (1, 0, 1, 0)), 2)  # 7 × 7 as 8 × 8
        return nn.functional.conv2d(blocks.contiguous(memory_format=torch.channels_last), weights)


class ExactConvolution(Convolution):
    """For a layer that writes or reads a release. It keeps single precision, as bfloat16 rounds a faint trace away."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float())
