from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats

import bnnppl as bp


def linear(x, y=None, *, prior=1.0, noise=0.5):
    w = numpyro.sample("w", dist.Normal(0, prior).expand([x.shape[1]]).to_event(1))
    numpyro.sample("y", dist.Normal(x @ w, noise), obs=y)


def correlated(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = 0.9 * rng.normal(size=(rows, 1)) + 0.45 * rng.normal(size=(rows, 5))
    return x, x @ rng.normal(size=5) + 0.5 * rng.normal(size=rows)


def assert_at_optimum(posterior, x, y, prior=1.0, noise=0.5, temperature=1.0):
    precision = x.T @ x / noise**2 + np.eye(x.shape[1]) / prior**2
    mean, scale = np.linalg.solve(precision, x.T @ y / noise**2), np.sqrt(temperature / np.diag(precision))
    np.testing.assert_allclose((posterior.predictor.loc - mean) / scale, 0, atol=0.5)
    np.testing.assert_allclose(posterior.predictor.scale / scale, 1, atol=0.15)
    assert posterior.diagnose().status == "approximate"
    return precision


@pytest.mark.parametrize(
    ("rows", "input_scale", "target_scale"),
    [
        (100, 1, 1),
        (2000, 1, 1),
        (100, np.array([1e4, 1, 1e-3, 30, 1]), 1),
        (2000, 1e3, 1),
        (100, 1, 1e4),
        (100, 1, 1e-4),
    ],
)
def test_defaults_reach_the_optimum_on_any_scale(rows, input_scale, target_scale):
    x, y = correlated(rows)
    x, y, settings = x * input_scale, y * target_scale, {"prior": 1.0 * target_scale, "noise": 0.5 * target_scale}
    assert_at_optimum(bp.fit(partial(linear, **settings), x, y, "mean-field"), x, y, **settings)


def test_the_trace_ends_at_the_evidence_less_the_mean_field_gap():
    x, y = correlated(100)
    posterior = bp.fit(linear, x, y, "mean-field")
    precision = assert_at_optimum(posterior, x, y)
    evidence = stats.multivariate_normal(cov=x @ x.T + 0.25 * np.eye(100)).logpdf(y)
    gap = 0.5 * (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1])
    assert posterior.objective[-500:].mean() == pytest.approx(evidence - gap, abs=0.5)
    np.testing.assert_allclose(posterior.samples["w"][0].std(0), posterior.predictor.scale, rtol=0.1)
    np.testing.assert_array_equal(bp.fit(linear, x, y, "mean-field").objective, posterior.objective)


def test_temperatures_without_local_noise_and_with_warm_up():
    x, y = correlated(100)
    method = bp.MeanField(temperature=0.25, likelihood_temperature=100, local_reparameterization=False, warmup=300)
    assert_at_optimum(bp.fit(linear, x, y, method), x, y, noise=5.0, temperature=0.25)


def test_coupled_rows_are_fitted_whole():
    def centred(x, y=None):
        linear(x - x.mean(0), y)

    x, y = correlated(400)
    assert_at_optimum(bp.fit(centred, x + 3, y, "mean-field"), x - x.mean(0), y)
    with pytest.raises(bp.ModelError, match="rows cannot be separated"):
        bp.fit(centred, x, y, bp.MeanField(batch_size=32))


def test_param_sites_maximise_the_elbo():
    def model(x, y=None):
        linear(x, y, noise=numpyro.param("noise", 5.0, constraint=dist.constraints.positive))

    x, y = correlated(100)

    def negative_elbo(noise):
        precision = x.T @ x / noise**2 + np.eye(5)
        evidence = stats.multivariate_normal(cov=x @ x.T + noise**2 * np.eye(100)).logpdf(y)
        return 0.5 * (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) - evidence

    best = optimize.minimize_scalar(negative_elbo, bounds=(0.1, 2)).x
    assert bp.fit(model, x, y, "mean-field").params["noise"] == pytest.approx(best, rel=0.03)


def test_a_short_run_is_unconverged_and_a_long_one_is_not():
    x, y = correlated(100)
    short = bp.fit(linear, x, y, bp.MeanField(steps=40))
    assert len(short.objective) == 40
    assert not short.diagnose().ok
    assert "levelled off" in short.diagnose().problems[0]
    assert_at_optimum(bp.fit(linear, x, y, bp.MeanField(steps=2000)), x, y)


def test_collapsed_scales_are_reported():
    def network(x, y=None):
        linear(jnp.tanh(x @ numpyro.sample("v", dist.Normal().expand([5, 2]).to_event(2))), y)

    x, y = correlated(100)
    assert bp.fit(linear, x, y, "mean-field").diagnose().problems == []
    assert "collapsed to the prior" in bp.fit(linear, 1e-4 * x, y, "mean-field").diagnose().problems[-1]
    frozen = bp.MeanField(temperature=1e-6, initial_scale=1e-4, steps=400)
    assert "collapsed to zero" in bp.fit(network, x, y, frozen).diagnose().problems[-1]


PRIORS = [
    bp.priors.Laplace(),
    bp.priors.StudentT(),
    bp.priors.ScaleMixture(),
    bp.priors.LearnedScale(),
    bp.priors.LearnedScale(centered=True),
    bp.priors.ARD(),
    bp.priors.ARD(centered=True),
    bp.priors.Horseshoe(centered=True),
]
LIKELIHOODS = ["normal", "heteroscedastic", "student-t", "bernoulli", "categorical", "poisson"]


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        (bp.priors.Horseshoe(), "normal"),
        (bp.priors.Normal(), "categorical"),
        *(pytest.param(prior, "normal", marks=pytest.mark.slow) for prior in PRIORS),
        *(pytest.param(bp.priors.Normal(), likelihood, marks=pytest.mark.slow) for likelihood in LIKELIHOODS),
    ],
    ids=str,
)
@pytest.mark.slow
def test_networks_learn_what_no_line_can(prior, likelihood):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (800, 2))
    f = x[:, 0] ** 2
    truth = {"bernoulli": f > 1, "categorical": f > 1}.get(likelihood, f)
    noisy = rng.poisson(f) if likelihood == "poisson" else f + 0.2 * rng.normal(size=800)
    y = truth.astype(int) if truth.dtype == bool else noisy
    posterior = bp.fit(bp.nn.mlp((16,), prior=prior, likelihood=likelihood), x[:600], y[:600], "mean-field")
    prediction = posterior.predict(x[600:])
    mean = prediction.probs[:, 1] if truth.dtype == bool else prediction.mean
    assert np.mean((mean - truth[600:]) ** 2) < 0.2 * truth.var()
    assert posterior.diagnose().ok


@pytest.mark.parametrize("settings", [{"initial_scale": 0}, {"steps": 10, "warmup": 10}, {"step_size": -1}])
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=list(settings)[-1]):
        bp.MeanField(**settings)
