"""The informed attacker's students. Each learns the probabilities of the first released rows, and guesses the rest."""

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neural_network import MLPRegressor

from veilset import parallel
from veilset.audit.attackers import made_up
from veilset.audit.features.readings import flat, views_of
from veilset.audit.features.views import standardised
from veilset.data.dataset import Dataset
from veilset.data.formats import vectors

MOST_BOOSTED = 12  # groups. The others are left to the network
STEPS = 12  # into which the network's input cuts a number


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Released and real rows may declare different categories for one column, so those become text."""
    as_text = (pl.selectors.enum() | pl.selectors.categorical()).cast(pl.String)
    return pl.concat([frame.with_columns(as_text) for frame in frames], how="vertical_relaxed")


def _network(x: np.ndarray, probabilities: np.ndarray, widths: tuple[int, int], epochs: int, seed: int) -> np.ndarray:
    """The rows of `x` that have no probabilities are the ones to guess."""
    mean, spread = probabilities.mean(axis=0), probabilities.std(axis=0) + 1e-6
    target = ((probabilities - mean) / spread).astype(np.float32)
    model = MLPRegressor(hidden_layer_sizes=widths, batch_size=min(512, len(target) // 100 + 1), random_state=seed)
    for rate in np.linspace(5e-3, 5e-4, epochs):
        # Adam starts anew in each epoch, and the weights go on.
        model.set_params(learning_rate_init=rate, max_iter=1, warm_start=True).fit(x[: len(target)], target)
    return mean + spread * model.predict(x[len(target) :]).reshape(-1, len(mean))


def _trees(x: np.ndarray, is_category: np.ndarray, probability: np.ndarray, rounds: int, leaves: int) -> np.ndarray:
    model = HistGradientBoostingRegressor(
        learning_rate=max(15 / rounds, 0.15),
        max_iter=rounds,
        max_leaf_nodes=leaves,
        min_samples_leaf=60,
        l2_regularization=5,
        categorical_features=is_category,
        early_stopping=False,
        random_state=0,
    )
    return model.fit(x[: len(probability)], probability).predict(x[len(probability) :])


def _steps(x: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    """Indicators of the common categories and of lying above each quantile, with rare ones scaled up."""
    parts = [
        column[:, None] == np.arange(min(column.max() + 1, 2 * STEPS))
        if category
        else column[:, None] > np.unique(np.quantile(column[::10], np.arange(1, STEPS) / STEPS))
        for column, category in zip(x.T, is_category, strict=True)
    ]
    steps = np.hstack(parts, dtype=np.float32)
    share = steps.mean(axis=0)
    steps -= share
    steps /= np.sqrt(np.sqrt(share * (1 - share)) + 0.02)
    return steps


def on_table(
    released: pl.DataFrame,
    probabilities: np.ndarray,
    repeated: int,
    real: pl.DataFrame,
    codes: np.ndarray,
    data: Dataset,
    *,
    thorough: bool,
    seed: int,
) -> np.ndarray:
    """`released` holds so many `repeated` real rows, then the made-up ones, and then those to guess.

    Where the same columns come back, the trees are also told what a teacher makes of the released row itself. Other
    trees then read only the made-up rows' own columns. They find finer leaks, since they can learn no real row by
    heart, and no mismatch that only a made-up row has.
    """
    gives_back, groups = set(released.columns) <= set(real.columns), probabilities.shape[1]
    rows = stacked([released, real[released.columns]]) if gives_back else released
    views = views_of(rows, None, data.reading)
    matrix, is_category = views.for_trees()
    x, raw = np.split(matrix[views.row_of], [released.height])
    learned = np.arange(1 if groups == 2 else 0, groups)  # of two groups, one tells the other
    hints = np.zeros((len(x), 0), np.float32)
    if gives_back:
        teacher = made_up.teacher(len(codes), is_category, seed)
        hints = next(parallel.each(lambda model: made_up.taught(model.fit(raw, codes), x, groups), [teacher]))[
            :, learned
        ]
    hinted = np.hstack([x, hints]), np.r_[is_category, [False] * hints.shape[1]].astype(bool)
    boosted = np.argsort(-probabilities[:, learned].mean(axis=0))[:MOST_BOOSTED]
    has_network = thorough or len(boosted) < len(learned)

    own, leaves = views.own_for_trees(), int(np.clip(len(probabilities) // 2000, 16, 96))

    def student(place: int | None) -> np.ndarray:
        if place is None:
            return _network(_steps(x, is_category), probabilities[:, learned], (128, 64), 3, seed)
        wanted = probabilities[:, learned[place]]
        found = _trees(*hinted, wanted, 100 if groups == 2 else 60, leaves)
        if gives_back:
            found += _trees(x[repeated:, own], is_category[own], wanted[repeated:], 200 if groups == 2 else 60, 48)
        return found

    found = list(parallel.each(student, [None] * has_network + boosted.tolist()))
    guesses = found.pop(0) if has_network else np.zeros((len(found[0]), len(learned)))
    guesses[:, boosted] = (guesses[:, boosted] + np.column_stack(found)) / (1 + gives_back + has_network)
    return np.hstack([1 - guesses, guesses]) if groups == 2 else guesses


def on_smooth_rows(released: pl.DataFrame, probabilities: np.ndarray, data: Dataset) -> np.ndarray:
    """Trees on the released columns alone. The rarest of many groups get their share."""
    views, shares = views_of(released, None, data.reading), probabilities.mean(axis=0)
    matrix, is_category = views.for_trees()
    own, are_two = views.own_for_trees(), len(shares) == 2
    x, boosted = matrix[:, own][views.row_of], [1] if are_two else np.argsort(-shares)[:MOST_BOOSTED]
    found = parallel.each(
        lambda i: _trees(x, is_category[own], probabilities[:, i], 150 if are_two else 60, 48), boosted
    )
    guesses = np.tile(shares, (len(x) - len(probabilities), 1))
    guesses[:, boosted] = np.column_stack(list(found))
    return np.column_stack([1 - guesses[:, 1], guesses[:, 1]]) if are_two else guesses


def on_vectors(released: pl.DataFrame, probabilities: np.ndarray, *, thorough: bool, seed: int) -> np.ndarray:
    x = standardised(vectors.as_matrix(released[vectors.COLUMN]))
    if (kept := released.drop(vectors.COLUMN)).width:
        x = np.hstack([x, (views := flat(kept)).scaled()[views.row_of]])
    arguments = x.astype(np.float32), probabilities, (256, 128), 5 if thorough else 3, seed
    return next(parallel.each(lambda job: _network(*job), [arguments]))


def as_probabilities(guesses: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A regression may fall below zero. Squeezing keeps the order of such rows, and clipping would not."""
    floor = np.minimum(shares, 1 - shares) / 10 + 1e-6
    guesses = floor * np.logaddexp(0, guesses.clip(-20 * floor, None) / floor)
    return guesses / guesses.sum(axis=1, keepdims=True)
