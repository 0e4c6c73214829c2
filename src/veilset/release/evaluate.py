"""Formulas on typed rows."""

import numpy as np
import polars as pl

from veilset.release.formula import Bins, Call, Column, Formula, Lookup, Missing, Scale
from veilset.release.operators import OPERATORS, bounded


class Evaluator:
    """Computes each distinct subformula once. `typed` comes from a `data.kinds.Reader`."""

    def __init__(self, typed: pl.DataFrame) -> None:
        self.typed = typed
        self.known: dict[Formula, np.ndarray] = {}

    def __call__(self, formula: Formula) -> np.ndarray:
        values = self.known.get(formula)
        if values is None:
            values = self.known[formula] = self._compute(formula)
        return values

    def _compute(self, node: Formula) -> np.ndarray:
        if isinstance(node, Column):
            return bounded(self.typed[node.column].fill_null(node.fill).to_numpy())
        if isinstance(node, Missing):
            return self.typed[node.column].is_null().to_numpy().astype(float)
        if isinstance(node, Lookup):
            return np.array([*dict(node.table).values(), node.other, node.missing])[positions(node, self.typed)]
        if isinstance(node, Call):
            return bounded(OPERATORS[node.name].compute(*map(self, node.args)))
        if isinstance(node, Scale):
            return bounded((self(node.arg) - node.shift) * node.factor)
        if isinstance(node, Bins):
            return np.array(node.values)[bin_of(self(node.arg), node.edges)]
        total = np.zeros(self.typed.height)
        for weight, term in node.terms:
            total += weight * self(term)
        return bounded(total)


def bin_of(values: np.ndarray, edges: tuple[float, ...]) -> np.ndarray:
    if len(edges) > 64:
        return np.searchsorted(edges, values, side="right")
    index = np.zeros(len(values), np.uint8)  # for few edges, counting beats a binary search several times over
    for edge in edges:
        index += values >= edge
    return index


def positions(lookup: Lookup, typed: pl.DataFrame) -> np.ndarray:
    """Each row's entry in the table. One past the end stands for `other`, and two past for `missing`."""
    keys, size = typed[lookup.column], len(lookup.table)
    found = keys.cast(pl.Enum([key for key, _ in lookup.table]), strict=False).to_physical().cast(pl.Int32)
    return found.fill_null(size).to_numpy() + keys.is_null().to_numpy()
