"""With no tuning, each method matches a correlated conjugate posterior from batches of a fifth of the data."""

import numpy as np
import pytest

import bnnppl as bp
from tests.methods.sgmcmc.conjugate import assert_conjugate, correlated, linear, reading, standard_error

CASES = [(bp.SGLD, 1.0), (bp.SGHMC, 0.25), (bp.CyclicalSGLD, 0.25), (bp.CyclicalSGHMC, 1.0)]
OTHERS = [pytest.param(method, 1.25 - temperature, marks=pytest.mark.slow) for method, temperature in CASES]


@pytest.mark.parametrize(("method", "temperature"), CASES + OTHERS)
def test_draws_and_thermometers_are_at_the_temperature(method, temperature):
    x, y = correlated()
    posterior = bp.fit(linear, x, y, method(batch_size=40, temperature=temperature))
    assert_conjugate(posterior.samples["w"], x, y, temperature)
    diagnosis = posterior.diagnose()
    assert diagnosis.status == "converged"
    for kind in ("configurational", "kinetic") if issubclass(method, bp.SGHMC) else ("configurational",):
        allowed = 0.15 * temperature + 2 * standard_error(diagnosis, kind)
        assert reading(diagnosis, kind) == pytest.approx(temperature, abs=allowed)


@pytest.mark.filterwarnings("ignore:The prior predicts")
@pytest.mark.parametrize("method", [bp.SGHMC, bp.CyclicalSGLD])
def test_columns_and_targets_may_have_any_scale(method):
    x, y = correlated()
    x, y = x * [1e-2, 1, 1e2, 1e4], y * 1e3

    def model(x, y=None):
        linear(x, y, scale=1e5, noise=500.0)

    assert_conjugate(bp.fit(model, x, y, method).samples["w"], x, y, scale=1e5, noise=500.0)


def test_plain_sgld_matches_a_tempered_likelihood_in_float64():
    x, y = correlated()
    posterior = bp.fit(linear, x, y, bp.SGLD(mass="identity", likelihood_temperature=100), dtype="float64")
    assert_conjugate(posterior.samples["w"], x, y, noise=5.0)


def test_a_large_network_is_trained_within_a_short_warm_up():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(21_000, 4))
    y = (np.sin(2 * x[:, :2]).prod(1) > 0).astype(int)
    method = bp.SGLD(chains=1, warmup=1200, draws=10, thin=10, batch_size=64)
    posterior = bp.fit(bp.nn.mlp((150, 150), "relu", likelihood="bernoulli"), x[1000:], y[1000:], method)
    assert bp.metrics.accuracy(posterior.predict(x[:1000]).probs, y[:1000]) > 0.88
