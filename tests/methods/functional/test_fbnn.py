"""FBNN against closed forms and exact GP regression."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bnnppl as bp
from bnnppl.methods.functional.functional_elbo import NegativeFunctionalElbo, Parameters
from bnnppl.methods.functional.measurement import Box
from bnnppl.methods.functional.process import GaussianProcess
from bnnppl.program import Batch, Scaling
from bnnppl.runner import Tick
from tests.problems import linear, linear_data, linear_posterior, network, program_of, wave_data, weight


def sine(rows=60):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (rows, 1))
    return x, np.sin(2 * np.pi * x[:, 0]) + 0.1 * rng.normal(size=rows)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def test_the_gradient_is_that_of_the_gaussian_kl():
    x, y = linear_data(5)
    program, _ = program_of(linear, x, y)
    corner, kernel, jitter = np.array([1.0, -1.0, 0.5]), bp.gp.RBF(1.5, 2.0), 0.3
    process = GaussianProcess(kernel, np.zeros(3), np.ones(3), np.zeros(1), np.ones(1))
    elbo = NegativeFunctionalElbo(process, Box(corner, corner), np.array([jitter]), 1.0, None, 1.0, ("w",), 1, 40, 0)
    at = Parameters(np.array([0.5, -0.3, 0.2]), np.log([0.3, 0.6, 1.2]), None)
    inputs = np.vstack([x, corner])
    precision = np.linalg.inv(kernel(inputs) + jitter**2 * np.eye(6))

    mean, covariance = inputs @ at.loc, inputs * np.exp(2 * at.log_scale) @ inputs.T + jitter**2 * np.eye(6)
    by_scale = np.diag(inputs.T @ (precision - np.linalg.inv(covariance)) @ inputs) * np.exp(2 * at.log_scale)

    def estimate(index):  # a factor of 0 leaves the likelihood out
        tick = Tick(index, jax.random.key(0), Batch(jnp.asarray(x), jnp.asarray(y), factor=0.0), jax.random.key(0))
        return elbo.gradient(program, at, tick)[1]

    found = jax.jit(lambda: jax.lax.map(estimate, jnp.arange(1000)))()
    np.testing.assert_allclose(np.mean(found.loc, 0), inputs.T @ precision @ mean, atol=0.04)
    np.testing.assert_allclose(np.mean(found.log_scale, 0), by_scale, atol=0.05, rtol=0.03)


def test_a_periodic_prior_in_the_users_units_carries_a_wave_on_as_the_exact_gp_does():
    x, y = sine()
    x, y, beyond = 2000 + 10 * x, 300 + 50 * y, np.linspace(2020, 2030, 50)[:, None]
    kernel = 2500 * (bp.gp.Periodic(period=10.0, lengthscale=2.0) + 0.1 * bp.gp.RBF(lengthscale=50.0))
    posterior = bp.fit(bp.nn.mlp(), x, y, bp.FBNN(prior=kernel, domain=(1970, 2030)))
    prediction, exact = posterior.predict(beyond), bp.gp.fit(kernel, x, y)
    assert rmse(prediction.mean, 300 + 50 * np.sin(2 * np.pi * beyond[:, 0] / 10)) < 50 * 0.25
    assert rmse(prediction.mean, exact.mean(beyond)) < 50 * 0.1
    assert 0.4 < np.median(prediction.epistemic_std / exact.std(beyond)) < 1.5
    assert prediction.aleatoric_std.mean() == pytest.approx(5, rel=0.25)
    assert (posterior.diagnose().status, posterior.diagnose().problems) == ("approximate", [])
    assert posterior.other_target == "a GP prior"
    assert "takes the place of the priors of layer1_weight, layer1_bias, layer2_weight" in posterior.summary()


def planes(key, x):
    return x @ jax.random.normal(key, (3,))


@pytest.mark.filterwarnings("ignore:The prior predicts")
@pytest.mark.slow
def test_an_implicit_prior_takes_the_place_of_the_weights_priors():
    """Its functions are those of N(0, 1) weights, so the answer is the mean-field optimum of that model."""

    def tight(x, y=None):
        scale = numpyro.sample("scale", dist.LogNormal(-5, 0.3))
        numpyro.sample("y", dist.Normal(x @ weight("w", 3, scale=scale), 0.5), obs=y)

    x, y = linear_data(12)
    posterior = bp.fit(tight, x, y, bp.FBNN(prior=planes, steps=3000))
    exact, (weights,) = linear_posterior(x, y), posterior.samples["w"]
    np.testing.assert_array_less(np.abs(weights.mean(0) - exact.mean), 0.3 * exact.sd)
    np.testing.assert_allclose(weights.std(0), np.diag(np.linalg.inv(exact.covariance)) ** -0.5, rtol=0.25)
    assert np.log(posterior.samples["scale"]).std() == pytest.approx(0.3, rel=0.2)
    assert posterior.other_target == "an implicit prior over functions"


@pytest.mark.parametrize(
    ("likelihood", "classes"), [("categorical", 3), pytest.param("bernoulli", 2, marks=pytest.mark.slow)]
)
def test_classes_are_learned_and_doubt_returns_away_from_them(likelihood, classes):
    rng = np.random.default_rng(0)
    y = np.arange(90) % classes
    x = (2 * y - classes + 1 + 0.25 * rng.normal(size=90))[:, None]
    model = bp.nn.mlp(hidden=(20,), prior=bp.priors.LearnedScale(), likelihood=likelihood)
    posterior = bp.fit(model, x, y, bp.FBNN(prior=9 * bp.gp.RBF(1.0), domain=(-8, 8), steps=2000))
    near, far = posterior.predict(x), posterior.predict(np.array([[-7.0], [7.0]]))
    assert near.log_prob(y).mean() > -0.15
    assert far.probs.max() < 0.7
    assert far.mutual_information.min() > 3 * near.mutual_information.mean()


@pytest.mark.slow
def test_masked_targets_and_a_dict_of_inputs():
    def grouped(x, y=None):
        f = jnp.tanh(x["t"] @ weight("w1", 1, 20) + weight("b1", 20)) @ weight("w2", 20) + weight("u", 2)[x["group"]]
        with numpyro.handlers.mask(mask=True if y is None else ~jnp.isnan(y)):
            numpyro.sample(
                "y", dist.Normal(f, numpyro.param("noise", 1.0, constraint=dist.constraints.positive)), obs=y
            )

    rng = np.random.default_rng(0)
    x = {"t": rng.uniform(-2, 2, (100, 1)), "group": np.arange(100) % 2}
    truth = np.sin(2 * x["t"][:, 0]) + x["group"]
    y = np.where(np.arange(100) % 5, truth + 0.1 * rng.normal(size=100), np.nan)
    posterior = bp.fit(bp.standardized(grouped), x, y, bp.FBNN(domain={"t": (-3, 3)}))
    assert rmse(posterior.predict(x).mean, truth) < 0.1


@pytest.mark.slow
def test_a_network_too_small_for_the_prior_is_pointed_out():
    posterior = bp.fit(bp.nn.mlp(hidden=(3,)), *sine(), bp.FBNN(prior=bp.gp.Periodic(period=1.0)))
    assert "unable to follow that prior" in posterior.diagnose().problems[-1]


def test_the_box_comes_from_the_training_inputs_and_keeps_them_valid():
    x = {"a": np.array([[1.0, -1.0], [100.0, 1.0]], np.float32), "index": np.array([0, 2], np.int32)}
    box = Box.around(x)
    rows = box.added_to(x, np.random.default_rng(0).random((500, box.columns)))
    assert 0 < rows["a"][:, 0].min() < 2 and 100 < rows["a"][:, 0].max() < 115  # noqa: PT018
    assert set(rows["index"]) == {0, 1, 2}
    lone = Box.around(np.array([0.0, 2.0]))
    assert (lone.low, lone.high) == (-1, 3)
    for domain in [(1, 0), (0, np.inf), 5, ([0, 0, 0], [1, 1, 1]), {"a": (0, 1)}]:
        with pytest.raises(bp.ModelError, match="domain must be"):
            Box.given(domain, x["a"], Scaling())


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda key, x: np.sin(x[:, 0]), "written with jax.numpy"),
        (lambda key, x: jax.random.normal(key, x.shape), "one function's values"),
        (lambda key, x: x[:, 0], "differ from key to key"),
        (bp.gp.RBF([1.0, 2.0, 3.0]), "3 entries, but x has 2 columns"),
    ],
)
def test_a_bad_prior_is_named(prior, message):
    with pytest.raises(bp.ModelError, match=message):
        bp.fit(network, *wave_data(), bp.FBNN(prior=prior))


def test_a_likelihood_without_a_function_is_named():
    def gamma(x, y=None):
        numpyro.sample("y", dist.Gamma(2.0, jnp.exp(x[:, 0] * weight("w"))), obs=y)

    with pytest.raises(bp.ModelError, match="Gamma likelihood"):
        bp.fit(gamma, np.ones((5, 1)), np.ones(5), "fbnn")


@pytest.mark.parametrize("setting", [{"prior": "rbf"}, {"prior": bp.gp.RBF}, {"functions": 30}, {"jitter": 0}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValueError, match=f"{next(iter(setting))} must be"):
        bp.FBNN(**setting)


@pytest.mark.slow
def test_the_example(tmp_path, monkeypatch):
    years = np.arange(2005, 2019, 1 / 12)
    co2 = 380 + 2 * (years - 2005) + 3 * np.sin(2 * np.pi * years) + np.random.default_rng(0).normal(0, 0.3, len(years))
    (tmp_path / "series").mkdir()
    pd.DataFrame({"decimal_year": years, "co2_ppm": co2}).to_csv(tmp_path / "series" / "mauna_loa_co2.csv")
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "fbnn_extrapolation.py"))
    monkeypatch.chdir(tmp_path)
    errors = example["main"](["--data", str(tmp_path)])
    assert errors["wave"]["FBNN"] < 0.25 < errors["wave"]["MeanField"]
    assert errors["Mauna Loa"]["FBNN"] < 1
    assert len(list(tmp_path.glob("*.png"))) == 2
