"""Faults that users of other libraries have reported, where no test of a single part rules them out."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import Trace_ELBO
from numpyro.infer.autoguide import AutoMultivariateNormal

import bnnppl as bp
from bnnppl.posterior import posterior as posterior_module
from tests.problems import NOISE, linear, linear_data, linear_posterior, observe, wave_data

X, Y = linear_data()
EXACT = linear_posterior(X, Y)


@pytest.fixture(scope="module")
def exact():
    draws = np.random.default_rng(0).multivariate_normal(*EXACT, (2, 200)).astype("float32")
    return bp.Posterior.from_samples(linear, {"w": draws}, X, Y)


def test_a_prediction_at_the_fitted_rows_does_not_echo_their_targets(exact):
    new = exact.predict(X).sample()
    assert np.std(new - exact.samples["w"] @ X.T) == pytest.approx(NOISE, rel=0.02)
    assert abs(np.corrcoef(new.mean((0, 1)) - X @ EXACT.mean, Y - X @ EXACT.mean)[0, 1]) < 0.3


@pytest.mark.parametrize(("limit", "needed"), [("SIZE", 400 * 100), ("WORK", 400 * 100 * 3)])
def test_a_large_pointwise_log_likelihood_is_exported_only_on_request(exact, monkeypatch, limit, needed):
    monkeypatch.setattr(posterior_module, f"_LOG_LIKELIHOOD_{limit}", needed)
    assert "log_likelihood" in exact.to_arviz()
    monkeypatch.setattr(posterior_module, f"_LOG_LIKELIHOOD_{limit}", needed - 1)
    assert "log_likelihood" not in exact.to_arviz()
    assert exact.to_arviz(log_likelihood=True)["log_likelihood"]["y"].shape == (2, 200, 100)


@pytest.mark.parametrize("method", [bp.NUTS(), bp.HMC(), bp.MCLMC(adjusted=True)], ids=lambda method: method.name)
def test_every_metropolis_method_keeps_full_precision(method):
    assert method.exact_products


def test_a_weight_without_to_event_is_fitted_and_its_guide_suits_the_model():
    def model(x, y=None):
        observe(x @ numpyro.sample("w", dist.Normal().expand([3])), y)

    posterior = bp.fit(model, X, Y, "mean-field")
    np.testing.assert_allclose(posterior.samples["w"].mean((0, 1)), EXACT.mean, atol=0.03)
    loss = jax.jit(lambda key: Trace_ELBO(200).loss(key, {}, model, posterior.guide(), X, Y))(jax.random.key(0))
    assert -loss == pytest.approx(posterior.diagnose().checks["ELBO"], abs=1)


@pytest.mark.slow
def test_weights_that_a_misspelt_prior_misses_are_trained_and_named():
    from flax import linen
    from numpyro.contrib.module import random_flax_module

    def model(x, y=None):
        priors = {"bias": dist.Normal(), "kernal": dist.Normal()}
        observe(random_flax_module("net", linen.Dense(1), priors, input_shape=(1, 3))(x)[:, 0], y)

    posterior = bp.fit(model, X, Y, "mean-field")
    assert "optimised: net$params.kernel" in posterior.summary()
    assert np.std(posterior.predict(X).mean - X @ EXACT.mean) < 0.05


@pytest.mark.slow
def test_a_guides_variance_follows_the_temperature():
    posterior = bp.fit(linear, X, Y, bp.Guide(AutoMultivariateNormal, temperature=0.25))
    np.testing.assert_allclose(posterior.samples["w"].std((0, 1)), linear_posterior(X, Y, 0.25).sd, rtol=0.15)


@pytest.mark.slow
def test_fbnn_is_surer_when_cold():
    x, y = wave_data()
    warm, cold = (bp.fit(bp.nn.mlp((16,)), x, y, bp.FBNN(temperature=t)).predict(x) for t in (1, 0.25))
    assert np.median(cold.epistemic_std / warm.epistemic_std) == pytest.approx(0.5, abs=0.2)


LARGE = """
import resource
import numpy as np
import bnnppl as bp

x = np.random.default_rng(0).normal(size=(64, 400))
posterior = bp.fit(bp.nn.mlp(hidden=(1000,)), x, x[:, 0], bp.MeanField(steps=10))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert np.isfinite(posterior.predict(x).std).all()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units")
def test_predicting_with_400_000_weights_never_holds_all_their_draws():
    run = subprocess.run([sys.executable, "-c", LARGE], capture_output=True, check=True, cwd=Path(__file__).parents[1])
    assert int(run.stdout) < 500_000  # kB; the 1,000 draws would take 1.6 GB
