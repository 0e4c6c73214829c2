"""Whitened features whose products are a release's second moments, or its pairs of categories."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, solve_triangular

from veilset.audit.features.views import MOST_INDICATORS, Column, Views, standardised

MOST_FACTORS = 512  # the work is quadratic, and the products of more are too many for any table to tell from chance
MOST_CORRELATION = 0.1  # between the categories of two columns that count as independent


def independent(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The features that do not follow from others, and the Cholesky factor of their part of the Gram matrix."""
    factor, order, rank, _ = lapack.dpstrf(gram.astype(float), tol=1e-4 * gram.diagonal().max(initial=0), lower=True)
    return order[:rank] - 1, np.tril(factor[:rank, :rank])


@dataclass(frozen=True)
class Factors:
    matrix: np.ndarray  # of whitened features, shape (rows, k)
    is_pair: np.ndarray  # shape (k, k). It marks each product once. Two indicators of one column have none
    do_overlap: bool  # the products of categories that depend on each other are far from white


def _factors(parts: list[np.ndarray]) -> Factors:
    """Each part is one number or the indicators of one column, with shape (rows, its width)."""
    widths = [part.shape[1] for part in parts]
    part_of = np.repeat(np.arange(len(parts)), widths)[:MOST_FACTORS]
    is_number = np.array([part.dtype != bool for part in parts])[part_of]
    read = [standardised(part.astype(float)) for part in parts[: part_of.max() + 1]]
    features = np.hstack(read, dtype=np.float32)[:, :MOST_FACTORS]
    correlations = features.T @ features / len(features)
    between_parts = np.abs(correlations[part_of[:, None] != part_of]).max(initial=0)
    by_chance = 4 / len(features) ** 0.5  # four standard errors of a correlation
    do_overlap = bool(not is_number.all() and between_parts > MOST_CORRELATION + by_chance)

    # Unlike principal components, Gram-Schmidt leaves each feature near its own column.
    kept, cholesky = independent(correlations)
    white = solve_triangular(cholesky.astype(np.float32), features[:, kept].T, lower=True).T
    part_of, is_number = part_of[kept], is_number[kept]
    is_pair = np.triu((part_of[:, None] != part_of) | is_number[:, None] | is_number)
    return Factors(white, is_pair, do_overlap)


def of_numbers(views: Views, rows: np.ndarray) -> Factors | None:
    if len(views.numbers) < 3:  # the attackers learn the moments of fewer
        return None
    return _factors(list(views.filled()[rows].T[:, :, None]))


def _is_category(column: Column) -> bool:
    return column.numbers is None or column.codes.max() < MOST_INDICATORS


def of_categories(views: Views, rows: np.ndarray) -> Factors | None:
    """A number with few values may be a code. Other numbers join as they are, for slopes that differ by category.

    A category is left out where its pair with another of its size would mostly be empty.
    """
    categories = [column for column in views.columns if _is_category(column)]
    if len(views.columns) < 2 or not categories:
        return None
    indicators = []
    for column in categories:
        sizes = np.bincount(column.codes[rows])[:MOST_INDICATORS]
        indicators.append(column.codes[rows, None] == np.flatnonzero(sizes**2 >= len(rows) / 2))
    is_amount = [not _is_category(column) for column in views.columns if column.numbers is not None]
    amounts = list(views.filled()[rows][:, is_amount].T[:, :, None]) if is_amount else []
    parts = [*sorted(indicators, key=lambda part: part.shape[1]), *amounts]
    return _factors(parts) if any(part.size for part in parts) else None
