"""The informed attacker's students: regressions of a teacher's probabilities on what a recipient sees.

A student reads a matrix whose first rows are the ones to learn from, one for each row of `probabilities`. It returns
its guesses for the remaining rows, with shape (those rows, groups). They are regressions, and may fall outside 0 to 1.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.neural_network import MLPRegressor

from veilset import parallel
from veilset.audit.attackers import made_up
from veilset.audit.features.changes import changes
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


def network(
    matrix: np.ndarray, probabilities: np.ndarray, widths: tuple[int, int], epochs: int, seed: int
) -> np.ndarray:
    """One network for all groups, on standardised targets."""
    groups, taught = _learned_groups(probabilities), len(probabilities)
    mean, spread = probabilities[:, groups].mean(axis=0), probabilities[:, groups].std(axis=0) + 1e-6
    targets = ((probabilities[:, groups] - mean) / spread).astype(np.float32)

    def guessed(model: MLPRegressor) -> np.ndarray:
        for rate in np.linspace(5e-3, 5e-4, epochs):
            # Adam starts anew in each epoch, and the weights go on.
            model.set_params(learning_rate_init=rate, max_iter=1, warm_start=True).fit(matrix[:taught], targets)
        return model.predict(matrix[taught:]).reshape(-1, len(groups))

    model = MLPRegressor(hidden_layer_sizes=widths, batch_size=min(512, taught // 100 + 1), random_state=seed)
    guesses = np.zeros((len(matrix) - taught, probabilities.shape[1]))
    guesses[:, groups] = mean + spread * next(parallel.each(guessed, [model]))
    return _completed(guesses)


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


def _true_rows(real: made_up.Labelled, like: pl.DataFrame) -> pl.DataFrame:
    """The real rows, written as released ones are."""
    frame, typed = real.rows.frame, real.rows.typed
    are_numbers = [name for name in like.columns if like[name].dtype.is_numeric() and frame[name].dtype == pl.String]
    numbers = (typed[name] for name in are_numbers if name in typed and typed[name].dtype.is_numeric())
    return frame[like.columns].with_columns(numbers)


@dataclass(frozen=True)
class ReleasedTable:
    """Released rows as the students read them: real rows under many draws, made-up rows, and then those to guess."""

    cells: pl.DataFrame
    inputs: Inputs  # the cells in all their readings
    is_own: np.ndarray  # marks the inputs that are released columns, and no further reading
    hints: Inputs  # what a teacher makes of a released row as if it were true. Empty unless the same columns come back
    repeated: int  # the number of real rows
    reading: ReadOptions

    @staticmethod
    def of(
        released: pl.DataFrame, repeated: int, real: made_up.Labelled, reading: ReadOptions, seed: int
    ) -> "ReleasedTable":
        gives_back = set(released.columns) <= set(real.rows.frame.columns)
        views = views_of(stacked([released, _true_rows(real, released)]) if gives_back else released, None, reading)
        both = Inputs.of(views)
        inputs, true_rows = both.rows(slice(released.height)), both.matrix[released.height :]

        def hints_of(teacher: HistGradientBoostingClassifier) -> np.ndarray:
            hints = made_up.soft_labels(teacher.fit(true_rows, real.codes), inputs.matrix, real.groups)
            return hints[:, 1:] if real.groups == 2 else hints

        teachers = [made_up.teacher(len(true_rows), both.is_category, seed)] if gives_back else []
        hints = next(parallel.each(hints_of, teachers), np.zeros((released.height, 0)))
        return ReleasedTable(released, inputs, views.own_for_trees(), Inputs.of_numbers(hints), repeated, reading)

    def rows(self, rows: slice) -> "ReleasedTable":
        return replace(self, cells=self.cells[rows], inputs=self.inputs.rows(rows), hints=self.hints.rows(rows))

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

    def beside_known(
        self, known: pl.DataFrame, alone: np.ndarray, probabilities: np.ndarray, *, thorough: bool, seed: int
    ) -> np.ndarray:
        """Also from the known cells, and how they were altered. It learns what the guesses from those `alone` leave."""
        taught, shares = len(probabilities), probabilities.mean(axis=0)
        compared = Inputs.of(Views(known, changes(self.cells, known, self.reading)))
        from_known = Inputs.of_numbers(alone[:, _learned_groups(probabilities)[:MOST_BOOSTED]])
        inputs = self.inputs.columns(self.is_own).beside(self.hints, compared, from_known)
        residuals = probabilities - alone[:taught] + shares  # with the shares, `trees` can read them as probabilities
        rounds, leaves = (200, 48) if thorough else (40, 24)
        return alone[taught:] + trees(inputs, residuals, rounds, leaves) - shares


@dataclass(frozen=True)
class ReleasedVectors:
    """Made-up vectors as they were released, and then those to guess. Further columns stand beside them."""

    matrix: np.ndarray

    @staticmethod
    def of(released: pl.DataFrame) -> "ReleasedVectors":
        matrix = standardised(vectors.as_matrix(released[vectors.COLUMN])).astype(np.float32, copy=False)
        return ReleasedVectors(matrix)._beside(released.drop(vectors.COLUMN))

    def _beside(self, columns: pl.DataFrame) -> "ReleasedVectors":
        if not columns.width:
            return self
        views = flat(columns)
        return ReleasedVectors(np.hstack([self.matrix, views.scaled()[views.row_of]]))

    def guesses(self, probabilities: np.ndarray, *, thorough: bool, seed: int) -> np.ndarray:
        return network(self.matrix, probabilities, (256, 128), 5 if thorough else 3, seed)

    def beside_known(
        self, known: pl.DataFrame, alone: np.ndarray, probabilities: np.ndarray, *, thorough: bool, seed: int
    ) -> np.ndarray:
        return self._beside(known).guesses(probabilities, thorough=thorough, seed=seed)


def on_smooth_rows(released: pl.DataFrame, probabilities: np.ndarray, reading: ReadOptions) -> np.ndarray:
    """Trees on the released columns alone."""
    views = flat(pl.DataFrame([as_read(column, reading) for column in released]))
    return trees(Inputs.of(views), probabilities, 150, 48)


def on_known(known: pl.DataFrame, probabilities: np.ndarray) -> np.ndarray:
    """From the known cells alone. Unlike the others, this student guesses all rows, for `beside_known` to build on."""
    rounds, leaves = (50, 24) if known.width > 1 else (20, 8)
    return trees(Inputs.of(Views(known)), probabilities, rounds, leaves, start=0)


def as_probabilities(guesses: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A softplus lifts guesses above zero. It keeps the order of the rows that were below, and clipping would not."""
    floor = np.minimum(shares, 1 - shares) / 10 + 1e-6
    guesses = floor * np.logaddexp(0, guesses.clip(-20 * floor, None) / floor)
    return guesses / guesses.sum(axis=1, keepdims=True)
