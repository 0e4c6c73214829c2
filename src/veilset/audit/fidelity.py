"""The parts of audit.json that describe a released table. They hold no value that only a few rows have."""

from typing import Literal

from pydantic import BaseModel

# The overlap of two independent samples' intervals. Their estimates differ by √2 standard errors times a standard
# normal Z, so it is the mean of max(0, 1 − √2 |Z| / 3.92).
SECOND_SAMPLE_OVERLAP = 0.71


class ColumnFidelity(BaseModel):
    altered: float  # the share of cells that differ at all
    altered_far: float  # without the numbers and dates that stayed near
    altered_filled: float | None = None  # the share that differ among the cells that had a value
    blanks_filled: float | None = None  # the share of the blank cells that got a value. None where there are none
    bins: list[str]
    before: list[float]
    after: list[float]
    predicted_before: float | None  # R² from the other columns, on held-out rows
    predicted_after: float | None
    joined: float | None = None  # the share of its size that this column's effect on an outcome joined by id keeps


class Pair(BaseModel):
    """Cramér's V of two columns: 0 for no association, and 1 where one fixes the other."""

    columns: tuple[str, str]
    before: float
    after: float


class Coefficient(BaseModel):
    value: float
    interval: tuple[float, float]  # 95%, by White's standard error


class Term(BaseModel):
    name: str
    before: Coefficient | None  # None where the term separates the outcome perfectly, so that no estimate is finite
    after: Coefficient | None  # None where the release cannot estimate it


class Regression(BaseModel):
    """One `--analysis`. The coefficients of a logistic one are log odds ratios."""

    formula: str
    model: Literal["linear", "logistic"]
    modelled: str | None = None  # the event whose odds a logistic one models, such as "smokes = yes"
    terms: list[Term]  # without the intercept


class Findings(BaseModel):
    """Random regressions on a table and on its release. A figure is None where the table has too few such findings."""

    regressions: int  # each of one column on up to four others
    overlap: float | None  # of a coefficient's two 95% intervals, as a mean. See SECOND_SAMPLE_OVERLAP
    lost: float | None  # the share of clear findings (|t| > 4) that change sign or lose half their size
    invented: float | None  # the share of null findings (|t| < 2) that become clear
    coverage: float | None = None  # how often a 95% interval from the release holds the population's coefficient
    widening: float | None = None  # the factor on the release's standard errors that brings that to 95%

    @property
    def are_mostly_wrong(self) -> bool:
        return max(self.lost or 0, self.invented or 0) > 0.5


class DesignError(BaseModel):
    """The design-based standard error of a column's mean, or of the share of one of its categories."""

    category: str | None = None
    before: float
    after: float


class DesignErrors(BaseModel):
    """Under `--stratum` and `--cluster`."""

    stratum: str | None
    cluster: str | None
    strata: int
    clusters: int
    columns: dict[str, DesignError]


class Analyses(Findings):
    """A researcher's work on the fitted table and on its release."""

    tell_apart: float | None  # the AUC with which boosted trees tell released rows from real ones
    later: Findings | None = None  # on fresh draws that were not calibrated, as later rows get them
    joined: float | None = None  # the mean share of a clear finding's size that is left when its outcome is joined
    joined_lost: float | None = None  # the share of those findings that change sign or lose half their size
    design: DesignErrors | None = None
    named: list[Regression] = []


class Fidelity(BaseModel):
    altered: float  # means over the columns
    altered_far: float
    agreement: float  # of cells with their original bins beyond chance (Cohen's κ): 0 for a shuffled table
    columns: dict[str, ColumnFidelity]
    pairs: list[Pair]  # those that moved most
    rows: int
    weight: str | None = None  # the column that weights all figures
    analyses: Analyses | None = None  # None in runs of format 2
