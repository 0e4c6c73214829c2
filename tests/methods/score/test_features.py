"""The repaired PDR, which `--release features` runs."""

import pickle
from dataclasses import replace

import duckdb
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import veilset
from tests.support.prepared import prepared
from veilset import limits
from veilset.data.labels.roles import Roles
from veilset.methods.score.pdr import cuts, fitted, reprogramming
from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.knowledge import explore
from veilset.methods.score.pdr.moves import REMOVE, Moves
from veilset.methods.score.pdr.objective import Constrained
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.simplify import simplified
from veilset.methods.score.pdr.tokens import Rounding, as_set
from veilset.methods.score.release.evaluate import bin_of
from veilset.methods.score.release.formula import columns_of
from veilset.search.repeatable import repeatable

ROLES = Roles(("y",), ("s",))


def people(rows, seed=0):
    """`pay` is skill plus the attribute, which `height` also tells. `left` and `right` tell it only together."""
    rng = np.random.default_rng(seed)
    s, left = rng.integers(2, size=(2, rows))
    skill, age, noise, shape = rng.normal(size=(4, rows))
    y = 1.5 * skill + age**2 - 1 + rng.logistic(size=rows) > 0
    columns = {"pay": skill + 2 * s, "height": 2 * s + 0.9 * shape, "age": age, "noise": noise}
    columns["bonus"] = s * (rng.random(rows) < 0.02)
    return pl.DataFrame(columns | {"left": left, "right": left ^ s, "s": s, "y": y})


def space_of(roles=ROLES, exposure=np.inf, **changes):
    data = replace(prepared(people(4000), ROLES), roles=roles)
    data = replace(data, split=replace(data.split, fit=np.arange(4000)))
    if roles.sensitive != ROLES.sensitive:
        data = replace(data, inputs=[name for name in data.inputs if name not in roles.sensitive])
    config = replace(PdrConfig.repaired("quick", [0.58], 4000, exposure), **changes)
    return reprogramming.space_of(Operands(data, 4000), config, 0)


def written(space, *features):
    """A set from postfix words, each feature in eight levels."""
    vocabulary = space.vocabulary
    tokens = {column.column: token for token, column in zip(vocabulary.columns, space.columns, strict=True)}
    tokens |= {name: token for token, name in vocabulary.operators.items()}
    return as_set(vocabulary.rounded(tuple(tokens[word] for word in feature.split())) for feature in features)


@pytest.fixture(scope="module")
def space():
    return space_of()


def test_dependence_is_the_auc_of_an_attack(space):
    frame = people(4000)
    attack = roc_auc_score(frame["s"], frame["pay"])
    assert space.measure(written(space, "pay")).dependence == pytest.approx(attack, abs=0.02)
    assert space.measure(written(space, "age")).dependence < 0.54


def test_no_further_feature_dilutes_the_dependence(space):
    names = ["pay", "noise", "age", "noise age multiply", "left"]
    dependences = [space.measure(written(space, *names[:count])).dependence for count in range(1, len(names) + 1)]
    assert dependences == sorted(dependences)


def test_a_leak_that_only_a_pair_shows_counts(space):
    assert max(space.measure(written(space, name)).dependence for name in ("left", "right")) < 0.54
    assert space.measure(written(space, "left", "right")).dependence > 0.95


def test_a_small_level_that_gives_its_people_away_counts_although_the_auc_is_low():
    lenient, strict = space_of(), space_of(exposure=10)
    assert lenient.measure(written(lenient, "bonus")).dependence < 0.6
    assert strict.measure(written(strict, "bonus")).dependence == 1
    assert strict.measure(written(strict, "age", "noise")).dependence < 0.6


def test_kept_columns_count_towards_the_dependence():
    space = space_of(replace(ROLES, keep=("left",)))
    assert space.measure(written(space, "right")).dependence > 0.95


def test_a_fitted_sum_cancels_none_half_or_all_of_the_leak():
    frame = people(4000)
    terms, (y, s) = frame["pay", "height", "age"].to_numpy().T, frame["pay", "s"].to_numpy().T
    y, s = (y - y.mean())[:, None], (s - s.mean())[:, None]
    whole, half, none = (
        np.corrcoef(fitted.sum_weights(terms, y, s, share) @ terms, s[:, 0])[0, 1] for share in (0, 0.5, 1)
    )
    assert abs(whole) > abs(half) + 0.1 > 0.2 and none == pytest.approx(0, abs=1e-3)


def test_a_formula_replaces_its_operands_and_a_feature_can_leave(space):
    pay, height = (written(space, name)[0] for name in ("pay", "height"))
    moves = Moves(space, written(space, "pay", "height", "age"))
    cancel = next(token for token, name in space.vocabulary.operators.items() if name == "cancel")
    assert moves.take(pay, cancel, height) == written(space, "age", "pay height cancel")
    assert REMOVE in moves.actions(pay)
    assert moves.take(pay, REMOVE) == written(space, "height", "age")
    assert REMOVE not in moves.actions(pay)


def test_needless_parts_and_features_are_simplified_away(space):
    cluttered = written(space, "pay height cancel noise noise divide multiply", "age", "age age blend", "noise")
    found = simplified(space, space.measure(cluttered), Constrained(0.6))
    assert found.features == written(space, "pay height cancel", "age")


def test_the_steps_of_the_constraint_trade_score_for_dependence():
    space = space_of(episodes=6)
    with repeatable(0) as rng:
        steps = reprogramming.tightening(space, explore(space, rng))
    assert len(steps) > 2
    assert (np.diff([[step.dependence, step.score] for step in steps], axis=0) > 0).all()
    best = [step for step in steps if step.dependence < 0.58][-1]
    assert {"pay", "height", "age"} <= {name for f in best.features for name in columns_of(space.released(f))}


def test_the_attribute_may_be_an_operand_and_never_a_feature():
    space = space_of(Roles(("y",), ("height",)))
    assert not space.is_usable(written(space, "height")[0])
    cancelled = space.measure(written(space, "pay height cancel"))
    assert cancelled.dependence < 0.6 < space.measure(written(space, "pay")).dependence


@pytest.mark.parametrize("levels", [2, 8, 64])
def test_every_level_holds_enough_people(levels):
    rng = np.random.default_rng(0)
    values = np.r_[np.zeros(300), rng.lognormal(size=90), np.full(3, 1e6)]
    counts = np.bincount(bin_of(values, cuts.level_edges(values, levels)))
    assert 2 <= len(counts) <= levels and counts.min() >= limits.FEWEST_IN_BIN


def test_fitted_edges_lie_where_the_target_steps():
    cells = np.arange(1000) % 10
    target = (cells >= 3) + 2.0 * (cells >= 9)
    assert cuts.best_cuts(cells, target[:, None] - target.mean(), 2) == [2, 8]


def test_a_rounding_is_the_last_token_and_stands_once(space):
    vocabulary = space.vocabulary
    coarse = next(token for token, rounding in vocabulary.roundings.items() if rounding == Rounding(2))
    (age,) = written(space, "age")
    assert vocabulary.rounded((*age, coarse)) == vocabulary.rounded(age[:1], like=(0, coarse)) == (age[0], coarse)


INPUTS, NEW = ["pay", "height", "age"], people(3000, seed=1)


@pytest.fixture(scope="module")
def transformer():
    brief = replace(PdrConfig.repaired("quick", [0.58], 3000), episodes=5, autoencoder_steps=20, starts=3)
    rows, transformer = people(6000), veilset.VeilsetTransformer(release="features", effort="quick")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PdrConfig, "repaired", lambda *_, **__: brief)
        return transformer.fit(rows[INPUTS], rows["y"], sensitive_features=rows["s"])


def test_a_fit_hides_the_attribute(transformer):
    run = transformer.run_
    released = veilset.apply(run, NEW[INPUTS])
    assert run.verdict == "PASS" and run.audit.utility["y"].score > 0.72
    assert roc_auc_score(NEW["s"], NEW["pay"]) > 0.9
    assert all(abs(roc_auc_score(NEW["s"], feature) - 0.5) < 0.1 for feature in released)
    assert all(name in veilset.show(run) for name in released.columns)


def test_a_pickled_transformer_gives_the_features_of_apply(transformer):
    released, reopened = veilset.apply(transformer.run_, NEW[INPUTS]), pickle.loads(pickle.dumps(transformer))
    assert list(reopened.get_feature_names_out()) == released.columns
    np.testing.assert_array_equal(reopened.transform(NEW[INPUTS]), released.to_numpy())


def test_exported_sql_gives_the_features_of_apply(transformer, tmp_path):
    transformer.run_.save(tmp_path / "run")
    (query,) = veilset.export(tmp_path / "run", to="sql", table="people", out=tmp_path / "features.sql")
    with duckdb.connect() as connection:
        connection.register("people", NEW.to_pandas())
        assert connection.sql(query.read_text()).fetchall() == veilset.apply(tmp_path / "run", NEW[INPUTS]).rows()


def test_spark_gives_the_features_of_apply(transformer, spark):
    released = veilset.apply_spark(transformer.run_, spark.createDataFrame(NEW[INPUTS].to_arrow()))
    assert pl.DataFrame(released.toArrow()).equals(veilset.apply(transformer.run_, NEW[INPUTS]))
