"""How far the cells, distributions and relations of a table moved in its release."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np
import polars as pl

from veilset.audit.fidelity import ColumnFidelity, Fidelity, Pair
from veilset.data.types.kinds import Kind
from veilset.methods.columns.fidelity.bins import bins_of
from veilset.methods.columns.fidelity.joins import reliability
from veilset.methods.columns.fidelity.relations import CrossTables
from veilset.methods.columns.fidelity.tables import Table

MOST_RELATED = 100  # columns among which relations are measured, the most altered first. The cost is cubic
MOST_PAIRS = 10
NEAR = 0.05  # a number stayed near if it passed no more than this share of the column's values
ALL_ALIKE = 0.99  # a column whose cells agree this often by chance says nothing about agreement
DECIMALS = 4


def _share(marks: np.ndarray, weights: np.ndarray) -> float | None:
    return float(np.average(marks, weights=weights)) if weights.sum() else None


def _moved_far(true: pl.Series, released: pl.Series, differs: np.ndarray) -> np.ndarray:
    """Of the cells that differ: all categories, and the numbers that did not stay near."""
    if not true.dtype.is_float():
        return differs
    old, new = true.to_numpy()[differs], released.to_numpy()[differs]
    ordered = true.drop_nulls().sort().to_numpy()
    passed = np.searchsorted(ordered, np.fmax(old, new)) - np.searchsorted(ordered, np.fmin(old, new), "right")
    is_far = np.zeros_like(differs)
    is_far[differs] = (np.isnan(old) != np.isnan(new)) | (passed > NEAR * len(ordered))
    return is_far


class _Column:
    """One column in bins. `places` and `shares` hold the true table's first, and then the release's."""

    def __init__(self, name: str, kind: Kind, true: Table, release: Table) -> None:
        old, new = true.cells[name], release.cells[name]
        bins = bins_of(old, kind)
        self.size, self.is_ordered = len(bins.names), old.dtype.is_float()
        self.places = bins.of(old), bins.of(new)
        shares = np.array(
            [
                np.bincount(places, table.weights, self.size) / table.weights.sum()
                for places, table in zip(self.places, (true, release), strict=True)
            ]
        ).round(DECIMALS)

        # Cohen's κ: how much more often than by chance a cell stays in its bin.
        chance, same = shares[0] @ shares[1], np.average(self.places[0] == self.places[1], weights=true.weights)
        self.agreement = (same - chance) / (1 - chance) if chance < ALL_ALIKE else None

        differs, is_blank = old.ne_missing(new).to_numpy(), old.is_null().to_numpy()
        used = np.flatnonzero(shares.sum(axis=0))
        self.record = ColumnFidelity(
            altered=np.average(differs, weights=true.weights),
            altered_far=np.average(_moved_far(old, new, differs), weights=true.weights),
            altered_filled=_share(differs[~is_blank], true.weights[~is_blank]),
            blanks_filled=_share(differs[is_blank], true.weights[is_blank]),
            bins=[bins.names[place] for place in used],
            before=shares[0, used].tolist(),
            after=shares[1, used].tolist(),
            predicted_before=None,
            predicted_after=None,
            joined=reliability(name, true, release) if differs.any() else 1,
        )


def _relate(columns: Mapping[str, _Column], true: Table, release: Table) -> list[Pair]:
    """Fills in how well the others predict each column, and returns the pairs whose association moved most."""
    most_altered = sorted(columns, key=lambda name: -columns[name].record.altered_far)[:MOST_RELATED]
    names = [name for name in columns if name in most_altered]
    related = [columns[name] for name in names]
    sizes, are_ordered = [column.size for column in related], [column.is_ordered for column in related]
    before, after = (
        CrossTables([column.places[side] for column in related], sizes, table.weights / table.weights.mean())
        for side, table in enumerate((true, release))
    )
    for column, *predicted in zip(related, before.predicted(are_ordered), after.predicted(are_ordered), strict=True):
        column.record.predicted_before, column.record.predicted_after = predicted
    old, new = before.associations(), after.associations()
    moved = sorted((pair for pair in old if old[pair] != new[pair]), key=lambda pair: -abs(new[pair] - old[pair]))
    return [Pair(columns=(names[i], names[j]), before=old[i, j], after=new[i, j]) for i, j in moved[:MOST_PAIRS]]


def fidelity(true: Table, release: Table, kinds: Mapping[str, Kind]) -> Fidelity:
    """Each table is weighted by its own weights, and the shares of altered cells by the true table's."""
    columns = {name: _Column(name, kind, true, release) for name, kind in kinds.items()}
    pairs = _relate(columns, true, release)
    records = {name: column.record for name, column in columns.items()}
    agreements = [column.agreement for column in columns.values() if column.agreement is not None]
    return Fidelity(
        altered=fmean(record.altered for record in records.values()),
        altered_far=fmean(record.altered_far for record in records.values()),
        agreement=fmean(agreements or [1]),
        columns=records,
        pairs=pairs,
        rows=true.cells.height,
    )
