"""What `compare` draws beside the vector release."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.decomposition import PCA

from veilset.audit import alternatives, attackers
from veilset.data.dataset import Dataset
from veilset.data.formats import vectors
from veilset.methods.erasure import leace, null_space_projection
from veilset.methods.fitting import Peers
from veilset.methods.vector.retention import variance_kept
from veilset.settings import Settings

# Trees and the attackers on exact values take minutes on hundreds of dense numbers, and add nothing to these.
ATTACKERS = (*attackers.DENSE, attackers.KERNEL, "network on whitened inputs")
PROJECTION_ROUNDS = 8  # at most; each removes a direction for each group, and at least half of them must be left
COMPONENTS = (4, 32)
NOISES = (2, 6)  # in standard deviations of the average number


def baselines(matrix: np.ndarray, data: Dataset, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    """Each is fitted on the fitting rows, and applied to all."""
    fitting = matrix[data.split.fit]
    labels = [label.take(data.split.fit) for label in data.sensitive]
    yield alternatives.DELETED, matrix
    yield "LEACE", leace(fitting, labels)(matrix)
    removed_each_round = sum(len(label.groups) - 1 for label in labels)
    rounds = int(np.clip(matrix.shape[1] // (2 * removed_each_round), 1, PROJECTION_ROUNDS))
    yield f"null-space projection × {rounds}", null_space_projection(fitting, labels, rounds)(matrix)
    for count in COMPONENTS:
        if count < min(fitting.shape):
            yield f"PCA to {count} numbers", PCA(count, random_state=seed).fit(fitting).transform(matrix)
    noise = np.random.default_rng(seed).standard_normal(matrix.shape, np.float32) * np.sqrt(fitting.var(axis=0).mean())
    for level in NOISES:
        yield f"noise × {level}", matrix + level * noise


def peers(data: Dataset, settings: Settings) -> Peers:
    matrix = vectors.as_matrix(data.typed.to_series())
    released = {
        name: vectors.as_column(altered.astype(np.float32)).to_frame()
        for name, altered in baselines(matrix, data, settings.seed)
    }
    if data.targets:
        metric = ", ".join(dict.fromkeys("AUC" if label.values is None else "R²" for label in data.targets))
        return Peers(released, metric, attackers=ATTACKERS)

    def kept(frame: pl.DataFrame) -> float:
        return variance_kept(matrix, vectors.as_matrix(frame[vectors.COLUMN]), data.split.fit, data.split.validation)

    return Peers(released, "variance kept", kept, ATTACKERS)
