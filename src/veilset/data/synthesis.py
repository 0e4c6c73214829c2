"""Made-up rows of a table, drawn one column at a time from the columns before it.

The method is that of "synthpop: Bespoke Creation of Synthetic Data in R" (Nowok, Raab and Dibben, 2016). No value is
invented: for every made-up row and column, a maker names the real row that lends the cell, its *donor*. The made-up
matrix is then `np.take_along_axis(matrix, donors, axis=0)`.

Both makers take the same arguments:

    matrix       (rows, columns). A number is its rank or its bin, with −1 for a blank. A category is its code, from 0
                 for the most common.
    is_category  (columns,)
    groups       (rows,), integers from 0. A made-up row draws its group first, so the groups keep their differences.
    count        the number of rows to make

and return the donors, of shape (count, columns).
"""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

CLASSES = 16  # into which a column is cut for the model that draws it
LEAF = 25  # real rows among which a made-up row finds its donor
MOST_REGRESSED = 20_000  # rows that a regression learns from
MOST_TERMS = 64  # of earlier columns, that it reads


def _fewest_values_first(matrix: np.ndarray) -> np.ndarray:
    return np.argsort([len(np.unique(column)) for column in matrix.T], kind="stable")


def _random_row_of(wanted: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each wanted class, a random one of the rows that have it."""
    sizes = np.bincount(classes)
    starts = np.cumsum(sizes) - sizes
    return np.argsort(classes, kind="stable")[starts[wanted] + rng.integers(sizes[wanted])]


def by_trees(
    matrix: np.ndarray, is_category: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """A tree predicts each column from the earlier ones, and the donor is a real row in the same leaf.

    That keeps any structure, and also much of the real rows' sampling error.
    """
    bins = matrix * CLASSES // (matrix.max(axis=0).clip(1) + 1)
    classes = np.where(is_category, np.minimum(matrix, CLASSES - 1), bins).astype(int)
    order = _fewest_values_first(matrix)
    real = np.asfortranarray(np.column_stack([groups, matrix[:, order]]), np.float32)
    made = np.zeros((count, real.shape[1]), np.float32, order="F")
    made[:, 0] = rng.choice(groups, count)
    donors = np.zeros((count, len(order)), np.int32)
    for drawn, column in enumerate(order, 1):
        tree = DecisionTreeClassifier(min_samples_leaf=LEAF, random_state=0).fit(real[:, :drawn], classes[:, column])
        donors[:, column] = _random_row_of(tree.apply(made[:, :drawn]), tree.apply(real[:, :drawn]), rng)
        made[:, drawn] = real[donors[:, column], drawn]
    return donors


def _normal_scores(values: np.ndarray) -> np.ndarray:
    return ndtri((rankdata(values) - 0.5) / len(values))


def _terms(column: np.ndarray, is_category: bool) -> np.ndarray:
    """What a regression reads of a column: its indicators, or its normal score, that score's size and its blanks."""
    if is_category:
        codes = np.minimum(column, CLASSES - 1).astype(int)
        return np.eye(codes.max() + 1, dtype=np.float32)[codes]
    scores = _normal_scores(column)
    return np.column_stack([scores, np.abs(scores), column < 0]).astype(np.float32)


def _donors_of_number(column: np.ndarray, real: np.ndarray, made: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The column keeps its distribution, in the order of each row's prediction plus some real row's residual."""
    scores = _normal_scores(column + rng.random(len(column)) / 2)  # ties are broken at random
    ridge = Ridge(10).fit(real, scores)
    wanted = ridge.predict(made) + rng.choice(scores - ridge.predict(real), len(made))
    ranks = np.argsort(np.argsort(wanted))
    return np.argsort(scores)[ranks * len(column) // len(made)]


def _donors_of_category(column: np.ndarray, real: np.ndarray, made: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    classes = np.unique(np.minimum(column, CLASSES - 1), return_inverse=True)[1]
    if not classes.any():
        return rng.integers(len(column), size=len(made))
    probabilities = LogisticRegression(C=0.3, max_iter=60).fit(real, classes).predict_proba(made)
    wanted = (probabilities.cumsum(axis=1)[:, :-1] < rng.random((len(made), 1))).sum(axis=1)
    return _random_row_of(wanted, classes, rng)


def by_regressions(
    matrix: np.ndarray, is_category: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """A regression predicts each column from the terms of earlier ones that correlate most with it.

    These rows are smooth: they lack the sampling error that a release was fitted to, which is where it leaks on new
    rows.
    """
    learned = slice(min(count, MOST_REGRESSED))
    matrix = matrix[learned]
    order = _fewest_values_first(matrix)
    real_groups = np.eye(groups.max() + 1, dtype=np.float32)[groups[learned]]
    made_groups = real_groups[rng.integers(len(matrix), size=count)]
    blocks = [_terms(matrix[:, column], is_category[column]) for column in order]
    terms, column_of = np.hstack(blocks), np.repeat(order, [block.shape[1] for block in blocks])
    scaled = np.asfortranarray((terms - terms.mean(axis=0)) / np.maximum(terms.std(axis=0), 1e-3))
    donors = np.zeros((count, len(order)), np.int32)
    for column in order:
        its_terms = np.flatnonzero(column_of == column)
        correlations = scaled[:, : its_terms[0]].T @ scaled[:, its_terms]
        read = np.argsort(-np.square(correlations).sum(axis=1), kind="stable")[:MOST_TERMS]
        real = np.hstack([real_groups, terms[:, read]])
        made = np.hstack([made_groups, terms[donors[:, column_of[read]], read]])
        draw = _donors_of_category if is_category[column] else _donors_of_number
        donors[:, column] = draw(matrix[:, column], real, made, rng)
    return donors
