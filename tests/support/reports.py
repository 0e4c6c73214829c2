"""Each kind of report, from golden runs and from records that are built by hand."""

import html
import json
import re

import numpy as np

import veilset
from tests.support.image_runs import GOLDEN
from veilset.audit.record import RULES, Audit, Point
from veilset.audit.verdict import decide
from veilset.data.formats.gallery import gallery
from veilset.experiments.frontier import Frontier
from veilset.progress import NO_BARS
from veilset.report import comparison, study
from veilset.report.codebook import codebook_page
from veilset.report.page import audit_page, frontier_page
from veilset.report.verdict import worded

IMAGES = veilset.load(GOLDEN / "format1-images").audit.model_dump()
STRIP = gallery([np.random.default_rng(0).integers(256, size=(8, 4, 4, 3), dtype=np.uint8)])


def record(run="format2-columns", **changes):
    """A golden run's record, as if the present audit had made it."""
    return veilset.load(GOLDEN / run).audit.model_dump() | {"rules": RULES} | changes


def decided(audit):
    """With the verdict and the sentences that its figures get."""
    return worded(decide(Audit(**audit)), NO_BARS).model_dump()


def words(page):
    """What a reader sees of a page."""
    body = re.sub(r"</?(b|bdi|span|strong|code)\b[^>]*>", "", page.partition("<body>")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def measured(title, *notices):
    attacked = {"accuracy": 0.41, "auc": 0.62, "interval": (0.6, 0.64), "attacker": "ResNet-18"}
    return {
        "title": title,
        "stopped": None,
        "numbers": 150_528,
        "bits": 8,
        "accuracy": {"gender": 0.91},
        "leakage": {"race": dict.fromkeys(("best", "resnet", "own"), attacked)},
        "reconstruction": IMAGES["reconstruction"],
        "notices": notices,
    }


def comparison_page(encoder="small", bits=(1, 2, 4, 8)):
    stopped = measured("DISCO") | {"stopped": "Training stopped, as the code has collapsed.", "reconstruction": None}
    points = [{"value": one, "measured": measured("veilset, limit 0.6", f"A note on {one}.")} for one in bits]
    record = {
        "image_size": 64,
        "training_images": 20_000,
        "encoder": encoder,
        "rows": {"fit": 7_200, "validation": 800, "scored": 2_000},
        "targets": {"gender": 0.53},
        "sensitive": {"race": 0.19},
        "methods": [measured("raw images"), stopped, measured("the paper's method"), measured("veilset, limit 0.6")],
        "ablations": {"bits": points} if points else {},
        "notices": [],
    }
    return comparison.page(record, {"original": STRIP, "the paper's method": STRIP})


def frontier():
    limits = [(0.55, 0.54, 0.80), (0.6, 0.58, 0.84), (0.65, 0.63, 0.86), (0.7, 0.67, 0.88), (0.8, 0.675, 0.881)]
    others = {"delete the column": 0.93, "delete it and 3 top proxies": 0.8, "release only a model score": 0.72}
    return Frontier(
        data="adult.csv",
        sensitive=["sex"],
        metric="AUC",
        validation_rows=9_768,
        releases=[Point(name=f"limit {limit}", attack_auc=x, utility=y, overlap=0.77) for limit, x, y in limits],
        alternatives=[Point(name=name, attack_auc=x, utility=0.91) for name, x in others.items()],
        notices=["Column 'relationship_to_the_head_of_the_household_as_reported_in_the_interview' is unused."],
    ).model_dump()


def scores():
    shares = {"correct": 0.5, "wrong": 0.3, "cannot_judge": 0.2}
    outcomes = {name: {"share": share, "interval": (share - 0.1, share + 0.1)} for name, share in shares.items()}
    names = ("raw images", "LP", "the paper's method, coefficients 27", "veilset, limit 0.6")
    methods = [{"method": name, **outcomes} for name in names]
    return study.results({"sensitive": "race", "classes": "abc", "participants": 9, "images": 30, "methods": methods})


def renamed(audit, **names):
    """With other names for columns, wherever they stand."""
    text = json.dumps(audit)
    for old, new in names.items():
        text = re.sub(rf"\b{old}\b", lambda _, new=new: json.dumps(new)[1:-1], text)
    return json.loads(text)


def analysed():
    """A record with a researcher's findings, in which an odds ratio is reversed."""

    def coefficient(value):
        return {"value": value, "interval": (value - 0.1, value + 0.1)}

    terms = [
        {"name": "wage", "before": coefficient(-0.545), "after": coefficient(0.182)},
        {"name": "bonus", "before": coefficient(0.5), "after": coefficient(0.45)},
        {"name": "job[T.nurse]", "before": coefficient(0.5), "after": None},
    ]
    named = [{"formula": "smokes ~ wage + bonus + job", "model": "logistic", "terms": terms}]
    audit = record()
    figures = {"regressions": 200, "overlap": 0.77, "lost": 0.02, "invented": 0.04, "tell_apart": 0.52}
    audit["fidelity"]["analyses"] = figures | {"named": named}
    return audit


def with_stand_ins():
    """A survey's record with all that a fit of today adds: stand-ins, a design, and what ids and later waves get."""
    audit = record("format3-columns", stand_ins=0.12, max_attack_auc=0.62)
    audit["roles"] |= {"id": ["person"], "stratum": ["region"], "cluster": ["school"]}
    bound = {"view": "release", "auc": 0.62, "without_stand_ins": 0.636, "shared": 0.5, "distinguishable": 0.05}
    audit["sensitive"]["sex"]["bounds"] = [bound]
    errors = {"wage": {"before": 12.3, "after": 12.1}, "job": {"category": "nurse", "before": 0.021, "after": 0.012}}
    analyses = audit["fidelity"]["analyses"]
    analyses |= {
        "coverage": 0.94,
        "widening": 1.034,
        "later": {"regressions": 200, "overlap": 0.8, "lost": 0.01, "invented": 0.01, "widening": 1.41},
        "joined": 0.77,
        "joined_lost": 0.15,
        "design": {"stratum": "region", "cluster": "school", "strata": 4, "clusters": 40, "columns": errors},
    }
    for column in audit["fidelity"]["columns"].values():
        column["joined"] = 1 - column["altered"]
    return decided(audit)


def long_names():
    audit = analysed() | {"utility": record("format1-table")["utility"], "earlier": record()}
    return renamed(
        audit,
        repaid="default_payment_next_month",
        sex="race_ethnicity_detailed",
        job="Staatsangehoerigkeit",
        wage="total_gross_household_income_from_all_sources_in_the_last_twelve_months",
        bonus="x" * 2000,
        pay="How much were you paid in the last month, before any tax or other deduction? " * 20,
    )


REPORTS = {
    "long names": lambda: audit_page(long_names()),
    "long names in a codebook": lambda: codebook_page(long_names()),
    "table": lambda: veilset.load(GOLDEN / "format1-table").report(),
    "images": lambda: audit_page(IMAGES, STRIP),
    "columns": lambda: veilset.load(GOLDEN / "format2-columns").report(),
    "codebook": lambda: codebook_page(veilset.load(GOLDEN / "format2-columns").audit.model_dump()),
    "stand-ins": lambda: audit_page(with_stand_ins()),
    "codebook with stand-ins": lambda: codebook_page(with_stand_ins()),
    "score": lambda: veilset.load(GOLDEN / "format3-table").report(),
    "vectors": lambda: veilset.load(GOLDEN / "format2-vector").report(),
    "comparison": comparison_page,
    "frontier": lambda: frontier_page(frontier()),
    "scores": scores,
}
