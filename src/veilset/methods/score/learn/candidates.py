"""The candidate recipes of a table, and the path through them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from veilset.data.dataset import Dataset
from veilset.data.labels.association import proxies
from veilset.data.names import unused
from veilset.methods.score.learn.efforts import WORK
from veilset.methods.score.learn.held_out import HeldOut
from veilset.methods.score.learn.trade_off import TradeOff, Variant
from veilset.methods.score.pdr import reprogramming
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.reprogramming import Outputs
from veilset.methods.score.release.evaluate import Evaluator
from veilset.methods.score.release.formula import Formula, Leaf, columns_of
from veilset.methods.score.release.recipe import Recipe
from veilset.progress import NO_BARS, Progress
from veilset.search.protocol import Candidate, Config, Evaluate, Path
from veilset.search.repeatable import repeatable
from veilset.trial import Trial, is_useful

MOST_VALIDATION_ROWS = 40_000
WITHIN_REACH = 2.0  # as `Limit.excess`. Further over, a candidate gets no further trials

Key = Variant | int  # a variant of the scores, or the number of a set of features


def recipe_of(outputs: Outputs, data: Dataset) -> Recipe:
    roles, read = data.roles, {name for formula in outputs.values() for name in columns_of(formula)}
    named: Outputs = {}
    for name, formula in outputs.items():
        named[unused(name, [*roles.named, *named])] = formula
    return Recipe(
        inputs={name: data.kinds[name] for name in sorted(read | set(roles.keep))},
        outputs=named,
        keep=roles.keep,
        ids=roles.id,
        needs_sensitive=tuple(name for name in roles.sensitive if name in read),
    )


def _without_proxies(outputs: Outputs, data: Dataset, ceilings: Sequence[float]) -> Iterator[Outputs]:
    """The set without the features that by themselves leak more than each ceiling."""
    evaluate = Evaluator(data.typed)
    frame = pl.DataFrame({name: evaluate(formula) for name, formula in outputs.items()})
    strengths = [proxies(frame, label, data.split) for label in data.sensitive]
    for ceiling in ceilings:
        yield {name: formula for name, formula in outputs.items() if max(aucs[name] for aucs in strengths) <= ceiling}


def _refitted(outputs: Outputs, rows: Operands) -> Outputs:
    """The set with its columns numbered and filled as on these rows."""
    return {name: rows.numbers[node.column] if isinstance(node, Leaf) else node for name, node in outputs.items()}


class Recipes:
    """Candidates for one or several limits, tried on a sample where rows are many."""

    def __init__(self, data: Dataset, config: Config, evaluate: Evaluate, progress: Progress) -> None:
        self.evaluate, self.progress, self.config, self.work = evaluate, progress, config, WORK[config.settings.effort]
        self.data = data.sample(self.work.rows, MOST_VALIDATION_ROWS)
        self.rows = Operands(self.data, self.work.rows)
        self.held_out = HeldOut(self.data, self.work.folds, evaluate)

    def _sets(self, formulas: Sequence[Formula]) -> dict[Key, Outputs]:
        """The columns and the formulas themselves, less those that leak too much alone."""
        whole = reprogramming.named([*self.rows.numbers.values(), *formulas])
        shares = (1.0, 0.4) if len(self.config.limits) == 1 else (1.0,)
        ceilings = [0.5 + share * (min(limit.aims()) - 0.5) for limit in self.config.limits for share in shares]
        return dict(enumerate(filter(None, _without_proxies(whole, self.data, ceilings))))

    def _made(self, trade_off: TradeOff, sets: Mapping[Key, Outputs]) -> dict[Key, tuple[Recipe, ...]]:
        """Each distinct candidate, as made on the fitting rows of every fold."""
        made = [dict[Key, Outputs]([*trade_off.on(self.rows, self.progress).items(), *sets.items()])]
        others = self.held_out.folds[1:]
        for fold in self.progress.track(others, "Trying other splits") if others else ():
            rows = Operands(fold, self.work.rows)
            refitted = [(key, _refitted(outputs, rows)) for key, outputs in sets.items()]
            made.append(dict([*trade_off.on(rows, NO_BARS).items(), *refitted]))
        distinct: dict[tuple, Key] = {}
        for key, outputs in made[0].items():
            if all(fold.get(key, {}).keys() == outputs.keys() for fold in made):
                distinct.setdefault(tuple(tuple(fold[key].items()) for fold in made), key)
        recipes = {key: tuple(recipe_of(fold[key], self.data) for fold in made) for key in distinct.values()}
        if recipes:
            return recipes
        columns = recipe_of(reprogramming.named(list(self.rows.numbers.values())), self.data)
        return {0: (columns,) * len(made)}

    def _is_within_reach(self, trial: Trial) -> bool:
        return self.config.limits[-1].excess(trial) < WITHIN_REACH

    def _tried(self, made: Mapping[Key, tuple[Recipe, ...]]) -> dict[Key, Trial]:
        """Scores are tried at finer levels only where their coarsest is within reach of a limit."""
        trials, out_of_reach = dict[Key, Trial](), set[Key]()
        for key in self.progress.track(list(made), "Trying scores"):
            family = key._replace(levels=0) if isinstance(key, Variant) else key
            if family not in out_of_reach:
                trials[key] = self.held_out.trial(made[key])
                if not self._is_within_reach(trials[key]):
                    out_of_reach.add(family)
        return trials

    def _front(self, trials: Mapping[Key, Trial]) -> list[Key]:
        """From the safest on, each useful candidate that is worth more than all safer ones."""
        best_gain, front, most = max(trial.gain for trial in trials.values()), list[Key](), -np.inf
        useful = {key: trial for key, trial in trials.items() if is_useful(trial.gain, best_gain)} or trials
        for key in sorted(useful, key=lambda key: (self.config.limits[0].excess(trials[key]), trials[key].attack_aucs)):
            # Among about equally useful candidates the coarser wins, as its certificate is tighter.
            trial = trials[key]
            utility_error = max(0.003, 0.25 / trial.rows**0.5)
            worth = trial.utility - utility_error * min(trial.detail, 1) ** 0.5
            if worth > most:
                front, most = [*front, key], worth
        return front

    def _on_all_rows(self, trade_off: TradeOff, variants: Sequence[Variant]) -> dict[Key, Recipe]:
        """Those variants again, on fitting and validation rows together."""
        split = self.data.split
        split = replace(split, fit=np.r_[split.fit, split.validation], validation=split.validation[:0])
        with repeatable(self.config.settings.seed):
            made = trade_off.on(Operands(replace(self.data, split=split), self.work.rows), NO_BARS, variants)
        return {variant: recipe_of(made[variant], self.data) for variant in variants if variant in made}

    def path(self, formulas: Sequence[Formula]) -> Path:
        """The scorecards may use `formulas`."""
        trade_off = TradeOff(self.rows, formulas, self.config.limits, self.work)
        made = self._made(trade_off, self._sets(formulas))
        trials = self._tried(made)
        # A lookup is the best attack on few distinct rows. Finer candidates on the front must meet all attackers.
        unconfirmed = {key for key, trial in trials.items() if trial.detail > 1 and self._is_within_reach(trial)}
        while doubtful := [key for key in self._front(trials) if key in unconfirmed]:
            unconfirmed.remove(doubtful[-1])
            trials[doubtful[-1]] = self.held_out.trial(made[doubtful[-1]], thorough=True)
        front = self._front(trials)
        variants = [key for key in front if isinstance(key, Variant) and self.config.may_refit]
        refitted = cache(lambda: self._on_all_rows(trade_off, variants) if variants else {})

        def candidate(key: Key) -> Candidate:
            return Candidate(lambda: refitted().get(key, made[key][0]), lambda: trials[key])

        return Path([candidate(key) for key in front])
