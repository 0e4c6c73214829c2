"""Exposure: how far the odds move for the people who stand out most.

AUC is an average, and hides a few people who are given away with certainty. So a rule flags some people as members of
a group, and exposure is the share of the members that it flags over the share of everyone else. That likelihood ratio
is the factor by which being flagged moves a person's odds.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, logit

from veilset.audit import attackers, verdict
from veilset.audit.attack import Guesses
from veilset.audit.attackers.cells import FEWEST_IN_CELL
from veilset.audit.features.views import Views
from veilset.audit.record import Exposure
from veilset.data.labels.association import proxies
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Split

ALPHA = 0.05
RULES_TRIED = 2  # for each group: the best cell, and the best threshold of any other attacker
AS_GOOD = 0.8  # of the best bound. Among such thresholds, luck decides, so the widest gap in the scores is taken
NOTABLE = 1.5  # the ratio from which the columns behind it are sought
MOST_COLUMNS = 4


@dataclass(frozen=True)
class Rule:
    """Flags the rows to which an attacker gives log-odds above a threshold for one group."""

    attacker: str
    group: int
    threshold: float
    ratio: float = 1.0  # its lower bound on the validation rows, if they chose it


@dataclass(frozen=True)
class Tally:
    """The people that a rule flags, and all people, in and outside its group. Arrays stand for several rules."""

    flagged_members: np.ndarray
    flagged_others: np.ndarray
    members: int
    others: int

    def _ratio(self, precision: np.ndarray) -> np.ndarray:
        """The group's odds among the flagged, of whom it is this share, over its odds at large."""
        return precision / (1 - precision) * self.others / max(self.members, 1)

    def estimate(self) -> np.ndarray:
        """Where no other person is flagged, half of one counts as flagged, so that it stays finite."""
        return self._ratio(self.flagged_members / (self.flagged_members + np.maximum(self.flagged_others, 0.5)))

    def lower(self, tests: int) -> np.ndarray:
        """By Clopper and Pearson's bound on the precision, with Bonferroni's correction for so many rules."""
        precision = betaincinv(np.maximum(self.flagged_members, 1), self.flagged_others + 1, ALPHA / tests)
        return self._ratio(np.where(self.flagged_members > 0, precision, 0))

    def upper(self, tests: int) -> float | None:
        if not self.flagged_others:
            return None
        return float(self._ratio(betaincinv(self.flagged_members + 1, self.flagged_others, 1 - ALPHA / tests)))

    def record(self, tests: int, limit: float, group: str, attacker: str) -> Exposure:
        upper = self.upper(tests)
        return Exposure(
            ratio=max(float(self.lower(tests)), 1),  # which flagging everybody achieves
            estimate=max(float(self.estimate()), 1),
            upper=None if upper is None else max(upper, 1),
            prevalence=self.members / max(self.members + self.others, 1),
            limit=limit,
            group=group,
            share=float(self.flagged_members / max(self.members, 1)),
            columns=[],
            attacker=attacker,
        )


def _gravity(exposure: Exposure) -> tuple[int, float]:
    return verdict.ORDER.index(verdict.of_exposure(exposure)), exposure.ratio


def worst(exposures: Iterable[Exposure]) -> Exposure:
    return max(exposures, key=_gravity)


def _by_person(
    probabilities: np.ndarray, rows: np.ndarray, group: int, label: Label, split: Split, among: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each person's highest log-odds in falling order, and whether they are in the group."""
    counted = label.known[rows] if among is None else label.known[rows] & among[rows, group]
    scores, rows = probabilities[counted, group], rows[counted]
    is_member = label.codes[rows] == group
    order = np.argsort(-scores, kind="stable")
    firsts = np.unique((2 * split.person[rows] + is_member)[order], return_index=True)[1]
    order = order[np.sort(firsts)]
    return logit(scores[order].astype(float).clip(1e-15, 1 - 1e-15)), is_member[order]


def _threshold(scores: np.ndarray, is_member: np.ndarray, tests: int) -> tuple[float, float]:
    """Of people in falling order: a threshold, and the best lower bound of any.

    Bounds are costly, so only some cuts are tried: before each of the first non-members, at even steps on a
    logarithmic scale, and in the widest gaps.
    """
    gaps = -np.diff(scores)
    possible = np.flatnonzero(gaps > 0)
    if not len(possible):
        return np.inf, 0.0
    wanted = np.r_[np.flatnonzero(~is_member)[:10] - 1, np.geomspace(1, len(scores), 40)]
    nearest = possible[np.searchsorted(possible, wanted).clip(max=len(possible) - 1)]
    cuts = np.union1d(nearest, possible[np.argsort(-gaps[possible])[:15]])
    flagged = np.cumsum(is_member)[cuts]
    bounds = Tally(flagged, cuts + 1 - flagged, int(is_member.sum()), int((~is_member).sum())).lower(tests)
    cut = cuts[np.argmax(np.where(bounds >= AS_GOOD * bounds.max(), gaps[cuts], -1))]
    return float(scores[cut] - gaps[cut] / 2), float(bounds.max())


def rules(guesses: Mapping[str, Guesses], label: Label, split: Split, among: np.ndarray | None = None) -> list[Rule]:
    """Chosen on validation rows. `among`, shape (rows, groups), marks the rows that count."""
    chosen, tests = [], len(label.groups) * RULES_TRIED
    for group in range(len(label.groups)):
        by_attacker = {}
        for name, guessed in guesses.items():
            scores, is_member = _by_person(guessed.validation, split.validation, group, label, split, among)
            by_attacker[name] = Rule(name, group, *_threshold(scores, is_member, tests))
        if attackers.CELLS in by_attacker:
            chosen.append(by_attacker.pop(attackers.CELLS))
        if by_attacker:
            chosen.append(max(by_attacker.values(), key=lambda rule: rule.ratio))
    return chosen


def _claimed_rules(label: Label, split: Split, limit: float) -> Iterator[Rule]:
    """Flags the cells that moved the odds by half of the limit on the rows that their tree learned from.

    The validation rows hold too few people of a rare cell to choose it. These rules need no choosing.
    """
    counts = label.take(split.fit).counts() + 0.5
    for group, prior_log_odds in enumerate(logit(counts / counts.sum())):
        yield Rule(attackers.CELLS, group, float(prior_log_odds + np.log(limit / 2)))


def exposure(
    guesses: Mapping[str, Guesses],
    views: Views,
    label: Label,
    split: Split,
    limit: float,
    among: np.ndarray | None = None,
) -> Exposure:
    """The worst of the attackers' rules, each counted on rows that did not choose it."""

    def tested(rule: Rule, probabilities: np.ndarray, rows: np.ndarray) -> tuple[Exposure, Rule]:
        scores, is_member = _by_person(probabilities, rows, rule.group, label, split, among)
        flagged = scores > rule.threshold
        tally = Tally((flagged & is_member).sum(), (flagged & ~is_member).sum(), is_member.sum(), (~is_member).sum())
        return tally.record(len(label.groups) * RULES_TRIED, limit, label.groups[rule.group], rule.attacker), rule

    results = [tested(rule, guesses[rule.attacker].audit, split.audit) for rule in rules(guesses, label, split, among)]
    if cells := guesses.get(attackers.CELLS):
        probabilities, rows = np.vstack([cells.validation, cells.audit]), np.r_[split.validation, split.audit]
        claimed = (tested(rule, probabilities, rows) for rule in _claimed_rules(label, split, limit))
        results += [result for result in claimed if verdict.of_exposure(result[0]) != "PASS"]
    exposed, rule = max(results, key=lambda result: _gravity(result[0]))
    if exposed.ratio > NOTABLE:
        exposed.columns = _columns_behind(rule, guesses[rule.attacker], views, split)
    return exposed


def _people_by_value(values: np.ndarray, label: Label, split: Split, rows: np.ndarray) -> np.ndarray:
    """Of the values that enough people share: how many of each group have them, shape (values, groups)."""
    rows = rows[(np.bincount(values[rows]) >= FEWEST_IN_CELL)[values[rows]]]
    groups = len(label.groups)
    cells = values[rows].astype(np.int64) * groups + label.codes[rows]
    cell_of_each_person = np.unique(cells * len(values) + split.person[rows]) // len(values)
    counts = np.bincount(cell_of_each_person, minlength=(values.max() + 1) * groups).reshape(-1, groups)
    return counts[counts.sum(axis=1) >= FEWEST_IN_CELL]


def of_values(views: Views, label: Label, split: Split, limit: float) -> Iterator[Exposure]:
    """Each value of each column flags the people who have it. This yields those that stand in the way of a PASS.

    Nothing is learned here, so all rows count, and a rare value has all its people as evidence. The bound is corrected
    for the number of values.
    """
    rows = np.concatenate([split.fit, split.validation, split.audit])
    rows = rows[label.known[rows]]
    if not len(rows):
        return
    by_column = [_people_by_value(column.codes[views.row_of], label, split, rows) for column in views.columns]
    people = label.count_people(split, rows)
    tests = sum(counts.size for counts in by_column)
    for names, counts in zip(views.sources, by_column, strict=True):
        for group, members in enumerate(people):
            inside, outside = counts[:, group], counts.sum(axis=1) - counts[:, group]
            suspects = np.flatnonzero(Tally(inside, outside, members, people.sum() - members).estimate() > limit)
            if not len(suspects):
                continue
            value = suspects[Tally(inside[suspects], outside[suspects], 1, 1).lower(tests).argmax()]
            tally = Tally(inside[value], outside[value], members, people.sum() - members)
            exposed = tally.record(tests, limit, label.groups[group], attackers.EXACT)
            if verdict.of_exposure(exposed) != "PASS":
                yield exposed.model_copy(update={"columns": list(names[:MOST_COLUMNS])})


def _columns_behind(rule: Rule, guesses: Guesses, views: Views, split: Split) -> list[str]:
    """The released columns that by themselves tell best which rows are flagged."""
    rows = np.concatenate([split.validation, split.audit])
    flagged = logit(np.concatenate([guesses.validation, guesses.audit])[:, rule.group]) > rule.threshold
    within = np.arange(len(rows))
    halves = Split(within[::2], within[1::2], within[:0], within)
    strengths = proxies(views.frame[views.row_of[rows]], Label("flagged", ("no", "yes"), flagged.astype(int)), halves)
    least = 0.5 + 0.6 * (max(strengths.values()) - 0.5)
    names = (name for place, auc in strengths.items() if auc >= least for name in views.sources[int(place)])
    return list(dict.fromkeys(names))[:MOST_COLUMNS]
