"""Formulas on typed rows."""

import numpy as np
import polars as pl

from veilset.data.types.text import encoded
from veilset.methods.score.release.formula import Bins, Call, Column, Formula, Lookup, Missing, Scale
from veilset.methods.score.release.operators import OPERATORS, bounded


class Evaluator:
    """Computes each distinct subformula once. `typed` comes from a `data.types.kinds.Reader`.

    A search tries more formulas than memory holds, and gives `most_known`: beyond it, the oldest values are forgotten.
    """

    def __init__(self, typed: pl.DataFrame, most_known: int | None = None) -> None:
        self.typed, self.most_known = typed, most_known
        self.known: dict[Formula, np.ndarray] = {}
        self.categories: dict[str, tuple[np.ndarray, list[str | None]]] = {}

    def __call__(self, formula: Formula) -> np.ndarray:
        values = self.known.get(formula)
        if values is None:
            values = self.known[formula] = self._compute(formula)
            if self.most_known is not None and len(self.known) > self.most_known:
                del self.known[next(iter(self.known))]
        return values

    def look_up(self, lookup: Lookup, values: np.ndarray) -> np.ndarray:
        """For each row, one of `values`: one for each entry of the table, then for any other, then for missing."""
        if lookup.column not in self.categories:
            places, distinct = encoded(self.typed[lookup.column])
            self.categories[lookup.column] = places.astype(np.intp), distinct.to_list()
        places, keys = self.categories[lookup.column]
        size = len(lookup.table)
        entries: dict[str | None, int] = {key: i for i, (key, _) in enumerate(lookup.table)} | {None: size + 1}
        return values.take([entries.get(key, size) for key in keys]).take(places)

    def _compute(self, node: Formula) -> np.ndarray:
        if isinstance(node, Column):
            return bounded(self.typed[node.column].fill_null(node.fill).to_numpy())
        if isinstance(node, Missing):
            return self.typed[node.column].is_null().to_numpy().astype(float)
        if isinstance(node, Lookup):
            return self.look_up(node, np.array([*dict(node.table).values(), node.other, node.missing]))
        if isinstance(node, Call):
            return bounded(OPERATORS[node.name].compute(*map(self, node.args)))
        if isinstance(node, Scale):
            return bounded((self(node.arg) - node.shift) * node.factor)
        if isinstance(node, Bins):
            return np.take(node.values, bin_of(self(node.arg), node.edges))
        total = np.zeros(self.typed.height)
        for weight, term in node.terms:
            total += self(term) if weight == 1 else weight * self(term)
        return bounded(total)


def bin_of(values: np.ndarray, edges: tuple[float, ...]) -> np.ndarray:
    if len(edges) > 64:
        return np.searchsorted(edges, values, side="right")
    index = np.zeros(len(values), np.uint8)  # for few edges, counting beats a binary search several times over
    for edge in edges:
        index += values >= edge
    return index
