"""What a page and the terminal say about a record."""

import re

import pytest

from tests.support.reports import analysed, decided, frontier, long_names, record, renamed, words
from veilset.report import plots, text
from veilset.report.page import audit_page, frontier_page


def first_screen(audit):
    return words(audit_page(audit).partition("<h2>")[0])


def terminal(audit):
    return " ".join(" ".join(text.summary(audit)).split())


@pytest.fixture(params=[first_screen, terminal])
def said(request):
    return request.param


def failed(verdict="FAIL", **leak):
    audit = record(verdict=verdict, summary=f"{verdict}: the cause.", max_attack_auc=0.6)
    audit["sensitive"]["sex"] |= {"verdict": verdict, "attack_auc": 0.56, "interval": (0.54, 0.58)} | leak
    return audit


@pytest.mark.parametrize("verdict", ["FAIL", "INCONCLUSIVE"])
def test_the_cause_comes_first_and_then_the_next_steps(said, verdict):
    shown = said(failed(verdict) | {"next_steps": ["Hold the file back.", "Leave 'job' out with --ignore."]})
    assert shown.index("the cause") < shown.index("Hold the file back.") < shown.index("'job' out with --ignore.")


def changed(run="format2-columns", leak=None, **changes):
    audit = record(run, **changes)
    (own,) = audit["sensitive"].values()
    own |= leak or {}
    return decided(audit)


OVER = {"auc": 0.9, "interval": (0.88, 0.92)}
GROUP = {"name": "other", "rows": 90, "measured": True}
FAILURES = {
    "one column": (
        changed(leak={"attack_auc": 0.9, "interval": (0.88, 0.92), "proxies": {"job": 0.9}}, is_fitted=False),
        "Drop or coarsen 'job'",
        "Leakage of sex (attack AUC) 0.920 0.900 0.880 to 0.920 0.72: over",
    ),
    "one group": (
        changed(leak={"groups": [GROUP | OVER]}),
        "FAIL: the group 'other' of sex is recovered at AUC 0.900",
        "Limit Leakage of sex, in the group 'other' 0.900 0.880 to 0.920 0.72: over",
    ),
    "the order": (
        changed(giveaways=[OVER | {"sensitive": "sex", "column": None}], is_fitted=False, release={}),
        "Shuffle the rows",
        "Limit Leakage of sex from the order of rows 0.900 0.880 to 0.920 0.72: over",
    ),
    "validation rows": (
        changed(leak={"on_validation": OVER | {"groups": []}}),
        "INCONCLUSIVE: on the validation rows",
        "Limit Leakage of sex on the validation rows (attack AUC) 0.900",
    ),
    "copies": (
        changed(leak={"as_copies": OVER | {"groups": []}}),
        "remove the copies",
        "Limit Leakage of sex if equal rows are copies (attack AUC) 0.900",
    ),
    "more rows": (
        changed(leak={"projection": {"auc": 0.71, "upper": 0.75, "columns": ["pay"], "growth": 4}}, is_fitted=False),
        "Bring a table of about 10,000 rows",
        "Limit Leakage of sex with more labelled rows 0.710 up to 0.750 0.72: open",
    ),
    "vectors of few rows": (
        changed(
            "format2-vector", {"interval": (0.5, 0.598), "allowance": 0.007, "projection": None}, max_attack_auc=0.6
        ),
        "--max-attack-auc 0.61",
        "up to 0.605 0.6: open",
    ),
}


@pytest.mark.parametrize("cause", FAILURES)
def test_each_cause_has_its_step_and_the_figure_that_failed(cause):
    audit, sentence, figure = FAILURES[cause]
    for shown in (first_screen(audit), terminal(audit)):
        assert "Hold the file back." in shown
        assert sentence in shown
    assert figure in first_screen(audit)


def test_a_useless_release_is_not_called_leaky():
    audit = record()
    audit["fidelity"]["agreement"] = 0
    assert "INCONCLUSIVE. This release is of too little use" in first_screen(decided(audit))


def test_an_old_record_without_a_pass_is_held_back_too(said):
    assert "Hold the file back." in said(record("format2-image-vector"))
    assert "Hold" not in said(record())


@pytest.mark.parametrize("verdict", ["FAIL", "INCONCLUSIVE"])
def test_without_a_pass_no_page_claims_one(verdict):
    audit = failed(verdict)
    audit["sensitive"]["sex"]["verdict"] = "PASS"  # as where ids or a useless release decide
    page = words(audit_page(audit))
    assert not re.search(r"hides|None of the attackers|PASS(?! needs)", page)


@pytest.mark.parametrize("verdict", ["PASS", "FAIL"])
def test_the_verdict_stands_above_the_signatures(verdict):
    assert words(audit_page(record(verdict=verdict))).partition("Sign-off ")[2].startswith(f"{verdict}, at a limit")


@pytest.mark.parametrize("run", ["format1-table", "format2-columns"])
def test_a_verdict_under_earlier_rules_says_so(said, run):
    audit = record(run)
    assert "This verdict is from the earlier audit" in said(audit | {"rules": 2})
    assert "This verdict is from" not in said(audit)
    assert "This verdict is from" not in said(record("format3-columns", rules=3))


def test_a_group_that_fails_stands_before_the_mean():
    group = {"name": "other", "rows": 90, "measured": True, "auc": 0.71, "interval": (0.65, 0.77)}
    within = [group | {"name": name, "auc": 0.52, "interval": (0.5, 0.55)} for name in "ab"]
    shown = first_screen(failed(groups=[*within, group]))
    assert (
        "Leakage of sex, in the group 'other' 0.710 0.650 to 0.770 0.6: over Leakage of sex (attack AUC) 0.920 0.560"
        in shown
    )
    assert "over the limit: 'other' (AUC 0.710)" in shown


def test_a_headline_above_its_groups_is_explained():
    audit = record()
    assert {round(group["auc"], 3) for group in audit["sensitive"]["sex"]["groups"]} == {0.614}
    assert "The 0.638 above is one attacker's mean over the groups" in words(audit_page(audit))


def known(verdict, added):
    def estimate(auc):
        return {"auc": auc, "interval": (auc - 0.02, auc + 0.02)}

    exposure = record()["sensitive"]["sex"]["exposure"]
    figures = {"alone": estimate(0.502), "together": estimate(added), "added": estimate(added)}
    return {"verdict": verdict, "columns": ["job"], "exposure": exposure, "groups": [], **figures}


def test_a_release_that_adds_nothing_to_what_is_known(said):
    audit = record()
    audit["sensitive"]["sex"]["known"] = known("PASS", 0.494)
    assert "adds nothing measurable to what the recipient learns from job (AUC 0.502 without it, 0.494 w" in said(audit)


def test_beside_the_runs_own_audit_stands_the_figure_that_failed():
    beside = first_screen(failed(known=known("FAIL", 0.7)) | {"earlier": record()}).partition("On the new rows")[2]
    assert "Verdict PASS FAIL" in beside
    assert "What the release adds on sex (attack AUC) – 0.700 (0.680 to 0.720) limit 0.6: over" in beside


def test_an_audit_of_a_run_has_its_heading_its_cost_and_its_whole_command():
    audit = record(fidelity=None, earlier=analysed())
    audit["provenance"] |= {"command": "audit", "settings": {"sensitive": ["marital status"], "seed": 0, "run": "run"}}
    page = words(audit_page(audit))
    assert "What each released column tells about sex" in page
    assert "What each original column tells about sex" in words(audit_page(record()))
    assert "What it cost When the run was fitted (not measured on these rows): 19.7% of the cells" in page
    assert "researchers get When the run was fitted (not measured on these rows): The same 200" in page
    assert "veilset audit DATA --sensitive 'marital status' --seed 0 --run run" in page


def test_identity_is_tested_only_with_quasi(said):
    assert "Identity was not tested" in said(record())
    assert "singled out" not in words(audit_page(record()))
    found = {"columns": ["age", "job"], "released": ["job"], "people": 2500, "unique": 1200, "linked": 31}
    shown = said(record(reidentification=found))
    assert "1,200 of 2,500 people are unique on age and job. A match on the released job would link 31 of" in shown
    assert "not tested" not in shown
    shown = said(record(reidentification=found | {"unique": 0, "linked": 0}))
    assert "None of the 2,500 people is unique on age and job." in shown
    assert "would link" not in shown


@pytest.mark.parametrize(("column", "flag"), [(None, "shuffle"), ("badge", "pseudonyms")])
def test_ids_and_order_that_tell_come_with_their_remedy(said, column, flag):
    audit = record(giveaways=[{"sensitive": "sex", "column": column, "auc": 0.98, "interval": (0.97, 0.99)}])
    assert f"gives sex away at AUC 0.980. Such rows cannot be sent as they are: fit with --{flag}." in said(audit)
    assert f"Fit again with --{flag} before you send it." in said(audit)
    audit["provenance"]["settings"][flag] = True
    assert "Fit again" not in said(audit)
    assert f"It does not leave, as the run has --{flag}." in said(audit)


def test_the_owner_reads_what_researchers_will_get(said):
    shown = said(analysed())
    assert "2.0% of the clear effects were reversed or halved, and 4.0% of the effects that are not there" in shown
    assert "overlap by 77%. A second sample of the same population would reach 71%." in shown


def test_a_named_regression_is_shown_before_and_after():
    assert "wage: 0.580 (0.525 to 0.641) before, 1.200 (1.085 to 1.326) after: reversed" in terminal(analysed())
    page = words(audit_page(analysed()))
    assert (
        "(odds ratios) Term Real table Release Finding wage 0.580 (0.525 to 0.641) 1.200 (1.085 to 1.326) reversed"
        in page
    )
    assert "1.57 (1.42 to 1.73) same job[T.nurse] 1.65 (1.49 to 1.82) not estimable" in page


def test_distributions_are_charts():
    chart = audit_page(record()).partition('<div class="chart"><b>job</b>')[2]
    assert re.findall(r"width: ([\d.]+)%", chart)[:4] == ["99.2", "96.2", "88.3", "100.0"]


def test_long_names_are_cut_in_the_middle():
    for shown in (words(audit_page(long_names())), terminal(long_names())):
        assert "x" * 59 + "…" + "x" * 20 in shown
        assert "x" * 60 not in shown
        assert "deduction? How" not in shown


def test_right_to_left_names_reorder_nothing():
    audit = renamed(record(), sex="מין", job="job\u200f", wage="wage\u202e")
    outside = re.sub(r"<bdi>.*?</bdi>", "", page := audit_page(audit))
    assert "<bdi>מין</bdi> at AUC 0.638" in page
    assert not re.search("[מין\u200f\u202e]", outside)
    assert "\u202e" not in terminal(audit)


def test_a_comparison_shows_the_figures_that_its_points_have():
    for shown in (words(frontier_page(frontier())), " ".join(" ".join(text.frontier_lines(frontier())).split())):
        assert "limit 0.8 0.881 0.675 0.770 delete the column 0.910 0.930 –" in shown
        assert "Cells kept" not in shown


def test_a_comparison_names_its_data_and_prints_no_label_over_another(monkeypatch):
    figures, finish = [], plots._finish
    monkeypatch.setattr(plots, "_finish", lambda figure: figures.append(figure) or finish(figure))
    assert "Choosing a limit for adult.csv The attack is on sex." in words(frontier_page(frontier()))
    ((axes,), (legend,)) = figures[0].axes, figures[0].legends
    boxes = [one.get_window_extent() for one in (*axes.texts, *legend.texts, axes.title)]
    assert (axes.get_title(), len(boxes)) == ("adult.csv", 9)
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 9
