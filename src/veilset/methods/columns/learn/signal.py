"""Distilling the teacher into a small network, so that a release can work out a row's signal without any trees."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from veilset.methods.columns.learn import networks
from veilset.methods.columns.learn.groups import Groups
from veilset.methods.columns.learn.pool import Pool
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.release.channel import on_grid
from veilset.methods.columns.release.states import Arrays

LEARNING_RATE, WEIGHT_DECAY = 0.01, 0.3


def distil(
    structure: Structure, pool: Pool, groups: Groups, names: Sequence[str], steps: int, rng: np.random.Generator
) -> Arrays:
    """The weights of softmax(relu(Σ embeddings of the cells in `names`) · output + bias), fitted to the soft labels."""
    learned = networks.parameters(
        {
            "group_embedding": networks.random_embedding(structure, names, 0.3, rng),
            "group_output": rng.normal(0, 0.1, (networks.HIDDEN, len(groups.shares))),
            "group_bias": np.log(groups.shares),
        }
    )
    embedding, output, bias = learned.values()
    cells, soft_labels = (
        networks.embedding_rows(structure, pool.states, names),
        torch.tensor(pool.probabilities).float(),
    )
    optimiser = torch.optim.AdamW(learned.values(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule, sizes = networks.annealing(optimiser, steps), list(groups.sizes)
    for _ in range(steps):
        rows = pool.sample(networks.BATCH, rng)
        logits = functional.embedding_bag(cells[rows], embedding, mode="sum").relu() @ output + bias
        by_attribute = zip(logits.split(sizes, 1), soft_labels[rows].split(sizes, 1), strict=True)
        optimiser.zero_grad()
        torch.stack([functional.cross_entropy(*pair) for pair in by_attribute]).sum().backward()
        optimiser.step()
        schedule.step()
    return {name: on_grid(weight.detach().numpy()) for name, weight in learned.items()}
