"""The audit of one release: first the attacks that can stop it, then all else that its record holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from veilset.audit import attack, attackers, controls, reidentification, verdict
from veilset.audit.attack import Guesses
from veilset.audit.attackers.informed import Answers, Informed, Question, WhiteBox
from veilset.audit.baseline import Baseline
from veilset.audit.features import readings
from veilset.audit.features.views import Views
from veilset.audit.record import RAW, RULES, Audit, Giveaway, Leakage, Point, SideInformation, Utility
from veilset.audit.threats import ids_and_order, linkage, side_information
from veilset.audit.threats.leakage import add_doubts, count_trial, leakage
from veilset.audit.threats.projection import project
from veilset.audit.threats.side_information import Known
from veilset.audit.utility import utility
from veilset.data.dataset import Batch, Dataset
from veilset.data.labels.crossing import crossings
from veilset.data.labels.label import Label
from veilset.data.labels.people import count_people
from veilset.progress import Progress
from veilset.settings import Settings
from veilset.store.protocol import Release
from veilset.trial import Trial

EACH_COLUMN = "best on each column, combined"


@dataclass(frozen=True)
class Extras:
    """What only one kind of release can be measured by."""

    guesses: Mapping[str, Mapping[str, Guesses]] = field(default_factory=dict)  # by column and further attacker
    alternatives: Sequence[Point] = ()
    records: Mapping[str, Any] = field(default_factory=dict)  # further fields of the audit record
    gallery: bytes | None = None  # a PNG
    white_box: tuple[Release, Batch] | None = None  # the release and its raw rows, for the informed attacker


class Attacked:
    """A release under attack.

    Args:
        released: One row for each row of `data`.
        white_box: What the informed attacker needs. Without that it takes no part.
        tests: The number of candidates that share the audit rows.
        tried: The learner's trial of this release.
        only: For a quick run, the attackers that take part. They learn from the fitting rows alone. The informed
            attacker is left out, and so is the projection unless the run is `in_full`. Such a run can show a leak, and
            is no ground for a PASS.
        redrawn: The same rows under fresh draws. The informed attacker is scored on these too, and the worse stands.
    """

    def __init__(
        self,
        released: pl.DataFrame,
        data: Dataset,
        settings: Settings,
        white_box: WhiteBox | None,
        tests: int = 1,
        tried: Trial | None = None,
        *,
        only: Sequence[str] | None = None,
        redrawn: pl.DataFrame | None = None,
    ) -> None:
        split = data.split
        if not split.links and linkage.identifying(released.select(~pl.selectors.nested()), split.person):
            data = replace(data, split=replace(split, links=(split.person,)))
        self.released, self.data, self.settings, self.white_box = released, data, settings, white_box
        self.tests, self.tried, self.only, self.redrawn = tests, tried, only, redrawn
        self.views = readings.views_of(released, data.split, data.reading)
        self.known = Known.beside(released, data)
        self.labels = [
            *data.sensitive,
            *filter(self._is_recovered, data.many_codes),
            *crossings(data.sensitive, data.split),
        ]
        self.leaks: dict[str, Leakage] = {}
        self.highest = 0.5  # of the attack AUCs so far
        self._best: dict[str, Guesses] = {}  # for each label so far, the chosen attacker's

    def _team(self, label: Label) -> list[str]:
        return attackers.affordable(self.only or attackers.ALL, len(label.groups))

    def _is_recovered(self, label: Label) -> bool:
        """Dozens of whole numbers are more often amounts than codes, so that reading counts only if its mean fails."""
        outcome = attack.attack(self.views, label, self.data.split, self.settings.seed, self._team(label))
        return outcome.interval[0] > self.settings.max_attack_auc

    def _informed(self, label: Label) -> Answers | None:
        """It is left out where looking each row up is the best attack. A crossed label gets it through its columns."""
        if not (self.white_box and self.white_box.raw.typed.width) or self.only or label.crossed:
            return None
        richest = self.known.joint if self.known else self.views
        if not attackers.gains_from_rows(richest, count_people(self.data.split)):
            return None
        known = self.known.cells.drop(label.reading_of or label.name, strict=False) if self.known else pl.DataFrame()
        question = Question(self.released, self.redrawn, known, seeks_known=not self.known)
        return self.white_box.answer(question, label, self.data)

    def _guesses(
        self, views: Views, label: Label, progress: Progress, *, in_full: bool
    ) -> Iterator[dict[str, Guesses]]:
        """Of the attackers that learn from labelled rows, in turns."""
        split, seed = self.data.split, self.settings.seed
        if label.crossed:
            yield attack.guess(views, label, split, seed, names=self._team(label))
        elif self.only:
            yield attack.guess(views, label, split, seed, names=self.only)
        else:
            settled_over = 1 if in_full else self.settings.max_attack_auc
            yield from attack.race(
                views, label, split, seed, settled_over, unseen=self.data.is_fitted, progress=progress
            )

    def _turns(
        self, label: Label, answers: Answers | None, progress: Progress, *, in_full: bool
    ) -> Iterator[dict[str, Guesses]]:
        """All guesses from the release alone, the likeliest to succeed first."""
        if answers:
            yield answers.guesses["release"]
        if label.crossed:
            # The name passes on that a part has learned from the validation rows, which are then no evidence.
            is_informed = any(attackers.INFORMED in self.leaks[name].attacker for name in label.crossed)
            name = f"{EACH_COLUMN}, {attackers.INFORMED}" if is_informed else EACH_COLUMN
            yield {name: attack.combined([self._best[column] for column in label.crossed], label)}
        yield from self._guesses(self.views, label, progress, in_full=in_full)

    def _beside_known(self, known: Known, label: Label, answers: Answers | None, *, projects: bool) -> SideInformation:
        data, seed = self.data, self.settings.seed
        names = self._team(label) if label.crossed else self.only or attackers.ALL
        in_depth = not (self.only or label.crossed)
        alone = attack.guess(known.alone, label, data.split, seed, names=names, by_person=in_depth)
        joint = attack.guess(
            known.joint, label, data.split, seed, names=names, unseen=in_depth and data.is_fitted, by_person=in_depth
        )
        if answers:
            alone, joint = alone | answers.guesses["known"], joint | answers.guesses["both"]
        of_release, is_own = self._best[label.name], bool(self.white_box)
        return side_information.measure(
            known, alone, joint, of_release, label, data, self.settings, is_own=is_own, projects=projects
        )

    def run(
        self,
        progress: Progress,
        further: Mapping[str, Mapping[str, Guesses]],
        *,
        to_the_end: bool,
        in_full: bool = False,
    ) -> bool:
        """Whether the release withstands all attacks, the `further` guesses among them.

        Unless `to_the_end`, the first attack that it does not withstand ends them. With `in_full`, a release that fails
        gets everything that one near the limit would, so that `verdict.upper_bounds` holds for it too.
        """
        data, settings, limit = self.data, self.settings, self.settings.max_attack_auc
        projects = in_full or not self.only
        for label in self.labels:
            answers, guesses = self._informed(label), dict(further.get(label.name, {}))
            for turn in self._turns(label, answers, progress, in_full=in_full):
                guesses |= turn
                if not to_the_end and (outcome := attack.score(turn, label, data.split)).interval[1] > limit:
                    self.highest = max(self.highest, *(result.auc for result in outcome.attackers))
                    return False
            leak = self.leaks[label.name] = leakage(guesses, self.views, label, data, settings, self.tests)
            self._best[label.name] = guesses[leak.attacker]
            if in_full or verdict.worst(verdict.of_attack(leak.attack, limit)) != "FAIL":
                add_doubts(leak, guesses, self.views, label, data, settings)
                if projects:
                    is_own = bool(self.white_box)
                    leak.projection = project(
                        self.views, label, data.split, limit, is_fitted=data.is_fitted, is_own=is_own
                    )
            if self.known:
                leak.known = self._beside_known(self.known, label, answers, projects=projects)
            elif answers and answers.known:
                leak.single_known = side_information.of_single_column(
                    answers, guesses[leak.attacker], label, data.split
                )
        if self.tried:
            for label, auc in zip(data.sensitive, self.tried.attack_aucs, strict=True):
                count_trial(self.leaks[label.name], label, auc, self.tried.rows)
        self.highest = max(leak.attack_auc for leak in self.leaks.values())
        return not any(verdict.of_leakage(leak, limit) for leak in self.leaks.values())

    def _worse_reading(self, column: str, as_amounts: Leakage, as_codes: Leakage, progress: Progress) -> Leakage:
        both = as_amounts, as_codes
        verdicts = [verdict.worst(verdict.of_leakage(leak, self.settings.max_attack_auc)) for leak in both]
        progress.notice(
            f"Column '{column}' holds whole numbers. As amounts, cut at their quartiles, they give {verdicts[0]}, "
            f"and as codes for groups {verdicts[1]}; the worse stands. Settle it with --number or --category."
        )
        return both[max((0, 1), key=lambda i: (verdict.ORDER.index(verdicts[i]), both[i].attack_auc))]

    def _by_column(self, raw: Baseline, progress: Progress) -> dict[str, Leakage]:
        """With the controls. A crossed label needs none, as its columns' controls test the same split."""
        by_column: dict[str, Leakage] = {}
        for label in progress.track(self.labels, "Running the controls"):
            leak, column = self.leaks[label.name], label.reading_of or label.name
            leak.proxies = raw.proxies.get(label.name, {})
            leak.controls = {RAW: raw.attacked[label.name]} if label.name in raw.attacked else {}
            if not label.crossed:
                leak.controls |= controls.measure(self.views, label, self.data, self.settings)
            is_second_reading = column in by_column
            by_column[column] = (
                self._worse_reading(column, by_column[column], leak, progress) if is_second_reading else leak
            )
        return by_column

    def _utilities(self, raw: Baseline) -> dict[str, Utility]:
        """A target that is itself among the released columns is predicted from the others."""
        data, utilities = self.data, {}
        for target in data.targets:
            views = self.views
            if not data.is_fitted and target.name in self.released:
                if self.released.width == 1:
                    continue
                views = readings.views_of(self.released.drop(target.name), data.split, data.reading)
            utilities[target.name] = utility(views, target, data.split, self.settings.seed)
        for name, before in raw.utility.items():
            utilities[name].raw_score, utilities[name].raw_accuracy = before.score, before.accuracy
        return utilities

    def record(self, raw: Baseline, extras: Extras, giveaways: Sequence[Giveaway], progress: Progress) -> Audit:
        """With its verdict, which `report.verdict` then puts into words."""
        data, split = self.data, self.data.split
        partly_read, encoded = readings.unread(self.released)
        measured = Audit(
            rules=RULES,
            is_fitted=data.is_fitted,
            max_attack_auc=self.settings.max_attack_auc,
            utility=self._utilities(raw),
            alternatives=[*raw.alternatives, *extras.alternatives],
            sensitive=self._by_column(raw, progress),
            rows={"fit": len(split.fit), "validation": len(split.validation), "audit": len(split.audit)},
            columns=self.released.columns,
            partly_read=partly_read,
            encoded=encoded,
            has_linked_rows=bool(split.links),
            equal_rows=0 if data.copies is None else int(data.copies.sum()),
            roles={role: list(names) for role, names in vars(data.roles).items() if names},
            reidentification=reidentification.measure(self.released, data),
            giveaways=list(giveaways),
            **extras.records,
        )
        return verdict.decide(measured)


def audit_release(
    released: pl.DataFrame, data: Dataset, settings: Settings, raw: Baseline, extras: Extras, progress: Progress
) -> Audit:
    """Of a release that leaves as it is. Ids and an order that tell too little to fail alone join its columns."""
    giveaways = list(ids_and_order.giveaways(data, settings))
    white_box = WhiteBox(*extras.white_box, Informed(settings.seed)) if extras.white_box else None
    attacked = Attacked(released, data, settings, white_box)
    faint = {giveaway.column for giveaway in giveaways if giveaway.interval[0] <= settings.max_attack_auc}
    joining = [((name or "row order",), cells) for name, cells in ids_and_order.columns(data).items() if name in faint]
    if joining:
        views = attacked.views
        attacked.views = Views(pl.DataFrame(height=released.height), [*views.derived(), *joining])
        attacked.views.unlinked = views.unlinked
    attacked.run(progress, extras.guesses, to_the_end=True)
    return attacked.record(raw, extras, giveaways, progress)
