"""The audit of one release: every attack, its controls, the certificate and the verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from veilset.audit import attack, verdict
from veilset.audit.certificate import certify
from veilset.audit.record import Audit, Estimate, Leakage
from veilset.audit.utility import regress, utility
from veilset.audit.views import Views
from veilset.data.labels import Label
from veilset.data.names import listed
from veilset.data.splits import Split
from veilset.progress import Progress

RAW = "raw data"
SHUFFLED = "shuffled labels"
TARGET_ALONE = "target alone"
WITH_TARGET = "release plus target"


@dataclass(frozen=True)
class Question:
    """What is asked of every release of one data set."""

    targets: Sequence[Label]
    sensitive: Sequence[Label]
    split: Split
    limit: float
    seed: int

    def sample(self, fitting: int, validation: int | None = None) -> tuple[np.ndarray, "Question"]:
        """At most this many fitting and validation rows, and the question on them alone."""
        first = replace(self.split, fit=self.split.fit[:fitting], validation=self.split.validation[:validation])
        rows, split = first.before_audit()
        targets, sensitive = ([label.take(rows) for label in labels] for labels in (self.targets, self.sensitive))
        return rows, replace(self, targets=targets, sensitive=sensitive, split=split)

    def target_frame(self) -> pl.DataFrame:
        columns = (
            pl.Series(label.values, nan_to_null=True) if label.values is not None else pl.Series(label.codes).cast(str)
            for label in self.targets
        )
        return pl.DataFrame({f"target {i}": column for i, column in enumerate(columns)})


@dataclass(frozen=True)
class Extras:
    """What only the caller can compute, by sensitive column."""

    raw: Mapping[str, Estimate] = field(default_factory=dict)
    guesses: Mapping[str, Mapping[str, attack.Guesses]] = field(default_factory=dict)  # of further attackers


def audit_release(released: pl.DataFrame, question: Question, extras: Extras, progress: Progress) -> Audit:
    views, split = Views(released), question.split
    sensitive = {
        label.name: _leakage(released, views, label, question, extras, progress) for label in question.sensitive
    }
    overall = verdict.worst(leak.verdict for leak in sensitive.values())
    reasons = [leak.reason for leak in sensitive.values() if leak.verdict == overall]
    return Audit(
        verdict=overall,
        summary=f"{overall}: {'; '.join(reasons)}.",
        max_attack_auc=question.limit,
        utility={label.name: utility(views, label, split, question.seed) for label in question.targets},
        sensitive=sensitive,
        rows={"fit": len(split.fit), "validation": len(split.validation), "audit": len(split.audit)},
        columns=released.columns,
        not_covered=verdict.NOT_COVERED,
    )


def _leakage(
    released: pl.DataFrame, views: Views, label: Label, question: Question, extras: Extras, progress: Progress
) -> Leakage:
    split, seed = question.split, question.seed
    order = np.random.default_rng(seed + 1).permutation(len(label.codes))
    cases = {"release": (views, label), SHUFFLED: (views, replace(label, codes=label.codes[order]))}
    if question.targets:
        targets = question.target_frame()
        cases[TARGET_ALONE] = Views(targets), label
        cases[WITH_TARGET] = Views(released.select(pl.all().name.prefix("released ")).hstack(targets)), label
    outcomes = {}
    for name, (seen, sought) in progress.track(cases.items(), f"Attacking {label.name}", len(cases)):
        guesses = attack.guess(seen, sought, split, seed, unseen=name == "release")
        if name == "release":
            guesses |= extras.guesses.get(label.name, {})
        outcomes[name] = attack.score(guesses, sought, split)
    outcome = outcomes.pop("release")
    controls = {RAW: extras.raw[label.name]} if label.name in extras.raw else {}
    controls |= {name: control.estimate for name, control in outcomes.items()}

    decision, reason, rows_to_settle = verdict.decide(label.name, outcome, question.limit)
    certificate = certify(views.row_of[split.audit], label.take(split.audit), split.person[split.audit])
    if small := [group.name for group in outcome.groups if not group.measured]:
        progress.notice(f"Groups of '{label.name}' too small to measure, and so not covered: {listed(small, 100)}.")
    if RAW in controls and controls[RAW].interval[0] <= 0.5:
        progress.notice(f"Even the raw data was not shown to give '{label.name}' away, so the attack proves little.")
    if WITH_TARGET in controls and controls[WITH_TARGET].interval[0] > question.limit:
        progress.notice(
            f"A recipient who also holds the target recovers '{label.name}' at AUC {controls[WITH_TARGET].auc:.3f} "
            f"(from the target alone: {controls[TARGET_ALONE].auc:.3f}). The verdict covers the release by itself."
        )
    return Leakage(
        verdict=decision,
        reason=reason,
        attack_auc=outcome.chosen.auc,
        interval=outcome.interval,
        attacker=outcome.chosen.name,
        accuracy=outcome.accuracy,
        balanced_accuracy=outcome.balanced_accuracy,
        constant_guess=outcome.constant_guess,
        r2=None if label.values is None else regress(views, label, split, seed).score,
        certified_balanced_accuracy=certificate.balanced_accuracy,
        certificate=certificate,
        rows_to_settle=rows_to_settle,
        attackers=outcome.attackers,
        groups=outcome.groups,
        controls=controls,
    )
