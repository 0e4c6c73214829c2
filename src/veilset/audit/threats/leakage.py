"""The measurements of one sensitive column's leakage, from the attackers' guesses."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from veilset.audit import attack, attackers
from veilset.audit.attack import Guesses
from veilset.audit.features.views import Views
from veilset.audit.record import Attack, Certificate, Leakage
from veilset.audit.statistics import certificate, power
from veilset.audit.statistics.intervals import Z, null_errors
from veilset.audit.threats import exposure
from veilset.audit.utility import regress
from veilset.data.dataset import Dataset
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Split
from veilset.settings import Settings

FEWEST_COPIES = 10  # fewer cannot move a verdict
LEAST_GROWTH = 1.5  # of the table, in advice. Less would be lost in the luck of the next split


def _without_copies(data: Dataset) -> Split | None:
    """The split under the other reading of equal rows, if they are many enough to matter."""
    if (copies := data.copies) is None or copies.sum() < FEWEST_COPIES:
        return None
    fit, validation, audit = (rows[~copies[rows]] for rows in (data.split.fit, data.split.validation, data.split.audit))
    return replace(data.split, fit=fit, validation=validation, audit=audit)


def _on_other_rows(split: Split, deciding: Iterable[str], views: Views, label: Label, settings: Settings) -> Attack:
    """By those attackers alone that decided on all rows."""
    if not all(label.known[rows].any() for rows in (split.fit, split.validation, split.audit)):
        return Attack(auc=0.5, interval=(0, 1), groups=[])
    wanted = {name.partition(",")[0] for name in deciding} | {attackers.LINEAR}
    guesses = attack.guess(views, label, split, settings.seed, names=[name for name in attackers.ALL if name in wanted])
    outcome = attack.score(guesses, label, split)
    exposed = exposure.exposure(guesses, views, label, split, settings.exposure_limit)
    return Attack(auc=outcome.chosen.auc, interval=outcome.interval, groups=outcome.groups, exposure=exposed)


def _on_validation(
    guesses: Mapping[str, Guesses], views: Views, label: Label, split: Split, exposure_limit: float
) -> Attack:
    """The validation rows choose the attacker, so its lower bounds there are corrected for that choice."""
    names = [name for name in guesses if not attack.has_seen_validation(name, split)]
    aucs = attack.validation_aucs({name: guesses[name] for name in names}, label, split)
    name = names[int(aucs.mean(axis=1).argmax())]
    best = {name: Guesses(guesses[name].validation, guesses[name].validation, np.zeros(len(split.validation)))}
    as_audit, widening = replace(split, audit=split.validation), attack.widening(len(names))
    outcome = attack.score(best, label, as_audit)

    def corrected(auc: float, interval: tuple[float, float]) -> tuple[float, float]:
        return auc - widening * (auc - interval[0]), 1

    groups = [
        group.model_copy(update={"interval": corrected(group.auc, group.interval)})
        for group in outcome.groups
        if group.auc is not None and group.interval
    ]
    return Attack(
        auc=outcome.chosen.auc,
        interval=corrected(outcome.chosen.auc, outcome.interval),
        groups=groups,
        exposure=exposure.exposure(best, views, label, as_audit, exposure_limit),
    )


def count_trial(leak: Leakage, label: Label, auc: float, people: int) -> None:
    """The learner's trial may have had other rows than the audit's attack on validation rows. The worse stands."""
    error = null_errors(label.counts() * people / len(label.codes))[0]
    low = auc - attack.widening(len(attackers.ALL)) * Z * error
    if leak.on_validation and low > leak.on_validation.interval[0]:
        leak.on_validation = leak.on_validation.model_copy(update={"auc": auc, "interval": (low, 1)})


def _certificate(views: Views, label: Label, data: Dataset, tests: int) -> Certificate:
    """The weaker of the bounds under the two readings of equal rows."""
    certificates = (
        certificate.certify(views.row_of[split.audit], label.take(split.audit), split.person[split.audit], tests)
        for split in (data.split, _without_copies(data))
        if split is not None and label.known[split.audit].any()
    )
    empty = Certificate(balanced_accuracy=None, chance=0.5, distinct_rows=0, explanation="No row was audited.")
    weaker = max(certificates, key=lambda bound: bound.balanced_accuracy or 1, default=empty)
    return certificate.withheld(weaker, certificate.LINKED) if data.split.links else weaker


def leakage(
    guesses: Mapping[str, Guesses], views: Views, label: Label, data: Dataset, settings: Settings, tests: int
) -> Leakage:
    """What the attackers achieved. `tests` is the number of candidates that these audit rows may be used on."""
    split, limit = data.split, settings.max_attack_auc
    outcome = attack.score(guesses, label, split)
    by_attackers = exposure.exposure(guesses, views, label, split, settings.exposure_limit)
    exposed = exposure.worst([by_attackers, *exposure.of_values(views, label, split, settings.exposure_limit)])
    bound = _certificate(views, label, data, tests)
    leak = Leakage(
        attack_auc=outcome.chosen.auc,
        interval=outcome.interval,
        attacker=outcome.chosen.name,
        accuracy=outcome.accuracy,
        balanced_accuracy=outcome.balanced_accuracy,
        constant_guess=outcome.constant_guess,
        r2=None if label.values is None else regress(views, label, split, settings.seed).score,
        certified_balanced_accuracy=bound.balanced_accuracy,
        certificate=bound,
        exposure=exposed,
        unconfirmed=[group.name for group in outcome.groups if not (group.interval and group.interval[1] <= limit)],
        attackers=outcome.attackers,
        groups=outcome.groups,
        crossed=list(label.crossed),
    )
    if other := _without_copies(data):
        leak.as_copies = _on_other_rows(other, (outcome.chosen.name, exposed.attacker), views, label, settings)
    return leak


def add_doubts(
    leak: Leakage, guesses: Mapping[str, Guesses], views: Views, label: Label, data: Dataset, settings: Settings
) -> None:
    """Measures the allowance and the attack on the validation rows, and the rows that would settle an open interval."""
    split, limit = data.split, settings.max_attack_auc
    leak.allowance = power.allowance(views.size, split, limit)
    leak.on_validation = _on_validation(guesses, views, label, split, settings.exposure_limit)
    if leak.interval[1] + leak.allowance > limit or not any(group.measured for group in leak.groups):
        counts, strongest = label.count_people(split, split.audit), max(result.auc for result in leak.attackers)
        expected = max(strongest - power.LUCKIEST * null_errors(counts)[0], leak.attack_auc)
        # A high score on few rows may be luck, so the distance to the limit counts for no more than a coin toss's.
        growth = max(power.growth(counts, min(abs(limit - expected), limit - 0.5)), LEAST_GROWTH)
        leak.rows_to_settle = power.rounded(growth * len(split.audit))
        leak.table_rows_to_settle = power.table_rows(leak.rows_to_settle, split, is_fitted=data.is_fitted)
