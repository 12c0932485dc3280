"""NUTS and HMC against closed forms."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bnnppl as bp
from tests.problems import linear, linear_data, linear_posterior, network, observe, wave_data, weight

X, Y = linear_data()


def assert_matches(posterior, exact, mean_within=0.08, sd_within=0.06):
    draws = posterior.samples["w"].reshape(-1, len(exact.mean))
    assert np.abs((draws.mean(0) - exact.mean) / exact.sd).max() < mean_within
    np.testing.assert_allclose(draws.std(0), exact.sd, rtol=sd_within)
    np.testing.assert_allclose(np.corrcoef(draws.T), exact.covariance / np.outer(exact.sd, exact.sd), atol=0.05)


@pytest.mark.parametrize("method", [bp.NUTS, bp.HMC])
def test_conjugate_posterior(method):
    posterior = bp.fit(linear, X, Y, method(draws=3000))
    assert_matches(posterior, linear_posterior(X, Y))
    assert posterior.diagnose().status == "converged"
    assert posterior.diagnose().problems == []


def test_temperatures():
    temperatures = {"temperature": 0.25, "likelihood_temperature": 30.0}
    posterior = bp.fit(linear, X, Y, bp.NUTS(draws=3000, **temperatures))
    assert_matches(posterior, linear_posterior(X, Y, **temperatures))
    assert posterior.other_target == "temperature 0.25, likelihood temperature 30"


def test_nuts_is_exact_where_its_leaves_are_many_steps():
    x = 30 * (X[:, :1] + 0.003 * X)
    posterior = bp.fit(linear, x, Y, bp.NUTS(draws=3000))
    assert posterior.stats["n_steps"].mean() > 200
    assert (posterior.stats["n_steps"] % 2 == 0).all()
    assert_matches(posterior, linear_posterior(x, Y))


def test_a_constrained_site_gets_its_jacobian():
    def model(x, y=None):
        observe(x[:, 0], y, numpyro.sample("variance", dist.InverseGamma(3, 2)) ** 0.5)

    variance = bp.fit(model, X[:5], Y[:5], bp.HMC(draws=4000)).samples["variance"]
    shape, rate = 3 + 5 / 2, 2 + np.sum((Y[:5] - X[:5, 0]) ** 2) / 2
    assert (1 / variance).mean() == pytest.approx(shape / rate, rel=0.02)


@pytest.mark.slow
@pytest.mark.usefixtures("on_the_cpu")
def test_the_fused_path_and_double_precision_give_the_same_network_posterior():
    x, y = wave_data()
    fused, general = (bp.fit(network, x, y, bp.NUTS(warmup=300), dtype=dtype) for dtype in ("float32", "float64"))
    assert (fused.path, general.path, general.samples["w1"].dtype) == ("fused", "general", np.float64)
    assert "on the fused path" in fused.summary()
    a, b = fused.predict(x), general.predict(x)
    assert np.sqrt(np.mean(((a.mean - b.mean) / b.epistemic_std) ** 2)) < 0.1
    assert np.median(a.epistemic_std / b.epistemic_std) == pytest.approx(1, abs=0.05)


@pytest.mark.filterwarnings("ignore:The prior predicts")
def test_divergences_in_a_funnel_are_counted_and_reported():
    def funnel(x, y=None):
        observe(1e-3 * x @ weight("w", 3, scale=jnp.exp(weight("log_scale", scale=3.0))), y)

    posterior = bp.fit(funnel, X, Y, bp.NUTS(step_size=0.8, warmup=0))
    diagnosis = posterior.diagnose()
    assert diagnosis.checks["divergences"] == posterior.stats["diverging"].sum() > 40
    assert not diagnosis.ok
    assert any("diverged" in problem for problem in diagnosis.problems)


def test_a_posterior_too_fine_for_float32_is_flagged_and_float64_works():
    def model(x, y=None):
        observe(x @ weight("w", 3), y, 1e-6)

    y = X @ [1.0, -0.5, 0.25] + 1e-6 * np.random.default_rng(0).normal(size=len(X))
    single = bp.fit(model, X, y).diagnose()
    assert not single.ok
    assert any("float64" in problem for problem in single.problems)
    double = bp.fit(model, X, y, dtype="float64")
    assert double.diagnose().status == "converged"
    exact = 1e-6 * np.sqrt(np.diag(np.linalg.inv(X.T @ X)))
    np.testing.assert_allclose(double.samples["w"].std((0, 1)), exact, rtol=0.12)


def test_tree_depth_saturation_is_reported():
    diagnosis = bp.fit(linear, 30 * (X[:, :1] + 0.003 * X), Y, bp.NUTS(max_tree_depth=2)).diagnose()
    assert diagnosis.checks["share at the step limit"] > 0.5
    assert any("step limit" in problem for problem in diagnosis.problems)


def test_metropolis_methods_ask_for_full_precision_products():
    model = bp.fit(linear, X, Y, bp.NUTS(draws=10)).traced.model
    (product,) = [op for op in model.probe.operations if op.primitive.name == "dot_general"]
    assert "HIGHEST" in str(product.params["precision"])
