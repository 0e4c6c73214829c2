"""Principal components, scaled to unit variance."""

import torch
from sklearn.decomposition import PCA
from torch import Tensor, nn

FAINT = 1e-3  # as a share of the largest deviation; in single precision, a component with less is rounding error
EXACT_WIDTH = 1024  # above it, decomposing the whole covariance takes longer than all the rest


class Components(nn.Module):
    """A matrix that does not vary has one component, which is always zero."""

    def __init__(self, matrix: Tensor, most: int, faint: float = FAINT) -> None:
        super().__init__()
        mean = torch.from_numpy(matrix.numpy().mean(axis=0, dtype=float)).float()
        centred = matrix - mean
        axes, deviations = torch.zeros(1, len(mean)), torch.ones(1)
        unit = max(centred.max(), -centred.min())  # divided by it, no square overflows or vanishes
        if unit:
            solver = "covariance_eigh" if len(mean) <= EXACT_WIDTH else "randomized"
            pca = PCA(min(most, *matrix.shape), svd_solver=solver, iterated_power=2, copy=False, random_state=0)
            pca.fit(centred.div_(unit).numpy())
            deviations = torch.tensor(pca.explained_variance_).sqrt() * unit
            varying = deviations > faint * deviations[0]
            axes, deviations = torch.tensor(pca.components_.copy())[varying], deviations[varying]
        self.mean = nn.Buffer(mean)
        self.whitening = nn.Buffer(axes.T / deviations)  # columns × components
        self.deviations = deviations

    def forward(self, matrix: Tensor) -> Tensor:
        return (matrix - self.mean) @ self.whitening


def leading(columns: Tensor, most: int) -> Tensor:
    """Fewer columns, centred, with about the same inner products between rows."""
    components = Components(columns, most)
    return components(columns) * components.deviations
