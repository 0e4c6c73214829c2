import numpy as np
import polars as pl
import pytest
from scipy.special import log_softmax

from tests.support.prepared import prepared
from veilset.data.labels.roles import Roles
from veilset.methods.columns.learn.learner import Releases
from veilset.methods.columns.learn.teacher import stacking_weights


def guesses(rows):
    """The log probabilities of a model that knows the truth and of one that is as sure of noise, and the classes."""
    rng = np.random.default_rng(0)
    log_probabilities = log_softmax(2 * rng.normal(size=(2, rows, 3)), axis=2)
    return log_probabilities, (log_probabilities[0] + rng.gumbel(size=(rows, 3))).argmax(axis=1)


def test_stacking_finds_the_model_that_is_right():
    assert stacking_weights(*guesses(5000)) == pytest.approx([1, 0], abs=0.06)


def test_without_rows_the_models_count_alike():
    assert stacking_weights(*guesses(0)) == pytest.approx([0.5, 0.5])


def test_a_number_that_codes_a_category_is_learned_as_one():
    rng, rows = np.random.default_rng(0), 4000
    area, age = rng.integers(20, size=rows), rng.integers(20, 60, rows)
    table = pl.DataFrame(
        {
            "area": [f"district {'abcdefghijklmnopqrst'[number]}" for number in area],
            "density": rng.permutation(20)[area] * 137 + 50,
            "age": age,
            "stage": np.where(age < 40, "young", "old"),
            "minority": rng.random(rows) < np.where(area % 2, 0.8, 0.2),
        }
    )
    releases = Releases(prepared(table, Roles(sensitive=("minority",))).before_audit(), 0.1, seed=0)
    structure = releases.structure
    assert set(structure.independent) == {"density", "age"}
    assert structure.is_ordered("density") and structure.is_nominal("density")
    assert structure.recodes_of("age") == ["stage"] and not structure.is_nominal("age")
    assert releases.mechanisms.teacher.auc() == pytest.approx(0.8, abs=0.04)
