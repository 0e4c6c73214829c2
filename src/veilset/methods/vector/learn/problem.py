"""What an encoder reads, what it should keep and what it should hide, worked out once from the fitting rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from veilset.data.dataset import Dataset
from veilset.data.formats import vectors
from veilset.data.labels.label import Label
from veilset.methods.vector.learn.components import leading
from veilset.methods.vector.learn.distances import Contrasts
from veilset.methods.vector.learn.features import MOST_INPUTS, Features

MOST_ROWS = 60_000
MOST_DIRECTIONS = 24  # that stand for the groups in training, and for each target
TARGET_WEIGHT = 2.0  # of each target, where the whole vector has a weight of one


@dataclass(frozen=True)
class Problem:
    """Each tensor has a row for each fitting row."""

    features: Features
    inputs: Tensor
    gates: Tensor  # from predictors that never saw the row's person
    wanted: Tensor  # what a linear decoder should rebuild: the vectors, with a total variance of 1, and the targets
    soft_contrasts: Tensor  # of all sensitive labels together, in few columns
    contrasts: Sequence[Contrasts]  # for each sensitive label
    scale: float  # the root of the vectors' total variance

    @property
    def moment_error(self) -> float:
        """The d² that each fitted moment leaves on new rows, for the label where that is most."""
        return max(contrasts.moment_error for contrasts in self.contrasts)


def _target_directions(outputs: Tensor, label: Label) -> Tensor:
    """Adding one number to all logits changes nothing, so that direction is left out."""
    outputs = outputs - outputs.mean(dim=1, keepdim=True) if label.values is None else outputs
    directions = leading(outputs, MOST_DIRECTIONS)
    return directions * (TARGET_WEIGHT / directions.var(dim=0).sum().clamp(min=1e-12)).sqrt()


def problem_of(data: Dataset, rows: np.ndarray) -> Problem:
    """`rows` are those to learn from, in random order."""
    rows = rows[:MOST_ROWS]
    matrix = torch.from_numpy(vectors.as_matrix(data.typed.to_series())[rows]).float()
    person = data.split.person[rows]
    sensitive = [label.take(rows) for label in data.sensitive]
    targets = [label.take(rows) for label in data.targets]

    features = Features(matrix, sensitive, targets, person)
    components, probabilities, predictions = features.parts(matrix)
    deviations = features.components.deviations
    scale = float(deviations.double().norm())
    wanted = [components * (deviations[:MOST_INPUTS] / scale), *map(_target_directions, predictions, targets)]
    by_label = [
        Contrasts.of(label, predicted, person) for label, predicted in zip(sensitive, probabilities, strict=True)
    ]
    soft_contrasts = leading(torch.cat([contrasts.soft for contrasts in by_label], dim=1), MOST_DIRECTIONS)
    inputs, _ = features(matrix)
    gates = features.held_out_gates(matrix, sensitive, person)
    return Problem(features, inputs, gates, torch.cat(wanted, dim=1), soft_contrasts, by_label, scale)
