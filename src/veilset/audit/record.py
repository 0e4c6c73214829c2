"""What an audit found. This is the content of audit.json, from which the report is built."""

from typing import Any, Literal

from pydantic import BaseModel

from veilset.audit.contents import Distribution
from veilset.audit.fidelity import Fidelity
from veilset.audit.reidentification import Reidentification

Verdict = Literal["PASS", "FAIL", "INCONCLUSIVE"]
Interval = tuple[float, float]
Reason = Literal[
    "attack", "group", "exposure", "order", "id",  # these can fail a release; the others only withhold a PASS
    "interval", "small groups", "projection", "few rows", "shuffled labels",
    "encoded text", "fitted rows", "useless", "findings", "bound",
    "planted leak", "certificate",  # only in records of rules 2 and 3
]  # fmt: skip

View = Literal["release", "validation", "copies", "known"]
Features = Literal["cells", "directions", "bits", "second moments", "pairs of categories"]

RULES = 4
RAW, SHUFFLED = "raw data", "shuffled labels"  # the controls
PLANTED = "planted leak"  # a control that records of rules 2 and 3 hold
TARGET_ALONE, WITH_TARGET = "target alone", "release plus target"


class Cause(BaseModel):
    """Why a verdict is no PASS."""

    reason: Reason
    verdict: Verdict = "INCONCLUSIVE"
    sensitive: str | None = None
    view: View = "release"  # which attack shows it


class Estimate(BaseModel):
    auc: float
    interval: Interval


class AttackerResult(Estimate):
    name: str
    validation_auc: float
    has_seen_validation: bool = False  # it learned from those rows, so that its figure there is too high


class GroupResult(BaseModel):
    name: str
    rows: int
    measured: bool  # whether it has enough audit rows to count towards the attack AUC
    auc: float | None
    interval: Interval | None


class Certificate(BaseModel):
    balanced_accuracy: float | None
    chance: float
    distinct_rows: int
    explanation: str


class Exposure(BaseModel):
    """Of the people who are singled out most: those whom one rule flags as members of one group."""

    ratio: float  # the factor by which the odds move for the flagged people, as a lower 95% bound
    estimate: float | None = None  # the best estimate of that factor. This and the next two are None before rules 4
    upper: float | None = None  # its upper 95% bound. Also None where only members were flagged, so that it has none
    prevalence: float | None = None  # the group's share of all people
    limit: float
    group: str
    share: float  # of the group that is flagged
    columns: list[str]
    attacker: str


class Attack(Estimate):
    """What the limits apply to."""

    groups: list[GroupResult]
    exposure: Exposure | None = None


class Projection(BaseModel):
    """The AUC that an attacker would reach with unlimited labelled rows, where the audit's have too few."""

    auc: float
    upper: float
    columns: list[str]
    kind: Features = "cells"
    growth: float | None = None  # how many times the rows would bring `upper` under the limit, if any would


class SideInformation(BaseModel):
    """The attacks of a recipient who already knows some columns."""

    verdict: Verdict = "INCONCLUSIVE"
    reason: str = ""
    columns: list[str]
    alone: Estimate  # from those columns, without the release
    together: Estimate
    added: Estimate  # what the limit applies to
    exposure: Exposure  # among the people whom the known columns leave undecided
    groups: list[GroupResult] = []  # what it adds for each
    attacker: str = ""
    projection: Projection | None = None  # this and the next are on the scale of `added`
    allowance: float = 0

    @property
    def attack(self) -> Attack:
        return Attack(auc=self.added.auc, interval=self.added.interval, groups=self.groups, exposure=self.exposure)


class SingleKnown(BaseModel):
    """What a columns release adds to the one true cell that helps a recipient most. It is no part of the verdict."""

    column: str
    alone: Estimate
    together: Estimate
    added: Estimate


class Bound(BaseModel):
    """The most that any attacker reaches on a file with stand-ins. docs/methods/stand-ins.md proves it."""

    view: Literal["release", "known"]  # "known" bounds what the file adds to the columns that a recipient knows
    auc: float
    without_stand_ins: float  # U: the audit's upper bound where everybody keeps their row
    shared: float  # U₀: the same for what a stand-in shares with its person, the kept cells and the number of rows
    distinguishable: float  # c: from 0, where stand-ins look like all other rows, to 1, where they can be picked out
    is_of_raw_table: bool = False  # whether U is the bound of the unaltered table


class Leakage(BaseModel):
    """Of one sensitive column, or of the combination of several."""

    verdict: Verdict = "INCONCLUSIVE"
    reason: str = ""
    attack_auc: float
    interval: Interval
    attacker: str
    accuracy: float
    balanced_accuracy: float
    constant_guess: float
    r2: float | None = None
    certified_balanced_accuracy: float | None = None
    certificate: Certificate | None = None
    rows_to_settle: int | None = None  # audit rows
    table_rows_to_settle: int | None = None
    allowance: float = 0  # the AUC that the attackers may have lost for want of rows
    on_validation: Attack | None = None
    as_copies: Attack | None = None  # with equal rows counted once
    exposure: Exposure | None = None
    projection: Projection | None = None
    known: SideInformation | None = None
    single_known: SingleKnown | None = None  # only where no known column was named
    crossed: list[str] = []  # the sensitive columns, where this is of their combination
    bounds: list[Bound] = []  # with stand-ins, these are the ground of a PASS, and the attacks only a control
    unconfirmed: list[str] = []  # groups whose own interval reaches over the limit
    attackers: list[AttackerResult]
    groups: list[GroupResult]
    controls: dict[str, Estimate] = {}
    proxies: dict[str, float] = {}

    @property
    def attack(self) -> Attack:
        return Attack(auc=self.attack_auc, interval=self.interval, groups=self.groups, exposure=self.exposure)


class Tested(BaseModel):
    """One candidate of a fit. The attacks on one that does not pass may have been cut short."""

    passed: bool
    attack_auc: float


class Giveaway(Estimate):
    """The order of the rows, or an id, that tells a sensitive column."""

    sensitive: str
    column: str | None  # None for the order


class Utility(BaseModel):
    """Of one target."""

    metric: Literal["AUC", "R²"]
    score: float
    interval: Interval
    accuracy: float | None = None
    raw_score: float | None = None
    raw_accuracy: float | None = None


class Point(BaseModel):
    """A release on the trade-off: its mean utility over the targets, and its highest attack AUC."""

    name: str
    utility: float
    attack_auc: float
    accuracy: float | None = None
    attack_accuracy: float | None = None
    overlap: float | None = None  # this and the next only where the same columns come back
    cells_kept: float | None = None


class Similarity(BaseModel):
    """One metric of the reconstruction attack. Where it is unavailable, `reason` says why."""

    attack: float | None
    mean_image: float | None
    reason: str | None = None


class Reconstruction(BaseModel):
    attacker: str
    validation_mse: dict[str, float]
    images: int
    metrics: dict[str, Similarity]


class GroupShape(BaseModel):
    """In a plane along which all rows together have a variance of one."""

    name: str
    mean: list[float]
    covariance: list[list[float]]


class Picture(BaseModel):
    before: list[GroupShape]
    after: list[GroupShape]


class Retention(BaseModel):
    """What a release of vectors keeps."""

    width_before: int
    width: int
    variance: float  # the share that a linear decoder rebuilds
    neighbours: float  # of a row's `neighbours_of` nearest among `pool` rows, how many still are
    neighbours_of: int
    pool: int
    pictures: dict[str, Picture]  # by sensitive column


class Input(BaseModel):
    name: str
    sha256: str
    of: Literal["file", "rows"]  # the file's bytes or, for a frame, pipe or folder, the rows as they were read


class Provenance(BaseModel):
    created: str  # in ISO 8601
    veilset: str
    command: Literal["fit", "audit"]
    input: Input
    labels: Input | None = None
    rows: int
    settings: dict[str, Any]  # by flag, as --config reads them


class Audit(BaseModel):
    """What an audit found: the content of audit.json. docs/reference/audit-record.md explains the fields."""

    rules: int = 1  # the version of the audit's rules; records of format 1 do not name it
    verdict: Verdict = "INCONCLUSIVE"
    causes: list[Cause] = []
    summary: str = ""
    next_steps: list[str] = []  # for a verdict that is no PASS
    max_attack_auc: float
    utility: dict[str, Utility]
    sensitive: dict[str, Leakage]
    release_hash: str = ""
    rows: dict[str, int]
    columns: list[str]
    alternatives: list[Point] = []
    reconstruction: Reconstruction | None = None
    fidelity: Fidelity | None = None
    contents: dict[str, Distribution] = {}  # of a released table's columns, for its codebook
    retention: Retention | None = None
    reidentification: Reidentification | None = None
    giveaways: list[Giveaway] = []
    notices: list[str] = []
    not_covered: list[str] = []
    is_fitted: bool = True  # false for a release that `audit` was given
    on_fitted_rows: bool = False  # with --run: they can show a leak, but not that there is none
    stand_ins: float = 0  # the share of people whose rows are made up
    candidates: int = 1  # on the list of a fit
    tested: list[Tested] = []  # of those, in order
    partly_read: list[str] = []  # columns of free text
    encoded: list[str] = []  # columns of text that no attacker can read
    has_linked_rows: bool = False
    equal_rows: int = 0
    settings: dict[str, Any] = {}
    release: dict[str, Any] = {}  # a description for the report; the audit itself never reads it
    roles: dict[str, list[str]] = {}
    provenance: Provenance | None = None
    earlier: "Audit | None" = None  # with --run: the audit that the run was saved with
    generated_data: bool = False
