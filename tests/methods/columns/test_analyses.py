import numpy as np
import polars as pl
import pytest

from tests.support.prepared import prepared
from veilset.data.labels.roles import Roles
from veilset.methods.columns.fidelity.analyses import analyses, tables
from veilset.methods.columns.fidelity.tables import Table


def people(seed, rows=3000):
    rng = np.random.default_rng(seed)
    age, job = rng.uniform(20, 70, rows), rng.choice(["clerk", "nurse", "pilot"], rows)
    columns = {"age": age, "job": job, "net pay": 20 + age + 15 * (job == "pilot") + rng.normal(0, 10, rows)}
    smokes = rng.random(rows) < 1 / (1 + np.exp(0.05 * (age - 45)))
    return pl.DataFrame({**columns, "smokes": np.where(smokes, "yes", "no"), "noise": rng.normal(size=rows)})


def table(cells, weights=None):
    return Table(cells, np.ones(cells.height) if weights is None else weights)


PEOPLE = people(0)


def test_another_sample_gives_the_same_findings_and_a_shuffled_table_does_not():
    same, other = analyses(table(PEOPLE), table(PEOPLE)), analyses(table(PEOPLE), table(people(1)))
    shuffled = analyses(table(PEOPLE), table(pl.DataFrame(one.shuffle(i) for i, one in enumerate(PEOPLE))))
    assert (same.overlap, same.lost, same.invented) == (pytest.approx(1), 0, 0)
    assert 0.6 < other.overlap < 0.85
    assert other.tell_apart < 0.55 < 0.7 < shuffled.tell_apart
    assert shuffled.are_mostly_wrong
    assert not other.are_mostly_wrong


def test_a_relation_that_the_table_lacks_counts_as_invented():
    after = PEOPLE.with_columns(noise=pl.col("noise") + pl.col("age") / 30)
    assert analyses(table(PEOPLE), table(after)).invented > 0.1


def test_no_term_names_a_rare_category():
    frame = PEOPLE.with_columns(PEOPLE["job"].scatter(range(5), "astronaut"))
    both = tables(frame.drop("smokes"), prepared(frame, Roles(sensitive=("smokes",))))
    assert set(both[0].cells["job"]) == {"clerk", "nurse", "pilot", "(other)"}
