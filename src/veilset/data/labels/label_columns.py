"""From the target and sensitive columns to labels, in every reading that they allow."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from veilset import limits
from veilset.data.labels.label import Label, as_codes, pooled_by_people, problems_with, read_label
from veilset.data.labels.roles import Roles
from veilset.data.labels.splits import Split
from veilset.data.names import among
from veilset.data.types.kinds import Reader, kinds_of
from veilset.errors import refuse
from veilset.progress import Progress
from veilset.settings import ReadOptions

FEW_CODES = 32  # whole numbers. Up to here, they are as likely to be codes for groups as amounts


@dataclass(frozen=True)
class LabelColumns:
    written: pl.DataFrame
    typed: pl.DataFrame
    roles: Roles
    undeclared: tuple[str, ...]  # sensitive columns that may hold codes or amounts

    @staticmethod
    def read(
        frame: pl.DataFrame, roles: Roles, options: ReadOptions, progress: Progress, positions: np.ndarray | None = None
    ) -> "LabelColumns":
        written = frame[list(roles.labels)]
        kinds, amounts = kinds_of(frame, written.columns, options), among(options.numbers, frame.columns)
        for column in written:
            is_declared = column.dtype in (pl.Enum, pl.Categorical) and column.n_unique() <= limits.CLASSES
            if is_declared and column.name not in amounts and kinds[column.name] != "boolean":
                kinds[column.name] = "category"
        reader = Reader(options)
        typed = reader.read(written, kinds, positions)
        for doubt in reader.doubts:
            progress.notice(doubt)
        labels = [read_label(typed[name], written[name]) for name in roles.labels]
        refuse(problem for label in labels for problem in problems_with(label))
        for label in labels:
            if missing := int((~label.known).sum()):
                progress.notice(
                    f"{missing:,} rows have no value for '{label.name}' (empty, ?, NA or the like) and do not count "
                    "towards its figures. If that is a real group, give it another name."
                )
        undeclared = tuple(name for name in roles.sensitive if kinds[name] == "number" and name not in amounts)
        return LabelColumns(written, typed, roles, undeclared)

    def take(self, rows: np.ndarray) -> "LabelColumns":
        return replace(self, written=self.written[rows], typed=self.typed[rows])

    def labels(self, split: Split) -> tuple[list[Label], list[Label], list[Label]]:
        """The targets; the sensitive columns, with their second readings as few codes; and those as many codes."""
        targets, sensitive = (
            [pooled_by_people(read_label(self.typed[name], self.written[name]), split) for name in names]
            for names in (self.roles.target, self.roles.sensitive)
        )
        refuse(
            f"Column '{label.name}' has one class only in the rows that fitting may use. Give more rows of the others."
            for label in targets + sensitive
            if (label.take(split.fit).counts() > 0).sum() < 2 or not label.known[split.validation].any()
        )
        readings = (as_codes(label) for label in sensitive if label.name in self.undeclared)
        codes = [pooled_by_people(label, split) for label in readings if label]
        few = [label for label in codes if len(label.groups) <= FEW_CODES]
        many = [label for label in codes if len(label.groups) > FEW_CODES]
        return targets, sensitive + few, many
