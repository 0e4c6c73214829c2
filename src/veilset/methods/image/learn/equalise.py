"""Making room under the limit after training: the least change to the last layer that evens out the groups' means."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn

from veilset.data.labels.label import Label

STEPS = 16  # in which the change is made
RIDGE = 0.01  # of a feature's mean variance, against directions in which the rows hardly differ. No tuning on record


def membership(sensitive: Sequence[Label]) -> torch.Tensor:
    """Rows by the groups of all labels."""
    return torch.from_numpy(np.hstack([label.indicators() for label in sensitive]))


def equalised(layer: nn.Linear, features: torch.Tensor, groups: torch.Tensor) -> Iterator[nn.Linear]:
    """After `STEPS` steps, every group of these rows gets the same mean output. The mean of all rows stays.

    With centred features X (rows × features), membership G (rows × groups) and weights W (outputs × features), the
    groups' mean outputs are equal when (W − Δ) C = 0, where C = XᵀG. Of such changes, the one that moves the outputs
    least in squares is the projection of LEACE (Belrose et al., 2023), with S = XᵀX plus a ridge:

        Δ = W C (Cᵀ S⁻¹ C)⁺ Cᵀ S⁻¹

    Equal means are not yet equal shares of each level, so the steps go on to 2Δ.
    """
    mean = features.double().mean(dim=0)
    weights = layer.weight.detach().double()
    centred = features.double() - mean
    scatter = centred.T @ centred
    ridge = RIDGE * scatter.diagonal().mean() * torch.eye(len(mean))
    cross = centred.T @ groups
    directions = torch.linalg.solve(scatter + ridge, cross)  # S⁻¹ C
    change = weights @ cross @ torch.linalg.pinv(cross.T @ directions, rtol=1e-8) @ directions.T / STEPS
    for step in range(1, 2 * STEPS + 1):
        moved = nn.Linear(layer.in_features, layer.out_features).requires_grad_(False)
        moved.weight.copy_(weights - step * change)
        moved.bias.copy_(layer.bias.detach() + step * change @ mean)
        yield moved
