import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import bnnppl as bp

NAMES = ["_first", "$\\oops{$ <b>\x1b"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fits(classifier, x, labels):
    return dict(zip(NAMES, [classifier, bp.evaluate.temperature_scaling(classifier, x, labels)], strict=True))


def draws(axes, values):
    return any(np.array_equal(line.get_ydata(), values) for line in axes.lines)


def test_curves_are_the_tables_and_names_stay_text(fits, x, labels):
    table = bp.evaluate.referral(fits, x, labels, resamples=20)
    figure = bp.plot.referral(table)
    figure.savefig(io.BytesIO(), format="svg")
    assert [text.get_text() for text in figure.legends[0].texts] == ["_first", "$\\oops{$ <b>\\x1b", "random referral"]
    for name in NAMES:
        assert draws(figure.axes[0], table.accuracy[name])
        assert draws(figure.axes[1], table.random_auc[name])
    table = bp.evaluate.shift(fits, x, labels, shifts=["offset", "noise"], intensities=[3], resamples=0)
    assert draws(bp.plot.shift(table, ["accuracy", "brier"]).axes[3], table.brier[NAMES[1], "noise"])


def test_plots_draw_on_given_axes(fits, x, labels):
    panels = Figure().subplots(7)
    table = bp.evaluate.scores(fits, x, labels, resamples=20)
    assert bp.plot.scores(table, axes=panels[:4]) is panels[0].figure
    np.testing.assert_array_equal(panels[2].collections[-1].get_offsets()[:, 0], table.brier)
    table = bp.evaluate.calibration(fits, x, labels, resamples=20)
    assert draws(bp.plot.calibration(table, axes=panels[4]), table.accuracy["_first"])
    table = bp.evaluate.out_of_distribution(fits, x, x / 3, resamples=0)
    bp.plot.out_of_distribution(table, axes=panels[5])
    np.testing.assert_array_equal(panels[5].collections[-1].get_offsets()[:, 0], table.auroc)
    table = bp.evaluate.uncertainty_cdf(fits, x, x / 3)
    bp.plot.uncertainty_cdf(table, axes=panels[6])
    np.testing.assert_array_equal(panels[6].lines[-1].get_xdata(), table.entropy[NAMES[1], "outside"])
    panels[0].figure.savefig(io.BytesIO(), format="svg")
    assert plt.get_fignums() == []
    with pytest.raises(bp.DataError, match=r"evaluate\.referral"):
        bp.plot.referral(table)
