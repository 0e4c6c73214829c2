"""Encoders: a linear map, and a correction that moves each group's shape onto the others'."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from veilset.methods.vector.learn.distances import covariance, moment_differences, random_signs
from veilset.methods.vector.learn.problem import Problem

UNITS = 32  # hidden units of the correction


class Linear(nn.Module):
    """code = Ax. `directions` is A, as inputs × numbers."""

    def __init__(self, directions: Tensor) -> None:
        super().__init__()
        self.directions = nn.Parameter(directions.clone())

    def forward(self, inputs: Tensor, gates: Tensor) -> Tensor:
        return inputs @ self.directions


class Corrected(Linear):
    """code = Ax + Σ over gates of gate × (a function of Ax and the gates).

    The least movement that makes two distributions equal is, to first order, a function of the point times its
    group's probability. A plain network has to discover that product, and loses far more on the way.
    """

    def __init__(self, directions: Tensor, gate_count: int) -> None:
        super().__init__(directions)
        width = directions.shape[1]
        self.units = nn.Linear(width + gate_count, UNITS)
        self.moves = nn.Linear(width + UNITS, gate_count * width)
        for parameter in self.moves.parameters():
            nn.init.zeros_(parameter)

    def forward(self, inputs: Tensor, gates: Tensor) -> Tensor:
        code = super().forward(inputs, gates)
        units = torch.tanh(self.units(torch.cat([code, gates], dim=1)))
        moves = self.moves(torch.cat([code, units], dim=1)).unflatten(1, (gates.shape[1], -1))
        return code + (moves * gates[:, :, None]).sum(dim=1)


def whitening_of(centred: Tensor) -> Tensor:
    """The matrix that gives these columns the identity as their covariance."""
    regularised = covariance(centred, centred) + 1e-4 * torch.eye(centred.shape[1])
    return torch.linalg.inv(torch.linalg.cholesky(regularised)).T


def mean_distances(code: Tensor, contrasts: Tensor) -> Tensor:
    """The matrix M for which vᵀMv is d² between the groups' means, along a unit direction v of the code."""
    differences = covariance(code, contrasts)
    return differences @ differences.T


def _shape_distances(code: Tensor, contrasts: Tensor) -> Tensor:
    """The same for the second moments that involve v, as in sliced average variance estimation."""
    differences = moment_differences(code, contrasts)[:, 1:, 1:]
    return (differences @ differences).sum(dim=0)


def _beyond_chance(distances: Callable[[Tensor, Tensor], Tensor], code: Tensor, contrasts: Tensor) -> Tensor:
    """Such a matrix, with each eigenvalue lowered by the largest that random signs give."""
    values, axes = torch.linalg.eigh(distances(code, contrasts))
    by_chance = torch.linalg.eigvalsh(distances(code, contrasts * random_signs(len(code), 1)))[-1]
    return axes * (values - by_chance).relu() @ axes.T


def best_directions(code: Tensor, wanted: Tensor, costs: Tensor) -> Tensor:
    """Orthonormal directions v, by the variance of `wanted` that they explain less vᵀ costs v, while that is positive.

    The result is numbers × directions, with at least one direction.
    """
    loadings = covariance(code, wanted)
    losses, axes = torch.linalg.eigh(costs - loadings @ loadings.T)
    return axes[:, : max(int((losses < 0).sum()), 1)]


class Encoder(nn.Module):
    """A trained network, rotated so that its first few numbers are a code too.

    The numbers have unit variance, are uncorrelated, and come in order of the variance that they explain. Directions
    along which the groups still clearly differ are left out. `allowed` is the d² that the code may have.
    """

    def __init__(self, network: Linear, problem: Problem, allowed: float) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        code = network(problem.inputs, problem.gates)
        self.mean = nn.Buffer(code.mean(dim=0))
        whitening = whitening_of(code - self.mean)
        code = (code - self.mean) @ whitening
        means = _beyond_chance(mean_distances, code, problem.soft_contrasts)
        shapes = _beyond_chance(_shape_distances, code, problem.soft_contrasts)
        self.rotation = nn.Buffer(whitening @ best_directions(code, problem.wanted, (means + shapes) / allowed))

    def forward(self, inputs: Tensor, gates: Tensor) -> Tensor:
        return (self.network(inputs, gates) - self.mean) @ self.rotation


def linear(problem: Problem, allowed: float) -> Encoder:
    """It needs no training: the rotation alone drops the directions along which the groups differ."""
    return Encoder(Linear(torch.eye(problem.inputs.shape[1])), problem, allowed)
