"""The Python examples in the docs run as they are written, and the API reference is whole and current."""

import inspect
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run: python scripts/api_reference.py"


@pytest.mark.parametrize("name", veilset.__all__)
def test_a_docstring_gives_the_arguments_the_result_and_an_example(name):
    thing = getattr(veilset, name)
    sections, described = reference.sections(thing), [one for names in reference.arguments(thing) for one in names]
    assert sections[""]
    if inspect.isfunction(thing) or described:
        assert sorted(described) == sorted(inspect.signature(thing).parameters)
        assert f"veilset.{name}(" in sections.get("Example", "")
    if inspect.isfunction(thing) and inspect.signature(thing).return_annotation is not None:
        assert sections.get("Returns")
