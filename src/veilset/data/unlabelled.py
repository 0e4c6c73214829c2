"""The audit rows without their labels, for a learner that needs every row's cells."""

from dataclasses import replace

import numpy as np
import polars as pl

from veilset.data.dataset import Dataset
from veilset.data.labels.label import Label
from veilset.data.labels.splits import Split


def with_unlabelled_audit_rows(data: Dataset) -> Dataset:
    """`data.before_audit()`, followed by the audit rows. They are in no part of the split, and have no label."""
    seen, blanks = data.before_audit(), len(data.split.audit)
    rows = np.concatenate([data.split.fit, data.split.validation, data.split.audit])
    links = tuple(link[rows] for link in data.split.links)
    split = Split(seen.split.fit, seen.split.validation, seen.split.audit, data.split.person[rows], links)
    everybody = data.take(rows, split)

    def padded(label: Label) -> Label:
        values = None if label.values is None else np.append(label.values, np.full(blanks, np.nan))
        return replace(label, codes=np.append(label.codes, np.full(blanks, -1)), values=values)

    def blanked(frame: pl.DataFrame) -> pl.DataFrame:
        is_seen = pl.int_range(pl.len()) < len(rows) - blanks
        return frame.with_columns(pl.when(is_seen).then(pl.col(name)) for name in data.roles.labels if name in frame)

    columns = everybody.label_columns
    return replace(
        everybody,
        frame=blanked(everybody.frame),
        label_columns=replace(columns, written=blanked(columns.written), typed=blanked(columns.typed)),
        targets=[padded(label) for label in seen.targets],
        sensitive=[padded(label) for label in seen.sensitive],
    )
