"""The code that keeps most, of those whose forecast d² on new rows is within an allowed one."""

from dataclasses import dataclass

import torch
from torch import Tensor

from veilset.methods.vector.learn.distances import covariance
from veilset.methods.vector.learn.encoder import Corrected, Encoder, linear
from veilset.methods.vector.learn.problem import Problem
from veilset.methods.vector.learn.training import corrected
from veilset.trial import LEAST_GAIN

MOST_CORRECTED = 96  # numbers; a training step's cost is quadratic in them


@dataclass(frozen=True)
class Code:
    """The leading numbers of an encoder."""

    encoder: Encoder
    explained: Tensor  # the variance of `Problem.wanted` that each number explains
    forecasts: list[float]  # of d² on new rows, for each sensitive label

    @property
    def width(self) -> int:
        return len(self.explained)


def _fewest_useful(explained: Tensor) -> int:
    return min(int((explained.cumsum(dim=0) < LEAST_GAIN).sum()) + 1, len(explained))


def _cut(encoder: Encoder, problem: Problem, allowed: float, most_width: int) -> Code:
    """The most leading numbers whose forecast is allowed, but never so few that they are useless."""
    code = encoder(problem.inputs, problem.gates)[:, :most_width]
    explained = covariance(code, problem.wanted).square().sum(dim=1)
    is_corrected = isinstance(encoder.network, Corrected)
    by_width = torch.stack([contrasts.forecast(code, is_corrected=is_corrected) for contrasts in problem.contrasts])
    allowed_widths = 1 + torch.where(by_width.amax(dim=0) <= allowed)[0]
    width = max([_fewest_useful(explained), *allowed_widths.tolist()])
    by_moments = by_width[:, width - 1].tolist()
    by_kernel = [contrasts.kernel_distance(code[:, :width]) for contrasts in problem.contrasts]
    return Code(encoder, explained[:width], list(map(max, by_moments, by_kernel)))


def best_code(problem: Problem, allowed: float, most_width: int, steps: int) -> Code:
    """A corrected code keeps the directions along which the groups differ. A linear one fits fewer moments.

    Correcting k numbers fits k²/2 moments, so the rows support k = √(2 × allowed / the error of one moment).
    """
    supported = round((2 * allowed / problem.moment_error) ** 0.5)
    width = min(max(supported, _fewest_useful(problem.wanted.var(dim=0))), most_width, MOST_CORRECTED)
    encoders = corrected(problem, allowed, width, steps), linear(problem, allowed)
    codes = [_cut(encoder, problem, allowed, most_width) for encoder in encoders]
    return min(codes, key=lambda code: (max(*code.forecasts, allowed), -code.explained.sum()))
