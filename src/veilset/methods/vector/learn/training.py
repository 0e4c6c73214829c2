"""Training the corrected encoder."""

import torch

from veilset.methods.vector.learn.distances import (
    LANDMARKS,
    covariance,
    kernel_distances,
    moment_differences,
    random_signs,
)
from veilset.methods.vector.learn.encoder import Corrected, Encoder, best_directions, mean_distances, whitening_of
from veilset.methods.vector.learn.problem import Problem

BATCH = 6_000  # in smaller batches, the distances between groups drown in sampling noise
LEARNING_RATE, WARM_UP = 1e-2, 10
PENALTY = 0.05  # on a code whose d² is the allowed one, as a share of the vectors' variance
KERNEL_ERROR = 1.1e-3  # of a fitted moment, at which the kernel weighs as the moments do. With more rows it weighs more
MOST_WEIGHT = 5.0  # of either. Beyond it training loses the code, and hides no more


def corrected(problem: Problem, allowed: float, width: int, steps: int) -> Encoder:
    """Trained for what a linear decoder rebuilds, less a penalty on its d²."""
    penalty = min(PENALTY / allowed, MOST_WEIGHT)
    kernel_weight = min(KERNEL_ERROR / problem.moment_error, MOST_WEIGHT)
    landmarks = round(LANDMARKS * max(2 * kernel_weight / MOST_WEIGHT, 1))  # more rows also support finer clusters
    costs = penalty * mean_distances(problem.inputs, problem.soft_contrasts)
    network = Corrected(best_directions(problem.inputs, problem.wanted, costs)[:, :width], problem.gates.shape[1])
    optimiser = torch.optim.Adam([network.directions, *network.moves.parameters()], LEARNING_RATE, betas=(0.9, 0.95))
    optimiser.add_param_group({"params": network.units.parameters(), "lr": 3 * LEARNING_RATE})
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / WARM_UP, 1 - step / steps))
    left_out = 1 - BATCH / len(problem.inputs)
    for _ in range(steps):
        rows = torch.randperm(len(problem.inputs))[:BATCH] if left_out > 0 else slice(None)
        code = network(problem.inputs[rows], problem.gates[rows])
        code = code - code.mean(dim=0)
        code = code @ whitening_of(code)  # or the leak would hide in faint directions
        contrasts, weights = problem.soft_contrasts[rows], torch.ones(problem.soft_contrasts.shape[1])
        if left_out > 0:  # the d² that chance adds to a batch is taken off, or the code is ruined in chasing it
            contrasts = torch.cat([contrasts, contrasts * random_signs(BATCH, 1)], dim=1)
            weights = torch.cat([weights, -left_out * weights])
        contrasts = contrasts - contrasts.mean(dim=0)
        distances = moment_differences(code, contrasts).square().sum(dim=(1, 2))
        distances = distances + kernel_weight * kernel_distances(code, contrasts, landmarks)
        optimiser.zero_grad()
        (penalty * distances @ weights - covariance(code, problem.wanted[rows]).square().sum()).backward()
        optimiser.step()
        schedule.step()
    return Encoder(network, problem, allowed)
