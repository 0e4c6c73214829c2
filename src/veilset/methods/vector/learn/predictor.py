"""Predicting a label from a vector's components: a linear model, and a small network for what that misses."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from torch import Tensor, nn
from torch.nn import functional

from veilset.data.labels.label import Label

HELD_OUT = 5  # one person in so many chooses the penalty and stops the network
PENALTIES = np.geomspace(1500, 1.5, 8)  # tried in this order, until one does worse
LEADING = 32  # components, whose inputs have a variance of about one
LENGTH_SCALE = 6.0  # it is one input among hundreds, and should not be penalised as they are
UNITS = 64
BATCH, BATCHES_A_ROUND = 256, 10  # the held-out rows are checked after each round
MOST_ROUNDS, PATIENCE = 60, 5


class Predictor(nn.Module):
    """Logits for classes, one standardised value for a number.

    It reads the components and, last, the vector's length. That and the squared units are there for groups that
    differ in spread and not in mean.
    """

    def __init__(self, deviations: Tensor, outputs: int) -> None:
        super().__init__()
        # Halfway between whitened and raw, so that the penalty distrusts faint components without silencing them.
        scale = torch.cat([(deviations / deviations[:LEADING].mean()).sqrt(), torch.tensor([LENGTH_SCALE])])
        self.scale = nn.Buffer(scale)
        self.linear = nn.Linear(len(scale), outputs).requires_grad_(False)
        self.units = nn.Linear(len(scale), UNITS)
        self.squared_units = nn.Linear(len(scale), UNITS // 2)
        self.head = nn.Linear(UNITS + UNITS // 2, outputs)
        for parameter in (*self.linear.parameters(), *self.head.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor) -> Tensor:
        scaled = inputs * self.scale
        features = [functional.silu(self.units(scaled)), self.squared_units(scaled) ** 2]
        return self.linear(scaled) + self.head(torch.cat(features, dim=1))

    def fit_linear(self, inputs: Tensor, truth: Tensor, penalty: float) -> None:
        """Ridge or logistic regression. A class that these rows lack gets a chance of about one in their number."""
        x, y = (inputs * self.scale).numpy(), truth.numpy()
        self.linear.weight.zero_()
        self.linear.bias.zero_()
        if truth.is_floating_point():
            model, outputs = Ridge(penalty).fit(x, y), np.array([0])
        elif len(np.unique(y)) > 1:
            model = LogisticRegression(C=1 / penalty, tol=1e-3, max_iter=200).fit(x, y)
            outputs = model.classes_[-len(model.coef_) :]  # of two classes, the first keeps a logit of zero
            self.linear.bias[np.setdiff1d(np.arange(len(self.linear.bias)), model.classes_)] = -np.log(len(y))
        else:
            return
        self.linear.weight[outputs] = torch.tensor(model.coef_).float()
        self.linear.bias[outputs] = torch.tensor(model.intercept_).float()


def _loss(outputs: Tensor, truth: Tensor) -> Tensor:
    if truth.is_floating_point():
        return functional.mse_loss(outputs[:, 0], truth)
    return functional.cross_entropy(outputs, truth)


class _Rows(NamedTuple):
    inputs: Tensor
    truth: Tensor

    def loss(self, predictor: Predictor) -> float:
        with torch.no_grad():
            return float(_loss(predictor(self.inputs), self.truth))


def _with_best_penalty(predictor: Predictor, fitting: _Rows, held_out: _Rows) -> tuple[Predictor, float]:
    """The linear part alone, under ever weaker penalties until the held-out loss rises."""
    least_loss, best, best_penalty = np.inf, deepcopy(predictor), PENALTIES[0]
    for penalty in PENALTIES:
        predictor.fit_linear(*fitting, penalty)
        loss = held_out.loss(predictor)
        if loss >= least_loss:
            break
        least_loss, best, best_penalty = loss, deepcopy(predictor), penalty
    return best, best_penalty


def _with_network(linear: Predictor, fitting: _Rows, held_out: _Rows) -> Predictor:
    """The network learns what the linear part misses, and stops early by the held-out loss."""
    predictor, best, least_loss, rounds_waited = deepcopy(linear), linear, held_out.loss(linear), 0
    optimiser = torch.optim.AdamW(predictor.parameters(), lr=3e-3, weight_decay=0.1)
    for _ in range(MOST_ROUNDS):
        for batch in torch.randint(len(fitting.inputs), (BATCHES_A_ROUND, BATCH)):
            optimiser.zero_grad()
            _loss(predictor(fitting.inputs[batch]), fitting.truth[batch]).backward()
            optimiser.step()
        rounds_waited += 1
        loss = held_out.loss(predictor)
        if loss < least_loss:
            best, least_loss, rounds_waited = deepcopy(predictor), loss, 0
        if rounds_waited == PATIENCE:
            break
    return best


def fit_predictor(
    inputs: Tensor, deviations: Tensor, label: Label, person: np.ndarray, *, as_number: bool = False
) -> Predictor:
    """With `as_number`, a continuous label is predicted by its value, and otherwise by its groups."""
    rows = np.flatnonzero(label.known)
    inputs = inputs[rows]
    if as_number and label.values is not None:
        truth, outputs = torch.tensor(label.standardised()[rows, 0]).float(), 1
    else:
        truth, outputs = torch.tensor(label.codes[rows]).long(), len(label.groups)
    is_held_out = torch.tensor(np.unique(person[rows], return_inverse=True)[1] % HELD_OUT == 0)
    fitting = _Rows(inputs[~is_held_out], truth[~is_held_out])
    held_out = _Rows(inputs[is_held_out], truth[is_held_out])

    predictor = Predictor(deviations, outputs)
    if len(fitting.inputs):
        predictor, penalty = _with_best_penalty(predictor, fitting, held_out)
        predictor = _with_network(predictor, fitting, held_out)
        predictor.fit_linear(inputs, truth, penalty)
    return predictor.requires_grad_(False)
