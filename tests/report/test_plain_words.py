"""What the owner and the researcher are told about stand-ins, intervals, joins, designs and what to do next."""

import io
import re

import numpy as np
import polars as pl
import pytest
from rich.console import Console

from tests.report.test_codebook import written
from tests.report.test_wording import first_screen, terminal
from tests.support.prepared import prepared
from tests.support.reports import analysed, record, with_stand_ins, words
from veilset.audit import contents
from veilset.audit.fidelity import Findings
from veilset.cli import terminal as console
from veilset.data.labels.roles import Roles
from veilset.report import numbers, text
from veilset.report.codebook import codebook_page
from veilset.report.page import audit_page

SURVEY = with_stand_ins()


def codebook(audit):
    return words(codebook_page(audit))


@pytest.mark.parametrize("said", [first_screen, terminal, codebook])
def test_everyone_reads_of_stand_ins_joins_and_the_design(said):
    shown = said(SURVEY)
    assert "12% of the people have a stand-in: a made-up row in place of their own." in shown
    assert "joined from another file keep about 77% of their size, and 15% of them lose over half" in shown
    assert "standard errors by 1.04" in shown
    assert "0.57 to 0.98 times the real table's" in shown
    assert "over a tenth too small for job." in shown
    assert "stand-in" not in said(record("format3-columns"))


@pytest.mark.parametrize("said", [first_screen, terminal])
def test_a_pass_by_a_bound_claims_nothing_for_the_attack(said):
    shown = said(SURVEY)
    assert SURVEY["verdict"] == "PASS"
    assert "up to AUC 0.636 without stand-ins. If that holds, the stand-ins bring it down to 0.620." in shown
    assert "As a control, a quick attack on the final file guessed sex at AUC 0.592" in shown
    assert not any(claim in shown for claim in ("None of the attackers", ": open", "PASS needs"))


def test_joins_are_said_wherever_an_id_leaves_and_for_each_column():
    assert "put that column into the table and fit again" in terminal(SURVEY)
    assert "joined from" not in terminal(SURVEY | {"roles": {"sensitive": ["sex"]}})
    assert "will be weaker than they really are" in terminal(record(roles={"id": ["person"]}))
    assert codebook(SURVEY).count("Its effect on a column that you join by id keeps about") == 7


def test_no_sentence_runs_into_the_next():
    assert not re.findall(r"\w+\.[A-Z][a-z ]", f"{codebook(SURVEY)} {words(audit_page(SURVEY))}")


def test_without_a_design_the_codebook_warns():
    assert "an altered stratum, cluster or weight spoils them" in codebook(analysed())
    assert "spoils" not in codebook(SURVEY)


def test_a_file_gets_its_own_factor_or_else_that_of_later_rows(tmp_path):
    frame = pl.DataFrame({"job": ["nurse"] * 50})
    findings = Findings(regressions=200, overlap=0.6, lost=0, invented=0.1, coverage=0.7, widening=2.21)
    measured = written(tmp_path / "wave.csv", SURVEY, frame, findings=findings)
    assert "Multiply standard errors by 2.21. Without that, a 95% interval holds" in measured
    assert "1.04" not in measured
    assert "Multiply standard errors by about 1.4. This file itself" in written(tmp_path / "wave.csv", SURVEY, frame)


def test_a_codebook_does_not_promise_the_limit_for_each_of_several_groups():
    audit = record()
    assert "single group" not in codebook(audit)
    audit["sensitive"]["sex"]["groups"] *= 2
    assert "That is a mean over the groups, and a single group may be easier to guess." in codebook(audit)


def test_exposure_is_one_figure_on_a_page():
    audit = record("format3-table")
    leak = audit["sensitive"]["sex"]
    leak["as_copies"] = {
        "auc": 0.6,
        "interval": (0.58, 0.62),
        "groups": [],
        "exposure": leak["exposure"] | {"ratio": 1.8},
    }
    shown = first_screen(audit)
    assert "improve at least 1.8 times" in shown
    assert "times the odds) 1.8 22" in shown


def test_a_high_figure_on_validation_rows_is_explained_beside_a_pass():
    audit = record("format3-table")
    assert "does not count by itself" not in words(audit_page(audit))
    audit["sensitive"]["sex"]["attackers"][0]["validation_auc"] = 0.749
    assert "The 0.749 on the validation rows is over the limit, and does not count" in words(audit_page(audit))
    audit["sensitive"]["sex"]["attackers"][0]["has_seen_validation"] = True
    assert "0.749" not in words(audit_page(audit))


@pytest.mark.parametrize("said", [first_screen, terminal])
def test_the_worst_single_known_column_stands_on_the_first_screen(said):
    audit = record()
    figures = {
        key: {"auc": auc, "interval": (0, 1)} for key, auc in {"alone": 0.541, "together": 0.8, "added": 0.75}.items()
    }
    audit["sensitive"]["sex"]["single_known"] = {"column": "job", **figures}
    assert "true job guesses sex at AUC 0.541 without the release, and at 0.800 with it" in said(audit)
    assert "0.750, which is over your limit" in said(audit)
    assert "0.750. That is before the stand-ins, which lower it" in said(audit | {"stand_ins": 0.5})


def test_a_pass_says_what_to_do_next_and_the_title_names_the_data():
    audit = record("format3-columns")
    audit["provenance"]["input"] |= {"name": "my <survey>.csv", "of": "file"}
    assert "veilset apply runs/a 'my <survey>.csv' --out FILE" in "\n".join(text.summary(audit, "runs/a"))
    assert "<title>Audit of the release of my &lt;survey&gt;.csv: PASS</title>" in audit_page(audit)
    assert "You can send the file, exactly as it was audited." in terminal(audit | {"release": {}})
    assert "apply" not in terminal(audit | {"rules": 1})


def test_a_regression_shows_its_difference_its_event_and_a_separated_term():
    audit = analysed()
    (model,) = audit["fidelity"]["analyses"]["named"]
    model["modelled"], (wage, bonus, _) = "smokes = yes", model["terms"]
    wage["before"] = {"value": -0.0004, "interval": (-0.0009, 0.0001)}
    wage["after"] = {"value": -0.0011, "interval": (-0.0016, -0.0006)}
    bonus["before"] = None
    shown = terminal(audit)
    assert "(odds ratios for smokes = yes) wage: 0.99960 (0.99910 to 1.00010) before, 0.99890 (" in shown
    assert "bonus: no estimate, as it predicts the outcome perfectly" in shown


def test_a_score_says_which_end_is_high_and_a_feature_is_no_score():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=600)
    frame = pl.DataFrame(
        {"x": signal, "repaid": np.where(signal > 0, "yes", "no"), "debt": signal, "sex": rng.choice(["f", "m"], 600)}
    )
    released = pl.DataFrame({"repaid_score": -signal, "debt_score": -signal, "feature_1": rng.normal(size=600)})
    columns = contents.of_release(released, prepared(frame, Roles(target=("repaid", "debt"), sensitive=("sex",))))
    audit = record("format3-table", contents={name: column.model_dump() for name, column in columns.items()})
    page = codebook(audit)
    assert "The higher it is, the more often repaid is 'no'." in page
    assert "The higher it is, the lower debt tends to be." in page
    assert "A feature, computed from the original row. Release SHA" in page


@pytest.mark.parametrize(
    ("noisy", "plain"),
    [
        ("0.30000000000000004 to 62.47999954223633", "0.3 to 62.48"),
        ("62.4799995422", "62.48"),
        ("51.123456789 and 1234567890123", "51.123456789 and 1234567890123"),
    ],
)
def test_floats_lose_their_noise_and_no_digit(noisy, plain):
    assert numbers.without_noise(noisy) == plain


def test_a_small_share_is_not_called_zero():
    assert [numbers.share(value) for value in (0.0001, 0.004, 0.12, 0.996)] == ["under 0.1%", "0.4%", "12%", "99.6%"]


def test_on_a_terminal_a_long_line_goes_on_under_its_own_start(monkeypatch):
    shown = io.StringIO()
    monkeypatch.setattr(console, "out", Console(file=shown, force_terminal=True, width=40, soft_wrap=True))
    console.say(f"  {'cost':<10} {'word ' * 8}")
    assert shown.getvalue().splitlines() == [f"  {'cost':<10} word word word word word", f"{'':<13}word word word"]
