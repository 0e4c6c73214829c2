"""The parts of audit.json that describe a released table. They hold no value that only a few rows have."""

from typing import Literal

from pydantic import BaseModel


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


class Analyses(BaseModel):
    """A researcher's work on the table and on its release. A figure is None where the table gives no such finding."""

    regressions: int  # random ones, each of one column on up to four others
    overlap: float | None  # of a coefficient's two 95% intervals, as a mean. Another sample gives about 0.8
    lost: float | None  # the share of clear findings (|t| > 4) that change sign or lose half their size
    invented: float | None  # the share of null findings (|t| < 2) that become clear
    tell_apart: float  # the AUC with which boosted trees tell released rows from real ones
    named: list[Regression] = []

    @property
    def are_mostly_wrong(self) -> bool:
        return max(self.lost or 0, self.invented or 0) > 0.5


class Fidelity(BaseModel):
    altered: float  # means over the columns
    altered_far: float
    agreement: float  # of cells with their original bins beyond chance (Cohen's κ): 0 for a shuffled table
    columns: dict[str, ColumnFidelity]
    pairs: list[Pair]  # those that moved most
    rows: int
    weight: str | None = None  # the column that weights all figures
    analyses: Analyses | None = None  # None in runs of format 2
