"""The low-pass filter as layers, in single precision: bfloat16 would round a faint trace away."""

import torch
from torch import nn

from veilset.methods.image.release import spectrum


class LowPass(nn.Module):
    """From images x (rows × 3 × height × width) to their kept coefficients c = B x / n (rows × waves).

    The rows of B are the waves of `spectrum.basis`, and n = 3 · height · width, so that B Bᵀ = n I.
    """

    basis: torch.Tensor

    def __init__(self, height: int, width: int, waves: tuple[spectrum.Wave, ...]) -> None:
        super().__init__()
        self.shape = 3, height, width
        self.register_buffer(
            "basis", torch.from_numpy(spectrum.basis(height, width, waves)).flatten(1), persistent=False
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return images.flatten(1).float() @ self.basis.T / self.basis.shape[1]


class Render(LowPass):
    """From coefficients back to the low-pass image Bᵀ c."""

    def forward(self, coefficients: torch.Tensor) -> torch.Tensor:
        with torch.autocast(coefficients.device.type, enabled=False):
            return (coefficients.float() @ self.basis).unflatten(1, self.shape)
