import numpy as np
import polars as pl
import pytest

from tests.support.prepared import prepared
from veilset.data.labels.roles import Roles
from veilset.methods.columns.learn.learner import Releases
from veilset.methods.columns.learn.telling import telling_columns


@pytest.mark.parametrize(("shift", "altered"), [(0, range(1, 30)), (0.08, [80])], ids=["noise", "faint leaks"])
def test_a_wide_table_leaves_columns_alone_only_if_they_tell_nothing_together(shift, altered):
    rng, rows = np.random.default_rng(0), 8000
    male = rng.random(rows) < 0.5
    answers = rng.normal(size=(rows, 80)) + male[:, None] * np.r_[2, [shift] * 79] > 0
    data = prepared(pl.DataFrame(answers).with_columns(sex=male), Roles(sensitive=("sex",))).before_audit()
    found = Releases(data, 0.1, seed=0).mechanisms
    assert len(telling_columns(found.leaks, found.teacher, data.split.validation, found.negligible)) in altered
