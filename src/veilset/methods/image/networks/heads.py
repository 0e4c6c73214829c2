"""Several labels read from one vector of outputs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from veilset.data.labels.label import Label


class Heads:
    """Classes get an output each and cross-entropy. With `numbers`, a continuous label gets one and squared error."""

    def __init__(self, labels: Sequence[Label], *, numbers: bool) -> None:
        self.is_number = [numbers and label.values is not None for label in labels]
        self.widths = [1 if number else len(label.groups) for label, number in zip(labels, self.is_number, strict=True)]
        columns = [
            np.where(label.known, label.standardised()[:, 0] if number else label.codes, np.nan)
            for label, number in zip(labels, self.is_number, strict=True)
        ]
        self.truth = torch.tensor(np.column_stack(columns), dtype=torch.float32)  # NaN where a label is missing
        self.outputs = sum(self.widths)

    def split(self, outputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return outputs.float().split(self.widths, dim=1)

    def loss(self, outputs: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
        """The sum over the labels of the mean loss on the rows that have that label."""
        total = outputs.new_zeros((), dtype=torch.float32)
        for part, column, is_number in zip(self.split(outputs), truth.T, self.is_number, strict=True):
            known, values = ~column.isnan(), column.nan_to_num()
            if is_number:
                row_losses = (part[:, 0] - values) ** 2 / 2
            else:
                row_losses = nn.functional.cross_entropy(part, values.long(), reduction="none")
            total = total + (row_losses * known).sum() / known.sum().clamp(min=1)
        return total


def small_head(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs))
