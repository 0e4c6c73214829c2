"""How the columns of a table go together, from the weighted cross tables of their bins."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np
from scipy import sparse

RIDGE = 5.0  # in rows: a bin with few more than these has little say


class CrossTables:
    """All cross tables at once: XᵀWX, where X has an indicator for each bin of each column, for each half of the rows.

    `places` holds each column's bins, which are fewer than its `sizes`. The weights have a mean of one.
    """

    def __init__(self, places: Sequence[np.ndarray], sizes: Sequence[int], weights: np.ndarray) -> None:
        ends = np.cumsum([0, *sizes])
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        cells = np.column_stack(places) + ends[:-1]
        starts = np.arange(0, cells.size + 1, len(sizes))
        rows = sparse.csr_array((np.sqrt(weights).repeat(len(sizes)), cells.ravel(), starts), (len(weights), ends[-1]))
        self.halves = [(rows[half::2].T @ rows[half::2]).toarray() for half in (0, 1)]
        self.effective_rows = weights.sum() ** 2 / (weights**2).sum()  # Kish's

    def associations(self) -> dict[tuple[int, int], float]:
        """Cramér's V of each pair, less what chance would give (Bergsma, 2013).

        For a cross table of r × c used bins, φ² = Σ nᵢⱼ² / (nᵢ nⱼ) − 1. Chance gives it (r − 1)(c − 1) / n, and
        V = √((φ² − that) / min(r − 1, c − 1)).
        """
        counts = self.halves[0] + self.halves[1]
        totals = np.diag(counts)
        squares = counts**2 / np.maximum(np.outer(totals, totals), 1e-300)
        degrees = [int((totals[span] > 0).sum()) - 1 for span in self.spans]
        associations = {}
        for i, j in combinations(range(len(degrees)), 2):
            phi_squared = squares[self.spans[i], self.spans[j]].sum() - 1
            by_chance = degrees[i] * degrees[j] / self.effective_rows
            largest = max(min(degrees[i], degrees[j]), 1)
            associations[i, j] = float(np.sqrt(np.clip((phi_squared - by_chance) / largest, 0, 1)))
        return associations

    def _centred(self, counts: np.ndarray) -> np.ndarray:
        totals = np.diag(counts)
        return counts - np.outer(totals, totals) / max(totals[self.spans[0]].sum(), 1e-300)

    def predicted(self, ordered: Sequence[bool]) -> list[float | None]:
        """Each column's R² from the others: a ridge regression on half of the rows, scored on the other half.

        An `ordered` column is predicted as the rank of its bin, and any other as an indicator of each bin. The inverse
        P of all bins' covariance serves every column: the residuals of its bins S are X P[:, S] P[S, S]⁻¹.
        """
        fitting, scoring = map(self._centred, self.halves)
        precision = np.linalg.inv(fitting + RIDGE * np.eye(len(fitting)))
        r_squared: list[float | None] = []
        for span, is_ordered in zip(self.spans, ordered, strict=True):
            outcome = np.eye(span.stop - span.start)  # bins × outcomes
            if is_ordered:  # the missing cells stand in the middle
                filled = np.diag(self.halves[0])[span][:-1]
                ranks = (np.cumsum(filled) - filled / 2) / max(filled.sum(), 1e-300)
                outcome = np.append(ranks, 0.5)[:, None]
            residual_weights = precision[:, span] @ np.linalg.solve(precision[span, span], outcome)
            unexplained = (residual_weights * (scoring @ residual_weights)).sum()
            variance = (outcome * (scoring[span, span] @ outcome)).sum()
            r_squared.append(max(1 - unexplained / variance, 0.0) if variance > 1e-6 else None)
        return r_squared
