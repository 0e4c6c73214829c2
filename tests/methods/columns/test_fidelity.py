import numpy as np
import polars as pl
import pytest
from scipy.stats.contingency import association

from tests.support.prepared import prepared
from tests.support.surveys import survey
from veilset.data.labels.roles import Roles
from veilset.methods.columns import peers
from veilset.methods.columns.fidelity.cells import fidelity
from veilset.methods.columns.fidelity.tables import Table
from veilset.settings import Settings

RNG = np.random.default_rng(0)
X = RNG.normal(size=6000)
TABLE = pl.DataFrame(
    {"x": X, "y": X + RNG.normal(size=6000), "sign": np.where(X + RNG.normal(size=6000) > 0, "up", "down")}
).with_columns(side=pl.when(pl.col("y") > 0).then(pl.lit("left")).otherwise(pl.lit("right")))
KINDS = {"x": "number", "y": "number", "sign": "category", "side": "category"}


def measured(after, weights=None, before=TABLE):
    return fidelity(*(Table(one, np.ones(len(one)) if weights is None else weights) for one in (before, after)), KINDS)


def test_a_shuffled_column_keeps_its_distribution_and_loses_its_relations():
    found = measured(TABLE.with_columns(pl.col("sign").shuffle(0)))
    sign, (pair,) = found.columns["sign"], [one for one in found.pairs if one.columns == ("sign", "side")]
    assert sign.altered == pytest.approx(0.5, abs=0.03)
    assert found.agreement == pytest.approx(0.75, abs=0.02)
    assert sign.before == sign.after
    assert sign.predicted_before > 0.25 > 0.01 > sign.predicted_after
    assert found.pairs[0].columns == ("x", "sign")
    counts = TABLE.group_by("sign", "side").len().sort("sign", "side")["len"].to_numpy().reshape(2, 2)
    assert pair.before == pytest.approx(association(counts), abs=0.002)
    assert pair.after < 0.04


def test_a_number_that_stays_near_is_altered_but_not_far():
    found = measured(TABLE.with_columns(pl.col("x") + 0.01, pl.col("y") + 1)).columns
    assert (found["x"].altered, found["x"].altered_far) == (1, 0)
    assert found["y"].altered_far > 0.9


def test_a_weight_counts_like_repeated_rows():
    after, twice = TABLE.with_columns(pl.col("sign").shuffle(0)), X > 0
    weighted = measured(after, 1.0 + twice)
    before, after = (pl.concat([table, table.filter(twice)]) for table in (TABLE, after))
    repeated = measured(after, before=before)
    assert weighted.altered == pytest.approx(repeated.altered)
    shares = [
        dict(zip(one.columns["sign"].bins, one.columns["sign"].before, strict=True)) for one in (weighted, repeated)
    ]
    assert shares[0] == shares[1]


def test_no_bin_names_a_rare_value():
    table = TABLE.with_columns(TABLE["sign"].scatter([1, 2], "sideways"))
    columns = measured(table, before=table).columns
    assert set(columns["sign"].bins) == {"up", "down", "(other)"}
    assert max(map(len, columns["x"].bins)) <= len("-1.23 to -1.23")


def test_the_peers_remove_what_they_promise_and_are_measured_alike():
    data = prepared(survey(2500).select("job", "hours", "wage", "sex"), Roles(sensitive=("sex",))).before_audit()
    found, male = peers.peers(data, Settings()), data.sensitive[0].codes[data.split.fit] == 1
    for name in ("LEACE", "CorrelationRemover"):
        fitting = found.released[name].to_numpy()[data.split.fit]
        assert np.allclose(fitting[male].mean(axis=0), fitting[~male].mean(axis=0), atol=1e-4)
    kept = {name: found.utility(released) for name, released in found.released.items()}
    assert kept["delete the column"] > 0.99
    assert kept["LEACE"] > kept["invariant PRAM, 50%"] > kept["invariant PRAM, 80%"] > kept["synthetic rows"]
    pram, synthetic = (found.findings(found.released[name]) for name in ("invariant PRAM, 50%", "synthetic rows"))
    assert pram["cells_kept"] > 0.5 > synthetic["cells_kept"]
    assert synthetic["overlap"] > pram["overlap"] + 0.1
    assert not found.findings(found.released["LEACE"])
