"""Whether the order of rows tells the attribute.

A recipient sees each row's position. Where the input still holds a sensitive column, the share of its variance that
the position explains is measured directly. Where it does not, a `Predictor` of it from the inputs takes its place.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from veilset.data.dataset import Batch, Dataset
from veilset.data.labels.roles import Roles
from veilset.data.names import listed
from veilset.data.repeats import row_hashes
from veilset.data.types.kinds import is_flat
from veilset.data.types.text import category_keys
from veilset.store.order_statistics import (
    BY_CHANCE,
    STRETCHES,
    TELLING,
    dependence,
    explained_by_position,
    is_second_key,
    is_sorted,
)
from veilset.store.predictors import features_of, fit_predictors, largest_groups, predict
from veilset.store.profile import Profile

AT_AUDIT = 0.01  # the level at which the audited order is noted, so that a like order cannot just tip BY_CHANCE
# A file that is sorted by age and then by income is an ordinary export. Where no label shows what that tells, it gets a
# notice, and is refused only if its blocks are long enough to show in these.
LONG_STRETCHES = (2, 8)
KEPT_CELLS = 50_000  # of the proxies in each batch


def _groups_and_ranks(column: pl.Series) -> list[np.ndarray]:
    """What there is to tell of a sensitive column without blanks: its groups, and the rank of amounts and dates."""
    numbers = column.cast(pl.Float64, strict=False)
    ranks = (column if numbers.has_nulls() else numbers).rank("dense").to_numpy().astype(int)
    return [*largest_groups(ranks), ranks.astype(float)]


@dataclass(frozen=True)
class OrderLeaks:
    """By sensitive column, the share of its variance that the position explains."""

    measured: dict[str, float]  # on the column itself, where the input holds it
    predicted: dict[str, float]  # at worst, judged by the inputs


@dataclass
class OrderWatch:
    """Collects samples of the rows of one input, and then says what their order tells."""

    profile: Profile  # of the last audit
    proxies: Mapping[str, float]  # the `dependence` of each input that tells the attribute
    roles: Roles
    _signals: list[pl.DataFrame] = field(default_factory=list)
    _proxy_cells: list[tuple[np.ndarray, pl.DataFrame]] = field(default_factory=list)  # with their positions

    def see(self, rows: Batch) -> None:
        if not len(rows.positions):
            return
        frame, signals = rows.frame, {"position": pl.Series(rows.positions, dtype=pl.Int64)}
        for name in (name for name in self.roles.sensitive if name in frame.columns and is_flat(frame[name])):
            signals[f"true {name}"] = category_keys(frame[name])
        if self.profile.predictors:
            features = features_of(rows, self.profile)
            for i, predictor in enumerate(self.profile.predictors):
                signals[f"predicted {i}"] = pl.Series(predict(predictor.weights, features))
        person = list(self.roles.group or self.profile.rows_per_id)[:1]
        if person and person[0] in frame.columns:
            signals["person"] = pl.Series(row_hashes(frame[person])).set(frame[person[0]].is_null(), None)
        self._signals.append(pl.DataFrame(signals))
        if self.proxies:
            cells = rows.typed[list(self.proxies)]
            step = max(cells.width * cells.height // KEPT_CELLS, 1)
            self._proxy_cells.append((rows.positions[::step], cells.gather_every(step)))

    def leaks(
        self, row_numbers: np.ndarray | None = None, by_chance: float = BY_CHANCE, stretches: Sequence[int] = STRETCHES
    ) -> OrderLeaks:
        """`row_numbers` give each row of the input another position. `stretches` are those for the predictors.

        A predictor g that explains r² of the attribute s has R²(g | position) = r² × R²(s | position) where the rows
        were ordered by s. Where they were ordered by inputs, s follows less than that says. The worse reading stands.
        """
        leaks = OrderLeaks({}, {})
        if not self._signals:
            return leaks
        signals = pl.concat(self._signals)
        if row_numbers is not None:
            signals = signals.with_columns(position=row_numbers[signals["position"].to_numpy()])
        signals = signals.sort("position")
        if "person" in signals.columns:  # a person's rows stand together, and are one piece of evidence
            signals = signals.filter((pl.col("person") != pl.col("person").shift()).fill_null(True))
        for name in (name for name in self.roles.sensitive if f"true {name}" in signals.columns):
            column, positions = signals.select(pl.nth(signals.columns.index(f"true {name}")), "position").drop_nulls()
            if len(column) > signals.height / 2 and column.n_unique() > 1:
                shares = (
                    explained_by_position(signal, positions.to_numpy(), by_chance)
                    for signal in _groups_and_ranks(column)
                )
                leaks.measured[name] = 1 if is_sorted(column) else max(shares)
        for i, predictor in enumerate(self.profile.predictors or ()):
            predicted, positions = signals[f"predicted {i}"], signals["position"]
            share = explained_by_position(predicted.to_numpy(), positions.to_numpy(), by_chance, stretches)
            name = predictor.sensitive
            leaks.predicted[name] = max(leaks.predicted.get(name, 0), share / predictor.r2)
        return leaks

    def causes(self, row_numbers: np.ndarray | None = None) -> list[str]:
        """Why the order must not leave. `row_numbers` give each row of the input another position."""
        cells = self._proxies_in_order(row_numbers)
        if names := [column.name for column in cells if is_sorted(column)]:
            return [f"The rows are sorted by {listed(names)}, which tells {listed(self.roles.sensitive)}."]
        leaks = self.leaks(row_numbers, stretches=LONG_STRETCHES if any(map(is_second_key, cells)) else STRETCHES)
        if names := [name for name, share in leaks.measured.items() if share > TELLING]:
            return [f"The order of the rows tells {listed(names)}."]
        absent = [name for name in self.roles.sensitive if name not in leaks.measured]
        names = [name for name in absent if leaks.predicted.get(name, 0) > self._allowed(name)]
        if self.profile.predictors is None and not self.profile.is_ordered and self._proxies_follow_position(cells):
            names = absent
        if names:
            return [f"The columns that tell {listed(names)} change along the rows, so their order may tell it too."]
        return []

    def notices(self) -> list[str]:
        names = [column.name for column in self._proxies_in_order(None) if is_second_key(column)]
        if not names:
            return []
        return [f"Within blocks, the rows are sorted by {listed(names)}, so their order tells its true values."]

    def _allowed(self, name: str) -> float:
        """Inputs may change along the rows as they did in the audited ones, if the labels there showed it harmless.

        Twice the audited share leaves room for the sampling error of both.
        """
        was_harmless = self.profile.order_measured.get(name, 1) <= TELLING
        return TELLING + 2 * self.profile.order_predicted.get(name, 0) if was_harmless else TELLING

    def _proxies_in_order(self, row_numbers: np.ndarray | None) -> pl.DataFrame:
        if not self._proxy_cells:
            return pl.DataFrame()
        positions = np.concatenate([positions for positions, _ in self._proxy_cells])
        order = np.argsort(positions if row_numbers is None else row_numbers[positions])
        return pl.concat([cells for _, cells in self._proxy_cells])[order]

    def _proxies_follow_position(self, cells: pl.DataFrame) -> bool:
        """For a run of format 3, which has no predictors: at least half as much as they followed the groups."""
        tenth = np.arange(cells.height) * 10 // max(cells.height, 1)
        along = sum(min(dependence(column, tenth), self.proxies[column.name]) for column in cells)
        return bool(along > sum(self.proxies.values()) / 2)


def with_order(profile: Profile, rows: Batch, data: Dataset, *, has_inputs: bool) -> Profile:
    """The profile with its predictors, and with how far they may follow the order. Photos have no inputs."""
    fitted = tuple(fit_predictors(rows, data, profile)) if has_inputs else ()
    profile = profile.model_copy(update={"predictors": fitted})
    watch = OrderWatch(profile, {}, data.roles)
    watch.see(Batch(frame=data.frame, typed=rows.typed, positions=data.positions))
    leaks = watch.leaks(by_chance=AT_AUDIT)
    return profile.model_copy(update={"order_measured": leaks.measured, "order_predicted": leaks.predicted})
