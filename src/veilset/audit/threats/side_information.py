"""What a release adds to the columns that the recipient already knows, or could look up.

The added AUC is the share of the way from the known columns' AUC to certainty that the release goes, on the scale from
0.5 to 1 (`intervals.added_auc`). It faces the same limit as the release's own AUC, with the same attackers, projection
and allowance.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import logit, ndtr, softmax
from sklearn.isotonic import IsotonicRegression

from veilset.audit import attack
from veilset.audit.attack import Guesses
from veilset.audit.attackers.informed import Answers
from veilset.audit.features.changes import changes
from veilset.audit.features.readings import as_read, views_of
from veilset.audit.features.views import Views
from veilset.audit.record import Estimate, Projection, SideInformation, SingleKnown
from veilset.audit.statistics import power
from veilset.audit.statistics.intervals import added_auc
from veilset.audit.threats import projection
from veilset.audit.threats.exposure import exposure
from veilset.data.dataset import Dataset
from veilset.data.labels.label import Label, measurable
from veilset.data.labels.splits import Split
from veilset.data.names import unused
from veilset.data.types.kinds import is_flat
from veilset.settings import Settings
from veilset.statistics import squared_distance_at

COMBINED = "best on each side, combined"
UNDECIDED = 2  # the factor by which the known columns may move a person's odds, for that person to count as unexposed


@dataclass(frozen=True)
class Known:
    """The columns of --known and --quasi."""

    names: list[str]
    cells: pl.DataFrame  # typed, for the informed attacker. It lacks lists and records
    alone: Views
    joint: Views  # with the release, and with how it altered those cells

    @staticmethod
    def beside(released: pl.DataFrame, data: Dataset) -> "Known | None":
        names = list(dict.fromkeys([*data.roles.known, *data.roles.quasi]))
        if not names:
            return None
        cells = pl.DataFrame([as_read(data.frame[name], data.reading) for name in names if is_flat(data.frame[name])])
        renamed = [
            data.frame[name].alias(unused(f"true {name}" if name in released else name, released.columns))
            for name in names
        ]
        alone = views_of(pl.DataFrame(renamed), data.split, data.reading)
        joint = views_of(released.hstack(renamed), data.split, data.reading, changes(released, cells, data.reading))
        return Known(names, cells, alone, joint)

    def on_validation(self, label: Label, data: Dataset, seed: int, names: Iterable[str]) -> tuple[float, np.ndarray]:
        """The added AUC, and that of each group."""
        guesses = (attack.guess(views, label, data.split, seed, names=names) for views in (self.alone, self.joint))
        alone, joint = (attack.validation_aucs(guessed, label, data.split) for guessed in guesses)
        added = added_auc(joint, alone.max(axis=0))
        counted = measurable(label.count_people(data.split, data.split.validation))
        return float(added[:, counted].mean(axis=1).max()), added.max(axis=0)


def _baseline(alone: Mapping[str, Guesses], label: Label, split: Split) -> tuple[Estimate, Guesses | None]:
    """What the known columns tell: the attacker that is best on the validation rows.

    The best on the audit rows would be lucky, and its luck would count in the release's favour. For the same reason,
    there is nothing to subtract where this one may be no better than a coin toss.
    """
    counted = measurable(label.count_people(split, split.audit))
    name = list(alone)[int(attack.validation_aucs(alone, label, split)[:, counted].mean(axis=1).argmax())]
    estimate = attack.score({name: alone[name]}, label, split).estimate
    return estimate, alone[name] if estimate.interval[0] > 0.5 else None


def _combined(first: Guesses, second: Guesses, prior: np.ndarray) -> Guesses:
    """As if the two were independent within each group. A model of both can lose a faint leak beside a strong one."""
    pairs = (first.validation, second.validation), (first.audit, second.audit)
    validation, audit = (softmax(np.log(a + 1e-9) + np.log(b + 1e-9) - np.log(prior), axis=1) for a, b in pairs)
    return Guesses(validation, audit, np.maximum(first.block, second.block))


def _calibrated(baseline: Guesses, label: Label, split: Split) -> np.ndarray:
    """The baseline as true frequencies, by isotonic regression. Shape (rows, groups), with NaN in the fitting rows."""
    rows, guessed = np.r_[split.validation, split.audit], np.vstack([baseline.validation, baseline.audit])
    rows, guessed = rows[label.known[rows]], guessed[label.known[rows]].astype(float)
    frequencies = np.full((len(label.codes), len(label.groups)), np.nan)
    for group, scores in enumerate(guessed.T):
        frequencies[rows, group] = IsotonicRegression().fit_transform(scores, label.codes[rows] == group)
    return frequencies


def added_by_evidence(frequencies: np.ndarray, auc: float) -> float:
    """The added AUC of new evidence that has this AUC among people who are alike in what is known.

    `frequencies`, shape (people,), holds each person's probability of one group from the known columns. Normal evidence
    of squared distance d² moves the log-odds of a member up, and those of a non-member down, by d² / 2 with a variance
    of d². So a member with log-odds a is ranked above a non-member with log-odds b with probability

        Φ((a − b + d²) / √(2 d²))
    """
    levels, people = np.unique(frequencies.round(3), return_counts=True)
    members, others = people * levels, people * (1 - levels)
    if not (members.any() and others.any()):
        return 0.5
    log_odds = logit(levels.clip(1e-6, 1 - 1e-6))

    def auc_with(distance: float) -> float:
        ranked_above = ndtr((log_odds[:, None] - log_odds + distance) / np.sqrt(2 * distance + 1e-12))
        return float(members @ ranked_above @ others / (members.sum() * others.sum()))

    return float(added_auc(auc_with(squared_distance_at(auc)), auc_with(0)))


def _projection(
    known: Known, expected: np.ndarray | None, label: Label, data: Dataset, limit: float, *, is_own: bool
) -> Projection | None:
    """What the joint view explains of the baseline's residuals, less what the known columns still explain of them."""
    split = data.split if expected is None else replace(data.split, fit=data.split.fit[:0])

    def estimates(views: Views) -> Iterator[projection.Estimated]:
        return projection.separations(views, label, split, is_fitted=data.is_fitted, is_own=is_own, expected=expected)

    missed: dict[str, float] = {}  # by the baseline, for each kind of features
    for kind, _, separation in estimates(known.alone):
        if separation.is_significant:
            missed[kind] = max(missed.get(kind, 0), separation.pooled)
    of_release = []
    for kind, columns, separation in estimates(known.joint):
        if not set(columns) <= set(known.alone.names):
            old = missed.get(kind, 0) if set(columns) >= set(known.alone.names) else 0
            new = replace(separation, pooled=separation.pooled - old, lower_bounds=separation.lower_bounds - old)
            of_release.append(projection.Estimated(kind, columns, new))
    projected = projection.worst(of_release, limit)
    if projected is None or expected is None:
        return projected
    counted = measurable(label.count_people(split, split.audit))
    by_group = expected[~np.isnan(expected[:, 0])][:, counted].T
    auc, upper = (
        float(np.mean([added_by_evidence(frequencies, figure) for frequencies in by_group]))
        for figure in (projected.auc, projected.upper)
    )
    return Projection(auc=auc, upper=upper, columns=projected.columns, kind=projected.kind)


def measure(
    known: Known,
    alone: Mapping[str, Guesses],
    joint: Mapping[str, Guesses],
    of_release: Guesses,
    label: Label,
    data: Dataset,
    settings: Settings,
    *,
    is_own: bool,
    projects: bool,
) -> SideInformation:
    """From the guesses on the known columns `alone`, on their `joint` view, and the best ones `of_release` alone."""
    split, limit = data.split, settings.max_attack_auc
    counts = label.take(split.fit).counts() + 0.5
    prior = counts / counts.sum()
    before, baseline = _baseline(alone, label, split)
    expected = undecided = None
    if baseline:
        joint = {**joint, COMBINED: _combined(baseline, of_release, prior)}
        expected = _calibrated(baseline, label, split)
        undecided = np.zeros(expected.shape, bool)
        for rows, probabilities in ((split.validation, baseline.validation), (split.audit, baseline.audit)):
            undecided[rows] = np.abs(logit(probabilities) - logit(prior)) <= np.log(UNDECIDED)
    added = attack.score(joint, label, split, baseline)
    together = attack.score({added.chosen.name: joint[added.chosen.name]}, label, split)
    return SideInformation(
        columns=known.names,
        alone=before,
        together=together.estimate,
        added=added.estimate,
        attacker=added.chosen.name,
        groups=added.groups,
        exposure=exposure(joint, known.joint, label, split, settings.exposure_limit, undecided),
        projection=_projection(known, expected, label, data, limit, is_own=is_own) if projects else None,
        allowance=power.allowance(known.joint.size, split, limit),
    )


def of_single_column(answers: Answers, of_release: Guesses, label: Label, split: Split) -> SingleKnown:
    """For the column that the informed attacker chose. No verdict rests on it, so the highest figure stands."""
    before, baseline = _baseline(answers.guesses["known"], label, split)
    counts = label.take(split.fit).counts() + 0.5
    combined = _combined(baseline, of_release, counts / counts.sum()) if baseline else of_release
    joint = {**answers.guesses["both"], COMBINED: combined}
    added = max(attack.score(joint, label, split, baseline).attackers, key=lambda result: result.auc)
    together = attack.score({added.name: joint[added.name]}, label, split).estimate
    return SingleKnown(
        column=answers.known[0], alone=before, together=together, added=Estimate(auc=added.auc, interval=added.interval)
    )
