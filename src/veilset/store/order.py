"""Whether the order of rows tells the attribute.

A recipient sees each row's position. Where the input still holds a sensitive column, the share of its variance that
the position explains is measured directly. Where it does not, a `Predictor` of it from the inputs takes its place.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy.special import chdtrc, gammaln

from veilset import limits
from veilset.data.dataset import Batch, Dataset
from veilset.data.formats import vectors
from veilset.data.labels.roles import Roles
from veilset.data.names import listed
from veilset.data.repeats import row_hashes
from veilset.data.types.kinds import is_flat
from veilset.data.types.text import category_keys
from veilset.store.profile import Predictor, Profile, histogram_of

TELLING = 0.01  # the share of explained variance that counts: with two equal groups, an AUC of about 0.56
BY_CHANCE = 1e-5  # how often one test may fire on rows in a random order. A stream makes thousands of tests
STRETCHES = (2, 8, 32, 128, 512)  # equal parts of the file. Many short ones show a sort by a second key
PERIODS = (2, 10, 12)  # of rows that take turns, such as couples. With their divisors, all periods up to 6
MOST_GROUPS = 8  # of a sensitive column that are followed, the largest first
KEPT_CELLS = 50_000  # of the proxies in each batch


def dependence(column: pl.Series, groups: np.ndarray) -> float:
    """Pearson's φ² = χ² / rows of a typed column's cells and the groups, less what chance gives. −1 is no group.

    Chance gives χ² a mean of its degrees of freedom, and twice that as its variance. Three standard errors go too.
    """
    is_labelled = groups >= 0
    cells = np.unique(histogram_of(column).places(column)[is_labelled], return_inverse=True)[1]
    groups = np.unique(groups[is_labelled], return_inverse=True)[1]
    observed = np.zeros((cells.max() + 1, groups.max() + 1))
    np.add.at(observed, (cells, groups), 1)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / len(cells)
    chi_squared = ((observed - expected) ** 2 / expected).sum()
    freedom = (observed.shape[0] - 1) * (observed.shape[1] - 1)
    return max(chi_squared - freedom - 3 * np.sqrt(2 * freedom), 0) / len(cells)


def _explained(signal: np.ndarray, parts: np.ndarray, by_chance: float) -> float:
    """The share of the variance of `signal` that lies between the `parts`, or 0 where chance could give as much.

    This is η² of a one-way analysis of variance. Over random orders, (rows − 1) η² is about χ² with (parts − 1)
    degrees of freedom, whose mean is taken off. `signal` and `parts` have one number for each row.
    """
    centred, sizes = signal - signal.mean(), np.bincount(parts)
    freedom = np.count_nonzero(sizes) - 1
    if not freedom or not centred.any():
        return 0
    between = (np.bincount(parts, centred) ** 2 / np.maximum(sizes, 1)).sum()
    chi_squared = (len(signal) - 1) * between / (centred**2).sum()
    return float((chi_squared - freedom) / (len(signal) - 1)) if chdtrc(freedom, chi_squared) < by_chance else 0


def explained_by_position(signal: np.ndarray, positions: np.ndarray) -> float:
    """The most of the variance of `signal` that a row's stretch of the file, or its turn in a period, explains.

    `positions` rise. χ² holds only where each part expects five members of a rare group, whose share is about one over
    the kurtosis of `signal`. That bounds the number of parts.
    """
    rows = len(signal)
    if not rows or not np.ptp(signal):
        return 0
    kurtosis = np.mean((signal - signal.mean()) ** 4) / signal.var() ** 2
    most_parts = rows / (5 * kurtosis)
    layouts = [np.arange(rows) * count // rows for count in STRETCHES if count <= most_parts]
    layouts += [positions % period for period in PERIODS if period <= most_parts]
    return max((_explained(signal, parts, BY_CHANCE) for parts in layouts), default=0)


def is_sorted(column: pl.Series) -> bool:
    """Whether numbers rise or fall throughout, or categories stand in blocks, as chance would hardly have it."""
    values = column.drop_nulls()
    counts = values.unique_counts().to_numpy()
    if values.dtype == pl.String:
        is_in_order, log_ways = len(counts) == len(values.rle()), gammaln(len(counts) + 1)
    else:
        is_in_order, log_ways = values.is_sorted() or values.is_sorted(descending=True), np.log(2)
    log_orders = gammaln(len(values) + 1) - gammaln(counts + 1).sum()  # the multinomial coefficient
    return bool(is_in_order and log_ways - log_orders < np.log(BY_CHANCE))


def _largest_groups(groups: np.ndarray) -> list[np.ndarray]:
    """For each, which rows are its members. −1 is no group. Of two groups, one says it all."""
    codes, sizes = np.unique(groups[groups >= 0], return_counts=True)
    largest = codes[np.argsort(-sizes, kind="stable")][: 1 if len(codes) == 2 else MOST_GROUPS]
    return [(groups == code).astype(float) for code in largest]


def _signals(column: pl.Series) -> list[np.ndarray]:
    """What there is to tell of a sensitive column without blanks: its groups, and the rank of amounts and dates."""
    numbers = column.cast(pl.Float64, strict=False)
    ranks = (column if numbers.has_nulls() else numbers).rank("dense").to_numpy().astype(int)
    return [*_largest_groups(ranks), ranks.astype(float)]


def _is_vectors(typed: pl.DataFrame) -> bool:
    return not all(map(is_flat, typed))


def _features(rows: Batch, profile: Profile) -> dict[str, np.ndarray]:
    """By input: the cell of its histogram for each row, or a matrix with each row's vector."""
    if _is_vectors(rows.typed):
        return {vectors.COLUMN: vectors.as_matrix(rows.typed.to_series(), positions=rows.positions)}
    histograms = (histogram for histogram in profile.histograms if histogram.aspect == "values")
    return {histogram.column: histogram.places(rows.typed[histogram.column]).astype(int) for histogram in histograms}


def _predicted(weights: Mapping[str, Sequence[float]], features: Mapping[str, np.ndarray]) -> np.ndarray:
    terms = []
    for name, values in weights.items():
        feature = features[name]
        terms.append(feature @ np.array(values, feature.dtype) if feature.ndim == 2 else np.array(values)[feature])
    return np.sum(terms, axis=0, dtype=float)


def _weights(is_member: np.ndarray, features: Mapping[str, np.ndarray], sizes: Mapping[str, int]) -> dict[str, tuple]:
    """The regression of a group's indicator on each input alone, and on each number of a vector alone.

    Inputs that tell nothing are left out. A cell with few rows gets 0, so that no weight shows anybody's group.
    """
    centred, weights = is_member - is_member.mean(), {}
    for name, feature in features.items():
        if feature.ndim == 2:
            covariances, variances = centred.astype(feature.dtype) @ feature / len(centred), feature.var(axis=0)
            weights[name] = covariances / np.where(variances > 0, variances, np.inf)
        elif _explained(is_member, feature, by_chance=0.01):
            counts = np.bincount(feature, minlength=sizes[name])
            sums = np.bincount(feature, centred, minlength=sizes[name])
            weights[name] = sums / np.where(counts >= limits.FEWEST_SHARING, counts, np.inf)
    return {name: tuple(float(f"{weight:.3g}") for weight in values) for name, values in weights.items()}


def predictors(rows: Batch, data: Dataset, profile: Profile) -> Iterator[Predictor]:
    """One for each large group that the inputs tell. Half of the rows fit it, and the others measure it."""
    features = _features(rows, profile)
    sizes = {histogram.column: histogram.size for histogram in profile.histograms if histogram.aspect == "values"}
    for label in (label for label in data.sensitive if not label.reading_of):
        labelled = np.random.default_rng(0).permutation(np.flatnonzero(label.codes >= 0))
        fitting, held_out = np.array_split(labelled, 2)
        fitting_features = {name: feature[fitting] for name, feature in features.items()}
        for is_member in _largest_groups(label.codes):
            weights = _weights(is_member[fitting], fitting_features, sizes)
            if not weights:
                continue
            predicted, truth = _predicted(weights, features)[held_out], is_member[held_out]
            correlation = np.corrcoef(predicted, truth)[0, 1] if np.ptp(predicted) and np.ptp(truth) else 0
            if correlation > np.sqrt(TELLING):
                yield Predictor(sensitive=label.name, weights=weights, r2=round(correlation**2, 3))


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
    is_audited_order_safe: bool = True  # then rows may be as ordered as the audited ones were
    _signals: list[pl.DataFrame] = field(default_factory=list)
    _proxy_cells: list[tuple[np.ndarray, pl.DataFrame]] = field(default_factory=list)  # with their positions

    def see(self, rows: Batch) -> None:
        if not len(rows.positions):
            return
        frame, signals = rows.frame, {"position": pl.Series(rows.positions, dtype=pl.Int64)}
        for name in (name for name in self.roles.sensitive if name in frame.columns and is_flat(frame[name])):
            signals[f"true {name}"] = category_keys(frame[name])
        if self.profile.predictors:
            features = _features(rows, self.profile)
            for i, predictor in enumerate(self.profile.predictors):
                signals[f"predicted {i}"] = pl.Series(_predicted(predictor.weights, features))
        person = list(self.roles.group or self.profile.rows_per_id)[:1]
        if person and person[0] in frame.columns:
            signals["person"] = pl.Series(row_hashes(frame[person])).set(frame[person[0]].is_null(), None)
        self._signals.append(pl.DataFrame(signals))
        if self.proxies:
            cells = rows.typed[list(self.proxies)]
            step = max(cells.width * cells.height // KEPT_CELLS, 1)
            self._proxy_cells.append((rows.positions[::step], cells.gather_every(step)))

    def leaks(self, row_numbers: np.ndarray | None = None) -> OrderLeaks:
        """`row_numbers` give each row of the input another position.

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
                shares = (explained_by_position(signal, positions.to_numpy()) for signal in _signals(column))
                leaks.measured[name] = 1 if is_sorted(column) else max(shares)
        for i, predictor in enumerate(self.profile.predictors or ()):
            share = explained_by_position(signals[f"predicted {i}"].to_numpy(), signals["position"].to_numpy())
            name = predictor.sensitive
            leaks.predicted[name] = max(leaks.predicted.get(name, 0), share / predictor.r2)
        return leaks

    def causes(self, row_numbers: np.ndarray | None = None) -> list[str]:
        """Why the order must not leave. `row_numbers` give each row of the input another position."""
        cells = self._proxies_in_order(row_numbers)
        if names := [column.name for column in cells if is_sorted(column)]:
            return [f"The rows are sorted by {listed(names)}, which tells {listed(self.roles.sensitive)}."]
        leaks = self.leaks(row_numbers)
        if names := self._beyond(leaks.measured, self.profile.order_measured):
            return [f"The order of the rows tells {listed(names)}."]
        absent = [name for name in self.roles.sensitive if name not in leaks.measured]
        names = [name for name in self._beyond(leaks.predicted, self.profile.order_predicted) if name in absent]
        if self.profile.predictors is None and not self.profile.is_ordered and self._proxies_follow_position(cells):
            names = absent
        if names:
            return [f"The columns that tell {listed(names)} change along the rows, so their order may tell it too."]
        return []

    def _beyond(self, leaks: Mapping[str, float], audited: Mapping[str, float]) -> list[str]:
        """Twice the audited share leaves room for the sampling error of both."""
        audited = audited if self.is_audited_order_safe else {}
        return [name for name, share in leaks.items() if share > TELLING + 2 * audited.get(name, 0)]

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
    """The profile with its predictors, and with what the order of the audited rows told. Photos have no inputs."""
    fitted = tuple(predictors(rows, data, profile)) if has_inputs else ()
    profile = profile.model_copy(update={"predictors": fitted})
    watch = OrderWatch(profile, {}, data.roles)
    watch.see(Batch(frame=data.frame, typed=rows.typed, positions=data.positions))
    leaks = watch.leaks()
    return profile.model_copy(update={"order_measured": leaks.measured, "order_predicted": leaks.predicted})
