from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from tests.methods.vector.people import attack, auc, people
from tests.support.prepared import config_for, prepared
from veilset.data.labels.label import Label
from veilset.data.labels.roles import Roles
from veilset.methods.vector.learn import encoder, learner
from veilset.methods.vector.learn.distances import Contrasts
from veilset.methods.vector.learn.freeze import freeze
from veilset.methods.vector.learn.problem import problem_of
from veilset.methods.vector.learn.width import best_code
from veilset.progress import NO_BARS
from veilset.search.repeatable import repeatable
from veilset.settings import Settings
from veilset.statistics import auc_at, squared_distance_at
from veilset.store.keyed import Key
from veilset.trial import Trial

KEY, ALLOWED = Key(bytes(32)), squared_distance_at(0.58)


@pytest.fixture(autouse=True)
def rng():
    with repeatable(0) as generator:
        yield generator


def code_for(frame, sensitive, targets=(), most_width=256):
    data = prepared(frame["face", *sensitive, *targets], Roles(targets, sensitive))
    problem = problem_of(data, np.arange(len(frame)))
    return problem, best_code(problem, ALLOWED, most_width, steps=40)


def encoded(problem, code, frame):
    return code.encoder(*problem.features(frame["face"].to_torch()))[:, : code.width].numpy()


def contrasts_of(codes, person=None):
    label = Label("group", ("a", "b"), codes)
    return Contrasts.of(label, torch.full((len(codes), 2), 0.5), np.arange(len(codes)) if person is None else person)


def test_several_attributes_go_and_a_faint_target_comes_first():
    problem, code = code_for(people(3000), ("sex", "region"), ("task",), most_width=4)
    released = encoded(problem, code, new := people(8000, seed=1))
    assert released.shape == (8000, 4)
    assert min(attack(new["face"].to_numpy(), new[name]) for name in ("sex", "region")) > 0.9
    assert max(attack(released, new[name]) for name in ("sex", "region")) < 0.60
    assert auc(LogisticRegression(), released[:, :1], new["task"]) > 0.95


def test_a_linear_code_leaves_out_a_direction_of_unequal_spread_and_keeps_the_rest(rng):
    sex, x = rng.integers(2, size=23_000), rng.normal(size=(23_000, 32))
    x[:, 1] *= 1 + sex
    frame = pl.DataFrame({"face": (x / np.sqrt(np.arange(1, 33))).astype(np.float32), "sex": np.array(["f", "m"])[sex]})
    problem, code = code_for(frame[:3000], ("sex",))
    linear = encoder.linear(problem, ALLOWED)(*problem.features(frame[3000:]["face"].to_torch())).numpy()
    assert linear.shape[1] > 25
    assert attack(x, sex) > 0.68 > 0.53 > attack(linear, sex[3000:])
    assert attack(encoded(problem, code, frame[3000:]), sex[3000:]) < 0.61


def test_vectors_that_say_nothing_of_the_groups_get_a_wider_code_than_could_be_corrected(rng):
    sex, x = rng.choice(["f", "m"], 3000), rng.standard_normal((3000, 32), np.float32)
    problem, code = code_for(pl.DataFrame({"face": x, "sex": sex}), ("sex",))
    assert code.width > 1.5 * (2 * ALLOWED / problem.moment_error) ** 0.5


def test_the_correction_keeps_the_variance_within_groups_that_a_linear_code_must_drop(rng):
    sex, x = rng.integers(2, size=9000), rng.normal(size=(9000, 6)) * [1, 3, 1, 1, 1, 1]
    x[:, 0] += 8 * sex
    x[:, 1] *= 1 + sex
    frame = pl.DataFrame({"face": x.astype(np.float32), "sex": np.array(["f", "m"])[sex]})
    problem, code = code_for(frame[:3000], ("sex",))
    released, linear = encoded(problem, code, frame[3000:]), encoder.linear(problem, ALLOWED)
    without = linear(*problem.features(frame[3000:]["face"].to_torch())).numpy()
    assert attack(released, sex[3000:]) < 0.60
    assert auc(LogisticRegression(), released, x[3000:, 1] > 0) > 0.98
    assert auc(LogisticRegression(), without, x[3000:, 1] > 0) < 0.7


def test_the_forecast_covers_a_gap_that_is_spread_thinly_over_second_moments(rng):
    """Each of 32 variances is 1 ± 0.04 by group, so each adds 0.08² / 2 to the gap."""
    codes, code = rng.integers(2, size=20_000), torch.randn(20_000, 32)
    spread = torch.tensor(1 + 0.04 * np.outer(2 * codes - 1, rng.choice([-1, 1], 32))).sqrt().float()
    harmless, leaking = (contrasts_of(codes).forecast(one, is_corrected=False) for one in (code, code * spread))
    assert harmless[-1] < 0.035
    assert 0.1024 < leaking[-1] < 0.15
    assert leaking[7] < 0.05


def test_the_forecast_charges_for_each_fitted_moment_and_counts_people_once(rng):
    codes, code = rng.integers(2, size=2000), torch.randn(2000, 16)
    again = np.tile(np.arange(2000), 4)

    def charge(groups, code):
        return (groups.forecast(code, is_corrected=True) - groups.forecast(code, is_corrected=False))[-1]

    assert charge(contrasts_of(codes), code) == pytest.approx(0.5 * 136 * 4 / 2000, rel=0.2)
    assert charge(contrasts_of(codes[again], again), code[again]) == pytest.approx(0.5 * 136 * 4 / 2000, rel=0.2)


def test_a_gap_beyond_second_moments_is_evident(rng):
    code = torch.randn(4000, 3)
    parity = (code.prod(dim=1) > 0).long().numpy()
    assert contrasts_of(parity).forecast(code, is_corrected=False)[-1] < 0.05
    assert auc_at(contrasts_of(parity).kernel_distance(code)) > 0.7
    assert contrasts_of(rng.permutation(parity)).kernel_distance(code) < 0.01


def test_the_frozen_map_gives_the_code_and_clips_a_stray_vector():
    frame = people(600).with_columns(pl.col("face") * 1e-12, task=pl.col("person") / 7)
    problem, code = code_for(frame, ("sex",), ("task",))
    found, rows = freeze(problem, code, noise=0), frame["face"].to_numpy()
    expected = encoded(problem, code, frame) * code.explained.sqrt().numpy() * problem.scale
    assert np.quantile(np.abs(found(rows, KEY) - expected) / found.steps, 0.999) < 0.51
    stray = found._model.session.run(["embedding"], {"vectors": np.sign(rows - rows.mean()) * np.float32(3e38)})[0]
    assert np.isfinite(stray).all()


@pytest.mark.parametrize("face", [np.ones((200, 16)), np.arange(200.0)[:, None] % 7, np.eye(200)])
def test_vectors_that_hardly_vary_or_outnumber_the_rows_give_a_code(face):
    frame = people(200).with_columns(pl.Series("face", face.astype(np.float32)))
    data = prepared(people(200)["face", "sex"], Roles((), ("sex",)))
    problem = problem_of(replace(data, typed=frame[["face"]]), np.arange(200))
    code = best_code(problem, ALLOWED, 256, steps=3)
    assert np.isfinite(encoded(problem, code, frame)).all()
    assert np.isfinite(code.forecasts).all()


@pytest.mark.slow
def test_the_path_leads_from_a_narrow_noisy_map_to_a_wide_one_and_its_trials_hold_the_forecast():
    data = prepared(people(4000)["face", "sex"], Roles((), ("sex",)))
    config, seen = config_for(data, Settings(effort="quick")), data.before_audit()

    def blind(released, data, release):
        return Trial(0, 0, (np.full(2, 0.5),), (0.5,), 1)

    path = learner.learn(seen, config, blind, NO_BARS).candidates
    keyless = learner.learn(seen, config, blind, NO_BARS, most_width=2, with_noise=False).candidates
    safest, widest = path[0].release().map, path[-1].release().map
    assert safest.noise > 0.5 > widest.noise == keyless[0].release().map.noise == 0
    assert safest.width <= 2 == keyless[-1].release().map.width < widest.width
    assert path[0].trial().attack_aucs[0] < 0.54 < path[-1].trial().attack_aucs[0] <= 0.6
