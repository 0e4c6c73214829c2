"""Train attackers, choose among them on validation rows, and score them once on audit rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

from veilset import limits, parallel
from veilset.audit import attackers
from veilset.audit.attackers.task import Task
from veilset.audit.features.views import Views
from veilset.audit.record import AttackerResult, Estimate, GroupResult
from veilset.audit.statistics.intervals import GroupAuc, Z, averaged, group_auc, null_errors
from veilset.audit.threats import linkage
from veilset.data.labels.association import auc
from veilset.data.labels.label import Label, measurable
from veilset.data.labels.people import count_people, first_of_each_person
from veilset.data.labels.splits import Split
from veilset.progress import Progress

ON_UNSEEN = ", trained on unseen rows"
BY_PERSON = ", trained on one row a person"
REPEATED = 1.5  # rows a person, from which attackers also learn from one row of each
RACE_ROWS = 4_000


class Fold(NamedTuple):
    suffix: str  # of the attacker's name
    taught: np.ndarray  # the rows to learn from
    asked: np.ndarray  # the rows to guess


@dataclass(frozen=True)
class Guesses:
    """One attacker's probabilities by group, for the validation rows and the audit rows."""

    validation: np.ndarray
    audit: np.ndarray
    block: np.ndarray  # audit rows of one block were scored by one model


@dataclass(frozen=True)
class Outcome:
    chosen: AttackerResult
    interval: tuple[float, float]
    attackers: list[AttackerResult]
    groups: list[GroupResult]
    accuracy: float
    balanced_accuracy: float
    constant_guess: float

    @property
    def estimate(self) -> Estimate:
        return Estimate(auc=self.chosen.auc, interval=self.interval)


def _predicted(views: Views, label: Label, folds: list[Fold], names: Iterable[str], seed: int) -> dict[str, np.ndarray]:
    """By attacker, probabilities of shape (rows, groups). Rows that no fold asks about hold zeros."""
    jobs = [(name, fold) for name in attackers.fit_for(views, names) for fold in folds]

    def work(job: tuple[str, Fold]) -> np.ndarray:
        name, (_, taught, asked) = job
        taught = taught[label.known[taught]]
        distinct, inverse = np.unique(views.row_of[asked], return_inverse=True)
        task = Task(views, views.row_of[taught], label.codes[taught], len(label.groups), distinct, seed)
        if views.size == 1 or len(np.unique(task.codes)) < 2 or not len(asked):
            return np.tile(task.prior(), (len(asked), 1))
        return attackers.ALL[name](task)[inverse]

    probabilities: dict[str, np.ndarray] = {}
    for (name, fold), guessed in zip(jobs, parallel.each(work, jobs), strict=True):
        if name + fold.suffix not in probabilities:
            probabilities[name + fold.suffix] = np.zeros((len(label.codes), len(label.groups)), np.float32)
        probabilities[name + fold.suffix][fold.asked] = guessed
    return probabilities


def folds_of(split: Split) -> list[Fold]:
    """Attackers learn from the fitting rows and, if the split is cross-fitted, from the other half of the rest."""
    if not split.cross_fitted:
        return [Fold("", split.fit, np.r_[split.validation, split.audit])]
    sides = [
        np.concatenate([rows[split.halves(rows) == half] for rows in (split.validation, split.audit)])
        for half in (0, 1)
    ]
    return [Fold("", np.r_[sides[1 - half], split.fit], sides[half]) for half in (0, 1)]


def _unseen_folds(split: Split) -> list[Fold]:
    """The validation rows and the two halves of the audit rows, each guessed from the others."""
    halved = split.audit if len(split.audit) else split.validation
    parts = [halved[split.halves(halved) == half] for half in (0, 1)]
    if len(split.audit):
        parts.insert(0, split.validation)
    taught = [parts[0][:0], *parts[1:]] if split.cross_fitted else parts  # a small table's release may have seen them
    return [Fold(ON_UNSEEN, np.concatenate(taught[:i] + taught[i + 1 :]), part) for i, part in enumerate(parts)]


def _folds_by_person(split: Split) -> list[Fold]:
    """Attackers take rows for independent. Given several a person, they learn the people and miss a faint leak."""
    if len(split.fit) < REPEATED * count_people(split, split.fit):
        return []
    return [Fold(BY_PERSON, first_of_each_person(split, fold.taught), fold.asked) for fold in folds_of(split)]


def as_guesses(probabilities: Mapping[str, np.ndarray], split: Split) -> dict[str, Guesses]:
    """From tables of all rows by groups."""
    halves, whole = split.halves(split.audit), np.zeros(len(split.audit), int)
    return {
        name: Guesses(
            table[split.validation], table[split.audit], halves if split.cross_fitted or ON_UNSEEN in name else whole
        )
        for name, table in probabilities.items()
    }


def guess(
    views: Views,
    label: Label,
    split: Split,
    seed: int,
    *,
    names: Iterable[str] = attackers.ALL,
    unseen: bool = False,
    by_person: bool = False,
) -> dict[str, Guesses]:
    """Each attacker's guesses. Two flags have each one train a further model.

    `unseen`: on other rows than the fitting rows, on which a release can look cleaner than it is.
    `by_person`: on one row of each person, where people have several.
    """
    folds = folds_of(split)
    further = [*(_unseen_folds(split) if unseen else ()), *(_folds_by_person(split) if by_person else ())]
    probabilities = _predicted(views, label, folds + further, names, seed)
    probabilities |= linkage.pooled(probabilities, split.links)
    if views.unlinked and split.links:  # given a person's summaries, a model learns the person and not what a row says
        singly = [name for name in names if name in (attackers.EXACT, attackers.LINEAR, attackers.TREES)]
        alone = _predicted(views.unlinked, label, folds, singly, seed)
        probabilities |= {f"{name} one by one": table for name, table in linkage.pooled(alone, split.links).items()}
    return as_guesses(probabilities, split)


def combined(guesses: Sequence[Guesses], crossed: Label) -> Guesses:
    """For a crossed label, from guesses for each of its columns: a combination gets the product of its parts'."""
    parts = crossed.parts
    assert parts is not None

    def product(tables: list[np.ndarray]) -> np.ndarray:
        named = np.prod([table[:, codes] for table, codes in zip(tables, parts.T, strict=True)], axis=0)
        pooled = np.maximum(1 - named.sum(axis=1, keepdims=True), 0)
        return np.hstack([named, pooled])[:, : len(crossed.groups)]

    validation, audit = product([g.validation for g in guesses]), product([g.audit for g in guesses])
    return Guesses(validation, audit, np.max([guessed.block for guessed in guesses], axis=0))


def race(
    views: Views, label: Label, split: Split, seed: int, limit: float, *, unseen: bool, progress: Progress
) -> Iterator[dict[str, Guesses]]:
    """The guesses of all attackers, the quick ones first.

    Once those have shown a leak far over the limit, the slow ones learn from a sample, and in full only if they come
    near the best. Until then each learns from every row, as a faint leak shows in no sample.
    """
    names = attackers.fit_for(views, attackers.ALL)
    quick_names = [name for name in names if name not in attackers.SLOW]
    quick = guess(views, label, split, seed, names=quick_names, unseen=unseen, by_person=True)
    yield quick
    counts = label.count_people(split, split.validation)

    def best(guesses: Mapping[str, Guesses]) -> float:
        return float(validation_aucs(guesses, label, split)[:, measurable(counts)].mean(axis=1).max(initial=0.5))

    leader, error = best(quick) if quick else 0.5, null_errors(counts)[0]
    is_settled = leader - widening(len(quick) + 1) * 2 * Z * error > limit
    sample = replace(split, fit=split.fit[:RACE_ROWS], cross_fitted=False)
    for name in progress.track([name for name in names if name in attackers.SLOW], "Attacking the release"):
        if is_settled and len(split.fit) > RACE_ROWS:
            on_sample = guess(views, label, sample, seed, names=[name])
            if best(on_sample) < leader - error:
                yield on_sample
                continue
        yield guess(views, label, split, seed, names=[name], unseen=unseen and not is_settled, by_person=not is_settled)


def has_seen_validation(attacker: str, split: Split) -> bool:
    """Then its figure on the validation rows may choose it, and is no evidence."""
    return attackers.INFORMED in attacker and not split.cross_fitted


def widening(attackers: int) -> float:
    """The factor by which an interval grows when the best of so many is taken (Bonferroni)."""
    return float(norm.isf(0.025 / attackers)) / Z


def validation_aucs(guesses: Mapping[str, Guesses], label: Label, split: Split) -> np.ndarray:
    """Shape (attackers, groups)."""
    known = label.known[split.validation]
    members = [label.codes[split.validation][known] == group for group in range(len(label.groups))]
    return np.array(
        [
            [auc(scores, is_member) for scores, is_member in zip(guessed.validation[known].T, members, strict=True)]
            for guessed in guesses.values()
        ]
    )


def _audit_aucs(guessed: Guesses, label: Label, split: Split) -> list[GroupAuc | None]:
    """For each group. None for one that has no audit rows, or all of them."""
    known = label.known[split.audit]
    codes = label.codes[split.audit][known]
    person = np.unique(split.person[split.audit][known], return_inverse=True)[1]
    by_group = enumerate(guessed.audit[known].T)
    return [group_auc(scores, codes == group, person, guessed.block[known]) for group, scores in by_group]


def _widened(estimate: Estimate, factor: float) -> float:
    """The lower end of its interval, that much further from the estimate."""
    return estimate.auc - factor * (estimate.auc - estimate.interval[0])


def score(guesses: Mapping[str, Guesses], label: Label, split: Split, beyond: Guesses | None = None) -> Outcome:
    """The attacker that was best on the validation rows gives the attack AUC, and likewise for each group.

    Another takes its place if its lower bound is higher even when corrected for the number of attackers (Bonferroni).
    The upper end of each interval is the highest of any attacker, so a poor choice cannot produce a PASS.
    With `beyond`, each AUC stands for what an attacker adds to those guesses.
    """
    people = label.count_people(split, split.audit)
    counted = measurable(people)
    on_validation = validation_aucs(guesses, label, split)
    baselines = _audit_aucs(beyond, label, split) if beyond else [None] * len(people)

    results: list[AttackerResult] = []
    by_group: list[list[Estimate | None]] = []  # for each attacker
    for (name, guessed), chosen_by in zip(guesses.items(), on_validation, strict=True):
        pairs = zip(_audit_aucs(guessed, label, split), baselines, strict=True)
        aucs = [group.beyond(baseline) if group and baseline else group for group, baseline in pairs]
        mean = averaged([group for group, counts in zip(aucs, counted, strict=True) if group and counts])
        results.append(AttackerResult(name=name, validation_auc=chosen_by[counted].mean(), **mean.model_dump()))
        results[-1].has_seen_validation = has_seen_validation(name, split)
        by_group.append([averaged([group]) if group else None for group in aucs])

    factor = widening(len(results))
    chosen = int(np.argmax([result.validation_auc for result in results]))
    lows = [_widened(result, 1 if place == chosen else factor) for place, result in enumerate(results)]
    if max(lows) > max(lows[chosen], 0.5):
        chosen = int(np.argmax(lows))

    groups, rows = [], label.take(split.audit).counts()
    for group, name in enumerate(label.groups):
        estimates = [of_attacker[group] for of_attacker in by_group]
        best, headline = estimates[int(on_validation[:, group].argmax())], estimates[chosen]
        if best and headline and headline.auc > best.auc:
            best = Estimate(auc=headline.auc, interval=(max(best.interval[0], _widened(headline, factor)), 1))
        highest = max((estimate.interval[1] for estimate in estimates if estimate), default=1.0)
        groups.append(
            GroupResult(
                name=name,
                rows=rows[group],
                measured=bool(min(people[group], people.sum() - people[group]) >= limits.FEWEST_MEASURED),
                auc=best.auc if best else None,
                interval=(best.interval[0], highest) if best else None,
            )
        )
    interval = (lows[chosen], max(result.interval[1] for result in results))
    return Outcome(results[chosen], interval, results, groups, *_accuracies(guesses, label, split, counted))


def accuracy(probabilities: np.ndarray, label: Label, rows: np.ndarray) -> float:
    return float((probabilities.argmax(axis=1) == label.codes[rows]).sum() / max(label.known[rows].sum(), 1))


def constant_guess(label: Label, rows: np.ndarray) -> float:
    counts = label.take(rows).counts()
    return float(counts.max() / max(counts.sum(), 1))


def _accuracies(
    guesses: Mapping[str, Guesses], label: Label, split: Split, counted: np.ndarray
) -> tuple[float, float, float]:
    """Accuracy, balanced accuracy and the constant guess. Each has its own best attacker, chosen on validation rows."""
    share = (label.take(split.fit).counts() + 0.5) / len(split.fit)

    def measure(probabilities: np.ndarray, rows: np.ndarray, balanced: bool) -> float:
        codes = label.codes[rows]
        if balanced:
            right = (probabilities * counted / share).argmax(axis=1) == codes
            return float(np.mean([right[codes == c].mean() for c in np.flatnonzero(counted) if c in codes] or [0]))
        return accuracy(probabilities, label, rows)

    def best(balanced: bool) -> float:
        chosen = max(guesses.values(), key=lambda guessed: measure(guessed.validation, split.validation, balanced))
        return measure(chosen.audit, split.audit, balanced)

    constant = constant_guess(label, split.audit)
    return max(best(False), constant), max(best(True), 1 / max(int(counted.sum()), 2)), constant


def attack(views: Views, label: Label, split: Split, seed: int, names: Iterable[str] = attackers.ALL) -> Outcome:
    return score(guess(views, label, split, seed, names=names), label, split)
