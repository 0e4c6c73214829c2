import numpy as np
import polars as pl
import pytest

from tests.support.prepared import prepared
from veilset.audit.fidelity import SECOND_SAMPLE_OVERLAP
from veilset.data.formats.dictionary import Dictionary
from veilset.data.labels.roles import Roles
from veilset.data.types.kinds import Reader
from veilset.methods.columns.fidelity import written
from veilset.methods.columns.fidelity.analyses import analyses
from veilset.methods.columns.fidelity.cells import fidelity
from veilset.methods.columns.fidelity.estimates import Design, regress
from veilset.methods.columns.fidelity.findings import overlap, widening
from veilset.methods.columns.fidelity.measure import fidelity_of
from veilset.methods.columns.fidelity.random_regressions import Moments, RandomRegressions
from veilset.methods.columns.fidelity.tables import Table, TableReader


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
    reader = TableReader.of(prepared(frame, Roles(sensitive=("smokes",))), ["job"])
    assert set(reader.true.cells["job"]) == {"clerk", "nurse", "pilot", "(other)"}


KINDS = {"age": "number", "job": "category", "net pay": "number", "smokes": "category", "noise": "number"}


def mixed(true, share, seed=1):
    """A share of the rows is replaced by rows of the same population."""
    count = round(share * true.height)
    return pl.concat([people(seed, count), true[count:]])


def test_two_independent_samples_overlap_by_the_stated_yardstick():
    first, second = np.random.default_rng(0).normal(size=(2, 200_000))
    assert overlap(first, np.ones(1), second, np.ones(1)) == pytest.approx(SECOND_SAMPLE_OVERLAP, abs=0.005)


@pytest.mark.parametrize("spread", [0, 0.5, 2])
def test_errors_are_widened_as_far_as_the_coefficients_moved(spread):
    moved = np.random.default_rng(0).normal(0, spread, 50_000)
    assert widening(moved, np.ones(1)) == pytest.approx(np.hypot(1, spread), rel=0.01)
    assert widening(moved, np.full(1, 0.5)) == pytest.approx(2 * np.hypot(1, spread), rel=0.01)


def test_later_rows_have_their_own_factor():
    record = analyses(table(PEOPLE), table(PEOPLE), table(mixed(PEOPLE, 0.5)))
    assert (record.widening, record.coverage) == pytest.approx((1, 0.95), abs=0.001)
    assert record.later.widening > 1.15
    assert record.later.coverage < 0.92


def test_summed_products_give_the_regressions_of_the_complete_rows():
    blanks = PEOPLE.with_columns(
        PEOPLE["age"].scatter(range(400), None), PEOPLE["noise"].scatter(range(0, 900, 2), None)
    )
    true = table(blanks, np.random.default_rng(0).gamma(3, size=3000))
    regressions = RandomRegressions(true)
    moments, matrix = Moments(regressions), regressions.terms.matrix(true).astype(float)
    for rows in np.array_split(np.arange(3000), 7):
        moments.add(true.take(rows))
    for model, fit in zip(regressions.models[:30], moments.fits(), strict=False):
        direct = regress(matrix[model.predictors].T, matrix[model.outcome], true.weights)
        assert fit.coefficients == pytest.approx(direct.coefficients[1:], abs=1e-6)
        assert fit.errors == pytest.approx(direct.errors[1:], rel=1e-3)


@pytest.mark.parametrize("rows", [300, 3000])
def test_a_join_keeps_what_the_true_rows_carry_although_the_file_gives_the_true_findings(rows):
    true, half = PEOPLE[:rows], rows // 2
    release = pl.concat([true[:half].reverse(), true[half:]])
    record = analyses(table(true), table(release))
    assert record.overlap == pytest.approx(1, abs=0.001)
    assert record.joined == pytest.approx(0.5, abs=0.1)
    assert (record.tell_apart is None) == (rows == 300)
    assert analyses(table(true), table(true)).joined == pytest.approx(1)


def test_each_column_says_what_a_joined_outcomes_slope_on_it_keeps():
    release = PEOPLE.with_columns(mixed(PEOPLE, 0.4)["age"])
    columns = fidelity(table(PEOPLE), table(release), KINDS).columns
    slope = np.polyfit(release["age"], PEOPLE["net pay"], 1)[0] / np.polyfit(PEOPLE["age"], PEOPLE["net pay"], 1)[0]
    assert (columns["age"].joined, columns["job"].joined) == (pytest.approx(slope, abs=0.03), 1)


def test_a_table_without_clear_findings_has_no_share_of_lost_ones():
    noise = pl.DataFrame(np.random.default_rng(0).normal(size=(300, 8)))
    assert analyses(table(noise), table(noise.reverse())).lost is None
    assert analyses(table(noise[:30]), table(noise[:30])).widening is None


def measured_in_batches(true, released, size):
    findings = written.FileFindings(KINDS, Reader(), Dictionary())
    for batches in zip(true.iter_slices(size), released.iter_slices(size), strict=True):
        findings.see(*batches)
    return findings.result()


def test_a_written_file_is_measured_on_all_of_its_rows(monkeypatch):
    monkeypatch.setattr(written, "HELD_ROWS", 1000)
    assert measured_in_batches(PEOPLE, PEOPLE.reverse(), 500).widening == pytest.approx(1, abs=0.001)
    assert measured_in_batches(PEOPLE, mixed(PEOPLE, 0.5).reverse(), 500).widening > 1.15
    assert measured_in_batches(PEOPLE[:20], PEOPLE[:20], 500) is None


def test_design_based_variances_follow_the_textbook():
    design = Design(strata=np.array([0, 0, 0, 0, 1, 1, 2]), clusters=np.array([0, 0, 1, 2, 0, 1, 0]))
    influence = np.array([[1.0], [2], [5], [1], [4], [0], [3]])
    assert design.variances(influence) == pytest.approx(
        [3 * np.var([3, 5, 1], ddof=1) + 2 * np.var([4, 0], ddof=1) + 9]
    )


def test_an_altered_cluster_shrinks_the_design_based_errors_of_unaltered_columns():
    rng = np.random.default_rng(0)
    cluster = rng.integers(40, size=3000)
    frame = PEOPLE.with_columns(
        region=cluster % 4, school=cluster, noise=PEOPLE["noise"] + rng.normal(size=40)[cluster]
    )
    data = prepared(frame, Roles(sensitive=("smokes",), stratum=("region",), cluster=("school",)))
    same = frame.drop("smokes")
    kept, spoiled = (
        fidelity_of(released, data, ["noise ~ C(region)"]).analyses
        for released in (same, same.with_columns(pl.col("school").shuffle(0).over("region")))
    )
    assert (kept.design.strata, kept.design.clusters) == (4, 40)
    assert kept.design.columns["noise"].after == kept.design.columns["noise"].before > 0.1
    assert spoiled.design.columns["noise"].after < 0.05
    term = spoiled.named[0].terms[0]
    assert np.ptp(term.before.interval) > 3 * np.ptp(term.after.interval)
