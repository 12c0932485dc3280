import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.stats import multivariate_normal

import bnnppl as bp
from tests.methods.sgmcmc.conjugate import NOISE, assert_conjugate, correlated, linear, reading


def test_a_batch_larger_than_three_rows_uses_them_all():
    x, y = correlated(rows=3)
    posterior = bp.fit(linear, x, y, bp.SGHMC(batch_size=64, mass="layerwise"))
    assert_conjugate(posterior.samples["w"], x, y)
    assert posterior.diagnose().checks["batch size"] == "3"


def test_three_rows_give_the_right_noise_despite_its_funnel():
    def model(x, y=None):
        linear(x, y, noise=numpyro.sample("noise", dist.HalfNormal(1)))

    x, y = correlated(rows=3)
    grid = np.linspace(0.001, 6, 3000)
    evidence = [multivariate_normal.pdf(y, cov=x @ x.T + noise**2 * np.eye(3)) for noise in grid]
    cdf = np.cumsum(evidence * np.exp(-(grid**2) / 2))
    levels = [0.1, 0.5, 0.9]
    quantiles = np.quantile(bp.fit(model, x, y, "sghmc").samples["noise"], levels)
    np.testing.assert_allclose(np.interp(quantiles, grid, cdf / cdf[-1]), levels, atol=0.07)


def test_a_network_on_three_rows_does_not_run_hot():
    posterior = bp.fit(bp.nn.mlp(), *correlated(rows=3), "sghmc")
    assert posterior.samples["noise"].max() < 5  # its prior is HalfNormal(1)
    assert not any("run hot" in problem for problem in posterior.diagnose().problems)


def test_gradient_noise_does_not_widen_a_classifier_whose_data_inform_few_directions():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((240, 12)) + rng.standard_normal((240, 1))
    y, model = (x[:, :4].sum(1) > 0).astype(int), bp.nn.mlp(likelihood="bernoulli")
    methods = bp.SGHMC(chains=2, warmup=4000, thin=40), bp.NUTS(chains=2, warmup=200, draws=300)
    ours, exact = (bp.fit(model, x[:200], y[:200], method).predict(x[200:]).epistemic_std for method in methods)
    assert np.median(ours / exact) == pytest.approx(1, abs=0.15)


def test_a_large_step_has_the_discretised_variances_and_is_reported_hot():
    step, friction, temperature = 0.6, 0.3, 0.5
    x, y = np.diag([0.1, 1.0, 1.3]), np.zeros(3)
    curvature = np.diag(x) ** 2 / NOISE**2 + 1
    method = bp.SGHMC(
        step_size=step, momentum=1 - friction, temperature=temperature, mass="identity", warmup=0, draws=5000, thin=10
    )
    posterior = bp.fit(linear, x, y, method)
    variance = temperature / (curvature * (1 - step**2 * curvature / (4 - 2 * friction)))
    np.testing.assert_allclose(posterior.samples["w"].var((0, 1)), variance, rtol=0.04)

    kinetic = temperature / (1 - friction / 2 - step**2 * curvature / 4)
    diagnosis = posterior.diagnose()
    assert reading(diagnosis, "kinetic") == pytest.approx((1 - friction / 2) * kinetic.mean(), rel=0.04)
    assert reading(diagnosis, "configurational") == pytest.approx(np.mean(variance * curvature), rel=0.04)
    assert diagnosis.status == "unconverged"
    assert "run hot" in diagnosis.problems[0]


def variance_of_a_mean(step, friction, **settings):
    """The sampled variance over the exact one, the curvature, and the variance of a batch's gradient."""
    rows, batch_size = 20_000, 10
    x, y = np.ones((rows, 1)), NOISE * np.random.default_rng(0).standard_normal(rows)
    curvature, noise = rows / NOISE**2 + 1, rows**2 / batch_size * y.var() / NOISE**4
    method = bp.SGHMC(step_size=step, momentum=1 - friction, batch_size=batch_size, mass="identity", **settings)
    return bp.fit(linear, x, y, method).samples["w"].var() * curvature, curvature, noise


def test_gradient_noise_heats_the_chain_as_derived():
    step, friction = 1e-3, 0.3  # the chain forgets within a small part of an epoch, so batches act as independent
    ratio, curvature, noise = variance_of_a_mean(step, friction, warmup=500, draws=3000, thin=10)
    expected = (1 + step**2 * noise / (2 * friction)) / (1 - step**2 * curvature / (4 - 2 * friction))
    assert ratio == pytest.approx(expected, rel=0.06)


def test_the_diagonal_estimate_takes_that_heat_out():
    plain, corrected = (
        variance_of_a_mean(4e-5, 0.1, gradient_noise=kind, warmup=30_000, thin=400)[0] for kind in ("zero", "diagonal")
    )
    assert plain > 1.4
    assert corrected == pytest.approx(1, abs=0.2)


def test_a_chain_that_has_not_spread_out_is_reported_cold():
    method = bp.SGHMC(step_size=1e-4, mass="identity", warmup=0, thin=1)
    posterior = bp.fit(linear, np.eye(4), np.zeros(4), method, init={"w": np.zeros(4)})
    assert any("run cold" in problem for problem in posterior.diagnose().problems)


def test_steps_that_are_not_finite_are_undone_counted_and_shrink_the_step():
    def walled(x, y=None):
        w = numpyro.sample("w", dist.Normal(0, 1))
        numpyro.factor("wall", jnp.where(w < 1, 0, jnp.nan))
        numpyro.sample("y", dist.Normal(w * x, 1), obs=y)

    posterior = bp.fit(walled, np.zeros(5), np.zeros(5), "sghmc", init={"w": 0.0})
    diagnosis = posterior.diagnose()
    assert posterior.samples["w"].max() < 1
    assert diagnosis.checks["non-finite steps"] > 0
    assert diagnosis.checks["non-finite steps in warm-up"] > 0
    assert diagnosis.checks["step size"] < 0.2  # it is 0.3 without the wall
    assert any("undone" in problem for problem in diagnosis.problems)


def test_an_unstable_step_raises():
    with pytest.raises(bp.InferenceError, match="blew up"):
        bp.fit(linear, *correlated(), bp.SGHMC(step_size=1.0, mass="identity", warmup=0, thin=5))


@pytest.mark.slow
def test_a_hierarchical_classifier_learns_and_extends():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 2))
    y = (x[:, 0] > 0).astype(int) + (x[:, 0] * x[:, 1] > 0)
    model = bp.nn.mlp((16,), "relu", prior=bp.priors.Horseshoe(), likelihood="categorical")
    posterior = bp.fit(model, x[:300], y[:300], bp.SGHMC(chains=2, warmup=3000, draws=50, thin=50))
    assert np.mean(posterior.predict(x[300:]).probs.argmax(1) == y[300:]) > 0.85
    longer = posterior.extend(draws=10)
    assert longer.shape == (2, 60)
    assert (longer.stats["step_size"] == posterior.stats["step_size"][:, :1]).all()


@pytest.mark.parametrize(
    "setting", [{"momentum": 1.0}, {"mass": "dense"}, {"gradient_noise": "full"}, {"warmup": 10}, {"batch_size": 0}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        bp.SGHMC(**setting)
