"""How many people need a stand-in: the three inputs of the bound in `stand_ins_bound`, and the share that they give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from veilset.audit import attack, attackers, verdict
from veilset.audit import stand_ins_bound as theorem
from veilset.audit.features.readings import views_of
from veilset.audit.record import Bound
from veilset.audit.release import Attacked
from veilset.data.dataset import Dataset
from veilset.data.labels.label import Label
from veilset.data.labels.splits import SHARES_OF_AUDIT, Split, split_rows
from veilset.data.names import selected
from veilset.data.repeats import row_hashes
from veilset.progress import NO_BARS
from veilset.settings import Settings

MOST_ROWS = 12_000  # of each part of the split, on which stand-ins are told from other rows
DECIMALS = 4  # to which the share of stand-ins is rounded up

UpperBounds: TypeAlias = Mapping[str, Mapping[Literal["release", "known"], float]]  # by label, and by view


@dataclass(frozen=True)
class Plan:
    share: float  # of the people whose audited rows are replaced
    bounds: dict[str, list[Bound]]  # by label


def as_unfitted(data: Dataset, settings: Settings) -> Dataset:
    """For cells that leave as they came. Nothing was fitted to them, so most rows can audit them."""
    split = split_rows(data.split.person, SHARES_OF_AUDIT, settings.seed, data.split.links)
    return replace(data, split=split, is_fitted=False)


def attack_on_shared_cells(
    cells: pl.DataFrame, data: Dataset, settings: Settings, only: Sequence[str] | None = None
) -> Attacked:
    """Of the columns that leave unaltered, and of the number of a person's linked rows."""
    cells = cells if cells.width else pl.DataFrame({"nothing": np.zeros(len(data.positions))})
    return Attacked(cells, as_unfitted(data, settings), settings, None, only=only)


def _is_alike_for_everybody(cells: pl.DataFrame, data: Dataset, labels: Sequence[Label]) -> bool:
    """Whether the shared cells cannot tell anything, as in a panel where everybody has the same waves."""
    if not data.split.links:
        return all(column.n_unique() == 1 for column in cells)
    person = data.split.person
    hashes = row_hashes(cells) >> 32 if cells.width else np.ones(len(person), int)
    contents = [np.bincount(link, hashes)[link] for link in data.split.links]
    is_constant = all(np.array_equal(label.codes, label.codes[person]) for label in labels)
    return is_constant and all(np.ptp(content) == 0 for content in contents)


def _of_shared_cells(attacked: Attacked, columns: Sequence[str]) -> UpperBounds:
    """U₀."""
    cells, limit = selected(attacked.released, columns), attacked.settings.max_attack_auc
    if _is_alike_for_everybody(cells, attacked.data, attacked.labels):
        return {name: {"release": 0.5, "known": 0.5} for name in attacked.leaks}
    on_shared = attack_on_shared_cells(cells, attacked.data, attacked.settings)
    on_shared.labels = attacked.labels
    on_shared.run(NO_BARS, {}, to_the_end=True, in_full=True)
    return {name: verdict.upper_bounds(leak, limit) for name, leak in on_shared.leaks.items()}


def telling_apart(released: pl.DataFrame, stand_ins: pl.DataFrame, data: Dataset, seed: int) -> float:
    """T: the upper end of the AUC with which attackers tell each person's stand-in from their released row.

    It is scored on the audit rows, which the maker of stand-ins has not seen.
    """
    split, count = data.split, released.height
    parts = [
        np.concatenate([rows[:MOST_ROWS], rows[:MOST_ROWS] + count])
        for rows in (split.fit, split.validation, split.audit)
    ]
    links = tuple(np.concatenate([link, link + count]) for link in split.links)
    fit, validation, audit = (np.random.default_rng(seed).permutation(rows) for rows in parts)
    both = Split(fit, validation, audit, np.tile(split.person, 2), links, split.cross_fitted)
    views = views_of(pl.concat([released, stand_ins]), both, data.reading)
    label = Label("stand-in", ("no", "yes"), np.repeat([0, 1], count))
    return attack.attack(views, label, both, seed, (*attackers.FAST, attackers.DIGITS)).interval[1]


def _most_kept_for_exposure(attacked: Attacked) -> float:
    exposures = (exposure for leak in attacked.leaks.values() for exposure in verdict.exposures(leak).values())
    shares = (
        theorem.most_kept_for_exposure(exposure.limit, exposure.upper or math.inf, exposure.prevalence or 0)
        for exposure in exposures
    )
    return min(shares, default=1)


def plan(
    attacked: Attacked, told_apart: float, shared: Sequence[str], vouched: UpperBounds, *, is_raw: bool
) -> Plan | None:
    """The smallest share that brings every bound within the limit. None where no share does.

    Args:
        attacked: The release, after all attacks.
        told_apart: T.
        shared: The columns whose cells a stand-in takes from its person.
        vouched: What an earlier audit has bounded those cells by, if they were sent before.
        is_raw: Whether the release alters nothing.
    """
    limit, of_shared = attacked.settings.max_attack_auc, _of_shared_cells(attacked, shared)
    inputs = {}  # U, U₀ and c
    for name, leak in attacked.leaks.items():
        for view, without in verdict.upper_bounds(leak, limit).items():
            floor = min(of_shared[name][view], vouched.get(name, {}).get(view, 1), without)
            # Whoever knows some true cells sees that a stand-in lacks them.
            distinguishable = 1 if view == "known" else theorem.distinguishability(told_apart, without, floor)
            inputs[name, view] = without, floor, distinguishable
    if any(floor > limit for _, floor, _ in inputs.values()):
        return None

    kept = min(_most_kept_for_exposure(attacked), *(theorem.most_kept(limit, *values) for values in inputs.values()))
    kept = max(math.ceil(kept * 10**DECIMALS) - 1, 0) / 10**DECIMALS if kept < 1 else 1
    bounds: dict[str, list[Bound]] = {name: [] for name in attacked.leaks}
    for (name, view), (without, floor, seen) in inputs.items():
        auc = theorem.auc_bound(kept, without, floor, seen)
        bounds[name].append(
            Bound(
                view=view,
                auc=auc,
                without_stand_ins=without,
                shared=floor,
                distinguishable=seen,
                is_of_raw_table=is_raw,
            )
        )
    return Plan(1 - kept, bounds) if kept < 1 else None
