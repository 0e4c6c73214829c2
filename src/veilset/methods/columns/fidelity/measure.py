"""The fidelity of a table that was given back, and the contents of any released table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from veilset.audit.contents import of_release
from veilset.audit.fidelity import Fidelity
from veilset.audit.release import Extras
from veilset.data.dataset import Dataset
from veilset.methods.columns.fidelity.analyses import analyses
from veilset.methods.columns.fidelity.cells import fidelity
from veilset.methods.columns.fidelity.design import design_errors, design_of
from veilset.methods.columns.fidelity.named import NamedModel
from veilset.methods.columns.fidelity.tables import TableReader
from veilset.progress import Progress
from veilset.settings import Settings

if TYPE_CHECKING:
    from veilset.store.protocol import Release


def contents(release: "Release", released: pl.DataFrame, data: Dataset, settings: Settings, _: Progress) -> Extras:
    """What the codebook says of each released column."""
    return Extras(records={"contents": of_release(released, data)})


def fidelity_of(
    released: pl.DataFrame, data: Dataset, formulas: Sequence[str] = (), redrawn: pl.DataFrame | None = None
) -> Fidelity:
    """`released` has a row for each row of `data`, and so has `redrawn`, which holds draws as later rows get them."""
    reader = TableReader.of(data, released.columns)
    true, release = reader.true, reader.read(released)
    record = fidelity(true, release, {name: data.kinds[name] for name in released.columns})
    record.weight = next(iter(data.roles.weight), None)
    record.analyses = analyses(true, release, None if redrawn is None else reader.read(redrawn))

    true_design = design_of(data.frame, data.roles)
    released_design = design_of(data.frame.with_columns(released), data.roles)
    if true_design and released_design:
        record.analyses.design = design_errors(true, release, (true_design, released_design), data.roles)
    record.analyses.named = [
        NamedModel(formula, true, true_design).compared_with(release, released_design) for formula in formulas
    ]
    return record


def measure(release: "Release", released: pl.DataFrame, data: Dataset, settings: Settings, _: Progress) -> Extras:
    redrawn = release.redrawn(1).transform(data)[released.columns]
    record = fidelity_of(released, data, settings.analysis, redrawn)
    return Extras(records={"fidelity": record, "contents": of_release(released, data)})
