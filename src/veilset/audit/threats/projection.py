"""The projection: the AUC that an attacker with unlimited labelled rows would reach.

A leak may be spread so thinly, over many small categories, many columns or their products, that no attacker learns it
from the audit's rows. Learning p weights takes of the order of p rows. Estimating how much they would explain takes
only of the order of √p. So this file learns no weights, and goes in four steps.

1. Choose p features of the released rows, such as the products of all pairs of columns (`separations`).

2. Estimate R², the share of the variance of y that a linear model of those features explains in the population. y is 1
   for the members of one group and 0 for the rest, and is centred. With z_i the whitened features of person i of n,

       R² ≈ Σ_{i ≠ j} y_i y_j ⟨z_i, z_j⟩ / (n² var y)

   This is a U-statistic. The regression's own sum of squares also has the terms i = j, which are the overfit, and
   leaving them out removes its bias. Where the features tell nothing, the standard error is √(2p) / n. In its simplest
   form, this is the adjusted R² of any textbook. (`_adjusted`, and the functions called `_by_…`.)

3. Turn R² into the squared Mahalanobis distance between the group and the rest, d² = R² / ((1 − R²) var y), as in
   linear discriminant analysis, and pool it over the groups (`_separation`).

4. If the best linear score is about normal in each group, as a sum of many small terms is, its AUC is Φ(√(d² / 2))
   (`Separation.auc`). Of the estimates that count, the one with the highest one-sided 95% bound stands (`project`).

Step 4 is an assumption, so a projection can withhold a PASS and never causes a FAIL. docs/methods/projection.md derives
the formulas. Throughout, `outcomes` has shape (people, groups) and holds y before centring.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, solve_triangular
from scipy.stats import chi2

from veilset.audit.attackers.task import MOST_ROWS
from veilset.audit.features import products
from veilset.audit.features.views import MOST_INDICATORS, Views
from veilset.audit.record import Features, Projection
from veilset.data.labels.label import Label, measurable
from veilset.data.labels.people import first_of_each_person
from veilset.data.labels.splits import Split
from veilset.trial import Separation

# Where the attackers need no help. These were set on the families of benchmarks/calibration.py.
LARGEST_CELL = 100  # people. The share of each group in a larger cell is learned well enough
FEWEST_CELLS = 8  # fewer are learned well enough from any table that could pass
FEWEST_FEATURES = 48  # from which an attacker may lack rows
FEWEST_IN_CATEGORY = 5  # people, on average. From here on, text is a category whose bound counts even without evidence

# How often chance alone may make an estimate count. See `_significance`.
SIGNIFICANCE, AT_PEOPLE = 0.04, 12_000  # over all wide feature sets, in a table of at least so many people
MOST_SIGNIFICANCE_OF_OWN = 0.05  # the informed attacker knows a release of veilset's, so less is left to guess
SIGNIFICANCE_OF_CELLS = 0.015  # over all columns
ALWAYS = 1.0  # the level at which an estimate counts without any evidence

# What the work may cost.
MOST_WHITENED = 2_200  # products, which 64 numbers have. Whitening is quadratic in them
SHUFFLES = 24
BLOCK_ROWS = 4_096
FEWEST_SPARE = 20  # people beyond the number of features


@dataclass(frozen=True)
class Explained:
    """The result of step 2."""

    r_squared: np.ndarray  # for each group, shape (groups,). It has no bias, so it may be negative
    null_error: float  # the standard error of each, if the features explain nothing
    features: float  # p
    outcomes: np.ndarray  # of the people who took part


class Estimated(NamedTuple):
    kind: Features
    columns: list[str]  # the released columns that the features come from
    separation: Separation


def _adjusted(squares: np.ndarray, features: int, outcomes: np.ndarray) -> Explained | None:
    """The adjusted R², from each group's regression sum of squares, shape (groups,).

    By chance, p features explain the share c = p / (n − 1) of a sample's variance, so R² = (sample R² − c) / (1 − c).
    """
    people, variances = len(outcomes), outcomes.var(axis=0)
    if features < 1 or people - features < FEWEST_SPARE or not variances.all():
        return None
    by_chance = features / (people - 1)
    in_sample = squares / (people * variances)
    null_error = np.sqrt(2 * features / (1 - by_chance)) / people
    return Explained((in_sample - by_chance) / (1 - by_chance), null_error, features, outcomes)


def _by_cell(cell: np.ndarray, outcomes: np.ndarray) -> Explained | None:
    """The features are the indicators of a column's small cells, so the regression is an analysis of variance.

    `cell` has shape (people,). A person who is alone in a cell is in no pair, and a large cell needs no projection, so
    neither takes part.
    """
    sizes = np.bincount(cell)
    takes_part = ((sizes > 1) & (sizes <= LARGEST_CELL))[cell]
    if not takes_part.any():
        return None
    cell = np.unique(cell[takes_part], return_inverse=True)[1]
    outcomes = outcomes[takes_part]
    sums = np.array([np.bincount(cell, y - y.mean()) for y in outcomes.T])  # (groups, cells)
    between_cells = (sums**2 / np.bincount(cell)).sum(axis=1)
    return _adjusted(between_cells, cell.max(), outcomes)


def _by_regression(blocks: Callable[[], Iterable[np.ndarray]], outcomes: np.ndarray) -> Explained | None:
    """Any features X, whitened exactly. `blocks` gives X in parts of shape (some people, p), to save memory.

    With L Lᵀ the Gram matrix of the centred X, the regression's sum of squares is ‖L⁻¹ Xᵀ y‖². Person i adds h_i y_i²
    to it by themselves, where h_i = ‖L⁻¹ x_i‖² is their leverage. `_adjusted` takes that out as if all leverages were
    equal. They are not where a small group sits in rare cells, so the difference is taken out here.
    """
    y = (outcomes - outcomes.mean(axis=0)).astype(np.float32)
    gram, totals, xty = np.zeros(()), np.zeros(()), np.zeros(())
    start = 0
    for block in blocks():
        gram = gram + blas.ssyrk(1, block.T, lower=True)  # the lower triangle of XᵀX
        totals = totals + block.sum(axis=0, dtype=float)
        xty = xty + block.T @ y[start : start + len(block)]
        start += len(block)
    kept, cholesky = products.independent(gram - np.outer(totals, totals) / len(y))
    if not len(kept):
        return None
    squares = np.square(solve_triangular(cholesky, xty[kept], lower=True)).sum(axis=0)

    cholesky, means = cholesky.astype(np.float32), (totals[kept] / len(y)).astype(np.float32)
    whitened = (solve_triangular(cholesky, (block[:, kept] - means).T, lower=True) for block in blocks())
    leverages = np.concatenate([np.square(block).sum(axis=0) for block in whitened])
    squares -= (leverages - leverages.mean()) @ np.square(y)
    return _adjusted(squares, len(kept), outcomes)


def _by_many_products(factors: products.Factors, outcomes: np.ndarray) -> Explained | None:
    """The features are white factors z, shape (people, k), and their products, of which there are too many to whiten.

    Products of white factors are nearly white themselves. So each product z_a z_b is only scaled by w_ab, one over its
    variance, and the U-statistic needs just a k × k matrix. With r the part of y that z itself does not explain,

        R² of the products = Σ_ab w_ab [(Σ_i r_i z_ia z_ib)² − Σ_i r_i² z_ia² z_ib²] / (n ‖r‖²)

    Products that do correlate count one leak several times, and widen the statistic's spread by as much. Shuffled
    labels show that spread, and the estimate is divided by the least overlap that they prove.
    """
    z = factors.matrix
    people, width = z.shape
    linear = _by_regression(lambda: [z], outcomes) if people >= 3 * width else None
    if linear is None:
        return None
    z_squared = z * z
    product_variances = z_squared.T @ z_squared / people - np.eye(width)
    weights = factors.is_pair / np.maximum(product_variances, 1)
    leverages = ((z_squared @ weights.astype(np.float32)) * z_squared).sum(axis=1)

    def u_statistic(y: np.ndarray) -> float:
        residual = (y - y.mean()).astype(np.float32)
        residual -= z @ (z.T @ residual) / people
        all_pairs = (weights * (z.T @ (z * residual[:, None])) ** 2).sum()
        return float((all_pairs - leverages @ residual**2) / (residual @ residual)) / people

    if outcomes.shape[1] == 2:  # each group is the other's rest
        observed = np.full(2, u_statistic(outcomes[:, 0]))
    else:
        observed = np.array([u_statistic(y) for y in outcomes.T])
    rng, most_varied = np.random.default_rng(0), outcomes[:, outcomes.var(axis=0).argmax()]
    shuffled = np.array([u_statistic(rng.permutation(most_varied)) for _ in range(SHUFFLES)])

    white_variance = 2 * leverages.mean() / people**2  # 2p / n², as the mean leverage is p
    least_variance = shuffled.var(ddof=1) * (SHUFFLES - 1) / chi2.isf(0.1, SHUFFLES - 1)  # its lower 90% bound
    overlap = max(least_variance / white_variance, 1)
    null_error = np.sqrt(max(shuffled.var(ddof=1), white_variance) * (1 + 1 / SHUFFLES)) / overlap
    return Explained(
        r_squared=linear.r_squared + (observed - shuffled.mean()) / overlap,
        null_error=float(np.hypot(null_error, linear.null_error)),
        features=(null_error * people) ** 2 / 2,  # the p of white features with that error
        outcomes=outcomes,
    )


def _by_products(factors: products.Factors | None, outcomes: np.ndarray) -> Explained | None:
    """The features are some factors and their products in pairs."""
    if factors is None or factors.is_pair.sum() < FEWEST_FEATURES:
        return None
    z, (first, second) = factors.matrix, np.nonzero(factors.is_pair)
    budget = max(min(MOST_WHITENED, len(z) // 2) - z.shape[1], 0)
    if len(first) > budget:
        if not factors.do_overlap:
            return _by_many_products(factors, outcomes)
        # Only whitening keeps such products from counting one leak many times, so only as many count as it can take.
        kept = np.argsort(second, kind="stable")[:budget]
        first, second = first[kept], second[kept]
    blocks = np.array_split(z, len(z) // BLOCK_ROWS + 1)
    return _by_regression(lambda: (np.hstack([part, part[:, first] * part[:, second]]) for part in blocks), outcomes)


def _separation(explained: Explained, people: int, significance: float) -> Separation:
    """Step 3. `people` is their number in the sample, of whom only some may have taken part.

    Group c has the variance v_c and the odds o_c = R²_c / (1 − R²_c), so d²_c = o_c / v_c. A small group's d² is very
    noisy, so the groups are pooled with the weights v_c², which are their inverse variances:

        d² = Σ_c v_c o_c / Σ_c v_c²

    The groups' indicators correlate by r, and so their R² by r². That gives the pooled estimate's variance.
    """
    taking_part, variances = len(explained.outcomes), explained.outcomes.var(axis=0)
    odds = explained.r_squared / (1 - explained.r_squared.clip(max=0.999))
    total_weight = variances @ variances
    covariances = np.outer(variances, variances) * np.corrcoef(explained.outcomes.T) ** 2  # of v_c R²_c, up to a factor

    # By chance, the pooled estimate is a shifted χ². Its degrees of freedom are Satterthwaite's.
    freedom = explained.features * variances.sum() ** 2 / covariances.sum()
    critical_z = (chi2.isf(significance, freedom) - freedom) / np.sqrt(2 * freedom) if significance < 1 else -np.inf

    one_chance_pair = 1 / (taking_part * variances)  # moves the R² of a small group by this much
    group_errors = np.sqrt(explained.null_error**2 + 4 * odds.clip(0) / taking_part) + one_chance_pair
    deviations = np.sqrt(variances)
    return Separation(
        pooled=float(odds @ variances / total_weight),
        null_error=float(explained.null_error * np.sqrt(covariances.sum()) / total_weight),
        information=float(taking_part * total_weight**2 / (deviations @ covariances @ deviations)),
        critical_z=float(critical_z),
        lower_bounds=(odds - 2 * group_errors) / variances,
        pair_share=1 - (1 - taking_part / people) ** 2,  # of the pairs in which at least one person takes part
    )


def _significance(people: int, *, is_own: bool) -> float:
    """The level at which the wide estimates count. They share it.

    If every bound counted, no wide release of a small table could pass, and if only clear evidence did, a thin leak
    would. So the fewer the people, the less evidence must do. The power of 3 was set on benchmarks/calibration.py.
    """
    level = SIGNIFICANCE * max(AT_PEOPLE / people, 1) ** 3
    return min(level, MOST_SIGNIFICANCE_OF_OWN) if is_own else level


@dataclass(frozen=True)
class Sample:
    """One row of each person, since further rows of theirs are no further evidence."""

    rows: np.ndarray  # of the views, shape (people,)
    outcomes: np.ndarray  # for the groups that are large enough to measure

    @staticmethod
    def of(rows: np.ndarray, views: Views, label: Label, split: Split, expected: np.ndarray | None) -> "Sample":
        rows = first_of_each_person(split, rows[label.known[rows]])
        labels = label.take(rows)
        outcomes = labels.indicators() if expected is None else labels.indicators() - expected[rows]
        return Sample(views.row_of[rows], outcomes[:, measurable(labels.counts())])

    @property
    def varies(self) -> bool:
        return self.outcomes.shape[1] > 1 and bool(self.outcomes.var(axis=0).all())


def _of_cells(views: Views, sample: Sample, *, fewest_cells: int, bounds_categories: bool) -> Iterator[Estimated]:
    """One estimate for the whole row's exact values, and one for each column's.

    With `bounds_categories`, that of a true category counts even without evidence. A number's values may repeat by
    chance, and so must show some.
    """
    are_text = [len(views.columns) > 1, *(column.numbers is None for column in views.columns)]
    every = zip(views.exact().T, [views.names, *views.sources], are_text, strict=True)
    most_cells = len(views.row_of) - FEWEST_SPARE
    columns = [(cell, names, is_text) for cell, names, is_text in every if fewest_cells <= cell.max() < most_cells]
    for cell, names, is_text in columns:
        if explained := _by_cell(cell[sample.rows], sample.outcomes):
            are_filled = len(explained.outcomes) >= FEWEST_IN_CATEGORY * explained.features
            is_category = are_filled and (is_text or cell.max() < MOST_INDICATORS)
            level = ALWAYS if is_category and bounds_categories else SIGNIFICANCE_OF_CELLS / len(columns)
            yield Estimated("cells", list(names), _separation(explained, len(sample.rows), level))


def _of_wide_features(views: Views, sample: Sample, significance: float, *, with_products: bool) -> Iterator[Estimated]:
    rows, outcomes = sample.rows[:MOST_ROWS], sample.outcomes[:MOST_ROWS]
    by_kind: dict[Features, Explained | None] = {}
    if len(views.numbers) >= FEWEST_FEATURES:
        by_kind["directions"] = _by_regression(lambda: [views.whitened()[rows]], outcomes)
    if views.bits().shape[1] >= FEWEST_FEATURES:
        by_kind["bits"] = _by_regression(lambda: [views.bits()[rows].astype(np.float32)], outcomes)
    if with_products and views.size > LARGEST_CELL:
        by_kind["second moments"] = _by_products(products.of_numbers(views, rows), outcomes)
        by_kind["pairs of categories"] = _by_products(products.of_categories(views, rows), outcomes)
    estimates = {kind: explained for kind, explained in by_kind.items() if explained}
    for kind, explained in estimates.items():
        yield Estimated(kind, views.names, _separation(explained, len(rows), significance / len(estimates)))


def separations(
    views: Views,
    label: Label,
    split: Split,
    *,
    is_fitted: bool,
    is_own: bool = False,
    expected: np.ndarray | None = None,
) -> Iterator[Estimated]:
    """Steps 1 to 3, for every set of features.

    A release that `is_fitted` on the fitting rows can look cleaner on them, so each estimate is also made without them.
    A release `is_own` if veilset made it, on whichever rows. `expected`, shape (rows, groups), holds each group's
    probability from what a recipient already knows. It is subtracted from y, so that only what is new is explained.
    """

    def sample_of(*parts: np.ndarray) -> Sample:
        return Sample.of(np.concatenate(parts), views, label, split, expected)

    is_audit = len(split.audit) > 0  # and no trial, whose own error covers the few levels of a score
    fewest_cells = FEWEST_CELLS if is_audit else MOST_INDICATORS
    everybody = sample_of(split.fit, split.validation, split.audit)
    if not everybody.varies:
        return
    unseen = [sample_of(split.validation, split.audit)] if is_fitted else []
    if is_fitted and split.cross_fitted:  # a small table's release has seen the validation rows too
        unseen.append(sample_of(split.audit))
    level = _significance(len(everybody.rows), is_own=is_fitted or is_own) / max(len(unseen), 1)

    yield from _of_cells(views, everybody, fewest_cells=fewest_cells, bounds_categories=is_audit)
    yield from _of_wide_features(views, everybody, level, with_products=not is_fitted)
    for sample in (sample for sample in unseen if sample.varies):
        if sample is unseen[0]:
            yield from _of_cells(views, sample, fewest_cells=fewest_cells, bounds_categories=False)
        yield from _of_wide_features(views, sample, level, with_products=True)


def worst(estimates: Iterable[Estimated], limit: float) -> Projection | None:
    """Step 4: of the estimates that count, the one with the highest upper bound."""
    counting = [estimate for estimate in estimates if estimate.separation.is_significant]
    if not counting:
        return None
    kind, columns, separation = max(counting, key=lambda estimate: estimate.separation.upper)
    growth = separation.growth_to_pass(limit)
    return Projection(auc=separation.auc, upper=separation.upper, columns=columns, kind=kind, growth=growth)


def project(
    views: Views, label: Label, split: Split, limit: float, *, is_fitted: bool, is_own: bool = False
) -> Projection | None:
    """All four steps. None where no estimate counts."""
    return worst(separations(views, label, split, is_fitted=is_fitted, is_own=is_own), limit)
