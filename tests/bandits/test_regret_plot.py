"""The plot, and the benchmark that ends in it."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bnnppl as bp
from benchmarks import bandits as benchmark


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_repeats_show_as_their_mean_and_its_standard_error():
    runs = [bp.bandits.linear(bp.bandits.wheel(0.7), 80, seed=seed) for seed in (0, 1)]
    axes = bp.plot.regret({r"_$\oops$": runs})
    first, second = (run.regret for run in runs)
    np.testing.assert_allclose(axes.lines[0].get_ydata(), (first + second) / 2)
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(max(first[-1], second[-1]))
    assert [text.get_text() for text in axes.figure.legends[0].texts] == [r"_$\oops$"]
    axes.figure.canvas.draw()


def test_each_problem_has_a_panel():
    run = bp.bandits.uniform(bp.bandits.wheel(), 20)
    figure = bp.plot.regret([run, replace(run, problem="other")])
    assert [axes.get_title() for axes in figure.axes] == ["wheel", "other"]
    assert bp.plot.regret(run, axes=figure.axes[1]) is figure.axes[1]
    with pytest.raises(bp.DataError, match="no runs"):
        bp.plot.regret([])


def test_the_benchmark_resumes_and_names_a_missing_file(tmp_path, monkeypatch):
    folders = ["--data", str(tmp_path), "--out", str(tmp_path)]
    arguments = [*folders, "--problems", "wheel", "--agents", "uniform", "linear", "--steps", "60", "--seeds", "2"]
    scores = benchmark.main(arguments)
    monkeypatch.setattr(benchmark, "game", lambda *_: pytest.fail("A finished game was played again."))
    assert benchmark.main(arguments).equals(scores)
    assert (tmp_path / "bandits.png").exists()
    with pytest.raises(SystemExit, match=r"mushroom\.csv is missing"):
        benchmark.main(folders)
