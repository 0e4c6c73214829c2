"""Training the corrected encoder. It maximises

    explained variance − penalty × (d² in means and second moments + kernel weight × d² by kernel regression)

The constants were tuned on DINOv2's vectors of FairFace (6,600 and 28,800 fitting rows) and MiniLM's of HappyDB.
"""

import torch
from torch import Tensor

from veilset.methods.vector.learn.distances import (
    LANDMARKS,
    covariance,
    kernel_distances,
    moment_differences,
    random_signs,
)
from veilset.methods.vector.learn.encoder import Corrected, Encoder, best_directions, mean_distances, whitening_of
from veilset.methods.vector.learn.problem import Problem

BATCH = 15_000  # large, since a batch's sampling error looks like a leak, and the code is blurred in chasing it
KERNEL_ERROR = 8e-4  # of one moment in a batch, at which the kernel has the weight 1
ROWS_A_LANDMARK, MOST_LANDMARKS = 24, 416
PENALTY = 0.05  # on a code whose d² is the allowed one, as a share of the vectors' variance
MOST_WEIGHT = 5.0  # of the penalty, and of the kernel. Beyond it training loses the code, and hides no more
LEARNING_RATE, WARM_UP = 1e-2, 10


def _kernel_weight(problem: Problem) -> float:
    """The kernel fits sampling error most freely, so its weight is inverse to the error that training meets.

    That is the error e of a moment on all n rows, and what a batch of b rows adds. A moment's whole sampling variance
    is about 2e, as e counts half of it, so the sum is e (1 + 2 (n / b − 1)).
    """
    batches = max(len(problem.inputs) / BATCH, 1)
    error = problem.moment_error * (1 + 2 * (batches - 1))
    return min(KERNEL_ERROR / error, MOST_WEIGHT)


def _leak(code: Tensor, contrasts: Tensor, kernel_weight: float, left_out: float) -> Tensor:
    """The penalised d² of a batch, which leaves out that share of the fitting rows.

    The d² that chance adds to a batch is measured on contrasts with random signs, and taken off.
    """
    weights = torch.ones(contrasts.shape[1])
    if left_out:
        contrasts = torch.cat([contrasts, contrasts * random_signs(len(code), 1)], dim=1)
        weights = torch.cat([weights, -left_out * weights])
    contrasts = contrasts - contrasts.mean(dim=0)
    by_moments = moment_differences(code, contrasts).square().sum(dim=(1, 2))
    landmark_count = min(max(len(code) // ROWS_A_LANDMARK, LANDMARKS), MOST_LANDMARKS)
    by_kernel = kernel_distances(code, contrasts, landmark_count)
    return (by_moments + kernel_weight * by_kernel) @ weights


def corrected(problem: Problem, allowed: float, width: int, steps: int) -> Encoder:
    """It starts as the best linear code of that width. The smaller the `allowed` d², the more a leak costs."""
    penalty = min(PENALTY / allowed, MOST_WEIGHT)
    kernel_weight = _kernel_weight(problem)
    costs = penalty * mean_distances(problem.inputs, problem.soft_contrasts)
    network = Corrected(best_directions(problem.inputs, problem.wanted, costs)[:, :width], problem.gates.shape[1])

    optimiser = torch.optim.Adam([network.directions, *network.moves.parameters()], LEARNING_RATE, betas=(0.9, 0.95))
    optimiser.add_param_group({"params": network.units.parameters(), "lr": 3 * LEARNING_RATE})
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / WARM_UP, 1 - step / steps))
    left_out = max(1 - BATCH / len(problem.inputs), 0)
    for _ in range(steps):
        rows = torch.randperm(len(problem.inputs))[:BATCH] if left_out else slice(None)
        code = network(problem.inputs[rows], problem.gates[rows])
        code = code - code.mean(dim=0)
        code = code @ whitening_of(code)  # or the leak would hide in faint directions
        explained = covariance(code, problem.wanted[rows]).square().sum()
        loss = penalty * _leak(code, problem.soft_contrasts[rows], kernel_weight, left_out) - explained
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return Encoder(network, problem, allowed)
