"""From vectors to what an encoder reads: their components, and predictions of the labels."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from veilset.data.labels.label import Label
from veilset.methods.vector.learn.components import FAINT, Components
from veilset.methods.vector.learn.predictor import fit_predictor

MOST_COMPONENTS = 512  # that the predictors read
MOST_INPUTS = 256  # components that an encoder reads, and so the widest release
MOST_GATES = 8  # components of the groups' probabilities
FOLDS = 3  # for the gates that training reads
STRAY = 100  # times the largest fitted number. Beyond it a number is clipped, or its square could overflow into NaN


class Features(nn.Module):
    """An encoder's inputs and gates, both whitened.

    The inputs are the leading components and the targets' predictions. The gates are the groups' probabilities.
    """

    def __init__(self, vectors: Tensor, sensitive: Sequence[Label], targets: Sequence[Label], person: np.ndarray):
        super().__init__()
        self.bound = nn.Buffer(STRAY * torch.maximum(vectors.max(), -vectors.min()))
        self.components = Components(vectors, MOST_COMPONENTS)
        self.length = Components(self._squared_length(self.components(vectors)), 1)
        _, predictor_inputs = self._read(vectors)
        fit = partial(fit_predictor, predictor_inputs, self.components.deviations, person=person)
        self.sensitive = nn.ModuleList(fit(label) for label in sensitive)
        self.targets = nn.ModuleList(fit(label, as_number=True) for label in targets)
        leading, probabilities, predictions = self.parts(vectors)
        joined = torch.cat([leading, *predictions], dim=1)
        self.inputs = Components(joined, joined.shape[1])
        self.gates = Components(torch.cat(probabilities, dim=1), MOST_GATES, FAINT**0.5)

    @staticmethod
    def _squared_length(components: Tensor) -> Tensor:
        return components[:, :MOST_INPUTS].square().sum(dim=1, keepdim=True)

    def _read(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The leading components, and what the predictors read: all components, and the vector's length."""
        components = self.components(vectors.clamp(-self.bound, self.bound))
        length = torch.tanh(self.length(self._squared_length(components)) / 2)
        return components[:, :MOST_INPUTS], torch.cat([components, length], dim=1)

    def parts(self, vectors: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The leading components, each sensitive label's probabilities, and each target's predictions."""
        leading, predictor_inputs = self._read(vectors)
        probabilities = [predictor(predictor_inputs).softmax(dim=1) for predictor in self.sensitive]
        predictions = [predictor(predictor_inputs) for predictor in self.targets]
        return leading, probabilities, predictions

    def held_out_gates(self, vectors: Tensor, sensitive: Sequence[Label], person: np.ndarray) -> Tensor:
        """Each row's from predictors that never saw its person.

        A predictor remembers some of its labels. An encoder would rely on that, and leak on new rows.
        """
        _, predictor_inputs = self._read(vectors)
        fold_of_row = np.unique(person, return_inverse=True)[1] % FOLDS
        gates = torch.empty(len(vectors), len(self.gates.deviations))
        for fold in range(FOLDS):
            asked, known = fold_of_row == fold, np.flatnonzero(fold_of_row != fold)
            fit = partial(fit_predictor, predictor_inputs[known], self.components.deviations, person=person[known])
            probabilities = [fit(label.take(known))(predictor_inputs[asked]).softmax(dim=1) for label in sensitive]
            gates[asked] = self.gates(torch.cat(probabilities, dim=1))
        return gates

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        leading, probabilities, predictions = self.parts(vectors)
        return self.inputs(torch.cat([leading, *predictions], dim=1)), self.gates(torch.cat(probabilities, dim=1))
