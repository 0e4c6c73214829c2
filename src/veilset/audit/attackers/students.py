"""The informed attacker's students: regressions of a teacher's probabilities on what a recipient sees.

A student reads a matrix whose first rows are the ones to learn from, one for each row of `probabilities`. It returns
its guesses for the remaining rows, with shape (those rows, groups). They are regressions, and may fall outside 0 to 1.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neural_network import MLPRegressor

from veilset import parallel
from veilset.audit.attackers import made_up
from veilset.audit.features.readings import as_read, flat, views_of
from veilset.audit.features.views import Views, standardised
from veilset.data.formats import vectors
from veilset.settings import ReadOptions

MOST_BOOSTED = 12  # groups, as each takes its own trees. The others are left to the network
ROUNDS_OF_MANY_GROUPS = 60
STEPS = 12  # into which the network's input cuts a number


@dataclass(frozen=True)
class Inputs:
    """A matrix for trees."""

    matrix: np.ndarray
    is_category: np.ndarray

    @staticmethod
    def of(views: Views) -> "Inputs":
        matrix, is_category = views.for_trees()
        return Inputs(matrix[views.row_of], is_category)

    @staticmethod
    def of_numbers(matrix: np.ndarray) -> "Inputs":
        return Inputs(matrix.astype(np.float32, copy=False), np.zeros(matrix.shape[1], bool))

    def beside(self, *others: "Inputs") -> "Inputs":
        parts = (self, *others)
        return Inputs(np.hstack([part.matrix for part in parts]), np.concatenate([part.is_category for part in parts]))

    def rows(self, rows: slice) -> "Inputs":
        return Inputs(self.matrix[rows], self.is_category)

    def columns(self, marks: np.ndarray) -> "Inputs":
        return Inputs(self.matrix[:, marks], self.is_category[marks])


def stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Released and real rows may declare different categories for one column, so those become text."""
    as_text = (pl.selectors.enum() | pl.selectors.categorical()).cast(pl.String)
    return pl.concat([frame.with_columns(as_text) for frame in frames], how="vertical_relaxed")


def _learned_groups(probabilities: np.ndarray) -> np.ndarray:
    """The largest first. Of two groups, one tells the other."""
    return np.array([1]) if probabilities.shape[1] == 2 else np.argsort(-probabilities.mean(axis=0), kind="stable")


def _completed(guesses: np.ndarray) -> np.ndarray:
    if guesses.shape[1] == 2:
        guesses[:, 0] = 1 - guesses[:, 1]
    return guesses


def _network(
    matrix: np.ndarray, probabilities: np.ndarray, widths: tuple[int, int], epochs: int, seed: int
) -> np.ndarray:
    groups, taught = _learned_groups(probabilities), len(probabilities)
    mean, spread = probabilities[:, groups].mean(axis=0), probabilities[:, groups].std(axis=0) + 1e-6
    target = ((probabilities[:, groups] - mean) / spread).astype(np.float32)
    model = MLPRegressor(hidden_layer_sizes=widths, batch_size=min(512, taught // 100 + 1), random_state=seed)
    for rate in np.linspace(5e-3, 5e-4, epochs):
        # Adam starts anew in each epoch, and the weights go on.
        model.set_params(learning_rate_init=rate, max_iter=1, warm_start=True).fit(matrix[:taught], target)
    guesses = np.zeros((len(matrix) - taught, probabilities.shape[1]))
    guesses[:, groups] = mean + spread * model.predict(matrix[taught:]).reshape(-1, len(groups))
    return _completed(guesses)


def network(
    matrix: np.ndarray, probabilities: np.ndarray, widths: tuple[int, int], epochs: int, seed: int
) -> np.ndarray:
    """On one thread, so that the result does not depend on the number of cores."""
    return next(parallel.each(lambda _: _network(matrix, probabilities, widths, epochs, seed), [None]))


def trees(inputs: Inputs, probabilities: np.ndarray, rounds: int, leaves: int, start: int | None = None) -> np.ndarray:
    """Boosted trees for each of the largest groups. The others get their mean. `start` is the first row to guess."""
    taught, asked = inputs.matrix[: len(probabilities)], inputs.matrix[len(probabilities) if start is None else start :]
    groups = _learned_groups(probabilities)[:MOST_BOOSTED]
    rounds = rounds if len(groups) == 1 else min(rounds, ROUNDS_OF_MANY_GROUPS)

    def guessed(group: int) -> np.ndarray:
        model = HistGradientBoostingRegressor(
            learning_rate=max(15 / rounds, 0.15),
            max_iter=rounds,
            max_leaf_nodes=leaves,
            min_samples_leaf=60,
            l2_regularization=5,
            categorical_features=inputs.is_category,
            early_stopping=False,
            random_state=0,
        )
        return model.fit(taught, probabilities[:, group]).predict(asked)

    guesses = np.tile(probabilities.mean(axis=0, dtype=float), (len(asked), 1))
    guesses[:, groups] = np.column_stack(list(parallel.each(guessed, groups)))
    return _completed(guesses)


def _steps(inputs: Inputs) -> np.ndarray:
    """Indicators of the common categories and of lying above each quantile, with rare ones scaled up."""
    parts = [
        column[:, None] == np.arange(min(column.max() + 1, 2 * STEPS))
        if is_category
        else column[:, None] > np.unique(np.quantile(column[::10], np.arange(1, STEPS) / STEPS))
        for column, is_category in zip(inputs.matrix.T, inputs.is_category, strict=True)
    ]
    steps = np.hstack(parts, dtype=np.float32)
    share = steps.mean(axis=0)
    steps -= share
    steps /= np.sqrt(np.sqrt(share * (1 - share)) + 0.02)
    return steps


@dataclass(frozen=True)
class ReleasedTable:
    """Released rows as the students read them: real rows under many draws, made-up rows, and then those to guess."""

    inputs: Inputs  # in all their readings
    is_own: np.ndarray  # marks the columns that are released ones, and no further reading
    hints: Inputs  # what a teacher makes of a released row as if it were true. Empty unless the same columns come back
    repeated: int  # the number of real rows

    @staticmethod
    def of(
        released: pl.DataFrame, repeated: int, real: made_up.Labelled, reading: ReadOptions, seed: int
    ) -> "ReleasedTable":
        gives_back = set(released.columns) <= set(real.rows.frame.columns)
        rows = stacked([released, real.rows.frame[released.columns]]) if gives_back else released
        views = views_of(rows, None, reading)
        both = Inputs.of(views)
        inputs, hints = both.rows(slice(released.height)), np.zeros((released.height, 0))
        if gives_back:
            teacher, true_rows = (
                made_up.teacher(len(real.codes), both.is_category, seed),
                both.matrix[released.height :],
            )
            jobs = parallel.each(
                lambda model: made_up.soft_labels(model.fit(true_rows, real.codes), inputs.matrix, real.groups),
                [teacher],
            )
            hints = next(jobs)[:, 1:] if real.groups == 2 else next(jobs)
        return ReleasedTable(inputs, views.own_for_trees(), Inputs.of_numbers(hints), repeated)

    def guesses(self, probabilities: np.ndarray, *, thorough: bool, seed: int) -> np.ndarray:
        """The mean of up to three students.

        Where the same columns come back, a second set of trees reads only the made-up rows' own columns. It finds finer
        leaks, since it can learn no real row by heart, and no mismatch that only a made-up row has.
        """
        leaves = int(np.clip(len(probabilities) // 2000, 16, 96))
        by_trees = [trees(self.inputs.beside(self.hints), probabilities, 100, leaves)]
        if self.hints.matrix.size:
            of_made_up = self.inputs.rows(slice(self.repeated, None)).columns(self.is_own)
            by_trees.append(trees(of_made_up, probabilities[self.repeated :], 200, 48))
        unboosted = _learned_groups(probabilities)[MOST_BOOSTED:]
        if not (thorough or len(unboosted)):
            return np.mean(by_trees, axis=0)
        by_network = network(_steps(self.inputs), probabilities, (128, 64), 3, seed)
        guesses = np.mean([*by_trees, by_network], axis=0)
        guesses[:, unboosted] = by_network[:, unboosted]
        return guesses


def on_smooth_rows(released: pl.DataFrame, probabilities: np.ndarray, reading: ReadOptions) -> np.ndarray:
    """Trees on the released columns alone."""
    views = flat(pl.DataFrame([as_read(column, reading) for column in released]))
    return trees(Inputs.of(views), probabilities, 150, 48)


def vector_inputs(released: pl.DataFrame) -> np.ndarray:
    """For a network: the vectors, and any further columns."""
    matrix = standardised(vectors.as_matrix(released[vectors.COLUMN])).astype(np.float32, copy=False)
    if not (others := released.drop(vectors.COLUMN)).width:
        return matrix
    views = flat(others)
    return np.hstack([matrix, views.scaled()[views.row_of]])


def on_vectors(matrix: np.ndarray, probabilities: np.ndarray, *, thorough: bool, seed: int) -> np.ndarray:
    return network(matrix, probabilities, (256, 128), 5 if thorough else 3, seed)


def on_known(known: Inputs, probabilities: np.ndarray) -> np.ndarray:
    """From the known cells alone. Unlike the others, this student guesses all rows, for `beside_known` to build on."""
    return trees(known, probabilities, 50, 24, start=0)


def beside_known(inputs: Inputs, alone: np.ndarray, probabilities: np.ndarray, *, thorough: bool) -> np.ndarray:
    """From the release and the known cells. It learns what `alone` leaves over, so that it starts no worse."""
    taught = len(probabilities)
    hinted = inputs.beside(Inputs.of_numbers(alone[:, _learned_groups(probabilities)[:MOST_BOOSTED]]))
    shares = probabilities.mean(axis=0)  # added to the residuals, so that they look like probabilities to `trees`
    left_over = trees(hinted, probabilities - alone[:taught] + shares, 200 if thorough else 50, 48) - shares
    return alone[taught:] + left_over


def as_probabilities(guesses: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A softplus lifts guesses above zero. It keeps the order of the rows that were below, and clipping would not."""
    floor = np.minimum(shares, 1 - shares) / 10 + 1e-6
    guesses = floor * np.logaddexp(0, guesses.clip(-20 * floor, None) / floor)
    return guesses / guesses.sum(axis=1, keepdims=True)
