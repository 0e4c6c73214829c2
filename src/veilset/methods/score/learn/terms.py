"""The terms of a scorecard: each sorts the rows into a few cells, and each cell will get points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from veilset import limits
from veilset.methods.score.pdr import cuts, downstream
from veilset.methods.score.release.evaluate import Evaluator
from veilset.methods.score.release.formula import Bins, Call, Column, Formula, Lookup, Missing

MOST_FOR_TARGET = 32
MOST_FOR_CANCELLING = 8


@dataclass(frozen=True)
class Term:
    numbering: Bins | Lookup | Missing | Call  # gives each row the number of its cell
    cells: np.ndarray
    size: int

    @property
    def is_rule(self) -> bool:
        return isinstance(self.numbering, Call)

    def roughness(self) -> np.ndarray:
        """The precision matrix of the prior on the points: neighbouring bins are alike, categories are near zero."""
        if not isinstance(self.numbering, Bins):
            return np.eye(self.size)
        steps = np.diff(np.eye(self.size), axis=0)
        return steps.T @ steps + np.ones((self.size, self.size)) / self.size**2

    def with_points(self, points: np.ndarray) -> tuple[float, Formula] | None:
        """The weight and formula for a sum, or None if all cells score the same."""
        node = self.numbering
        if not np.ptp(points):
            return None
        if isinstance(node, Missing | Call):
            return float(points[1] - points[0]), node
        if isinstance(node, Lookup):
            table = tuple((key, value) for (key, _), value in zip(node.table, points, strict=False))
            return 1.0, Lookup(column=node.column, table=table, other=points[-2], missing=points[-1])
        steps = np.flatnonzero(np.diff(points))
        return 1.0, Bins(arg=node.arg, edges=tuple(np.array(node.edges)[steps]), values=(points[0], *points[steps + 1]))


def terms_of(formula: Formula, evaluate: Evaluator, target: np.ndarray, person: np.ndarray) -> list[Term]:
    numberings: list[tuple[Bins | Lookup | Missing, int]] = []
    if isinstance(formula, Lookup):
        size = len(formula.table)
        table = tuple((key, i) for i, (key, _) in enumerate(formula.table))
        numberings.append((Lookup(column=formula.column, table=table, other=size, missing=size + 1), size + 2))
    elif edges := cuts.edges(evaluate(formula), person, int(np.clip(len(person) ** (1 / 3), 4, 20)), target):
        numberings.append((Bins(arg=formula, edges=edges, values=tuple(range(len(edges) + 1))), len(edges) + 1))
    if isinstance(formula, Column) and evaluate.typed[formula.column].null_count() >= limits.FEWEST_SHARING:
        numberings.append((Missing(column=formula.column), 2))
    terms = [Term(node, evaluate(node).astype(np.int32), size) for node, size in numberings]
    return [term for term in terms if np.ptp(term.cells)]


def _pursue(terms: Sequence[Term], label: np.ndarray, most: int) -> list[int]:
    """Boosting, with terms for trees, until `most` different ones have been used."""
    residual, chosen = label.copy(), list[int]()
    for _ in range(2 * most):
        evidence = [downstream.evidence(term.cells, residual) for term in terms]
        best = int(np.argmax(evidence))
        if len(set(chosen)) == most or (chosen and evidence[best] < 4):
            break
        chosen.append(best)
        cells = terms[best].cells
        means = np.column_stack([np.bincount(cells, column) for column in residual.T])
        residual -= 0.5 * (means / (np.bincount(cells)[:, None] + 5))[cells]
    return chosen


def shortlist(terms: Sequence[Term], target: np.ndarray, sensitive: np.ndarray) -> list[Term]:
    """Of a wide table, the terms that predict the target, and the proxies that could cancel their leak."""
    if len(terms) <= MOST_FOR_TARGET + MOST_FOR_CANCELLING:
        return list(terms)
    chosen = _pursue(terms, target, MOST_FOR_TARGET) + _pursue(terms, sensitive, MOST_FOR_CANCELLING)
    return [terms[i] for i in sorted(set(chosen))]
