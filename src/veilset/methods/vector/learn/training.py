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

# A batch's sampling error looks like a leak, and the code is blurred in chasing it. So batches are large, and the
# kernel, which fits that error most freely, has a small weight.
BATCH = 15_000
MOST_KERNEL_WEIGHT = 2.0
KERNEL_ERROR = 1.1e-3  # of one fitted moment, at which the kernel has the weight 1. With fewer rows it weighs less
ROWS_A_LANDMARK = 36  # of a batch
PENALTY = 0.05  # on a code whose d² is the allowed one, as a share of the vectors' variance
MOST_PENALTY = 5.0  # beyond it training loses the code, and hides no more
LEARNING_RATE, WARM_UP = 1e-2, 10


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
    by_kernel = kernel_distances(code, contrasts, max(len(code) // ROWS_A_LANDMARK, LANDMARKS))
    return (by_moments + kernel_weight * by_kernel) @ weights


def corrected(problem: Problem, allowed: float, width: int, steps: int) -> Encoder:
    """It starts as the best linear code of that width. The smaller the `allowed` d², the more a leak costs."""
    penalty = min(PENALTY / allowed, MOST_PENALTY)
    kernel_weight = min(KERNEL_ERROR / problem.moment_error, MOST_KERNEL_WEIGHT)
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
