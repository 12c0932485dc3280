"""ArviZ's own functions work on a fit, and draws made elsewhere come in."""

import arviz_plots
import arviz_stats
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpyro import handlers
from scipy import stats

import bnnppl as bp
from tests.problems import NOISE, linear, linear_data, linear_posterior, network, observe, wave_data, weight

X, Y = linear_data(40)


def scoped(x, y=None):
    observe(x @ handlers.scope(weight, "layer")("w", 3), y)


@pytest.fixture(scope="module")
def posterior():
    return bp.fit(scoped, X, Y)


def test_arviz_summarises_and_plots_a_fit(posterior):
    tree = posterior.to_arviz()
    summary = arviz_stats.summary(tree, round_to=4)
    np.testing.assert_allclose(summary["mean"].astype(float), posterior.samples["layer/w"].mean((0, 1)), atol=1e-3)
    assert float(arviz_stats.bfmi(tree)["energy"].min()) == pytest.approx(posterior.diagnose().checks["E-BFMI"], 0.01)
    for plot in (arviz_plots.plot_trace, arviz_plots.plot_rank):
        assert len(plot(tree, backend="matplotlib").viz["figure"].item().axes) >= 3
    plt.close("all")


def test_loo_is_that_of_refitting_without_each_row(posterior):
    exact = 0
    for row in range(len(X)):
        mean, covariance = linear_posterior(np.delete(X, row, 0), np.delete(Y, row))
        exact += stats.norm.logpdf(Y[row], X[row] @ mean, np.sqrt(X[row] @ covariance @ X[row] + NOISE**2))
    assert arviz_stats.loo(posterior.to_arviz()).elpd == pytest.approx(exact, abs=0.4)
    assert "log_likelihood" not in posterior.to_arviz(log_likelihood=False)


def test_masked_rows_are_left_out_of_the_log_likelihood():
    def model(x, y=None):
        w = weight("w", 3)
        with handlers.mask(mask=x[:, 0] > 0):
            observe(x @ w, y)

    tree = bp.fit(model, X, Y, bp.HMC(draws=20)).to_arviz()
    np.testing.assert_array_equal(tree["observed_data"]["y"], Y[X[:, 0] > 0])
    assert tree["log_likelihood"]["y"].shape == (4, 20, np.sum(X[:, 0] > 0))


def test_arviz_data_comes_back_in(posterior):
    again = bp.Posterior.from_samples(scoped, posterior.to_arviz())
    np.testing.assert_array_equal(again.predict(X).draws, posterior.predict(X).draws)


def test_deterministic_sites_among_the_samples_are_recomputed():
    x, _ = wave_data(6)
    samples = {
        "w1": np.ones((1, 2, 2, 8)),
        "b1": np.zeros((1, 2, 8)),
        "w2": np.ones((1, 2, 8)),
        "noise": np.ones((1, 2)),
    }
    prediction = bp.Posterior.from_samples(network, {**samples, "f": np.zeros((1, 2, 99))}).predict(x)
    np.testing.assert_allclose(prediction.sites["f"][0, 0], 8 * np.tanh(x.sum(1)))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ({"v": np.zeros((2, 5, 3))}, "site 'w', but no values"),
        ({"w": np.zeros((2, 5, 3)), "extra": np.zeros((2, 5))}, "no site 'extra'"),
        ({"w": np.zeros((2, 5, 4))}, r"shape \(3,\) in the model"),
        ({"w": np.zeros((10, 3)), "noise": np.zeros(10)}, "group_by_chain"),
    ],
)
def test_samples_that_do_not_match_the_model_are_refused(samples, message):
    with pytest.raises(bp.ModelError, match=message):
        bp.Posterior.from_samples(linear, samples).predict(X)
