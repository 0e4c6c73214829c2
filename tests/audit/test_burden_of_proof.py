"""Ways past a PASS that lie around the attackers: in what is counted, crossed, known and controlled."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

import veilset
from tests.audit.test_false_pass import found_by
from tests.support.prepared import prepared
from veilset.audit import attack, attackers, controls, verdict
from veilset.audit.attack import Guesses
from veilset.audit.attackers.informed import ON_FRESH_DRAWS, Answers, Informed, WhiteBox
from veilset.audit.features.readings import views_of
from veilset.audit.release import Attacked
from veilset.audit.threats import exposure, side_information
from veilset.audit.threats.projection import project
from veilset.data.labels.label import Label
from veilset.data.labels.roles import Roles
from veilset.data.labels.splits import SHARES_OF_AUDIT, Split, split_rows
from veilset.progress import NO_BARS
from veilset.settings import Settings
from veilset.statistics import auc_at

QUICK = (attackers.LINEAR, attackers.EXACT, attackers.CELLS)


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def parts(frame, s, person=None):
    split = split_rows(np.arange(len(s)) if person is None else person, SHARES_OF_AUDIT, 0)
    label = Label("s", tuple(map(str, range(int(s.max()) + 1))), s.astype(int))
    return views_of(pl.DataFrame(frame), split), label, split


def leaks(frame, released, only=QUICK, **roles):
    """Of a quick audit of some columns of a table."""
    data = replace(prepared(frame, Roles(**{"sensitive": ("s",)} | roles)), is_fitted=False)
    attacked = Attacked(frame[released], data, Settings(), None, only=only)
    attacked.run(NO_BARS, {}, to_the_end=True, in_full=True)
    return attacked.leaks


def causes(leak):
    return [(cause.reason, cause.verdict, cause.view) for cause in verdict.of_leakage(leak, 0.6)]


def test_further_rows_of_the_same_people_are_no_further_evidence(rng):
    """1,500 people cannot rule out a thin leak in 2,016 products, however often each is in the table."""
    x, s, person = rng.normal(size=(1500, 64)), rng.integers(2, size=1500), np.arange(1500).repeat(8)
    assert project(*parts(x[person], s[person], person), 0.6, is_fitted=False).upper > 0.6


def test_a_group_is_measured_and_named_by_its_people(rng):
    s = np.r_[["MARKER"] * 2, ["few"] * 12, rng.choice(["a", "b"], 400)].repeat(8)
    frame = pl.DataFrame({"s": s, "who": np.arange(414).repeat(8), "a": rng.integers(3, size=len(s))})
    groups = {group.name: group for group in leaks(frame, ["a"], group=("who",))["s"].groups}
    assert "MARKER" not in groups
    assert (groups["few"].rows >= 20, groups["few"].measured, groups["a"].measured) == (True, False, True)


def test_attackers_also_learn_from_one_row_of_each_person(rng):
    s, person = rng.integers(2, size=2500), np.arange(2500).repeat(6)
    x = rng.normal(size=(2500, 30))
    x[:, 7] += 0.6 * s
    views, label, split = parts(x[person], s[person], person)
    guesses = attack.guess(views, label, split, 0, names=[attackers.CELLS], by_person=True)
    by_rows, by_people = (result.auc for result in attack.score(guesses, label, split).attackers)
    assert by_people > max(by_rows + 0.02, 0.6)


def test_the_shuffled_control_catches_a_split_that_has_people_on_both_sides(rng):
    person = np.arange(500).repeat(6)
    views, label, sound = parts({"a": rng.normal(size=500)[person]}, rng.integers(2, size=500)[person], person)
    by_rows = Split(*np.split(rng.permutation(3000), [1500, 2000]), person)
    assert controls.shuffled(views, label, by_rows, 0).interval[0] > 0.9
    assert controls.shuffled(views, label, sound, 0).interval[0] < verdict.SHUFFLED_MOST


def test_one_unlucky_shuffle_does_not_cost_a_small_table_its_pass():
    rng = np.random.default_rng(110)  # of 150 seeds, the one whose first shuffle raises the alarm
    views, label, split = parts({"x": rng.normal(size=300)}, rng.integers(2, size=300), np.arange(300))
    unlucky = replace(label, codes=np.random.default_rng(1).permutation(label.codes))
    assert attack.attack(views, unlucky, split, 0, attackers.STRONG).interval[0] > verdict.SHUFFLED_MOST
    assert controls.shuffled(views, label, split, 0).interval[0] < verdict.SHUFFLED_MOST


@pytest.mark.parametrize(
    ("members", "others", "expected"), [(40, 0, True), (22, 0, True), (60, 20, False), (6, 0, False)]
)
def test_a_value_that_clearly_exposes_its_people_must_be_shown_to_keep_the_limit(rng, members, others, expected):
    s, ward = rng.integers(2, size=6000), rng.choice(["eye", "skin"], 6000).astype(object)
    ward[np.r_[np.flatnonzero(s)[:members], np.flatnonzero(1 - s)[:others]]] = "maternity"
    exposed = list(exposure.of_values(*parts({"ward": ward.astype(str), "noise": rng.normal(size=6000)}, s), 10))
    assert [(found.columns, verdict.of_exposure(found)) for found in exposed] == [(["ward"], "INCONCLUSIVE")] * expected


def test_a_few_people_in_the_tail_of_a_number_withhold_the_pass(rng):
    s, size = rng.integers(2, size=6000), rng.random(6000)
    assert causes(leaks(pl.DataFrame({"s": s, "size": size}), ["size"])["s"]) == []
    size[rng.choice(np.flatnonzero(s), 36, replace=False)] += 1
    leak = leaks(pl.DataFrame({"s": s, "size": size}), ["size"])["s"]
    assert causes(leak) == [("exposure", "INCONCLUSIVE", "release")]
    assert leak.exposure.ratio < 10 < leak.exposure.estimate


@pytest.mark.parametrize("names", ["st", "stu"])
def test_a_column_that_tells_a_combination_and_no_single_attribute_fails(rng, names):
    values = rng.integers(2, size=(len(names), 3000))
    frame = pl.DataFrame(
        dict(zip(names, values, strict=True)) | {"hours": values.sum(axis=0) % 2 + rng.integers(2, size=3000)}
    )
    found = leaks(frame, ["hours"], sensitive=tuple(names))
    assert [name for name, leak in found.items() if causes(leak)] == [" × ".join(names)]
    assert causes(found[" × ".join(names)])[0][1] == "FAIL"


def test_tiny_combinations_do_not_cost_a_harmless_release_its_pass(rng):
    s = rng.choice(list("abcdefghi"), 8000, p=[0.6, 0.2, 0.1, 0.05, 0.025, 0.012, 0.007, 0.004, 0.002])
    frame = pl.DataFrame({"s": s, "t": rng.choice(["f", "m"], 8000), "a": rng.integers(6, size=8000)})
    found = leaks(frame, ["a"], sensitive=("s", "t"))
    assert [causes(leak) for leak in found.values()] == [[], [], []]
    assert found["s × t"].groups[-1].name == "(rare combinations)"
    assert [label.name for label in prepared(frame, Roles(sensitive=("s", "t"))).sensitive] == ["s", "t"]


PACKINGS = {
    "bytes in a list": lambda bytes_: {"e": bytes_.tolist()},
    "signed bytes": lambda bytes_: {f"e{i}": column for i, column in enumerate(bytes_.view(np.int8).T)},
    "one word": lambda bytes_: {"e": bytes_.view(np.uint64)[:, 0]},
    "one word as text": lambda bytes_: {"e": bytes_.view(np.uint64)[:, 0].astype(str)},
    "whole floats": lambda bytes_: {f"e{i}": column for i, column in enumerate(bytes_.view(np.uint32).T / 1.0)},
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_whole_numbers_are_attacked_as_their_bits(rng, packing):
    s = rng.integers(2, size=3000)
    bits = rng.normal(size=(3000, 64)) + np.outer(s - 0.5, rng.choice([-0.15, 0.15], 64)) > 0
    assert found_by(attackers.BITS, PACKINGS[packing](np.packbits(bits, axis=1)), s) > 0.69


def test_what_a_recipient_could_look_up_they_know(rng):
    """One group's ages were rounded down and the other's up, which only the true age shows."""
    s, age = rng.integers(2, size=3000), rng.integers(20, 70, 3000)
    frame = pl.DataFrame({"s": s, "age": age})
    data = prepared(frame, Roles(sensitive=("s",), quasi=("age",)))
    attacked = Attacked(pl.DataFrame({"age": age + s}), data, Settings(), None, only=QUICK)
    assert not attacked.run(NO_BARS, {}, to_the_end=True)
    leak = attacked.leaks["s"]
    assert (leak.attack_auc < 0.55, leak.known.added.auc > 0.99) == (True, True)
    assert ("attack", "FAIL", "known") in causes(leak)


def test_the_baseline_is_chosen_on_the_validation_rows(rng):
    _, label, split = parts({"a": np.zeros(3000)}, rng.integers(2, size=3000))

    def guesses(on_validation, on_audit):
        tables = [
            0.5 + np.outer(rng.normal(shift * (label.codes[rows] - 0.5)), [-0.05, 0.05])
            for shift, rows in ((on_validation, split.validation), (on_audit, split.audit))
        ]
        return Guesses(*tables, np.zeros(len(split.audit)))

    alone = {"lucky": guesses(0.3, 2), "chosen": guesses(1, 1)}
    assert side_information._baseline(alone, label, split)[1] is alone["chosen"]


@pytest.mark.parametrize("slope", [0, 0.8])
def test_a_thin_leak_between_known_and_released_columns_is_projected(rng, slope):
    known, released = rng.normal(size=(2, 9000, 14))
    score = ((known @ rng.normal(size=(14, 14))) * released).sum(axis=1)
    s = rng.logistic(size=9000) < 0.7 * known[:, 0] + slope * score / score.std()
    names = [f"k{i}" for i in range(14)], [f"r{i}" for i in range(14)]
    frame = pl.DataFrame(np.hstack([known, released]), schema=names[0] + names[1]).with_columns(s=s)
    leak = leaks(frame, names[1], only=[attackers.LINEAR], known=tuple(names[0]))["s"]
    assert causes(leak) == [("projection", "INCONCLUSIVE", "known")] * bool(slope)
    assert leak.known.allowance > 0


def test_new_evidence_adds_its_own_auc_among_the_people_whom_nothing_gave_away():
    half_given_away = np.repeat([0, 0.5, 0.5, 1], 100)
    assert side_information.added_by_evidence(half_given_away, 0.65) == pytest.approx(0.65, abs=0.001)
    assert side_information.added_by_evidence(np.full(100, 0.2), auc_at(0.3)) == pytest.approx(auc_at(0.3))


@dataclass(frozen=True)
class Nudging:
    """It gives `age` one up for half of the tall, one down for half of the others, and a new `height`."""

    seed: int = 99

    def redrawn(self, seed):
        return Nudging(1 + seed)

    def transform(self, batch):
        rng, typed = np.random.default_rng(self.seed), batch.typed
        nudge = np.where(typed["height"] > 0, 1, -1) * (rng.random(typed.height) < 0.5)
        return typed.with_columns(age=typed["age"] + nudge, height=rng.normal(size=typed.height).round(1))


@pytest.fixture
def nudged(rng, few_attackers, monkeypatch):
    monkeypatch.setattr("veilset.audit.attackers.informed.MADE_UP_A_ROW", 3)
    monkeypatch.setattr("veilset.audit.attack.race", lambda *_, **__: iter(()))
    s = rng.integers(2, size=1000)
    columns = {"noise": rng.integers(9, size=1000), "age": rng.integers(20, 70, 1000), "s": s}
    frame = pl.DataFrame(columns | {"height": rng.normal(3 * s - 1.5).round(1)})

    def audited(redrawn=None, **roles):
        data = prepared(frame, Roles(sensitive=("s",), **roles))
        white_box = WhiteBox(Nudging(), data, Informed(0))
        attacked = Attacked(Nudging().transform(data), data, Settings(), white_box, redrawn=redrawn and redrawn(data))
        attacked.run(NO_BARS, {}, to_the_end=True)
        return attacked.leaks["s"]

    return audited


def test_without_known_columns_the_worst_single_one_is_measured_and_decides_nothing(nudged):
    leak = nudged()
    assert (leak.single_known.column, leak.single_known.added.auc > 0.75, leak.known) == ("age", True, None)
    assert verdict.worst(verdict.of_leakage(leak, 0.6)) != "FAIL"


def test_the_informed_attacker_reads_known_cells_and_fresh_draws(nudged):
    leak = nudged(redrawn=lambda data: Nudging(7).transform(data), quasi=("age",))
    assert {attackers.INFORMED, attackers.INFORMED + ON_FRESH_DRAWS} <= {result.name for result in leak.attackers}
    assert leak.interval[1] == max(result.interval[1] for result in leak.attackers)
    assert (leak.known.added.auc > 0.75, leak.single_known) == (True, None)


@pytest.mark.usefixtures("few_attackers")
def test_validation_rows_that_the_informed_attacker_has_learned_are_no_evidence_on_a_crossed_label(rng, monkeypatch):
    def by_heart(_, question, label, data):
        chances = rng.dirichlet([1, 1], len(data.split.audit))
        guesses = Guesses(np.eye(2)[label.codes[data.split.validation]], chances, np.zeros(len(chances), int))
        return Answers({"release": {attackers.INFORMED: guesses}}, [])

    monkeypatch.setattr(WhiteBox, "answer", by_heart)
    frame = pl.DataFrame({"s": rng.integers(2, size=30_000), "t": rng.integers(2, size=30_000)})
    data = prepared(frame.with_columns(x=rng.normal(size=30_000)), Roles(sensitive=("s", "t")))
    attacked = Attacked(data.frame[["x"]], data, Settings(), WhiteBox(Nudging(), data, Informed(0)))
    attacked.run(NO_BARS, {}, to_the_end=True, in_full=True)
    assert attacked.leaks["s"].attacker == attackers.INFORMED
    assert verdict.upper_bounds(attacked.leaks["s × t"], 0.6)["release"] < 0.6


@pytest.mark.usefixtures("few_attackers")
def test_the_verdict_on_an_exposed_few_says_how_sure_it_is(rng):
    s, ward = rng.integers(2, size=3000), rng.choice(["eye", "skin"], 3000).astype("U9")
    ward[np.flatnonzero(s)[:25]] = "maternity"
    audit = veilset.audit_table(
        pl.DataFrame({"s": s, "ward": ward}).sample(fraction=1, shuffle=True, seed=0), sensitive="s"
    )
    assert (audit.verdict, "and probably about" in audit.summary) == ("INCONCLUSIVE", True)
    assert "Drop or coarsen 'ward'" in audit.next_steps[1]


def test_a_combination_is_also_attacked_beside_known_columns(rng):
    s, t, key = rng.integers(2, size=(3, 2000))
    frame = pl.DataFrame({"s": s, "t": t, "key": key, "code": s ^ t ^ key})
    found = leaks(frame, ["code"], [attackers.EXACT], sensitive=("s", "t"), known=("key",))
    assert ("attack", "FAIL", "known") in causes(found["s × t"])
    assert (found["s × t"].attack_auc < 0.55, found["s"].known.added.auc < 0.55) == (True, True)
