import numpy as np
import polars as pl

from tests.support.prepared import prepared
from tests.support.surveys import altered
from veilset.data.labels.roles import Roles


def test_even_after_few_steps_the_cross_tables_are_the_real_ones_within_chance():
    rng, rows, roles, draws = np.random.default_rng(0), 8000, Roles(sensitive=("sex",)), 10
    male, means = rng.random(rows) < 0.5, rng.normal(size=rows)
    columns = {name: np.digitize(male + means + rng.normal(size=rows), [-1, 0.5, 2]) for name in "abc"}
    frame = pl.DataFrame({"sex": male, **columns})
    (release, released), data = altered(frame, roles, room=0.06, effort=0.1), prepared(frame, roles)
    assert (released["a"] != frame["a"]).mean() > 0.1
    redrawn = [release.redrawn(seed).transform(data) for seed in range(draws)]
    for one, other in ("ab", "ac", "bc"):
        before, *after = (np.bincount(table[one] * 4 + table[other], minlength=16) for table in (frame, *redrawn))
        assert np.mean((np.array(after) - before) ** 2 / before) < 2  # another sample of the same people gives 2
