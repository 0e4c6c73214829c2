"""An order that tells the attribute is found, with the sensitive column or without it. A random one goes through."""

import numpy as np
import polars as pl
import pytest

from tests.support.people import Fitted, people
from veilset.data.dataset import Batch
from veilset.data.formats.vectors import as_column
from veilset.store import order
from veilset.store.order_statistics import explained_by_position
from veilset.store.profile import Profile

ROW = pl.int_range(pl.len())
NEW = people(seed=1)


@pytest.fixture(scope="module")
def run():
    return Fitted(people())


def causes(run, *frames):
    return run.take(*frames)[0].order.causes()


def noise(scale):
    return pl.Series(np.random.default_rng(0).normal(0, scale, NEW.height))


TELLING = {
    "by the attribute": NEW.sort("s"),
    "by a proxy": NEW.sort("job"),
    "by a proxy, falling": NEW.sort("income", descending=True),
    "nearly by a proxy": NEW.sort(pl.col("hours") + noise(3)),
    "by a column that the run never saw": NEW.sort(pl.col("s") + noise(1)),
    "by a harmless column, and then the attribute": NEW.sort("ward", "s"),
    "within each of thirty years": NEW.sort(pl.col("born").dt.year(), "s"),
    "in couples": NEW.sort(ROW.over("s"), "s"),
    "one stretch of one group": NEW.sort((pl.col("s") == 1) & (ROW < 800), maintain_order=True),
    "a hundred rows": NEW[:100].sort("s"),
}


@pytest.mark.parametrize("rows", TELLING.values(), ids=TELLING)
def test_an_order_that_tells_is_found(run, rows):
    assert causes(run, rows)
    assert causes(run, *rows.drop("s").iter_slices(1500))


def test_a_proxy_as_the_second_key_of_many_blocks_is_refused_by_the_labels_and_else_gets_a_notice(run):
    rows = NEW.sort(pl.col("born").dt.year(), "income")
    assert causes(run, rows)
    assert causes(run, NEW.sort("ward", "income").drop("s"))
    watch = run.take(rows.drop("s"))[0].order
    assert not watch.causes()
    assert "sorted by 'income'" in watch.notices()[0]
    assert not run.take(NEW)[0].order.notices()


def test_two_dozen_sorted_rows_are_found_by_the_sensitive_column(run):
    assert causes(run, NEW.group_by("s", maintain_order=True).head(12)) == ["The order of the rows tells 's'."]


def test_rows_that_are_sorted_by_amounts_are_found():
    rows = people().with_columns(s=pl.Series(np.random.default_rng(0).normal(size=4000)))
    assert causes(Fitted(rows), rows[:200].sort("s").with_columns(pl.col("s").cast(pl.String)))


@pytest.mark.parametrize("rows", [NEW, NEW.sort("born"), NEW.sort("ward", "year"), NEW[:2].sort("income")])
def test_a_harmless_order_goes_through(run, rows):
    assert causes(run, rows) == causes(run, rows.drop("s")) == []


def test_a_rare_group_in_a_random_order_raises_no_alarm():
    rng = np.random.default_rng(0)
    signals = (rng.random((300, 2000)) < 0.003).astype(float)
    assert not any(explained_by_position(signal, np.arange(2000)) for signal in signals)


def test_a_persons_rows_may_stand_together():
    def panel(frame):
        return frame.with_row_index("person")[np.arange(frame.height).repeat(8)]

    assert not causes(Fitted(panel(people(1500)), group=("person",)), panel(NEW[:100]))


def test_proxies_may_change_along_the_rows_only_where_the_audited_labels_did_not():
    def with_inflation(frame):
        return frame.with_columns(pl.col("income") + 4 * ROW)

    assert causes(Fitted(people()), with_inflation(NEW).drop("s"))
    assert not causes(Fitted(with_inflation(people())), with_inflation(NEW).drop("s"))
    assert causes(Fitted(people().sort("s")), NEW.sort("s").drop("s"))


def test_a_run_of_format_3_judges_the_order_by_its_proxies(run):
    watch = order.OrderWatch(Profile(histograms=()), run.contract.proxies, run.data.roles)
    watch.see(run.read(NEW.sort("s").drop("s")))
    assert "change along the rows" in watch.causes()[0]


def test_the_order_of_vectors_is_judged_without_their_labels(run):
    def embedded(frame):
        matrix = np.random.default_rng(0).normal(size=(frame.height, 32)) + 0.3 * frame["s"].to_numpy()[:, None]
        return Batch(frame=pl.DataFrame(), typed=as_column(matrix).to_frame(), positions=np.arange(frame.height))

    profile = order.with_order(Profile(histograms=()), embedded(people()), run.data, has_inputs=True)
    for rows, tells in ((NEW[:500], False), (NEW[:500].sort("s"), True)):
        watch = order.OrderWatch(profile, {}, run.data.roles)
        watch.see(embedded(rows))
        assert bool(watch.causes()) == tells
