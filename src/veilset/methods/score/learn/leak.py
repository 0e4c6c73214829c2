"""The attack AUC on scores that will be rounded to levels, in a form that has a gradient.

Rows are spread over the nearest levels. An attacker who ranks the levels by their odds is then the best there is.
"""

import numpy as np
import torch

LEAST_GAP = 0.02  # between levels, in standard deviations


def _between_levels(score: torch.Tensor, levels: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The level below each row, and how far the row is on its way to the next. Levels stand at quantiles."""
    score = (score - score.mean()) / (score.std() + 1e-9)
    knots = np.quantile(score[:4000].detach().numpy(), (np.arange(levels) + 0.5) / levels)
    gaps = np.arange(levels) * LEAST_GAP
    at = torch.from_numpy(np.maximum.accumulate(knots - gaps) + gaps).to(score.dtype)
    below = (torch.bucketize(score.detach(), at) - 1).clamp(0, levels - 2)
    return below, ((score - at[below]) / at.diff()[below]).clamp(0, 1)


def histogram(scores: torch.Tensor, levels: int, context: torch.Tensor, members: torch.Tensor) -> torch.Tensor:
    """Cells by columns of `members`. A cell is a level of each score within one value of `context`."""
    cells, shares = context[:, None], torch.ones(len(scores), 1)
    for score in scores.T:
        below, onward = _between_levels(score, levels)
        cells = cells * levels + below[:, None]
        cells = torch.cat([cells, cells + 1], dim=1)
        shares = torch.cat([shares * (1 - onward[:, None]), shares * onward[:, None]], dim=1)
    size = (int(context.max()) + 1) * levels ** scores.shape[1]
    columns = [
        torch.zeros(size).scatter_add(0, cells.flatten(), (shares * column[:, None]).flatten()) for column in members.T
    ]
    return torch.stack(columns, dim=1)


def best_aucs(counts: torch.Tensor) -> torch.Tensor:
    """For each group against the rest, from a histogram, (cells, groups).

    With the cells in order of their odds, and the shares p_c of the group and q_c of the rest in each, the AUC is
    Σ_c p_c (Σ_{d < c} q_d + q_c / 2). The order is held fixed in the gradient.
    """
    rest = counts.sum(dim=1, keepdim=True) - counts
    inside, outside = counts / (counts.sum(dim=0) + 1e-9), rest / (rest.sum(dim=0) + 1e-9)
    order = (inside / (inside + outside + 1e-12)).detach().argsort(dim=0, stable=True)
    inside, outside = inside.gather(0, order), outside.gather(0, order)
    return (inside * (outside.cumsum(dim=0) - outside / 2)).sum(dim=0)
