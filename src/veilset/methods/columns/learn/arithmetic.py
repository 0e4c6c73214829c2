"""Finding the columns that are, exactly or nearly, a sum, product, ratio or logarithm of others."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from veilset import limits
from veilset.methods.columns.learn.rounding import between, ends_of
from veilset.methods.columns.learn.variables import FEW_VALUES
from veilset.methods.columns.release.relations import FLOAT_ERROR, Arithmetic, Form, Gaps, scored
from veilset.methods.columns.release.states import Arrays, interval_of

SAMPLE = 1_500
MOST_TERMS, MOST_LOGGED = 24, 4  # of the columns that are closest to the one in question
NEAR = 0.03  # the mismatch's spread, as a share of the column's, up to which a relation is near exact
NEAR_FOR_DATES = 0.5  # two dates this close move together, so that the time between them stays believable
NEAR_ITS_CENTRE = 0.25  # nearly all values are this near their centre, in median deviations of the column
WHOLE_POWER = 0.05  # how near to a whole number a fitted power must be
TRUSTED = 0.85  # the share of rows that a relation is fitted on, so that the others may break it
ROUNDING_ERROR = 0.31  # in steps: a little over 1/√12, the standard deviation that rounding adds

Excluded = Callable[[str], set[str]]  # for a column, those that it must not follow, given the relations so far


def _least_squares(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With an intercept: the weights β, the residuals, and each term's β² / (XᵀX)⁻¹, which its loss adds to the RSS."""
    x, y = x - x.mean(axis=0), y - y.mean()
    lengths = np.maximum(np.linalg.norm(x, axis=0), 1e-150)
    x = x / lengths
    inverse = np.linalg.inv(x.T @ x + 1e-12 * np.eye(x.shape[1]))
    weights = inverse @ (x.T @ y)
    return weights / lengths, y - x @ weights, weights**2 / np.abs(np.diag(inverse))


def _sparse_fit(x: np.ndarray, y: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray] | None:
    """The few columns of `x` that give `y` nearly exactly in most rows, and their weights.

    Three steps of least trimmed squares find the rows, and backward elimination finds the columns.
    """
    rows = np.arange(len(y))
    for trimming in range(4):
        weights, residuals, _ = _least_squares(x[rows], y[rows])
        if residuals.std() <= 1e-7 * y[rows].std() or trimming == 3:
            break
        misses = y - x @ weights
        rows = np.argsort(np.abs(misses - np.median(misses)))[: int(TRUSTED * len(y))]
    # The spread that counts is the usual one, which a few huge values do not raise.
    spread = min(y[rows].std(), 3 * np.ptp(np.quantile(y, [0.05, 0.95])))
    allowed = max(NEAR * spread, ROUNDING_ERROR * step if 4 * step <= spread else 0)
    if not residuals.std() < allowed:
        return None
    terms = np.arange(x.shape[1])
    while True:
        weights, residuals, losses = _least_squares(x[rows][:, terms], y[rows])
        if len(terms) == 1 or losses.min() > max((residuals**2).sum() / 4, 1e-11 * y[rows].var() * len(rows)):
            return (terms, weights) if residuals.std() < allowed else None
        terms = np.delete(terms, losses.argmin())


def shortened(values: Iterable[float], digits: int) -> tuple[float, ...]:
    return tuple(float(f"{value:.{digits}g}") for value in values)


class _Candidate(NamedTuple):
    within_rounding: float  # the share of the rows
    error: float
    relation: Arithmetic


def _tidied(rough: Arithmetic, rows: Arrays) -> Arithmetic:
    """With the shortest constants that fit as well as any. A weight such as 1/6 counts as short."""
    values, weights, is_product = rows[rough.column], np.array(rough.weights), rough.form == "product"
    fractions = tuple(1 / np.array(shortened(1 / weights, 2)))
    candidates = []
    for digits in range(1, 13):
        for short in [rough.weights] if is_product else [shortened(weights, digits), fractions]:
            bare = rough.model_copy(update={"weights": short})
            expected = bare.expected(rows)
            usual = np.nanmedian(values / np.where(expected, expected, np.nan) if is_product else values - expected)
            for constant in (rough.constant, *shortened([usual], digits)):
                errors = np.abs(values - (expected * constant if is_product else expected + constant))
                errors = errors[~np.isnan(errors)]
                if len(errors):
                    within_rounding = np.mean(errors <= rough.step / 2 * (1 + FLOAT_ERROR))
                    relation = bare.model_copy(update={"constant": constant})
                    candidates.append(_Candidate(within_rounding, np.quantile(errors, 0.7), relation))
    if not candidates:
        return rough
    most_exact = max(candidates, key=lambda candidate: candidate.within_rounding)
    if rough.step and most_exact.within_rounding >= TRUSTED:
        return most_exact.relation
    good_enough = 1.05 * min(candidate.error for candidate in candidates) + 1e-12 * np.nanmedian(np.abs(values))
    return next(candidate.relation for candidate in candidates if candidate.error <= good_enough)


def holds_exactly(relation: Arithmetic, rows: Arrays) -> np.ndarray:
    """For each row that has the column and for which the formula gives something: whether the two agree."""
    is_known = ~np.isnan(relation.expected(rows) + rows[relation.column])
    return relation.mismatch(rows)[is_known] == (relation.form == "product")


def share_exact(relation: Arithmetic, rows: Arrays) -> float:
    holds = holds_exactly(relation, rows)
    return float(holds.mean()) if len(holds) else 0.0


def relation_of(
    form: Form,
    name: str,
    values: np.ndarray,
    parents: Sequence[str],
    weights: Iterable[float],
    step: float,
    **more: Any,
) -> Arithmetic:
    low, high = ends_of(np.sort(values[np.isfinite(values)]))
    fields: dict[str, Any] = {"constant": float(form == "product"), "step": step, "low": low, "high": high} | more
    return Arithmetic(form=form, column=name, parents=tuple(parents), weights=tuple(weights), **fields)


def _with_gaps(relation: Arithmetic, rows: Arrays) -> Arithmetic:
    """A sum that is also present where items are not, with the way of scoring gaps that gives most such rows back.

    A gap may count as zero, as a value of its own for each item, or as the person's mean. For that mean, a reversed
    item is turned about the middle of the answers' range.
    """
    items, values = np.column_stack(relation.terms(rows)), rows[relation.column]
    is_gap, weights = np.isnan(items), np.array(relation.weights)
    is_scored = is_gap.any(axis=1) & ~np.isnan(values)
    if relation.form != "sum" or len(weights) < 2 or is_scored.sum() < limits.FEWEST_IN_BIN:
        return relation
    unexplained = values - relation.constant - np.nan_to_num(items) @ weights
    imputed = np.linalg.lstsq(is_gap[is_scored] * weights, unexplained[is_scored])[0]
    middle = np.nanmin(items) / 2 + np.nanmax(items) / 2
    answered = np.sort((~is_gap[~np.isnan(values)]).sum(axis=1))
    ways = [((0.0,) * len(weights), False), ((middle,) * len(weights), True), (shortened(imputed, 6), False)]
    ways.append((shortened(np.nanmean(items, axis=0), 6), True))  # the mean of standardised items
    candidates = [
        relation.model_copy(update={"gaps": Gaps(fills=fills, prorated=prorated, fewest=answered[0])})
        for fills, prorated in ways
    ]
    with_gaps = {name: rows[name][is_scored] for name in (relation.column, *relation.parents)}
    errors = [np.nanmean(np.abs(candidate.mismatch(with_gaps))) for candidate in candidates]
    best = candidates[int(np.argmin(errors))]
    return best if share_exact(best, with_gaps) >= TRUSTED or min(errors) < NEAR * np.nanstd(values) else relation


def completed(relation: Arithmetic, rows: Arrays) -> Arithmetic:
    """With what the column does where the formula gives nothing."""
    relation = _with_gaps(relation, rows) if not relation.spans_rows else relation
    values, expected = rows[relation.column], relation.expected(rows)
    is_present = ~np.isnan(values)
    if relation.form == "product" and ((expected == 0) & is_present & (values != 0)).sum() >= limits.FEWEST_IN_BIN:
        relation, expected = relation.model_copy(update={"skips_zero": True}), np.where(expected, expected, np.nan)
    is_undefined = np.isnan(expected)
    has_spare = (is_undefined & is_present).sum() >= limits.FEWEST_IN_BIN
    needs_value = is_present.all() or (has_spare and (is_undefined & ~is_present).sum() == 0)
    return relation.model_copy(update={"has_spare": bool(has_spare), "needs_value": bool(needs_value)})


class Formulas:
    """Tries each column of numbers or dates against those that are most correlated with it.

    `values` also holds labelled items, and `scores` says what their categories count. They can only be parents.
    """

    def __init__(
        self, values: Arrays, steps: dict[str, float], dates: Sequence[str], scores: dict[str, tuple[float, ...]]
    ) -> None:
        self.values, self.steps, self.dates, self.scores, self.names = values, steps, dates, scores, list(values)
        self.rows = {name: np.where(np.abs(column) < 1e100, column, np.nan)[:SAMPLE] for name, column in values.items()}
        terms = [scored(column, scores[name]) if name in scores else column for name, column in self.rows.items()]
        matrix = np.column_stack(terms) if terms else np.zeros((1, 0))
        logs = np.log(np.where(matrix > 0, matrix, np.nan))
        shifted_logs = np.log1p(np.where(matrix > -1, matrix, np.nan))
        self.scales: dict[Form, np.ndarray] = {"sum": matrix, "product": logs, "log": logs, "log1p": shifted_logs}
        centred = np.ma.masked_invalid(matrix).anom(axis=0).filled(0)
        centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-150)
        self.correlations = np.abs(centred.T @ centred)
        self.distinct = {name: len(np.unique(column)) for name, column in self.rows.items()}

    def closest(self, name: str, excluded: set[str]) -> list[str]:
        by_correlation = np.argsort(-self.correlations[self.names.index(name)], kind="stable")
        return [self.names[i] for i in by_correlation if self.names[i] != name and self.names[i] not in excluded]

    def _fit(self, form: Form, name: str, others: list[str], least_share: float = 0.2) -> Arithmetic | None:
        """On the rows that have all terms. Columns join from the fullest down, while enough such rows are left."""
        y = self.scales["product" if form == "product" else "sum"][:, self.names.index(name)]
        x = self.scales[form][:, [self.names.index(other) for other in others]]
        x, y = x[~np.isnan(y)], y[~np.isnan(y)]
        order = np.argsort(np.isnan(x).sum(axis=0), kind="stable")
        is_complete = np.logical_and.accumulate(~np.isnan(x[:, order]), axis=1)
        needed = np.maximum(limits.FEWEST_ROWS + 4 * np.arange(len(others)), least_share * len(y))
        count = (is_complete.sum(axis=0) >= needed).sum()
        if not count:
            return None
        rows = is_complete[:, count - 1]
        fit = _sparse_fit(x[rows][:, order[:count]], y[rows], 0 if form == "product" else self.steps[name])
        if not fit:
            return None
        parents, weights = [others[i] for i in order[fit[0]]], fit[1]
        if form == "product":
            powers = np.rint(weights)
            if np.abs(weights - powers).max() > WHOLE_POWER or not powers.all():
                return None
            weights = powers
        scores = {parent: self.scores[parent] for parent in parents if parent in self.scores}
        rough = relation_of(form, name, self.values[name], parents, weights, self.steps[name], scores=scores)
        tidy = _tidied(rough, self.rows)
        # It was fitted only on the rows that have logarithms, and must also give the others, such as negative ones.
        has_terms = ~np.isnan([self.rows[name], *tidy.terms(self.rows)]).any(axis=0)
        is_defined = ~np.isnan(tidy.expected(self.rows))
        return tidy if is_defined[has_terms].mean() >= TRUSTED else None

    def _long_scale(self, name: str, others: list[str]) -> Arithmetic | None:
        """A sum of so many items that few rows have them all. It must then also hold in the rows with gaps."""
        if np.isnan([self.rows[other] for other in others]).any(axis=0).mean() < 0.75:
            return None
        relation = self._fit("sum", name, others, least_share=0)
        return relation if relation and _with_gaps(relation, self.values).gaps else None

    def _after_a_date(self, name: str, others: list[str]) -> Arithmetic | None:
        """Not for a date that many rows share, such as a study's last day."""
        dates, candidates = self.rows[name], []
        if np.unique(dates[~np.isnan(dates)], return_counts=True)[1].max() > max(NEAR * len(dates), limits.FEWEST_ROWS):
            return None
        for other in (other for other in others if other in self.dates):
            waits = dates - self.rows[other]
            waits = waits[~np.isnan(waits)]
            is_later = len(waits) >= limits.FEWEST_ROWS and np.median(waits) >= 0
            if is_later and waits.std() < NEAR_FOR_DATES * np.nanstd(dates):
                candidates.append((waits.std(), other))
        if not candidates:
            return None
        return relation_of("sum", name, self.values[name], [min(candidates)[1]], [1], self.steps[name])

    def best(self, name: str, excluded: set[str]) -> Arithmetic | None:
        others = self.closest(name, excluded)[:MOST_TERMS]
        if not others or np.isfinite(self.rows[name]).sum() < limits.FEWEST_ROWS:
            return None
        fits = [self._fit(form, name, others[: MOST_LOGGED if "log" in form else None]) for form in self.scales]
        best = min(filter(None, fits), key=self.rank, default=None) or self._long_scale(name, others)
        if name in self.dates and not self.is_exact(best):
            return self._after_a_date(name, others)
        # Where each value is a state, the channel's tables already keep whatever is only nearly so.
        return best if self.distinct[name] > FEW_VALUES or self.is_exact(best) else None

    def is_exact(self, relation: Arithmetic | None) -> bool:
        return relation is not None and share_exact(relation, self.rows) >= TRUSTED

    def is_evident(self, relation: Arithmetic) -> bool:
        """Whether it always holds, and combines several columns into one with far more values."""
        is_finest = self.distinct[relation.column] > 2 * max(self.distinct[name] for name in relation.parents)
        return len(relation.parents) > 1 and is_finest and share_exact(relation, self.rows) == 1

    def rank(self, relation: Arithmetic) -> tuple[float, bool, int, int]:
        """Which of the columns in one relation follows the others.

        It is the one that was rounded last. Then it is not one with far fewer values than another, as an item has
        beside its scale, or a listed price beside a bill. Then it is the total, and then the last in the table.
        """
        is_coarse = 2 * self.distinct[relation.column] < max(self.distinct[name] for name in relation.parents)
        negative = sum(weight < 0 for weight in relation.weights)
        return -round(share_exact(relation, self.rows), 1), is_coarse, negative, -self.names.index(relation.column)

    def ranked(self, excluded: Excluded) -> list[Arithmetic]:
        """Each column's best relation, from the best of all."""
        relations = [self.best(name, excluded(name)) for name in self.names if name not in self.scores]
        return sorted(filter(None, relations), key=self.rank)

    def still_free(self, ranked: Iterable[Arithmetic], excluded: Excluded) -> Iterator[Arithmetic]:
        """Each of these relations in turn or, where an earlier one has taken its parents, the next best."""
        for relation in ranked:
            taken = excluded(relation.column)
            free = self.best(relation.column, taken) if taken.intersection(relation.parents) else relation
            if free:
                yield free


def find_centre(name: str, parents: Sequence[str], values: Arrays, step: float) -> Arithmetic | None:
    """For a measurement that lies near one centre for each value of a parent: the relation to the best such parent."""
    measured, best = values[name], None
    known = measured[np.isfinite(measured)]
    if len(known) < limits.FEWEST_ROWS or np.unique(known, return_counts=True)[1].max() > NEAR * len(known):
        return None
    least_spread = NEAR_ITS_CENTRE * np.median(np.abs(known - np.median(known)))
    for parent in parents:
        cells = pl.DataFrame({"key": values[parent], "value": measured}).filter(np.isfinite(values[parent] + measured))
        groups = cells.group_by("key").agg(pl.col("value").median(), rows=pl.len()).sort("key")
        keys, medians, rows = groups.filter(pl.col("rows") >= limits.FEWEST_IN_BIN).to_numpy().T
        if rows.sum() < TRUSTED * len(known):
            continue
        edges = tuple(map(between, keys[:-1], keys[1:]))
        centres = np.array(shortened([*medians, np.median(known)], 4))
        spread = np.nanquantile(np.abs(measured - centres[interval_of(edges, values[parent])]), TRUSTED)
        if spread < least_spread:
            best, least_spread = relation_of("centre", name, measured, [parent], centres, step, edges=edges), spread
    return best
