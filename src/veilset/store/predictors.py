"""Rough linear predictors of the attribute. They show an order that follows it in rows that have no label."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from veilset import limits
from veilset.data.dataset import Batch, Dataset
from veilset.data.formats import vectors
from veilset.data.types.kinds import is_flat
from veilset.store.order_statistics import TELLING, explained_by_parts
from veilset.store.profile import Predictor, Profile

MOST_GROUPS = 8  # of a sensitive column that are followed, the largest first


def largest_groups(groups: np.ndarray) -> list[np.ndarray]:
    """For each, which rows are its members. −1 is no group. Of two groups, one says it all."""
    codes, sizes = np.unique(groups[groups >= 0], return_counts=True)
    largest = codes[np.argsort(-sizes, kind="stable")][: 1 if len(codes) == 2 else MOST_GROUPS]
    return [(groups == code).astype(float) for code in largest]


def features_of(rows: Batch, profile: Profile) -> dict[str, np.ndarray]:
    """By input: the cell of its histogram for each row, or a matrix with each row's vector."""
    if not all(map(is_flat, rows.typed)):
        return {vectors.COLUMN: vectors.as_matrix(rows.typed.to_series(), positions=rows.positions)}
    histograms = (histogram for histogram in profile.histograms if histogram.aspect == "values")
    return {histogram.column: histogram.places(rows.typed[histogram.column]).astype(int) for histogram in histograms}


def predict(weights: Mapping[str, Sequence[float]], features: Mapping[str, np.ndarray]) -> np.ndarray:
    terms = []
    for name, values in weights.items():
        feature = features[name]
        terms.append(feature @ np.array(values, feature.dtype) if feature.ndim == 2 else np.array(values)[feature])
    return np.sum(terms, axis=0, dtype=float)


def _weights(is_member: np.ndarray, features: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> dict[str, tuple]:
    """The regression of a group's indicator on each input alone, and on each number of a vector alone.

    Inputs that tell nothing are left out. A cell with few rows gets 0, so that no weight shows anybody's group.
    """
    centred, weights = is_member - is_member.mean(), {}
    for name, feature in features.items():
        if feature.ndim == 2:
            covariances, variances = centred.astype(feature.dtype) @ feature / len(centred), feature.var(axis=0)
            weights[name] = covariances / np.where(variances > 0, variances, np.inf)
        elif explained_by_parts(is_member, feature, by_chance=0.01):
            counts = np.bincount(feature, minlength=sizes[name])
            sums = np.bincount(feature, centred, minlength=sizes[name])
            weights[name] = sums / np.where(counts >= limits.FEWEST_SHARING, counts, np.inf)
    return {name: tuple(float(f"{weight:.3g}") for weight in values) for name, values in weights.items()}


def fit_predictors(rows: Batch, data: Dataset, profile: Profile) -> Iterator[Predictor]:
    """One for each large group that the inputs tell. Half of the rows fit it, and the others measure it."""
    features = features_of(rows, profile)
    sizes = {histogram.column: histogram.size for histogram in profile.histograms if histogram.aspect == "values"}
    for label in (label for label in data.sensitive if not label.reading_of):
        labelled = np.random.default_rng(0).permutation(np.flatnonzero(label.codes >= 0))
        fitting, held_out = np.array_split(labelled, 2)
        fitting_features = {name: feature[fitting] for name, feature in features.items()}
        for is_member in largest_groups(label.codes):
            weights = _weights(is_member[fitting], fitting_features, sizes)
            if not weights:
                continue
            predicted, truth = predict(weights, features)[held_out], is_member[held_out]
            correlation = np.corrcoef(predicted, truth)[0, 1] if np.ptp(predicted) and np.ptp(truth) else 0
            if correlation > np.sqrt(TELLING):
                yield Predictor(sensitive=label.name, weights=weights, r2=round(correlation**2, 3))
