"""The feature sets that PDR searches, and what each is worth on the search's rows."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from veilset.methods.score.pdr import downstream, fitted, hsic
from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.objective import Record
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.tokens import Feature, FeatureSet, Vocabulary, as_set
from veilset.methods.score.release.evaluate import Evaluator
from veilset.methods.score.release.formula import Call, Formula, Lookup

MOST_KNOWN_FORMULAS = 500  # whose values stay in memory


def statistics(values: np.ndarray) -> np.ndarray:
    """The paper's seven, down each column: count, standard deviation, minimum, quartiles and maximum."""
    quantiles = np.sort(values, axis=0)[np.linspace(0, len(values) - 1, 5).astype(int)]
    return np.stack([np.full(values.shape[1:], len(values)), values.std(axis=0), *quantiles])


@dataclass(frozen=True)
class Values:
    """A feature on the search's rows, in the forms that the downstream model and HSIC read."""

    ranked: np.ndarray
    basis: np.ndarray
    standardised: np.ndarray
    frequencies: np.ndarray


def _most_relevant(columns: list[Formula], evaluate: Evaluator, target: np.ndarray, count: int) -> list[Formula]:
    """Alone, or in their best pair. That is the best of many, so it is corrected for selection."""
    if len(columns) <= count:
        return columns
    ranked = np.column_stack([downstream.ranks(evaluate(formula)) for formula in columns])
    alone = [downstream.evidence(downstream.octiles(column), target) for column in ranked.T]
    paired = downstream.interactions(ranked, target).max(axis=1) - 2 * np.log(len(columns))
    return [columns[i] for i in sorted(np.argsort(-np.maximum(alone, paired), kind="stable")[:count])]


class Space:
    """Turns tokens into formulas, and measures sets of them as published: by a spline model's R², and by HSIC."""

    def __init__(self, rows: Operands, config: PdrConfig, seed: int) -> None:
        self.rows, self.config, self.seed = rows, config, seed
        self.sample = Operands(rows.data, config.rows)  # on which sets are measured. Categories are numbered on `rows`
        self.evaluate = Evaluator(self.sample.inputs, MOST_KNOWN_FORMULAS)
        inputs = [formula for name, formula in rows.numbers.items() if name not in rows.only_inside]
        inputs = _most_relevant(inputs, self.evaluate, self.sample.target, config.columns)
        self.columns = inputs + [rows.numbers[name] for name in rows.only_inside]
        self.vocabulary = Vocabulary(config.operators, len(self.columns), config.roundings)
        self.bare = as_set((token,) for token in self.vocabulary.columns)
        self.only_inside = self.bare[len(inputs) :]
        self.original = self.bare[: len(inputs)]
        self.formula, self.described = lru_cache(4096)(self._formula), lru_cache(4096)(self._described)
        self.values, self.fit, self.measure = lru_cache(self._values), lru_cache(self._fit), cache(self._measure)

    def _formula(self, body: Feature) -> Formula:
        if len(body) == 1:
            return self.columns[body[0] - self.vocabulary.columns.start]
        name = self.vocabulary.operators[body[-1]]
        if name in fitted.WEIGHTED_SUMS:
            terms = list(dict.fromkeys(self._terms(body)))
            values = np.stack([self.evaluate(term) for term in terms])
            weights = fitted.sum_weights(values, self.sample.target, self.sample.private, fitted.WEIGHTED_SUMS[name])
            return fitted.weighted_sum(terms, weights)
        operands = tuple(self.formula(operand) for operand in self.vocabulary.operands(body))
        if name in fitted.SCALERS:
            return fitted.scaler(name, operands[0], self.evaluate(operands[0]))
        return Call(name=name, args=operands)

    def _terms(self, body: Feature) -> list[Formula]:
        """Of a weighted sum and the sums within it. A category is there twice: numbered by target and by attribute."""
        if self.vocabulary.operators.get(body[-1]) in fitted.WEIGHTED_SUMS:
            return [term for operand in self.vocabulary.operands(body) for term in self._terms(operand)]
        formula = self.formula(body)
        return [formula, self.rows.proxies[formula.column]] if isinstance(formula, Lookup) else [formula]

    def _described(self, feature: Feature) -> np.ndarray:
        """The statistics by which the agents know it."""
        return statistics(self.evaluate(self.formula(self.vocabulary.body(feature))))

    def _values(self, feature: Feature) -> Values:
        values = self.evaluate(self.formula(feature))
        ranked = downstream.ranks(values)
        standardised = (values - values.mean()) / max(values.std(), 1e-30)
        # Each feature keeps its own frequencies, so two sets' estimates differ by their features and not by luck.
        frequencies = np.random.default_rng([self.seed, *feature]).standard_normal(hsic.FREQUENCIES)
        return Values(ranked, downstream.basis(ranked), standardised, frequencies)

    def _fit(self, features: FeatureSet) -> tuple[float, np.ndarray]:
        return downstream.fit([self.values(feature).basis for feature in features], self.sample.target)

    @cached_property
    def _hsic(self) -> hsic.Hsic:
        return hsic.Hsic(self.sample.private, np.random.default_rng(self.seed))

    def _measure(self, features: FeatureSet) -> Record:
        standardised = np.stack([self.values(feature).standardised for feature in features]).T
        frequencies = np.stack([self.values(feature).frequencies for feature in features])
        return Record(features, self.fit(features)[0], self._hsic(standardised, frequencies))

    def _varies(self, feature: Feature) -> bool:
        return bool(self.values(feature).ranked.any())

    def is_usable(self, feature: Feature) -> bool:
        """Whether it may be released: it is short, it varies, and it is not the sensitive column itself."""
        body = self.vocabulary.body(feature)
        return len(body) <= self.config.longest_feature and body not in self.only_inside and self._varies(feature)

    def released(self, feature: Feature) -> Formula:
        return self.formula(feature)
