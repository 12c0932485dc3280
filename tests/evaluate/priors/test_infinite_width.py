import runpy
from functools import partial
from importlib import import_module
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import bnnppl as bp
from bnnppl.gp.limit import limit_of
from bnnppl.program import Numerics, trace_model
from tests.problems import network, observe, wave_data, weight

ROOT = Path(__file__).parents[3]
X, Y = wave_data(30)
AT = 2 * wave_data(8, seed=1)[0]
BY_HAND = bp.gp.NNGP("tanh", 1, [2, 1], [1, 0])  # of `network`
MANY = bp.evaluate.InfiniteWidth(draws=4000)
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def network_in_pyro():
    return import_module("tests.program.pyro.programs").network


def kernel_of(model):
    traced = trace_model(model, X, Y, Numerics())
    return limit_of(traced.model, traced.start).kernel


def spelt_otherwise(x, y=None):
    hidden = 2 * jnp.maximum((x * np.array([1, 3])) @ weight("w1", 2, 5) / 2, 0)
    observe(weight("w2", 5) @ hidden.T / 5**0.5 + 0.5 * weight("b2"), y)


@pytest.mark.parametrize(
    "model",
    [
        spelt_otherwise,
        bp.nn.mlp(hidden=(64, 64), standardize=False, prior=bp.priors.Normal(1.5), bias_prior=bp.priors.Normal(0.3)),
        slow(bp.nn.mlp(hidden=(256, 256), activation="relu", standardize=False)),
        slow(bp.nn.mlp(hidden=(1000,), activation="erf", standardize=False)),
        slow(bp.nn.mlp(hidden=(1000,), activation="gelu", standardize=False)),
    ],
)
def test_wide_prior_draws_have_the_nngp_covariance(model):
    draws, kernel = bp.evaluate.prior_check(model, AT, draws=8000).draws, kernel_of(model)(AT)
    products = draws[:, :, None] * draws[:, None]
    assert (np.abs(products.mean(0) - kernel) < 4 * stats.sem(products)).all()
    assert stats.sem(products).max() < 0.03 * kernel.max()


@pytest.mark.slow
def test_a_pyro_program_has_the_same_limit(network_in_pyro):
    np.testing.assert_allclose(kernel_of(network_in_pyro)(AT), BY_HAND(AT), rtol=1e-5)


def test_the_posterior_is_gp_regression_averaged_over_the_noise():
    noises = np.linspace(0.02, 1.5, 150)
    fits = [bp.gp.fit(BY_HAND * 1.0, X, Y, noise=noise, offset=0) for noise in noises]
    chances = np.exp([fit.log_marginal_likelihood for fit in fits]) * stats.halfnorm.pdf(noises)
    chances /= chances.sum()
    means = np.array([fit.mean(AT) for fit in fits])
    covariance = np.tensordot(chances, [fit.covariance(AT) for fit in fits], 1) + np.cov(means.T, aweights=chances)
    std = np.sqrt(covariance.diagonal())

    posterior = bp.fit(network, X, Y, MANY)
    prediction = posterior.predict(AT)
    np.testing.assert_allclose((prediction.mean - chances @ means) / std, 0, atol=0.06)
    np.testing.assert_allclose(prediction.epistemic_std, std, rtol=0.05)
    np.testing.assert_allclose(prediction.aleatoric_std, np.sqrt(chances @ noises**2), rtol=0.02)
    np.testing.assert_allclose((prediction.covariance() - covariance) / np.outer(std, std), 0, atol=0.12)
    np.testing.assert_allclose(posterior.predict(AT[:2:-1]).draws, prediction.draws[..., :2:-1], atol=1e-5)


@pytest.mark.slow
def test_outputs_have_their_own_noise_and_a_draw_is_a_function():
    x, y = wave_data(200)
    y = np.column_stack([50 + y, y + np.random.default_rng(1).normal(size=200)])
    posterior = bp.fit(bp.nn.mlp(), x, y, MANY)
    prediction = posterior.predict(AT)
    np.testing.assert_allclose(prediction.aleatoric_std[0], [0.22, 1.02], rtol=0.15)
    np.testing.assert_allclose(posterior.function(3)(AT), prediction.draws[0, 3], atol=0.02)


@pytest.mark.slow
def test_masked_rows_are_left_out():
    def masked(x, y=None):
        f = x["x"] @ weight("w", 2)
        numpyro.sample("y", dist.Normal(f, 0.5).mask(x["known"]), obs=y)

    known = np.arange(30) % 3 > 0
    inputs = {"x": X, "known": known}
    prediction = bp.fit(masked, inputs, np.where(known, Y, np.nan), MANY).predict(inputs)
    weights = np.linalg.solve(X[known].T @ X[known] + 0.25 * np.eye(2), X[known].T @ Y[known])
    np.testing.assert_allclose(prediction.mean, X @ weights, atol=0.02)


def test_it_is_a_row_of_a_comparison_and_exact_without_hidden_layers(conjugate):
    comparison = conjugate.compare(["nngp"])
    row = comparison.table.loc["nngp"]
    assert (row.other_target, np.isnan(row["rank"])) == ("the infinite-width limit", True)
    assert row.mean_error < 0.1
    assert row.std_ratio == pytest.approx(1, abs=0.06)
    assert "Aims at another posterior (the infinite-width limit)" in comparison.verdict


def with_a_skip(x, y=None):
    observe(jnp.tanh(x @ weight("w1", 2, 3)) @ weight("w2", 3) + x[:, 0], y)


def with_a_link(x, y=None):
    observe(jnp.exp(x @ weight("w", 2)), y)


def off_centre(x, y=None):
    observe(x @ (1 + weight("w", 2)), y)


def with_a_factor(x, y=None):
    numpyro.factor("pull", -jnp.sum((w := weight("w", 2)) ** 4))
    observe(x @ w, y)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (bp.nn.mlp(hidden=(), prior=bp.priors.Laplace()), "Laplace prior"),
        slow(bp.nn.mlp(hidden=(), prior=bp.priors.LearnedScale()), "mixture of GPs"),
        (with_a_link, "not the output of its last layer"),
        slow(bp.nn.mlp(prior=bp.priors.ARD(centered=True)), "mixture of GPs"),
        slow(bp.nn.mlp(likelihood="student-t"), "likelihood is a StudentT"),
        slow(bp.nn.mlp(likelihood="heteroscedastic"), "noise depends on the inputs"),
        slow(bp.nn.mlp(activation=jnp.sin), "standard activation"),
        slow(with_a_skip, "not the output of its last layer"),
        slow(off_centre, "not centred"),
        slow(with_a_factor, "factor 'pull'"),
    ],
)
def test_a_model_without_such_a_limit_is_refused_with_the_reason(model, reason):
    with pytest.raises(bp.ModelError, match=f"no NNGP limit.*{reason}"):
        kernel_of(model)


@pytest.mark.slow
def test_the_mean_of_a_gp_is_linear_although_the_model_infers_its_noise():
    result = bp.evaluate.linearity(network, X, Y, method=MANY, at=AT, repeats=3)
    assert result.is_linear
    assert result.table.at["nngp", "noise"] < 0.01
    assert len(bp.plot.linearity(result).lines[-1].get_xdata()) == len(AT)


@pytest.mark.slow
def test_the_mean_of_a_narrow_network_is_not_linear(network_in_pyro):
    method = bp.MCLMC(chains=2, draws=300)
    assert not bp.evaluate.linearity(network_in_pyro, X, Y, method=method, progress=False).is_linear


@pytest.mark.slow
def test_a_posterior_nears_the_limit_as_the_network_widens():
    model = runpy.run_path(str(ROOT / "models/in_numpyro/regression.py"))["model"]
    method = bp.MCLMC(chains=2, draws=600)
    result = bp.evaluate.width_sweep(lambda n: partial(model, hidden=n), X, Y, (4, 512), method=method, progress=False)
    assert result.table.at[512, "w2"] < result.table.at[4, "w2"] / 3
    assert result.table.at[512, "std_ratio"] == pytest.approx(1, abs=0.1)
    assert "falls" in result.verdict
    assert [label.get_text() for label in bp.plot.width_sweep(result).get_xticklabels()] == ["4", "512"]


@pytest.mark.slow
def test_the_example_draws_its_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/prior_checks.py"))["main"]()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["prior-checks.png", "prior-correlations.png"]


def test_a_width_sweep_needs_a_model_for_each_width():
    with pytest.raises(bp.ModelError, match="function from a width to a model"):
        bp.evaluate.width_sweep(network, X, Y)
