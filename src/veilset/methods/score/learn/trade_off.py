"""Scores along the trade-off, from the most useful one to the least telling."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from veilset import parallel
from veilset.methods.score.learn.efforts import Work
from veilset.methods.score.learn.plain import PlainScores
from veilset.methods.score.learn.points import Rounding, level_counts
from veilset.methods.score.learn.rules import with_rules
from veilset.methods.score.learn.scorecard import MOST_SCORES, Goal, Scorecards
from veilset.methods.score.learn.teacher import softened
from veilset.methods.score.learn.terms import Term, shortlist, terms_of
from veilset.methods.score.pdr import downstream
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.reprogramming import Outputs
from veilset.methods.score.release.evaluate import Evaluator
from veilset.methods.score.release.formula import Formula
from veilset.progress import Progress
from veilset.search.limit import Limit

AMPLE_ROWS_A_COLUMN = 400  # with more, a scorecard's choice of terms is no luck, and the plain score is not tightened


class Variant(NamedTuple):
    is_plain: bool  # the plain model, or else the scorecard
    place: int  # of its goal; 0 is the most useful score, whatever it leaks
    levels: int


def _context(rows: Operands, evaluate: Evaluator) -> np.ndarray:
    """What the kept columns say about the attribute, in a few cells. The scores are tuned to add little to it."""
    if not rows.kept:
        return np.zeros(len(rows.person), np.int64)
    formulas = [rows.proxies[name] for name in rows.kept]
    residual = downstream.fit([downstream.basis(downstream.ranks(evaluate(f))) for f in formulas], rows.private)[1]
    guess = (rows.private - residual)[:, 0].round(4)
    return np.searchsorted(np.unique(np.quantile(guess, [0.25, 0.5, 0.75])), guess)


def _goals(limits: Sequence[Limit], offsets: Sequence[float]) -> list[Goal]:
    """Around the aim of each limit, the loosest first."""
    goals = [
        Goal(
            [aim + offset * min(aim - 0.5, 0.1) for aim in limit.aims()],
            limit.auc + offset * min(limit.auc - 0.5, 0.1),
        )
        for limit in limits
        for offset in offsets
    ]
    return sorted(goals, key=lambda goal: -goal.aucs[0])


class TradeOff:
    """Makes the same variants of the scores on any rows of one table, so that they mean the same on all of them."""

    def __init__(self, first: Operands, formulas: Sequence[Formula], limits: Sequence[Limit], work: Work) -> None:
        self.formulas, self.work = formulas, work
        self.names = [f"{outcome.name}_score" for outcome in first.outcomes]
        if len(self.names) > MOST_SCORES:
            self.names = [f"score_{i + 1}" for i in range(MOST_SCORES)]
        self.levels = level_counts(len(first.person), len(self.names))
        is_ample = len(first.person) >= AMPLE_ROWS_A_COLUMN * len(first.numbers)
        even = np.linspace(work.offsets[0], work.offsets[-1], 0 if is_ample else 3 * len(work.offsets) // 2).tolist()
        self.goals, self.plain_goals = _goals(limits, work.offsets), _goals(limits, even)
        self.mix: np.ndarray | None = None  # from scores to outcomes, as found on the first rows
        self.pressures: list[int] = []  # of the plain model's variants, likewise

    def on(self, rows: Operands, progress: Progress, only: Collection[Variant] | None = None) -> dict[Variant, Outputs]:
        """Every variant, or at least those in `only`."""
        evaluate = Evaluator(rows.inputs)
        operands = [*rows.numbers.values(), *self.formulas]
        by_operand = list(
            parallel.each(lambda formula: terms_of(formula, evaluate, rows.target, rows.person), operands)
        )
        terms = list(chain.from_iterable(by_operand))
        of_columns = list(chain.from_iterable(by_operand[: len(rows.numbers)]))

        variants: dict[Variant, Outputs] = {}
        places = [len(self.goals)] if only is None else [variant.place for variant in only if not variant.is_plain]
        if terms and places:
            inputs = np.column_stack([evaluate(formula) for formula in operands])
            outcomes = list(parallel.each(lambda outcome: softened(outcome, inputs), rows.outcomes))
            terms = with_rules(shortlist(terms, rows.target, rows.private), outcomes, self.work.rule_rounds)
            cards = Scorecards(terms, outcomes, rows.sensitive, _context(rows, evaluate), self.mix)
            self.mix = cards.mix
            variants |= self._rounded(
                terms, rows, self._tightened(cards, self.goals[: max(places)], progress), is_plain=False
            )
        if of_columns and self.mix is not None and (only is None or any(variant.is_plain for variant in only)):
            plain = PlainScores(of_columns, rows.outcomes, rows.sensitive, self.mix)
            self.pressures = self.pressures or sorted({0, *plain.pressures(self.plain_goals)})
            variants |= self._rounded(plain.terms, rows, map(plain.weights, self.pressures), is_plain=True)
        return variants

    def _tightened(self, cards: Scorecards, goals: Sequence[Goal], progress: Progress) -> Iterator[np.ndarray]:
        yield cards.weights
        start, steps = cards.leaks(), 2 * self.work.steps  # the first goal is the longest way off
        for goal in progress.track(goals, "Cancelling proxies"):
            if any(leak > most for leak, most in zip(start, goal.aucs, strict=True)):
                cards.tighten(goal, steps)
                steps = self.work.steps
            yield cards.weights

    def _rounded(
        self, terms: Sequence[Term], rows: Operands, sequence: Iterable[np.ndarray], *, is_plain: bool
    ) -> dict[Variant, Outputs]:
        rounding, variants, last = Rounding(terms, rows.person, self.levels), dict[Variant, Outputs](), np.empty(0)
        for place, weights in enumerate(sequence):
            if not np.array_equal(weights, last):
                last, rounded = weights, rounding.outputs(dict(zip(self.names, weights.T, strict=True)))
            variants |= {Variant(is_plain, place, levels): outputs for levels, outputs in rounded.items()}
        return variants
