"""Design-based standard errors of a survey, before and after its release."""

import numpy as np
import polars as pl

from veilset import limits
from veilset.audit.fidelity import DesignError, DesignErrors
from veilset.data.labels.roles import Roles
from veilset.data.types.text import as_text, category_keys
from veilset.methods.columns.fidelity.estimates import Design
from veilset.methods.columns.fidelity.tables import Table


def design_of(frame: pl.DataFrame, roles: Roles) -> Design | None:
    """From the cells as they are written, as a small cluster is one of its own. None where no design was named.

    Without `--stratum` there is one stratum, and without `--cluster` each row is a cluster.
    """
    if not (roles.stratum or roles.cluster):
        return None
    return Design(
        strata=_codes(frame[roles.stratum[0]]) if roles.stratum else np.zeros(frame.height, np.int64),
        clusters=_codes(frame[roles.cluster[0]]) if roles.cluster else np.arange(frame.height),
    )


def _codes(cells: pl.Series) -> np.ndarray:
    return category_keys(as_text(cells)).rank("dense").fill_null(0).to_numpy().astype(np.int64)


def _error_of_mean(values: np.ndarray, weights: np.ndarray, design: Design) -> float:
    """A row's influence on the weighted mean ȳ is w (y − ȳ) / Σ w. A blank has none."""
    is_filled = np.isfinite(values)
    values, weights = np.where(is_filled, values, 0), np.where(is_filled, weights, 0)
    if weights.sum() <= 0:
        return 0.0
    shares = weights / weights.sum()
    influence = shares * (values - shares @ values)
    return float(np.sqrt(design.variances(influence[:, None])[0]))


def design_errors(true: Table, release: Table, designs: tuple[Design, Design], roles: Roles) -> DesignErrors:
    """For the mean of each number, and for the share of each other column's commonest category."""
    columns = {}
    for cells in true.cells:
        if cells.name in (*roles.stratum, *roles.cluster, *roles.weight) or cells.count() < limits.FEWEST_ROWS:
            continue
        if cells.drop_nulls().n_unique() < 2:
            continue
        category = None if cells.dtype.is_float() else str(cells.drop_nulls().mode().sort()[0])
        errors = []
        for table, design in zip((true, release), designs, strict=True):
            column = table.cells[cells.name]
            values = column if category is None else (column == category).cast(pl.Float64)
            errors.append(_error_of_mean(values.to_numpy(), table.weights, design))
        if errors[0] > 1e-9 * _spread(cells):  # a mean that the design itself fixes, such as a region's, has none
            columns[cells.name] = DesignError(category=category, before=errors[0], after=errors[1])
    design = designs[0]
    return DesignErrors(
        stratum=next(iter(roles.stratum), None),
        cluster=next(iter(roles.cluster), None),
        strata=len(np.unique(design.strata)),
        clusters=np.unique(np.stack([design.strata, design.clusters]), axis=1).shape[1],
        columns=columns,
    )


def _spread(cells: pl.Series) -> float:
    return float(np.nanstd(cells.to_numpy())) if cells.dtype.is_float() else 1.0
