"""The manual's Python runs, each page from top to bottom; its links resolve; and its generated page is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_TO_COMPILE = ("bandits.md", "function-space.md", "images.md")


def name_of(page):
    return str(page.relative_to(ROOT))


def code_in(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * (page.name in SLOW_TO_COMPILE)) for page in PAGES if code_in(page)],
    ids=name_of,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in code_in(page):
        exec(compile(block, page.name, "exec"), namespace)


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links_in(page):
    """(file, anchor) of each link and image within the repository."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in targets]


def anchors_in(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_images_lead_somewhere(page):
    links = links_in(page)
    assert [file for file, _ in links if not file.exists()] == []
    assert [(file.name, anchor) for file, anchor in links if anchor and anchor not in anchors_in(file)] == []


def test_the_index_lists_every_page_and_every_figure_is_shown():
    index = ROOT / "docs" / "README.md"
    assert {file for file, _ in links_in(index)} == set(index.parent.glob("*.md")) - {index}
    assert set((ROOT / "docs" / "figures").iterdir()) <= {file for page in PAGES for file, _ in links_in(page)}


def test_the_api_reference_is_current_and_every_public_name_has_a_docstring():
    generator = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert generator["undocumented"]() == []
    assert generator["PAGE"].read_text() == generator["render"](), "run `python docs/make_api.py`"


@pytest.mark.slow
def test_the_comparison_example_ranks_the_sampler_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    comparison = runpy.run_path(str(ROOT / "examples" / "compare_methods.py"))["comparison"]
    assert comparison.table.at["sghmc", "w2"] < comparison.table.at["mean-field", "w2"]
    assert "mean-field" in (tmp_path / "report.html").read_text()
