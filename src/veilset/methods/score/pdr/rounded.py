"""The repaired method's feature sets. Each feature is rounded to levels, so the search measures all that is released.

Unrounded, `hours + 0.37 × map(job)` would spell out the job in its last digits, where no smooth kernel looks.
"""

from functools import lru_cache

import numpy as np

from veilset.methods.score.pdr import cuts
from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.kernel import KernelRidge
from veilset.methods.score.pdr.objective import Record
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import Feature, FeatureSet
from veilset.methods.score.release.evaluate import bin_of
from veilset.methods.score.release.formula import Bins, Formula

# What a token must earn, times the root of the number of people, as luck in an AUC shrinks with that root. It was set
# by reading the formulas for Adult and credit_default, at values from 0.07, where they were cluttered, to 0.25.
TOKEN_COST = 0.15
FINE_LEVELS = 32  # in which a kept column is measured, and among whose edges fitted ones are chosen


class RoundedSpace(Space):
    """Measures a set by `KernelRidge`, together with the kept columns, as the audit will.

    The score is −log(1 − R²), twice the mutual information if all is Gaussian, less a cost for each token.
    """

    def __init__(self, rows: Operands, config: PdrConfig, seed: int) -> None:
        super().__init__(rows, config, seed)
        sample = self.sample
        self.first_rows = np.sort(np.unique(sample.person, return_index=True)[1])  # one for each person
        self.token_cost = TOKEN_COST / np.sqrt(len(self.first_rows))
        # A kept category is released whole, so it is numbered by the attribute. Negative tokens stand for these.
        self.kept: dict[Feature, Formula] = {(-1 - i,): rows.proxies[name] for i, name in enumerate(rows.kept)}
        self.even_edges, self.rounding = lru_cache(4096)(self._even_edges), lru_cache(4096)(self._rounding)
        self.ridge = KernelRidge(self._cells, sample.targets, sample.sensitive)
        self.original = tuple(filter(self.is_usable, map(self.vocabulary.rounded, self.original)))

    def _even_edges(self, formula: Formula, levels: int) -> tuple[float, ...]:
        return cuts.level_edges(self.evaluate(formula)[self.first_rows], levels)

    def _rounding(self, feature: Feature) -> tuple[Formula, tuple[float, ...]]:
        """What is rounded, and the edges between its levels."""
        if feature in self.kept:
            return self.kept[feature], self.even_edges(self.kept[feature], FINE_LEVELS)
        formula, rounding = self.formula(feature[:-1]), self.vocabulary.roundings[feature[-1]]
        if not rounding.is_fitted:
            return formula, self.even_edges(formula, rounding.levels)
        fine = self.even_edges(formula, FINE_LEVELS)
        places = cuts.best_cuts(bin_of(self.evaluate(formula), fine), self.sample.target, rounding.levels - 1)
        return formula, tuple(fine[place] for place in places)

    def _choices(self, feature: Feature) -> int:
        """What was chosen on these rows, and must be read: each token of the body, and each fitted edge."""
        is_fitted = self.vocabulary.roundings[feature[-1]].is_fitted
        return len(feature[:-1]) + (len(self.rounding(feature)[1]) if is_fitted else 0)

    def _cells(self, feature: Feature) -> np.ndarray:
        formula, edges = self.rounding(feature)
        return bin_of(self.evaluate(formula), edges)

    def _varies(self, feature: Feature) -> bool:
        return bool(self.rounding(feature)[1])

    def _measure(self, features: FeatureSet) -> Record:
        r_squared, dependence = self.ridge.measure((*self.kept, *features))
        if self.ridge.exposure(features) > self.config.most_exposure:
            dependence = 1.0  # an AUC is an average, and hides a small level that gives its people away
        information = -np.log(max(1 - r_squared, 1e-9))
        tokens = sum(map(self._choices, features))
        return Record(features, float(information - self.token_cost * tokens), dependence)

    def released(self, feature: Feature) -> Formula:
        formula, edges = self.rounding(feature)
        return Bins(arg=formula, edges=edges, values=tuple(range(len(edges) + 1)))
