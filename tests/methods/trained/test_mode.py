"""MAP and ensembles: the mode, and hyperparameters that do not collapse."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats

import bnnppl as bp
from bnnppl.methods.trained.roles import find_roles
from tests.problems import linear, linear_data, linear_posterior, network, observe, program_of, wave_data, weight

X, Y = wave_data()
X_TEST, Y_TEST = wave_data(200, seed=1)


@pytest.mark.parametrize("rows", [100, 2000])
def test_map_finds_the_mode_of_a_linear_model(rows):
    x, y = linear_data(rows)
    posterior, exact = bp.fit(linear, x, y, "map"), linear_posterior(x, y)
    assert posterior.shape == (1, 1)
    np.testing.assert_array_less(np.abs(posterior.samples["w"][0, 0] - exact.mean), 0.1 * exact.sd)
    assert posterior.diagnose().status == "approximate"
    assert posterior.objective[-100:].mean() > posterior.objective[0]


def centred(x, y=None):
    scale = numpyro.sample("scale", dist.HalfNormal(1))
    observe(x @ weight("w", x.shape[1], scale=scale), y, numpyro.sample("noise", dist.HalfNormal(1)))


def non_centred(x, y=None):
    scale = numpyro.sample("scale", dist.HalfNormal(1))
    observe(x @ (scale * weight("w", x.shape[1])), y, numpyro.sample("noise", dist.HalfNormal(1)))


def with_params(x, y=None):
    scale, noise = (numpyro.param(name, 1.0, constraint=dist.constraints.positive) for name in ("scale", "noise"))
    observe(x @ weight("w", x.shape[1], scale=scale), y, noise)


@pytest.mark.parametrize("model", [centred, non_centred, with_params])
def test_hyperparameters_maximise_the_exact_evidence(model):
    """With 30 weights for 50 rows, the joint mode has a scale of zero, or two thirds of the noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 30))
    y = x @ (0.3 * rng.normal(size=30)) + 0.5 * rng.normal(size=50)

    def loss(logs):
        scale, noise = values = np.exp(logs)
        prior = 0 if model is with_params else np.sum(logs - values**2 / 2)
        return -stats.multivariate_normal(cov=scale**2 * x @ x.T + noise**2 * np.eye(50)).logpdf(y) - prior

    found = bp.fit(model, x, y, "map").values(0)
    np.testing.assert_allclose([found["scale"], found["noise"]], np.exp(optimize.minimize(loss, [0, 0]).x), rtol=0.04)


def test_a_network_with_more_weights_than_rows_collapses_neither_its_scales_nor_its_noise():
    model = bp.nn.mlp((40,), prior=bp.priors.LearnedScale(centered=True))
    prediction = bp.fit(model, X, Y, "map").predict(X_TEST)
    assert np.sqrt(np.mean((prediction.mean - Y_TEST) ** 2)) < 0.3
    assert 0.14 < prediction.aleatoric_std.mean() < 0.28


def test_a_network_that_could_pass_through_every_row_keeps_the_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 10))
    y = x[:, 0] + rng.normal(size=600)
    model = bp.nn.mlp((16, 16), prior=bp.priors.Normal(2.0))
    low, high = bp.fit(model, x[:100], y[:100], "map").predict(x[100:]).interval(0.9)
    assert np.mean((low < y[100:]) & (y[100:] < high)) > 0.8


def test_sites_are_told_apart_by_what_they_do():
    def model(x, y=None):
        log_scale, slope = weight("log_scale"), numpyro.sample("slope", dist.LogNormal())
        per_input = numpyro.sample("per_input", dist.HalfNormal(1).expand([2, 1]).to_event(2))
        h = jnp.tanh(x @ (per_input * weight("raw", 2, 4)) + weight("b", 4))
        positive = numpyro.sample("positive", dist.HalfNormal(jnp.exp(log_scale)).expand([4]).to_event(1))
        observe(h @ positive + jnp.sin(slope * x[:, 0]), y, jnp.exp(weight("log_noise")))

    program, _ = program_of(model, X, Y)
    roles = find_roles(program.model)
    named = [{n for n, site in program.sites.items() if mask[site.start]} for mask in (roles.is_scale, roles.is_noise)]
    assert named == [{"log_scale", "per_input"}, {"log_noise"}]


@pytest.mark.filterwarnings("ignore:The prior predicts")
def test_data_of_any_scale_needs_no_tuning():
    def model(x, y=None):
        observe(x @ weight("w", 3, scale=1e6), y, numpyro.sample("noise", dist.HalfNormal(1e4)))

    x, y = linear_data()
    x, y = x * [1e-2, 1, 1e2], 1e3 * y
    solution, (squares,), *_ = np.linalg.lstsq(x, y)
    found = bp.fit(model, x, y, "map").values(0)
    np.testing.assert_allclose(x @ found["w"], x @ solution, atol=20)
    assert found["noise"] == pytest.approx(np.sqrt(squares / 96), rel=0.02)


def test_a_run_that_is_cut_short_says_so():
    assert "had not levelled off" in bp.fit(network, X, Y, bp.MAP(steps=5)).diagnose().problems[0]


def test_an_ensemble_is_the_mixture_of_distinct_members():
    posterior = bp.fit(network, X, Y, bp.DeepEnsemble(members=3))
    prediction, noise = posterior.predict(X_TEST), posterior.samples["noise"][0, :, None]
    assert posterior.shape == (1, 3)
    assert np.ptp(posterior.samples["w1"][0], axis=0).mean() > 0.1
    assert (np.sqrt(np.mean((prediction.draws[0] - Y_TEST) ** 2, 1)) < 0.35).all()
    density = stats.norm(prediction.draws[0], noise).pdf(Y_TEST).mean(0)
    np.testing.assert_allclose(prediction.log_prob(Y_TEST), np.log(density), atol=1e-3)
    np.testing.assert_allclose(prediction.std**2, prediction.draws[0].var(0) + np.mean(noise**2), rtol=1e-4)


def test_members_that_share_a_given_start_still_differ():
    start = bp.fit(network, X, Y, "map")
    draws = bp.fit(network, X, Y, bp.DeepEnsemble(members=3, steps=100), init=start).predict(X_TEST).draws[0]
    assert len(np.unique(draws[:, 0])) == 3


def test_an_ensemble_of_linear_models_warns():
    assert "same mode" in bp.fit(linear, *linear_data(), bp.DeepEnsemble(members=2)).diagnose().problems[0]
