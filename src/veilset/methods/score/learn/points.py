"""From weights on the cells of terms to formulas: whole points, added up and rounded to levels."""

from collections.abc import Mapping, Sequence

import numpy as np

from veilset import limits
from veilset.methods.score.learn import additive
from veilset.methods.score.learn.terms import Term
from veilset.methods.score.pdr import cuts
from veilset.methods.score.release.formula import Bins, Formula, Lookup, Sum

POINTS = 100  # a score's standard deviation
NEGLIGIBLE = 1.0  # the standard deviation in points below which a term is left out
FINE_FROM = 5_000  # rows. Among fewer, the audit could not certify more than 16 levels


def resolution(rows: int, scores: int) -> int:
    """The levels of each score at which this many rows can measure a leak."""
    cells = np.clip(np.sqrt(rows) / 7, 4, 20) * 2 ** (scores - 1)
    return max(round(cells ** (1 / scores)), 2)


def level_counts(rows: int, scores: int) -> list[int]:
    counts = (resolution(rows, scores), 8, 16) if scores > 1 else (8, 16) if rows < FINE_FROM else (16, 32, 64)
    return sorted({min(count, max(rows // limits.FEWEST_SHARING, 2)) for count in counts})


class Rounding:
    """A cell of few people, such as a column's rare categories or its gaps, gets no points, as they would be theirs."""

    def __init__(self, terms: Sequence[Term], person: np.ndarray, levels: Sequence[int]) -> None:
        self.terms, self.person, self.levels = terms, person, levels
        firsts = np.unique(person, return_index=True)[1]
        self.shared = [np.bincount(term.cells[firsts], minlength=term.size) >= limits.FEWEST_IN_BIN for term in terms]

    def _sum(self, weights: np.ndarray) -> tuple[Sum, np.ndarray] | None:
        """One score in whole points, which add up to the same in every engine; and its values on the fitting rows."""
        tables = [weights[at] for at in additive.blocks(self.terms)]
        spread = np.std(sum(table[term.cells] for term, table in zip(self.terms, tables, strict=True)))
        parts, total = [], np.zeros(len(self.person))
        for term, table, shared in zip(self.terms, tables, self.shared, strict=True):
            points = np.rint((table - table[term.cells].mean()) * shared * POINTS / max(spread, 1e-9))
            if points[term.cells].std() >= NEGLIGIBLE and (part := term.with_points(points)):
                parts.append((points[term.cells].std(), part))
                total += points[term.cells] - (0 if isinstance(term.numbering, Bins | Lookup) else points[0])
        parts.sort(key=lambda pair: -pair[0])
        return (Sum(terms=tuple(part for _, part in parts)), total) if parts else None

    def outputs(self, weights: Mapping[str, np.ndarray]) -> dict[int, dict[str, Formula]]:
        """The scores at each number of levels. Their weights are an intercept, then the cells of every term."""
        summed = {name: self._sum(score_weights) for name, score_weights in weights.items()}
        sums = {name: score for name, score in summed.items() if score}
        rounded: dict[int, dict[str, Formula]] = {}
        for levels in self.levels:
            for name, (formula, values) in sums.items():
                if edges := cuts.edges(values, self.person, levels):
                    steps = tuple(range(len(edges) + 1))
                    rounded.setdefault(levels, {})[name] = Bins(arg=formula, edges=edges, values=steps)
        return rounded
