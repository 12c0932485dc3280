from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest

import bnnppl as bp
from tests.methods.variational.test_mean_field import assert_at_optimum, correlated, linear
from tests.problems import observe, weight

NAMES = ["vogn", "ivon", "noisy-kfac"]
slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.filterwarnings("ignore:The prior predicts")
@pytest.mark.parametrize("name", ["vogn", "ivon"])
@pytest.mark.parametrize(
    ("rows", "input_scale", "target_scale"),
    [(2000, 1, 1), (2000, np.array([1e4, 1, 1e-3, 30, 1]), 1), slow(400, 1, 1e4), slow(400, 1, 1e-4)],
)
def test_defaults_reach_the_mean_field_optimum_on_any_scale(name, rows, input_scale, target_scale):
    x, y = correlated(rows)
    x, y, settings = x * input_scale, y * target_scale, {"prior": 1.0 * target_scale, "noise": 0.5 * target_scale}
    assert_at_optimum(bp.fit(partial(linear, **settings), x, y, name), x, y, **settings)


def test_a_wrong_noise_level_narrows_vogn_but_not_ivon():
    x, y = correlated(2000)
    y = y + 1.5 * np.random.default_rng(1).normal(size=2000)
    assert_at_optimum(bp.fit(linear, x, y, "ivon"), x, y)
    fitted = bp.fit(linear, x, y, "vogn").predictor
    squares = (y - x @ fitted.loc) ** 2 + x**2 @ fitted.scale**2
    np.testing.assert_allclose(fitted.scale**-2, 1 + squares @ x**2 / 0.5**4, rtol=0.05)


def test_temperatures_augmentation_several_samples_and_a_schedule():
    x, y = correlated(100)
    schedule = optax.cosine_decay_schedule(0.1, 2000, 0.05)
    settings = {"temperature": 0.25, "likelihood_temperature": 400, "augmentation_factor": 4}
    method = bp.IVON(steps=2000, step_size=schedule, samples=8, curvature_rate=0.01, **settings)
    assert_at_optimum(bp.fit(linear, x, y, method), x, y, noise=5.0, temperature=0.25)
    assert bp.VOGN(augmentation_factor=4).other_target == "augmentation factor 4"


@pytest.mark.parametrize("method", [bp.MeanField, bp.IVON])
def test_scales_shrink_with_the_root_of_a_tiny_temperature(method):
    x, y = correlated(100)
    scale = bp.fit(linear, x, y, method(temperature=1e-9)).predictor.scale
    np.testing.assert_allclose(scale, np.sqrt(1e-9 / (1 + (x**2).sum(0) / 0.25)), rtol=0.25)


def test_noisy_kfac_has_the_covariance_of_a_linear_model_with_two_outputs():
    noise = np.array([0.5, 2.0])

    def model(x, y=None):
        f = (x @ weight("w", 5, 2, scale=100.0)) / 2 + weight("b", 2, scale=100.0)
        numpyro.sample("y", dist.Normal(f, noise).to_event(1), obs=y)

    x, y = correlated(400)
    x, y = x + 0.5, np.column_stack([y, -4 * y])
    posterior = bp.fit(model, x, y, bp.NoisyKFAC(draws=4000))
    draws = np.concatenate([posterior.samples["w"][0], posterior.samples["b"][0][:, None]], 1)
    design = np.column_stack([x / 2, np.ones(400)])
    for output in (0, 1):
        precision = design.T @ design / noise[output] ** 2 + np.eye(6) / 100**2
        mean = np.linalg.solve(precision, design.T @ y[:, output] / noise[output] ** 2)
        white = (draws[..., output] - mean) @ np.linalg.cholesky(precision)
        np.testing.assert_allclose(white.mean(0), 0, atol=0.5)
        np.testing.assert_allclose(np.cov(white.T), np.eye(6), atol=0.2)


def test_noisy_kfac_keeps_a_strong_prior_exactly():
    x, y = correlated(100)
    fitted = bp.fit(partial(linear, prior=0.1), x, y, "noisy-kfac").predictor
    (root,), (output_root,) = fitted.input_roots, fitted.output_roots
    np.testing.assert_allclose(np.linalg.inv(root @ root.T) / output_root**2, x.T @ x / 0.25 + 100 * np.eye(5), 0.1)


def test_what_a_model_lacks_is_named():
    x, y = correlated(100)
    with pytest.raises(bp.ModelError, match=r"needs a dense or convolutional layer.*'a'"):
        bp.fit(lambda x, y=None: observe(x[:, 0] * weight("a"), y), x, y, "noisy-kfac")
    with pytest.raises(bp.ModelError, match=r"Normal or Laplace priors.*_weight'"):
        bp.fit(bp.nn.mlp((2,), prior=bp.priors.StudentT()), x, y, "noisy-kfac")
    with pytest.raises(bp.ModelError, match="rows cannot be separated"):
        bp.fit(lambda x, y=None: linear(x - x.mean(0), y), x, y, "vogn")


@pytest.mark.parametrize("name", ["vogn", slow("ivon"), slow("noisy-kfac")])
def test_param_sites_are_learned(name):
    def model(x, y=None):
        linear(x, y, noise=numpyro.param("noise", 5.0, constraint=dist.constraints.positive))

    assert bp.fit(model, *correlated(400), name).params["noise"] == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("prior", [bp.priors.ARD(), slow(bp.priors.LearnedScale(centered=True))], ids=str)
@pytest.mark.slow
def test_hierarchical_networks_learn_what_no_line_can(name, prior):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (800, 2))
    f = x[:, 0] ** 2
    posterior = bp.fit(bp.nn.mlp((16,), prior=prior), x[:600], f[:600] + 0.2 * rng.normal(size=600), name)
    assert np.mean((posterior.predict(x[600:]).mean - f[600:]) ** 2) < 0.05 * f.var()
    assert posterior.diagnose().ok


@pytest.mark.parametrize(
    "method", [bp.MeanField(local_convolutions=True), slow("vogn"), slow("ivon"), slow("noisy-kfac")], ids=str
)
def test_a_convolution_finds_an_edge(method):
    def model(x, y=None):
        features = jax.lax.conv_general_dilated(x, weight("k", 4, 1, 2), (1,), "VALID") + weight("b", 4)[:, None]
        logits = jnp.abs(features).mean(2) @ weight("v", 4, scale=3.0) + weight("c", scale=3.0)
        numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)

    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    x = (np.where(y[:, None], (-1) ** np.arange(6), 1) + 0.2 * rng.normal(size=(100, 6)))[:, None]
    x *= rng.choice([-1, 1], (100, 1, 1))
    assert np.mean(bp.fit(model, x[:60], y[:60], method).predict(x[60:]).probs.argmax(1) == y[60:]) > 0.9


@pytest.mark.parametrize(
    "settings", [{"momentum": 1}, {"samples": 0}, {"curvature_rate": 2}, {"augmentation_factor": 0}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bp.VOGN(**settings)
