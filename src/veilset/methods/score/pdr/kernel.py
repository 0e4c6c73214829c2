"""Kernel ridge regressions on rounded features, which give the repaired method both its score and its dependence.

A feature with L levels has the kernel k(a, b) = min(a, b) / (L − 1), that of Brownian motion on its ranks. It is the
inner product of the steps φ_j(a) = [a ≥ j] / √(L − 1), for j = 1 … L − 1. A set's kernel is the sum of its features'.
So the Gram matrix ΦᵀΦ of a set follows from the two-way tables of its features, and a set that differs from a known
one in one feature costs only that feature's tables. docs/methods/pdr.md derives the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, pairwise

import numpy as np
from scipy.special import logit

from veilset import limits
from veilset.data.labels.label import Label
from veilset.methods.score.learn.scorecard import measured_groups
from veilset.methods.score.pdr import downstream
from veilset.methods.score.pdr.tokens import Feature, FeatureSet
from veilset.statistics import auc_at, cross_table

# With it, the dependence of four sets of Adult's columns lay within 0.013 of the AUC of boosted trees, and not under
# it by more than 0.001. With 50, it read up to 0.007 too low.
ATTRIBUTE_RIDGE = 10.0
PAIR_LEVELS = 8  # the most of each feature in a pair's table, so that its cells are well filled
CHANCE = 2.0  # standard deviations of a pair's χ² that are put down to chance
RANK_BINS = 256  # to which a prediction is rounded for its ranks, which spares a sort


@dataclass(frozen=True)
class Steps:
    """One rounded feature's steps Φ, (rows, levels − 1), by their sums."""

    cells: np.ndarray  # the level of each row
    levels: int
    coarse: np.ndarray  # the same, in at most PAIR_LEVELS levels
    sums: np.ndarray  # Φᵀ1
    target_moments: np.ndarray  # Φᵀy, (levels − 1, target columns)
    group_moments: np.ndarray  # Φᵀs, (levels − 1, groups)


def _by_step(table: np.ndarray) -> np.ndarray:
    """Turns sums by level, down the first axis, into sums by step."""
    return table[:0:-1].cumsum(axis=0)[::-1] / np.sqrt(max(len(table) - 1, 1))


def _sums(cells: np.ndarray, columns: np.ndarray, size: int = 0) -> np.ndarray:
    """(cells, columns), from `columns` as (columns, rows)."""
    return np.column_stack([np.bincount(cells, column, size) for column in columns])


def _explained_by_ranks(prediction: np.ndarray, label: np.ndarray) -> float:
    """The sum of squares of a centred binary label that the prediction's ranks r explain: (Σ r y)² / (n / 12).

    That is in proportion to (2 × AUC − 1)².
    """
    bin_width = max(np.ptp(prediction), 1e-12) / RANK_BINS
    cells = ((prediction - prediction.min()) / bin_width).astype(np.intp)
    counts = np.bincount(cells)
    ranks = (np.cumsum(counts) - counts / 2) / len(cells)
    return float(12 * (ranks @ np.bincount(cells, label)) ** 2 / len(cells))


class Groups:
    """The groups of all sensitive columns, as centred indicators. Of two groups one is enough: they have one AUC."""

    def __init__(self, sensitive: Sequence[Label]) -> None:
        members = [measured_groups(label) for label in sensitive]
        members = [part[:, :1] if part.shape[1] == 2 else part for part in members]
        counts = [part.shape[1] for part in members]
        is_known = np.repeat([label.known for label in sensitive], counts, axis=0)
        indicators = np.hstack(members).T
        self.is_one_of_two = np.repeat([count == 1 for count in counts], counts)
        self.column_starts = np.cumsum(counts)[:-1]
        self.sizes = np.maximum(indicators.sum(axis=1), 1)
        self.shares = np.minimum(self.sizes / np.maximum(is_known.sum(axis=1), 1), 1 - 1e-9)
        self.centred = (indicators - self.shares[:, None]) * is_known  # (groups, rows)
        self.squares = np.maximum((self.centred**2).sum(axis=1), 1e-12)
        self.known_shares = np.maximum(is_known.mean(axis=1), 1e-9)

    def attack_auc(self, explained: np.ndarray) -> float:
        """From each group's explained sum of squares, where the evidence is Gaussian.

        A group of share π has the AUC Φ(d / √2), with the squared Mahalanobis distance d² = R² / ((1 − R²) π (1 − π)).
        As in the audit, the worst sensitive column counts: by the mean AUC of its groups, or by one group's where that
        is higher even after its sampling error is taken off.
        """
        r_squared = explained / self.squares / self.known_shares  # rows without a label hold zeros, which dilute it
        squared_distance = r_squared / np.maximum(1 - r_squared, 1e-9) / (self.shares * (1 - self.shares))
        aucs = auc_at(squared_distance)
        means = [part.mean() for part in np.split(aucs, self.column_starts)]
        return float(max(*means, (aucs - 1 / np.sqrt(self.sizes)).max()))

    def exposure(self, cells: np.ndarray) -> float:
        """The most by which a cell moves the odds of a group, less one standard error of its logarithm.

        With k members and m others in the cell, that error is √(1 / k + 1 / m). Half a person is added to both.
        """
        labelled = np.bincount(cells)[:, None] * self.known_shares
        members = np.clip(_sums(cells, self.centred) + labelled * self.shares, 0, labelled) + 0.5
        others = labelled + 1 - members
        log_ratio = np.log(members / others) - logit(self.shares)
        log_ratio = np.where(self.is_one_of_two, np.abs(log_ratio), log_ratio)
        log_ratio -= np.sqrt(1 / members + 1 / others)
        return float(np.exp(log_ratio[labelled >= limits.FEWEST_SHARING].max(initial=0)))


class KernelRidge:
    """Regresses the targets, and each group's indicator, on sets of features. `cells_of` gives a feature's levels."""

    def __init__(
        self, cells_of: Callable[[Feature], np.ndarray], targets: Sequence[Label], sensitive: Sequence[Label]
    ) -> None:
        self.cells_of, self.rows, self.groups = cells_of, len(targets[0].codes), Groups(sensitive)
        parts = [label.standardised() for label in targets]
        self.target = np.ascontiguousarray(np.hstack(parts).T)  # (target columns, rows)
        self.target_squares = float((self.target**2).sum())
        is_binary = [label.values is None and len(label.groups) == 2 for label in targets]
        self.binary_columns = np.flatnonzero(np.repeat(is_binary, [part.shape[1] for part in parts]))
        self.steps, self.cell_exposure = lru_cache(256)(self._steps), lru_cache(4096)(self._cell_exposure)
        self.block, self.interaction = lru_cache(4096)(self._block), lru_cache(4096)(self._interaction)

    def _steps(self, feature: Feature) -> Steps:
        cells = self.cells_of(feature).astype(np.intp)
        counts = np.bincount(cells)
        coarse = cells * PAIR_LEVELS // len(counts) if len(counts) > PAIR_LEVELS else cells
        moments = (_by_step(_sums(cells, labels)) for labels in (self.target, self.groups.centred))
        return Steps(cells, len(counts), coarse, _by_step(counts), *moments)

    def _block(self, first: Feature, second: Feature) -> np.ndarray:
        """The centred Gram matrix of one feature's steps with another's."""
        a, b = self.steps(first), self.steps(second)
        table = cross_table(a.cells, b.cells, (a.levels, b.levels))
        return _by_step(_by_step(table).T).T - np.outer(a.sums, b.sums) / self.rows

    def _interaction(self, first: Feature, second: Feature) -> np.ndarray:
        """For each group, the sum of squares that the pair's cells explain beyond its two margins and beyond chance.

        This is the interaction of a two-way analysis of variance. By chance it is var(s) × χ², with as many degrees of
        freedom as there are filled cells beyond those that the margins fix.
        """
        size = PAIR_LEVELS
        cells = self.steps(first).coarse * size + self.steps(second).coarse
        counts = np.bincount(cells, minlength=size**2)
        sums = _sums(cells, self.groups.centred, size**2)
        by_cells = (sums**2 / np.maximum(counts, 1)[:, None]).sum(axis=0)

        table, group_tables = counts.reshape(size, size), sums.reshape(size, size, -1)
        margins = np.concatenate([table.sum(axis=1), table.sum(axis=0)])
        gram = np.diag(margins + 1e-6)
        gram[:size, size:], gram[size:, :size] = table, table.T
        moments = np.concatenate([group_tables.sum(axis=1), group_tables.sum(axis=0)])
        by_margins = (moments * np.linalg.solve(gram, moments)).sum(axis=0)

        freedom = max(int(np.count_nonzero(counts) - np.count_nonzero(margins) + 1), 0)
        by_chance = (freedom + CHANCE * np.sqrt(2 * freedom)) * self.groups.squares / self.rows
        return np.maximum(by_cells - by_margins - by_chance, 0)

    def _cell_exposure(self, first: Feature, second: Feature) -> float:
        """Of a pair's cells, or of one feature's levels where it is given twice."""
        a, b = self.steps(first), self.steps(second)
        return self.groups.exposure(a.cells if first == second else a.coarse * PAIR_LEVELS + b.coarse)

    def exposure(self, features: FeatureSet) -> float:
        """The most by which a level, or a pair of levels, moves anyone's odds."""
        return max(self.cell_exposure(*pair) for pair in combinations_with_replacement(features, 2))

    def _spans(self, features: FeatureSet) -> list[slice]:
        """Where each feature's steps stand among those of the set."""
        ends = np.cumsum([self.steps(feature).levels - 1 for feature in features]).tolist()
        return [slice(start, end) for start, end in pairwise([0, *ends])]

    def _gram(self, features: FeatureSet) -> np.ndarray:
        spans = self._spans(features)
        gram = np.empty((spans[-1].stop, spans[-1].stop))
        for (first, rows), (second, columns) in combinations_with_replacement(zip(features, spans, strict=True), 2):
            block = self.block(first, second)
            gram[rows, columns], gram[columns, rows] = block, block.T
        return gram

    def measure(self, features: FeatureSet) -> tuple[float, float]:
        """The targets' R² on new rows, and the dependence, as the attack AUC that it amounts to."""
        gram = self._gram(features)
        return self._r_squared(features, gram), self._dependence(features, gram)

    def _r_squared(self, features: FeatureSet, gram: np.ndarray) -> float:
        """With V = (ΦᵀΦ + λI)⁻¹, the weights w = VΦᵀy explain the sum of squares wᵀΦᵀy + λ wᵀw."""
        ridge = downstream.RIDGE
        moments = np.vstack([self.steps(feature).target_moments for feature in features])
        inverse = np.linalg.inv(gram + ridge * np.eye(len(gram)))
        weights = inverse @ moments
        explained = (weights * moments + ridge * weights**2).sum(axis=0)
        for column in self.binary_columns:
            explained[column] = self._explained_of_binary(features, inverse, weights[:, column], self.target[column])
        freedom = len(gram) - ridge * np.trace(inverse)
        return downstream.r_squared(self.target_squares - explained.sum(), self.target_squares, freedom, self.rows)

    def _explained_of_binary(
        self, features: FeatureSet, inverse: np.ndarray, weights: np.ndarray, label: np.ndarray
    ) -> float:
        """A binary target is judged by its AUC, so the prediction's ranks do the explaining.

        Squared error would hardly pay for a feature that only orders the unlikely cases. But ranks would pay noise for
        the luck with which it breaks ties. So feature j joins the prediction only if what it adds to the others,
        w_jᵀ (V_jj)⁻¹ w_j, is a significant χ² at the label's variance of 1. Else it earns just that sum of squares.
        """
        prediction, by_weak_features = np.zeros(self.rows), 0.0
        for steps, span in zip(map(self.steps, features), self._spans(features), strict=True):
            added = weights[span] @ np.linalg.solve(inverse[span, span], weights[span])
            freedom = steps.levels - 1 - downstream.RIDGE * np.trace(inverse[span, span])
            if added - freedom < downstream.SIGNIFICANT:
                by_weak_features += added
            else:
                rises = weights[span] / np.sqrt(steps.levels - 1)
                prediction += np.concatenate([[0], np.cumsum(rises)]).take(steps.cells)
        return _explained_by_ranks(prediction, label) + by_weak_features

    def _dependence(self, features: FeatureSet, gram: np.ndarray) -> float:
        """Of a group's indicator s, the set explains sᵀK (K + λI)⁻¹ s, with K = ΦΦᵀ, and each pair its interaction.

        The first part is the normalised HSIC of "Kernel Measures of Conditional Dependence" (Fukumizu, Gretton, Sun and
        Schölkopf, 2008). A further feature adds to K and to the pairs, so it cannot lower either part.
        """
        moments = np.vstack([self.steps(feature).group_moments for feature in features])
        explained = (moments * np.linalg.solve(gram + ATTRIBUTE_RIDGE * np.eye(len(gram)), moments)).sum(axis=0)
        for pair in combinations(features, 2):
            explained += self.interaction(*pair)
        return self.groups.attack_auc(explained)
