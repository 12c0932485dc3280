"""The Python in the manual runs, each page from top to bottom."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if code_in(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in code_in(page):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_comparison_example_ranks_the_sampler_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    comparison = runpy.run_path(str(ROOT / "examples" / "compare_methods.py"))["comparison"]
    assert comparison.table.at["sghmc", "w2"] < comparison.table.at["mean-field", "w2"]
    assert "mean-field" in (tmp_path / "report.html").read_text()
