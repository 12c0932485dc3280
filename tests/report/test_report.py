import base64
import io
import os
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from rich.console import Console

import bnnppl as bp
from bnnppl import evaluate
from bnnppl.evaluate.sections import section_of
from bnnppl.report import page, plots
from bnnppl.text import number

METHOD = "<b>[red]$\\nope$\x1b[2J"
FEATURE = "</text>$x_1^{$ 強度\x00"
TARGET = '"><script>alert(1)</script>'


def test_a_panel_has_room_for_large_numbers(monkeypatch):
    def check(figure, *_, **__):
        box = figure.get_tightbbox()
        assert box.x0 >= 0
        assert box.y1 <= figure.get_figheight()

    monkeypatch.setattr(plots.Figure, "savefig", check)
    for top in (3e4, 3e5):
        plots._panel(lambda axes, top: axes.set(ylim=(0, top), ylabel="price"))(top)


def logistic(x, y=None):
    numpyro.sample("y", dist.Bernoulli(logits=numpyro.sample("w", dist.Normal()) * x), obs=y)


def line(x, y=None):
    numpyro.sample("y", dist.Normal(numpyro.sample("w", dist.Normal()) * x), obs=y)


def compare(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    y = (x + rng.normal(size=30) > 0).astype(float)

    def given(std, shape=(2, 400)):
        return bp.Posterior.from_samples(model, {"w": rng.normal(1, std, shape).astype("float32")})

    methods = {METHOD: given(0.1), "cyclical-sghmc": given(0.3), "point": given(0, (1, 1)), "nan": given(np.nan)}
    names = {"feature_names": [FEATURE], "target_name": TARGET, "class_names": ["no", "$yes$"]}
    return bp.compare(model, x, y, test=(x, y), reference=given(0.3), methods=methods, **names)


@pytest.fixture(scope="module")
def regression():
    return compare(line)


@pytest.fixture(scope="module", params=["regression", "classification"])
def comparison(request, regression):
    return regression if request.param == "regression" else compare(logistic)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html[html.index("<body>") :])

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    @property
    def text_in_plots(self):
        pictures = [base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")) for link in self.links]
        return {text for picture in pictures for text in ElementTree.fromstring(picture).itertext()}


@pytest.fixture(scope="module")
def parsed(comparison, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    with matplotlib.rc_context({"text.usetex": True}):  # the user's own settings must not reach the plots
        comparison.to_html(path)
    return Page(path.read_text(encoding="utf-8"))


def test_the_page_opens_with_the_verdict_and_needs_no_other_file(comparison, parsed):
    assert parsed.text.strip().startswith("cyclical-sghmc")
    assert "nearest the reference" in parsed.text.strip().splitlines()[0]
    sections = ["Predictive bands", "Distance against time", "Calibration", "Chain diagnostics"]
    assert sorted(sections, key=parsed.text.index) == sections
    assert len(parsed.links) > 10
    assert all(link.startswith("data:image/svg+xml;base64,") for link in parsed.links)
    assert f"{comparison.table.at[METHOD, 'log_likelihood']:.3f}" in parsed.text
    assert "Failed with" in parsed.text
    assert "like a point estimate, it has no epistemic spread" in parsed.text


def test_names_stay_text_on_the_page_and_in_its_plots(comparison, parsed):
    assert not parsed.tags & {"script", "b"}
    assert TARGET in parsed.text
    assert "<b>[red]$\\nope$\\x1b[2J" in parsed.text
    assert "</text>$x_1^{$ 強度\\x00" in parsed.text_in_plots
    assert not any("mathdefault" in text for text in parsed.text_in_plots)


def test_the_terminal_fits_80_columns_uncut_and_names_stay_text(comparison):
    console = Console(file=io.StringIO(), width=80, force_terminal=True)
    console.print(comparison)
    shown = re.sub(r"\x1b\[[0-9;]*m", "", console.file.getvalue())
    assert [line.rstrip() for line in shown.splitlines()] == str(comparison).splitlines()
    assert max(map(len, shown.splitlines())) <= 80
    assert "…" not in shown
    assert "<b>[red]$\\nope$\\x1b[2J:" in shown
    far = comparison.table.at["point", f"{comparison.setting.distance}_far"]
    assert number(far, ".4f" if comparison.setting.is_classification else "g") in shown


def test_an_unconverged_reference_is_the_first_thing_on_the_page(regression):
    diagnosis = replace(regression.reference.diagnosis, status="multimodal", problems=["The chains disagree."])
    text = Page(page.render(replace(regression, reference=replace(regression.reference, diagnosis=diagnosis)))).text
    assert " ".join(text.split()).startswith(
        "The reference has not converged, so nothing is ranked. The chains disagree."
    )
    assert not re.search(r"nearest|\brank\b|tied", text)


def test_the_objective_is_plotted_without_its_steep_start(regression):
    trace = -100 - 1e9 * np.exp(-np.arange(2000) / 5) + np.sin(np.arange(2000))
    trace[::7] = np.nan
    point = regression.results["point"]
    point = replace(point, posterior=replace(point.posterior, objective=trace))
    parsed = Page(page.render(replace(regression, results={**regression.results, "point": point})))
    assert {"objective (higher is better)", "\N{MINUS SIGN}100"} <= parsed.text_in_plots


def test_the_command_line_gets_no_advice_that_needs_python(regression):
    problems = [
        "They have not mixed (R-hat 1.2). Run longer: `extend(draws=500)`.",
        "Chain 0 never moved. Try a smaller step size, or dtype='float64'.",
        "A larger `batch_size` allows longer steps.",
        "Its weights are `sample` sites. Rescale the data, or fit `bnnppl.standardized(model)`.",
    ]
    diagnosis = replace(regression.reference.diagnosis, status="unconverged", problems=problems)
    shown = replace(regression, reference=replace(regression.reference, diagnosis=diagnosis)).for_command_line()
    assert shown.findings.details[:3] == [
        "They have not mixed (R-hat 1.2).",
        "Chain 0 never moved.",
        "Its weights are `sample` sites. Rescale the data, or pass `--standardize`.",
    ]
    assert "extend(" not in Page(page.render(shown)).text


def test_a_failed_write_keeps_the_old_report_and_leaves_nothing_behind(regression, tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(page, "render", lambda *_: "new")
    monkeypatch.setattr(os, "replace", disk_full)
    with pytest.raises(OSError, match=r"report\.html"):
        regression.to_html(tmp_path / "report.html")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report.html": "old"}


@pytest.mark.parametrize(
    ("value", "shown"), [(0, "0"), (0.012345, "0.0123"), (1234.5, "1234"), (2.5e7, "2.5e+07"), (np.nan, "–")]
)
def test_numbers_of_any_size_stay_short(value, shown):
    assert number(value) == shown


def test_each_sweep_of_a_prior_gets_a_section_with_its_verdict_plot_and_table():
    scores = pd.DataFrame({"difference": [0.0, -7.25], "difference_se": [0.0, 0.5]})
    widths = pd.DataFrame({"w2": [6.25, 1.0], "w2_low": [5.0, 0.0], "w2_high": [7.0, 2.0]}, [2, 8])
    errors = np.ones(3)
    results = {
        "Models compared": evaluate.ModelComparison(scores.set_axis(["a", METHOD]), "A wins.", scores, ["a"]),
        "Temperature": evaluate.TemperatureSweep(scores.set_axis([1.0, 0.1]), "Not cold.", scores, 1.0),
        "Width": evaluate.WidthSweep(widths, "It nears."),
        "Linearity in the targets": evaluate.Linearity(pd.DataFrame({"ratio": [4.25]}), "Bent.", *[errors] * 3),
    }
    for title, result in results.items():
        section, panels, table = page._laid_out(section_of(result, {}))
        assert (section.title, section.sentences, len(panels)) == (title, [result.verdict], 1)
        assert ".25" in str(table.rows)
