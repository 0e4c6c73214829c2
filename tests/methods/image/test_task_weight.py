"""The weight of the task's loss in the published methods."""

import numpy as np

from veilset.data.labels.label import Label
from veilset.methods.image.learn.published import task_weight

CLASSES = np.random.default_rng(0).integers(10, size=2_000)
SENSITIVE = Label("class", tuple("abcdefghij"), CLASSES)


def binary(codes):
    return Label("target", ("no", "yes"), codes.astype(int))


def test_a_target_that_the_attribute_determines_counts_twice():
    assert task_weight([binary(CLASSES < 6)], [SENSITIVE]) == 2


def test_an_independent_target_gets_the_papers_loss():
    assert task_weight([binary(np.random.default_rng(1).integers(2, size=2_000))], [SENSITIVE]) == 1


def test_a_partly_determined_target_lies_between():
    is_flipped = np.random.default_rng(1).random(2_000) < 0.1
    assert 1 < task_weight([binary((CLASSES < 6) ^ is_flipped)], [SENSITIVE]) < 2


def test_missing_labels_are_no_class():
    is_first_half = np.arange(2_000) < 1_000
    target = binary(np.where(is_first_half, CLASSES < 6, -1))
    sensitive = Label("class", SENSITIVE.groups, np.where(is_first_half, -1, CLASSES))
    assert task_weight([target], [sensitive]) == 1
