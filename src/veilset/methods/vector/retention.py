"""What a release of vectors keeps of the originals, measured on audit rows."""

from collections.abc import Sequence

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import NearestNeighbors

from veilset import limits
from veilset.audit.record import GroupShape, Picture, Retention
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Split

NEIGHBOURS = 10
POOL = 2_000  # rows among which neighbours are sought. The larger a pool, the fewer survive, so it is fixed
MOST_ROWS = 20_000  # that the decoder learns from, and that it is scored on
PICTURED_COMPONENTS = 64  # in which the picture's axes are sought
PICTURED_GROUPS = 10


def variance_kept(raw: np.ndarray, released: np.ndarray, known: np.ndarray, asked: np.ndarray) -> float:
    """The share of the asked rows' variance that a linear decoder rebuilds, after it learned from the known rows."""
    known, asked = known[:MOST_ROWS], asked[:MOST_ROWS]
    centre = released[known].mean(axis=0)
    centred = (released[known] - centre).astype(float)
    mean = raw[known].mean(axis=0, dtype=float)
    decoder = np.linalg.lstsq(centred.T @ centred, centred.T @ (raw[known] - mean), rcond=1e-12)[0]
    wanted = raw[asked] - mean
    total = np.square(wanted - wanted.mean(axis=0)).sum()
    residual = np.square(wanted - (released[asked] - centre) @ decoder).sum()
    return float(max(1 - residual / total, 0)) if total else 0.0


def neighbours_kept(raw: np.ndarray, released: np.ndarray) -> float:
    """How many of a row's nearest rows, by Euclidean distance, are still so after the release, on average."""
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(raw) - 1), algorithm="brute")

    def nearest(matrix: np.ndarray) -> np.ndarray:
        return search.fit(matrix - matrix.mean(axis=0, dtype=float)).kneighbors(return_distance=False)

    before, after = nearest(raw), nearest(released)
    return float((before[:, :, None] == after[:, None, :]).sum() / len(raw))


def _plane(matrix: np.ndarray, label: Label, split: Split) -> np.ndarray:
    """The audit rows along the two directions that separate the groups best; with two groups, then the main one.

    The directions come from validation rows, as a release hides the groups best on the rows that it was fitted on.
    """
    rows, asked = (part[label.known[part]][:MOST_ROWS] for part in (split.validation, split.audit))
    components = PCA(min(PICTURED_COMPONENTS, len(rows), matrix.shape[1]), random_state=0).fit(matrix[rows])
    known, shown = (components.transform(matrix[part]).astype(float) for part in (rows, asked))
    unit = known.std() or 1.0
    model = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1).fit(known / unit, label.codes[rows])
    discriminants = shown @ model.scalings_[:, : min(len(model.classes_) - 1, 2)]
    first_component = shown[:, :1]
    residual = first_component - LinearRegression().fit(discriminants, first_component).predict(discriminants)
    plane = np.hstack([discriminants, residual])[:, :2]
    spread = plane.std(axis=0)
    return (plane - plane.mean(axis=0)) / np.where(spread > 1e-6 * spread.max(), spread, np.inf)


def _shapes(matrix: np.ndarray, label: Label, split: Split, groups: np.ndarray) -> list[GroupShape]:
    plane = _plane(matrix, label, split)
    codes = label.codes[split.audit[label.known[split.audit]]][:MOST_ROWS]
    parts = {label.groups[group]: plane[codes == group] for group in groups}
    return [
        GroupShape(name=name, mean=part.mean(axis=0).round(3).tolist(), covariance=np.cov(part.T).round(3).tolist())
        for name, part in parts.items()
    ]


def _picture(raw: np.ndarray, released: np.ndarray, label: Label, split: Split) -> Picture | None:
    """Means and covariances of the largest groups, so that the report holds no row."""
    counts = label.take(split.audit[:MOST_ROWS]).counts()
    largest = np.argsort(-counts, kind="stable")[:PICTURED_GROUPS]
    groups = np.sort(largest[counts[largest] >= limits.FEWEST_MEASURED])
    learnable = (label.take(split.validation).counts() >= limits.FEWEST_NAMED).sum()
    if min(len(groups), learnable) < 2 or not np.ptp(released[split.validation], axis=0).any():
        return None
    return Picture(before=_shapes(raw, label, split, groups), after=_shapes(released, label, split, groups))


def retention(raw: np.ndarray, released: np.ndarray, sensitive: Sequence[Label], split: Split) -> Retention:
    """Both matrices have a row for each row of the split."""
    pool = split.audit[:POOL]
    pictures = {label.name: _picture(raw, released, label, split) for label in sensitive if not label.reading_of}
    return Retention(
        width_before=raw.shape[1],
        width=released.shape[1],
        variance=variance_kept(raw, released, split.fit, split.audit),
        neighbours=neighbours_kept(raw[pool], released[pool]),
        neighbours_of=min(NEIGHBOURS, len(pool) - 1),
        pool=len(pool),
        pictures={name: picture for name, picture in pictures.items() if picture},
    )
