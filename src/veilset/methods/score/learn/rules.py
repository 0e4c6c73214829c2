"""Rules: points for meeting two conditions at once, where the additive model of the target leaves a pattern."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from veilset import limits, parallel
from veilset.methods.score.learn import additive
from veilset.methods.score.learn.terms import Term
from veilset.methods.score.release.formula import Bins, Call, Formula, Lookup

EVIDENCE = 13.0  # χ² that a rule must earn
RULES_A_ROUND = 4
MOST_TERMS = 24  # whose pairs are tried


@dataclass(frozen=True)
class _Ordered:
    """A term whose cells stand in a row, so that a condition is 'from this place on'."""

    term: Term
    place: np.ndarray  # of each cell
    places: np.ndarray  # of each row

    def condition(self, start: int, holds: bool) -> tuple[Formula, np.ndarray]:
        """1 from `start` on and 0 before it; the other way round unless `holds`."""
        node, met = self.term.numbering, (self.place >= start) == holds
        rows_met = met[self.term.cells]
        if isinstance(node, Lookup):
            table = tuple((key, value) for (key, _), value in zip(node.table, met.tolist(), strict=False))
            return Lookup(column=node.column, table=table, other=float(met[-2]), missing=float(met[-1])), rows_met
        assert isinstance(node, Bins)
        return Bins(arg=node.arg, edges=(node.edges[start - 1],), values=(float(met[0]), float(met[-1]))), rows_met


def _ordered(term: Term, points: np.ndarray) -> _Ordered:
    place = (
        np.argsort(np.argsort(points, kind="stable")) if isinstance(term.numbering, Lookup) else np.arange(term.size)
    )
    return _Ordered(term, place, place[term.cells].astype(np.int32))


def _quadrants(cells: np.ndarray, weights: np.ndarray | None, shape: tuple[int, int]) -> np.ndarray:
    """The four sums around every pair of cuts: before both, after the second, after the first, after both."""
    sums = np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape).cumsum(axis=0).cumsum(axis=1)
    both, first, second = sums[:-1, :-1], sums[:-1, -1:], sums[-1:, :-1]
    return np.stack([both, first - both, second - both, sums[-1, -1] - first - second + both])


def _best_cuts(
    a: _Ordered, b: _Ordered, slopes: Sequence[tuple[np.ndarray, np.ndarray]]
) -> tuple[float, int, int, int]:
    """The χ² of the strongest 2 × 2 interaction, its two cuts, and its smallest quadrant.

    A quadrant with the summed gradient g and curvature h would take the Newton step m = g / h. The score test of the
    interaction is (m₀₀ − m₀₁ − m₁₀ + m₁₁)² / Σ 1 / h, summed over the outcomes.
    """
    cells, shape = a.places * b.term.size + b.places, (a.term.size, b.term.size)
    counts = _quadrants(cells, None, shape)
    evidence = np.zeros(counts.shape[1:])
    for gradient, hessian in slopes:
        weight = _quadrants(cells, hessian, shape).clip(min=0) + 2
        means = _quadrants(cells, gradient, shape) / weight
        evidence += (means[0] - means[1] - means[2] + means[3]) ** 2 / (1 / weight).sum(axis=0)
    evidence[counts.min(axis=0) < limits.FEWEST_SHARING] = 0
    i, j = np.unravel_index(evidence.argmax(), evidence.shape)
    return float(evidence[i, j]) - 2 * (len(slopes) - 1), int(i) + 1, int(j) + 1, int(counts[:, i, j].argmin())


def _round(
    terms: Sequence[Term], outcomes: Sequence[additive.Outcome], earlier: Sequence[additive.Additive | None]
) -> tuple[list[Term], Sequence[additive.Additive | None]]:
    """The rules that best explain what the models on `terms` leave over, and those models."""
    matrix = additive.design(terms)
    jobs = zip(outcomes, earlier, strict=True)
    models = list(parallel.each(lambda job: additive.fit_additive(terms, matrix, *job), jobs))
    scores = [matrix @ model.weights for model in models]
    points = [models[0].weights[at] for at in additive.blocks(terms)]
    usable = [i for i, term in enumerate(terms) if isinstance(term.numbering, Bins | Lookup)]
    strongest = sorted(usable, key=lambda i: -points[i][terms[i].cells].std())[:MOST_TERMS]
    pairs = combinations([_ordered(terms[i], points[i]) for i in sorted(strongest)], 2)

    def slopes() -> list[tuple[np.ndarray, np.ndarray]]:
        fits = zip(outcomes, scores, models, strict=True)
        return [outcome.slopes(score, model.noise) for outcome, score, model in fits]

    rules: list[Term] = []
    derivatives = slopes()
    for a, b in sorted(pairs, key=lambda pair: -_best_cuts(pair[0], pair[1], derivatives)[0])[: 3 * RULES_A_ROUND]:
        if len(rules) == RULES_A_ROUND:
            break
        evidence, i, j, quadrant = _best_cuts(a, b, derivatives)  # again, since earlier rules may have explained it
        if evidence < EVIDENCE:
            continue
        (first, in_first), (second, in_second) = a.condition(i, quadrant >= 2), b.condition(j, quadrant % 2 == 1)
        rule = Term(Call(name="multiply", args=(first, second)), (in_first & in_second).astype(np.int32), 2)
        if all(rule.numbering != term.numbering for term in terms):
            rules.append(rule)
        corner = in_first * 2 + in_second
        for score, (gradient, hessian) in zip(scores, derivatives, strict=True):
            score += (np.bincount(corner, gradient, 4) / (np.bincount(corner, hessian, 4) + 2))[corner]
        derivatives = slopes()
    return rules, models


def with_rules(terms: Sequence[Term], outcomes: Sequence[additive.Outcome], rounds: int) -> list[Term]:
    """The terms, and the rules that the first four outcomes call for."""
    extended = list(terms)
    models: Sequence[additive.Additive | None] = [None] * len(outcomes[:4])
    for _ in range(rounds):
        rules, models = _round(extended, outcomes[:4], models)
        if not rules:
            break
        extended += rules
    return extended
