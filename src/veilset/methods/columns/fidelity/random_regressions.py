"""Random regressions, each of one column on a few others, on tables of any length.

A calibrated file matches the real one as a whole, and no part of it does. So the coefficients must come from all rows.
They need only the sums of the terms' products, which add up over batches. Standard errors need each row's residual,
but are known well enough from a sample.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from veilset import limits
from veilset.methods.columns.fidelity.tables import Table
from veilset.methods.columns.fidelity.terms import Terms

REGRESSIONS, MOST_PREDICTORS = 200, 4
MOST_COLUMNS = 60  # that the regressions draw on. The cost of a row grows with the square of their terms
SAMPLE_ROWS = 20_000  # behind the standard errors
CHUNK_ROWS = 20_000
MOST_CONDITION = 1e6  # of the standardised terms' products. Beyond it, they all but fix each other
IDENTITY = 0.98  # with an R² above this, a regression restates how a column is defined, and finds nothing


@dataclass(frozen=True)
class Model:
    """Places among the terms. The first predictor is the intercept."""

    outcome: int
    predictors: np.ndarray

    @property
    def terms(self) -> np.ndarray:
        return np.append(self.predictors, self.outcome)


@dataclass(frozen=True)
class Fit:
    """Without the intercept."""

    coefficients: np.ndarray
    errors: np.ndarray
    is_identity: bool


class RandomRegressions:
    """Which regressions are run. They are chosen from the true table alone."""

    def __init__(self, true: Table) -> None:
        rng = np.random.default_rng(0)
        self.terms = Terms(true, MOST_COLUMNS, rng)
        places = self.terms.places
        self.models = []
        for _ in range(REGRESSIONS if len(places) > 1 else 0):
            outcome, *others = rng.permutation(len(places))[: 1 + rng.integers(1, MOST_PREDICTORS + 1)]
            self.models.append(Model(places[outcome][0], np.concatenate([[0], *(places[i] for i in others)])))


class Moments:
    """What the regressions need of one table. Give `add` all of its rows, in batches of any size."""

    def __init__(self, regressions: RandomRegressions, table: Table | None = None) -> None:
        self.regressions, self.rows = regressions, 0
        count = regressions.terms.count
        # For each model, Σ w z zᵀ over its complete rows, where z holds its predictors and then its outcome.
        self._products = [np.zeros((len(model.terms),) * 2) for model in regressions.models]
        self._complete_rows = np.zeros(len(regressions.models), int)
        # A uniform sample: the rows with the lowest random priorities so far. Its last row holds the weights.
        self._sample, self._priorities = np.zeros((count + 1, 0), np.float32), np.zeros(0)
        self._rng = np.random.default_rng(0)
        if table is not None:
            self.add(table)

    def add(self, table: Table) -> None:
        for start in range(0, table.cells.height, CHUNK_ROWS):
            chunk = Table(table.cells.slice(start, CHUNK_ROWS), table.weights[start : start + CHUNK_ROWS])
            matrix = self.regressions.terms.matrix(chunk)
            self._add_products(matrix, chunk.weights)
            self._add_to_sample(np.vstack([matrix, chunk.weights], dtype=np.float32))
            self.rows += len(chunk.weights)

    def _add_products(self, matrix: np.ndarray, weights: np.ndarray) -> None:
        """One product of all terms serves every model. Each then takes its own incomplete rows out again."""
        is_blank = np.isnan(matrix)
        weighted = np.where(is_blank, 0, matrix) * np.sqrt(weights.clip(0))
        products, has_blanks = weighted @ weighted.T, is_blank.any(axis=1)
        for i, model in enumerate(self.regressions.models):
            terms = model.terms
            incomplete = np.flatnonzero(is_blank[terms[has_blanks[terms]]].any(axis=0))
            left_out = weighted[np.ix_(terms, incomplete)]
            self._products[i] += products[np.ix_(terms, terms)] - left_out @ left_out.T
            self._complete_rows[i] += len(weights) - len(incomplete)

    def _add_to_sample(self, rows: np.ndarray) -> None:
        priorities = np.append(self._priorities, self._rng.random(rows.shape[1]))
        kept = np.sort(np.argsort(priorities)[:SAMPLE_ROWS])
        self._sample, self._priorities = np.hstack([self._sample, rows]).take(kept, axis=1), priorities[kept]

    def fits(self) -> Iterator[Fit | None]:
        """Weighted least squares for each model, or None where its rows are too few or its terms fix each other.

        With A = Σ w x xᵀ, the coefficients are A⁻¹ Σ w x y. Their variances are the sums over all rows of
        (A⁻¹ w x e)², where e is the residual (White, 1980).
        """
        weights = self._sample[-1]
        for model, products, rows in zip(self.regressions.models, self._products, self._complete_rows, strict=True):
            gram, moments = products[:-1, :-1], products[:-1, -1]
            if rows < max(limits.FEWEST_ROWS, 2 * len(gram)) or not np.linalg.cond(gram) < MOST_CONDITION:
                yield None
                continue
            inverse = np.linalg.inv(gram)
            coefficients = inverse @ moments
            x = self._sample[model.predictors]
            residuals = self._sample[model.outcome] - coefficients.astype(np.float32) @ x
            scores = x * (weights * residuals)
            scores[:, np.isnan(residuals)] = 0
            meat = (scores @ scores.T).astype(float) * self.rows / len(weights)
            errors = np.sqrt(np.einsum("ij,jk,ik->i", inverse, meat, inverse).clip(0))
            unexplained = products[-1, -1] - coefficients @ moments
            variation = products[-1, -1] - moments[0] ** 2 / gram[0, 0]
            yield Fit(coefficients[1:], errors[1:], is_identity=unexplained <= (1 - IDENTITY) * variation)
