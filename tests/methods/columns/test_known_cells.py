import numpy as np
import polars as pl
import pytest

from tests.support.prepared import prepared
from veilset.data.labels.roles import Roles
from veilset.methods.columns.learn.learner import Releases, strength_at


@pytest.mark.parametrize(("quasi", "known"), [((), ()), (("years",), ("years",)), (("degree",), ("years",))])
def test_the_channel_faces_a_recipient_who_knows_a_column_or_its_label(quasi, known):
    rng, rows = np.random.default_rng(0), 2000
    male = rng.random(rows) < 0.5
    level = rng.binomial(3, 0.35 + 0.3 * male)
    table = pl.DataFrame(
        {
            "years": 9 + 3 * level,
            "degree": np.array(["none", "school", "bachelor", "master"])[level],
            "hours": rng.normal(35 + 5 * male, 8).round(),
            "male": male,
        }
    )
    data = prepared(table, Roles(sensitive=("male",), quasi=quasi)).before_audit()
    (layout,) = Releases(data, 0.05, seed=0).at(strength_at(0.05)).mechanism.spec.layouts
    assert "degree" not in layout.columns and layout.known == known
