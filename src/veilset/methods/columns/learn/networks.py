"""What the small networks of a channel share: their first weights, their inputs and their learning rate."""

from collections.abc import Sequence

import numpy as np
import torch

from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.release.states import Arrays

HIDDEN = 48  # units in each hidden layer
BATCH = 512


def random_embedding(structure: Structure, names: Sequence[str], spread: float, rng: np.random.Generator) -> np.ndarray:
    """(states of all `names`, HIDDEN). Neighbouring bins start alike, and a state that no row has says nothing."""
    blocks = []
    for name in names:
        shares = structure.shares[name]
        block = rng.normal(size=(len(shares), HIDDEN))
        if not structure.is_nominal(name):  # a random walk along the bins, of the same variance
            bins = structure.variables[name].present_states
            block[:bins] = block[:bins].cumsum(axis=0) * np.sqrt(6 / len(block))
        blocks.append((block - shares @ block) * (shares > 0)[:, None])
    return np.vstack(blocks) * spread / np.sqrt(len(names))


def embedding_rows(structure: Structure, states: Arrays, names: Sequence[str]) -> torch.Tensor:
    """(rows, columns): each cell's row in an embedding of the states of `names`."""
    starts = np.cumsum([0, *(structure.variables[name].size for name in names)])[:-1]
    return torch.from_numpy(np.column_stack([states[name] for name in names]) + starts)


def parameters(arrays: Arrays) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array, dtype=torch.float32, requires_grad=True) for name, array in arrays.items()}


def annealing(optimiser: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LRScheduler:
    """The learning rate falls to zero over the second half of the steps."""
    return torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, 2 * (1 - step / steps)))
