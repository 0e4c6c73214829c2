"""The rows that a channel is trained on: the real ones, and made-up ones so that what it learns holds beyond them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from veilset import parallel
from veilset.data.dataset import Dataset
from veilset.data.synthesis import by_regressions, by_trees
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.learn.teacher import Teacher
from veilset.methods.columns.release.cells import as_floats
from veilset.methods.columns.release.states import Arrays

MADE_UP = 60_000
LABELS_SHARE = 0.4  # of a fitting row's soft label. The rest is the teacher's probabilities, which are less noisy


@dataclass(frozen=True)
class Pool:
    """The first `real` rows are the table's, and the others are made up."""

    states: Arrays
    probabilities: np.ndarray  # (rows, groups): soft labels
    real: int
    held_out: (
        np.ndarray
    )  # marks the validation and audit rows. They teach no dual, or attacks on them would read too low
    true_states: Arrays  # of the real rows. They differ from `states` in columns that an earlier release altered

    @classmethod
    def of(cls, structure: Structure, data: Dataset, teacher: Teacher, rng: np.random.Generator) -> Self:
        groups, fit = teacher.groups, teacher.groups.fit
        real = {name: structure.states[name] for name in structure.independent}
        cells = teacher.matrix[fit].astype(int)
        is_category = np.array([structure.is_nominal(name) for name in real])
        codes = np.column_stack([label.codes[fit] for label in groups.labels])
        crossed = np.unique(codes, axis=0, return_inverse=True)[1]
        # Rows from trees keep all structure, and those from regressions lack the real rows' sampling error.
        makers = zip((by_trees, by_regressions), rng.spawn(2), strict=True)
        donors = parallel.each(lambda job: job[0](cells, is_category, crossed, MADE_UP // 2, job[1]), makers)
        made_up = np.take_along_axis(cells, np.vstack(list(donors)), axis=0)

        of_real = teacher.probabilities.copy()
        of_real[fit] += LABELS_SHARE * (groups.indicators(of_real) - of_real)[fit]
        probabilities = np.vstack([of_real, teacher.predict(made_up)])

        true_states = dict(real)
        derived = {relation.column for relation in (*structure.spec.relations, *structure.spec.parts)}
        for column in data.true_cells:
            if column.name in real and column.name not in derived:
                variable = structure.variables[column.name]
                true_states[column.name] = variable.states(as_floats(column, variable))

        held_out = np.arange(len(probabilities)) < len(of_real)
        held_out[fit] = False
        states = {name: np.concatenate([real[name], made_up[:, i]]) for i, name in enumerate(real)}
        return cls(states, probabilities, len(of_real), held_out, true_states)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Row numbers, of which the first half are real."""
        made_up = rng.integers(self.real, len(self.probabilities), count // 2)
        return np.concatenate([rng.integers(self.real, size=count // 2), made_up])
