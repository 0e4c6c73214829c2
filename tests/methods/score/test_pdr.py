from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from tests.support.prepared import prepared
from veilset.data.labels.roles import Roles
from veilset.methods.score.learn import leak
from veilset.methods.score.pdr import autoencoder, downstream, hsic, latent, reprogramming
from veilset.methods.score.pdr.config import PdrConfig
from veilset.methods.score.pdr.knowledge import explore
from veilset.methods.score.pdr.operands import Operands
from veilset.methods.score.pdr.space import Space
from veilset.methods.score.pdr.tokens import EOS, SEP, SOS, from_tokens, to_tokens
from veilset.methods.score.release.formula import Leaf, columns_of
from veilset.progress import NO_BARS
from veilset.search.repeatable import repeatable


def planted(columns=5, rows=600):
    """The target is x2 × x4, which no sum of functions of single columns predicts. All columns look alike."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=rows)
    inputs = pl.DataFrame({f"x{i}": rng.permutation(values) for i in range(columns)})
    frame = inputs.with_columns(y=inputs["x2"] * inputs["x4"] + rng.normal(size=rows) / 2, s=inputs["x0"] > values)
    data = prepared(frame, Roles(("y",), ("s",)))
    return Operands(replace(data, split=replace(data.split, fit=np.arange(rows))), rows)


@pytest.mark.parametrize("strength", [0.0, 1.0])
def test_hsic_agrees_with_its_definition(strength):
    rng = np.random.default_rng(0)
    s = rng.choice([-1.0, 1.0], (500, 1))
    x, centring = rng.normal(size=(500, 3)) + strength * s, np.eye(500) - 1 / 500
    exact = np.trace(rbf_kernel(x, gamma=1 / 6) @ centring @ rbf_kernel(s, gamma=1 / 2) @ centring) / 499**2
    assert hsic.Hsic(s, rng, 500)(x, rng.standard_normal((3, 4000))) == pytest.approx(exact, rel=0.1)


def test_ranks_blend_rows_and_distinct_values():
    values = np.r_[np.zeros(90), np.random.default_rng(0).integers(-3, 9, 30)]
    blend = rankdata(values) / len(values) + rankdata(values, "dense") / len(np.unique(values))
    assert downstream.ranks(values) == pytest.approx((blend - blend.min()) / np.ptp(blend), abs=1e-6)
    assert not downstream.ranks(np.ones(5)).any()


def test_agents_learn_a_formula_among_columns_with_equal_statistics():
    def late_score(config):
        with repeatable(0) as rng:
            records = explore(Space(planted(), config, 0), rng)
        return np.mean([record.score for record in records[:: config.steps][-10:]])

    config = PdrConfig(episodes=50)
    assert late_score(config) > late_score(config.at_random()) + 0.2


def test_hints_bring_the_planted_formula_of_a_wide_table_to_the_scorecard():
    first, *_ = reprogramming.formulas(planted(columns=50), "quick", 0, NO_BARS)
    assert set(columns_of(first)) == {"x2", "x4"}


def test_the_order_of_operands_counts_only_where_it_matters():
    space = Space(planted(), PdrConfig(), 0)
    (a, b), applied = space.original[:2], space.vocabulary.applied
    same = {name for token, name in space.vocabulary.operators.items() if applied(token, a, b) == applied(token, b, a)}
    assert same == {"add", "multiply"}


def test_a_sensitive_operand_is_never_released_bare():
    rows = planted()
    data = replace(rows.data, inputs=["x1", "x2"], roles=Roles(("y",), ("x0",)))
    space = Space(Operands(data, 600), PdrConfig(episodes=5, autoencoder_steps=5, starts=4), 0)
    with repeatable(0) as rng:
        known = explore(space, rng)
        records = known + reprogramming.second_phase(space, known, rng, NO_BARS)
    formulas = {space.formula(feature) for record in records for feature in record.features}
    assert {isinstance(formula, Leaf) for formula in formulas if "x0" in columns_of(formula)} == {False}


@pytest.fixture(scope="module")
def trained():
    space = Space(planted(), PdrConfig(episodes=25, steps=5, guided=True, autoencoder_steps=400), 0)
    with repeatable(0) as rng:
        records = list(dict.fromkeys(explore(space, rng)))
        held_out, known = records[5::8], [record for i, record in enumerate(records) if i % 8 != 5]
        return known, held_out, autoencoder.train(known, space, rng)


def test_sets_are_written_as_postfix_with_markers(trained):
    features = trained[0][-1].features
    tokens = to_tokens(features)
    assert (tokens[0], tokens[-1], tokens.count(SEP)) == (SOS, EOS, len(features) - 1)
    assert from_tokens(to_tokens(features[::-1])) == features


def test_the_autoencoder_reconstructs_held_out_sets(trained):
    _, held_out, model = trained
    sets = [record.features for record in held_out]
    with torch.no_grad():
        points = model.encode(autoencoder.padded([features[::-1] for features in sets]))
    decoded = [beam[0] for beam in latent.beam_search(model, points, 10, Space(planted(), PdrConfig(), 0))]

    def overlap(pairs):
        return np.mean([len(set(a) & set(b)) / len(set(a) | set(b)) for a, b in pairs])

    assert overlap(zip(sets, decoded, strict=True)) > 0.75
    assert overlap(zip(sets, decoded, strict=True)) > overlap((a, b) for a in sets for b in decoded) + 0.15


def test_predicted_leakage_never_rises_while_predicted_performance_does(trained):
    known, _, model = trained
    with torch.no_grad():
        starts = model.encode(autoencoder.padded([record.features for record in known]))
        for _ in range(2):  # with one of the two signs, the constraint binds
            model.privacy.weight *= -1
            path = torch.stack(latent.ascend(model, starts, [np.inf] * 10))
            assert (model.privacy(path).diff(dim=0) <= 1e-5).all()
            assert (model.performance(path).diff(dim=0) > 0).all()


def test_even_an_untrained_decoder_writes_only_valid_postfix():
    space = Space(planted(), config := PdrConfig(), 0)
    with repeatable(0):
        model = autoencoder.Autoencoder(space.vocabulary.size, config.width).eval()
        beams = latent.beam_search(model, 3 * torch.randn(12, config.width), 10, space)
    for features in (features for beam in beams for features in beam):
        assert 1 <= len(features) <= 10
        for one in features:
            assert len(one) <= config.longest_feature and np.isfinite(space.evaluate(space.formula(one))).all()


def test_the_smooth_attack_auc_sees_a_shift_and_a_spread():
    rng = np.random.default_rng(0)
    s = rng.integers(2, size=20_000)
    members = torch.tensor(np.eye(2)[s], dtype=torch.float32)
    for score, best in ((shift := rng.normal(0.6 * s), shift), (spread := rng.normal(0, 1 + s), np.abs(spread))):
        counts = leak.histogram(
            torch.tensor(score, dtype=torch.float32)[:, None], 20, torch.zeros(len(s), dtype=torch.long), members
        )
        assert leak.best_aucs(counts).tolist() == pytest.approx([roc_auc_score(s, best)] * 2, abs=0.01)
