"""The fidelity of a table that was given back, and the contents of any released table."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from veilset.audit.contents import of_release
from veilset.audit.fidelity import ColumnFidelity, Fidelity, Pair
from veilset.audit.release import Extras
from veilset.data.dataset import Dataset
from veilset.data.types.kinds import Kind
from veilset.methods.columns.fidelity.analyses import analyses, tables
from veilset.methods.columns.fidelity.bins import NamedBins, bins_of
from veilset.methods.columns.fidelity.relations import CrossTables
from veilset.methods.columns.fidelity.tables import Table
from veilset.progress import Progress
from veilset.settings import Settings

if TYPE_CHECKING:
    from veilset.store.protocol import Release

MOST_RELATED = 100  # columns among which relations are measured, the most altered first. The cost is cubic
MOST_PAIRS = 10
NEAR = 0.05  # a number stayed near if it passed no more than this share of the column's values
ALL_ALIKE = 0.99  # a column whose cells agree this often by chance says nothing about agreement
DECIMALS = 4


def _shares(places: np.ndarray, bins: NamedBins, weights: np.ndarray) -> np.ndarray:
    return (np.bincount(places, weights, len(bins.names)) / len(places)).round(DECIMALS)


def _mean(marks: np.ndarray, weights: np.ndarray) -> float | None:
    return float(np.average(marks, weights=weights)) if weights.sum() else None


def _altered(before: pl.Series, after: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The cells that differ, and those that are not even near."""
    differs = before.ne_missing(after).to_numpy()
    if not before.dtype.is_float():
        return differs, differs
    old, new, order = before.to_numpy(), after.to_numpy(), before.drop_nulls().sort().to_numpy()
    passed = np.searchsorted(order, np.fmax(old, new)) - np.searchsorted(order, np.fmin(old, new), "right")
    return differs, differs & ((np.isnan(old) != np.isnan(new)) | (passed > NEAR * len(order)))


def fidelity(original: Table, release: Table, kinds: dict[str, Kind]) -> Fidelity:
    """Each table is weighted by its own weights, and the shares of altered cells by the original's."""
    before, after, names = original.cells, release.cells, list(kinds)
    weights, _ = both = [one.weights / one.weights.mean() for one in (original, release)]
    bins = {name: bins_of(before[name], kinds[name]) for name in names}
    places = [{name: bins[name].of(table[name]) for name in names} for table in (before, after)]
    altered = {name: [float(weights @ one) / len(one) for one in _altered(before[name], after[name])] for name in names}

    related = sorted(sorted(names, key=lambda name: -altered[name][1])[:MOST_RELATED], key=names.index)
    sizes, ordered = [len(bins[name].names) for name in related], [before[name].dtype.is_float() for name in related]
    crossed = [CrossTables([one[name] for name in related], sizes, w) for one, w in zip(places, both, strict=True)]
    predicted = [dict(zip(related, table.predicted(ordered), strict=True)) for table in crossed]
    old, new = (table.associations() for table in crossed)
    moved = sorted((pair for pair in old if old[pair] != new[pair]), key=lambda pair: -abs(new[pair] - old[pair]))

    columns, agreements = {}, []
    for name in names:
        shares = np.array([_shares(one[name], bins[name], w) for one, w in zip(places, both, strict=True)])
        if (chance := shares[0] @ shares[1]) < ALL_ALIKE:
            agreements.append((np.average(places[0][name] == places[1][name], weights=weights) - chance) / (1 - chance))
        used, blank = np.flatnonzero(shares.sum(axis=0)), before[name].is_null().to_numpy()
        differs = before[name].ne_missing(after[name]).to_numpy()
        columns[name] = ColumnFidelity(
            altered=altered[name][0],
            altered_far=altered[name][1],
            altered_filled=_mean(differs[~blank], weights[~blank]),
            blanks_filled=_mean(differs[blank], weights[blank]),
            bins=[bins[name].names[place] for place in used],
            before=shares[0, used].tolist(),
            after=shares[1, used].tolist(),
            predicted_before=predicted[0].get(name),
            predicted_after=predicted[1].get(name),
        )
    share, far = np.mean(list(altered.values()), axis=0)
    pairs = [Pair(columns=(related[i], related[j]), before=old[i, j], after=new[i, j]) for i, j in moved[:MOST_PAIRS]]
    return Fidelity(
        altered=share,
        altered_far=far,
        agreement=float(np.mean(agreements or [1])),
        columns=columns,
        pairs=pairs,
        rows=before.height,
    )


def contents(release: "Release", released: pl.DataFrame, data: Dataset, settings: Settings, _: Progress) -> Extras:
    """What the codebook says of each released column."""
    return Extras(records={"contents": of_release(released, data)})


def fidelity_of(released: pl.DataFrame, data: Dataset, formulas: Sequence[str] = ()) -> Fidelity:
    before, after = tables(released, data)
    found = fidelity(before, after, {name: data.kinds[name] for name in released.columns})
    found.weight, found.analyses = next(iter(data.roles.weight), None), analyses(before, after, formulas)
    return found


def measure(release: "Release", released: pl.DataFrame, data: Dataset, settings: Settings, _: Progress) -> Extras:
    found = fidelity_of(released, data, settings.analysis)
    return Extras(records={"fidelity": found, "contents": of_release(released, data)})
