"""The docs' examples run as they are written, their links lead somewhere, and the API reference is current."""

import inspect
import re
import runpy
import shlex
import shutil
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest

import veilset

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = {
    f"{page.parent.name}-{page.name}-{i}": code
    for page in PAGES
    for i, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
reference = SimpleNamespace(**runpy.run_path(ROOT / "scripts" / "api_reference.py"))
URL = "http://127.0.0.1:8000"


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, request, tmp_path, monkeypatch):
    """An example gets only the files that it names."""
    monkeypatch.chdir(tmp_path)
    code, fixture = EXAMPLES[name], request.getfixturevalue
    if '"run"' in code and 'out="run"' not in code:
        shutil.copytree(fixture("table_run"), "run")
    if "image-run" in code:
        shutil.copytree(fixture("image_run"), "image-run")
    if "loans.csv" in code:
        fixture("loans").head(2500).write_csv("loans.csv")
    if "photo.png" in code:
        Path("photo.png").write_bytes(fixture("shapes")["image"][0])
    if "shapes.parquet" in code:
        shutil.copytree(fixture("comparison")["out"], "comparison")
        fixture("comparison")["data"].write_parquet("shapes.parquet")
    if URL in code:
        code = code.replace(URL, fixture("url"))
    fixture("brief_search")  # only now, since other tests need the shared runs in full
    exec(code, {"spark": fixture("spark")} if "spark." in code else {})


@pytest.mark.slow
def test_the_tutorial_runs_and_shows_the_lines_that_veilset_prints(cli, tmp_path, monkeypatch):
    """Its figures follow from the owner's secret, so only the heads of the summary's lines are compared."""
    monkeypatch.chdir(tmp_path)
    tutorial = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    commands = re.findall(r"^veilset (.*)", tutorial.replace("\\\n", ""), re.MULTILINE)
    results = {command.split()[0]: cli(*shlex.split(command)) for command in commands}
    assert {name: result.code for name, result in results.items()} == {"example": 0, "fit": 0, "apply": 0}

    heads = re.compile(r"^(?:PASS:|Next:|Report:|  [a-z]+)", re.MULTILINE)
    assert set(heads.findall(results["fit"].text)) == set(heads.findall(tutorial))
    assert veilset.load("run").audit.stand_ins > 0
    assert "disability" not in pl.read_csv("shared.csv").columns
    assert Path("shared.codebook.html").is_file()


def test_the_example_replaces_no_file(cli, tmp_path):
    survey = tmp_path / "survey.csv"
    survey.write_text("real answers")
    assert cli("example", "--out", survey).code == 2
    assert survey.read_text() == "real answers"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links(page):
    """Each as written, with the file that it leads to and its anchor."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings. A heading that repeats gets -1, -2 and so on."""
    headings = re.findall(r"^#+ +(.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in counts.items() for repeat in range(count)}


def dead_links(page):
    return [link for link, path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_anchors_lead_somewhere(page):
    assert dead_links(page) == []


def test_a_dead_link_and_a_dead_anchor_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## When `apply` refuses\n```\n# code\n```\n[a](#when-apply-refuses) [b](page.md#code) [c](lost.md)"
    )
    assert dead_links(page) == ["page.md#code", "lost.md"]


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {path for _, path, _ in links(index)}
    assert [page for page in (ROOT / "docs").rglob("*.md") if page != index and page.resolve() not in listed] == []


def test_the_api_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run: python scripts/api_reference.py"


@pytest.mark.parametrize("name", veilset.__all__)
def test_a_docstring_gives_the_arguments_the_result_and_an_example(name):
    thing = getattr(veilset, name)
    sections = reference.sections(thing)
    described = [argument for names in reference.arguments(thing) for argument in names]
    assert sections[""]
    if inspect.isfunction(thing) or described:
        assert sorted(described) == sorted(inspect.signature(thing).parameters)
        assert f"veilset.{name}(" in sections.get("Example", "")
    if inspect.isfunction(thing) and inspect.signature(thing).return_annotation is not None:
        assert sections.get("Returns")
