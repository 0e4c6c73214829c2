"""The repaired method's feature sets. Each feature is rounded to levels, so the search measures all that is released.

Unrounded, `hours + 0.37 × map(job)` would spell out the job in its last digits, where no smooth kernel looks.
"""

from functools import lru_cache

import numpy as np

from veilset.methods.score.pdr import cuts, fitted
from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.kernel import KernelRidge
from veilset.methods.score.pdr.objective import Record
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import Feature, FeatureSet
from veilset.methods.score.release.evaluate import bin_of
from veilset.methods.score.release.formula import Bins, Formula

# What a token must earn, times the root of the number of people, as luck in an AUC shrinks with that root. At about
# half of it, a column of noise entered a set of Adult's.
TOKEN_COST = 0.25
KEPT_LEVELS = 32  # in which a kept column is measured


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
        kept = [fitted.as_number(sample.inputs[name], sample.private[:, 0], sample.person) for name in rows.kept]
        self.kept: dict[Feature, Formula] = {(-1 - i,): formula for i, formula in enumerate(kept)}
        self.rounding = lru_cache(4096)(self._rounding)
        self.ridge = KernelRidge(self._cells, sample.targets, sample.sensitive)
        self.original = tuple(filter(self.is_usable, map(self.vocabulary.rounded, self.original)))

    def _rounding(self, feature: Feature) -> tuple[Formula, tuple[float, ...]]:
        """What is rounded, and the edges between its levels."""
        if feature in self.kept:
            formula, levels = self.kept[feature], KEPT_LEVELS
        else:
            formula, levels = self.formula(feature[:-1]), self.vocabulary.roundings[feature[-1]]
        return formula, cuts.level_edges(self.evaluate(formula)[self.first_rows], levels)

    def _cells(self, feature: Feature) -> np.ndarray:
        formula, edges = self.rounding(feature)
        return bin_of(self.evaluate(formula), edges)

    def _varies(self, feature: Feature) -> bool:
        return bool(self.rounding(feature)[1])

    def _measure(self, features: FeatureSet) -> Record:
        r_squared, dependence = self.ridge.measure((*self.kept, *features))
        information = -np.log(max(1 - r_squared, 1e-9))
        tokens = sum(len(self.vocabulary.body(feature)) for feature in features)
        return Record(features, float(information - self.token_cost * tokens), dependence)

    def released(self, feature: Feature) -> Formula:
        formula, edges = self.rounding(feature)
        return Bins(arg=formula, edges=edges, values=tuple(range(len(edges) + 1)))
