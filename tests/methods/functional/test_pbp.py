"""PBP against closed forms and Monte Carlo."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bnnppl as bp
from bnnppl.methods.functional.relu_network import find_network
from bnnppl.posterior.moments import propagate
from tests.problems import NOISE, observe, program_of, wave_data, weight

X, Y = wave_data()
X_TEST, Y_TEST = wave_data(40, seed=1)


def rectified(x, y=None, activation=jax.nn.relu, prior=None, finish=observe, penalised=False):
    w1 = numpyro.sample("w1", (prior or dist.Normal(0, 1)).expand([2, 12]).to_event(2))
    hidden = numpyro.deterministic("hidden", activation(x @ w1 + weight("b1", 12)))
    f = numpyro.deterministic("f", hidden @ weight("w2", 12) / 12**0.5 + weight("b2"))
    if penalised:
        numpyro.factor("penalty", -jnp.abs(w1).sum())
    finish(f, y, numpyro.sample("noise", dist.HalfNormal(1)))


@pytest.fixture(scope="module")
def posterior():
    return bp.fit(rectified, X, Y, "pbp")


def test_moments_through_one_hidden_layer_are_exact():
    rng = np.random.default_rng(0)
    means = [rng.normal(size=(3, 4)), rng.normal(size=(5, 2))]
    variances = [rng.uniform(0.1, 1, mean.shape) for mean in means]
    means[0][-1, :2] = -200, 200  # a unit that is always off, and one that is always on
    first, second = (rng.normal(m, v**0.5, (100_000, *m.shape)) for m, v in zip(means, variances, strict=True))
    for kept in (np.s_[:], np.s_[2:]):  # the large unit would hide errors in the others
        parts = [[a[0][:, kept], a[1][kept]] for a in (means, variances)]
        outputs = np.maximum(X[:3] @ first[:, :-1, kept] + first[:, -1:, kept], 0) @ second[:, :-1][:, kept]
        outputs, found = outputs + second[:, -1:], jax.jit(propagate)(*parts, X[:3])
        np.testing.assert_array_less(np.abs(found.mean - outputs.mean(0)), 0.015 * outputs.std(0))
        np.testing.assert_allclose(found.variance, outputs.var(0), rtol=0.04)


@pytest.mark.parametrize("passes", [1, 3])
def test_one_weight_is_exact_and_each_pass_counts_the_data(passes):
    def line(x, y=None):
        w = numpyro.sample("w", dist.Normal(0.5, 0.2).expand([1]).to_event(1))
        with numpyro.handlers.mask(mask=True if y is None else ~jnp.isnan(y)):
            observe(2 * (x @ w), y)

    x, y = X[:21, :1], np.append(Y[:20], np.nan)
    precision = 25 + passes * np.sum((2 * x[:20]) ** 2) / NOISE**2
    mean = (25 * 0.5 + passes * 2 * x[:20, 0] @ y[:20] / NOISE**2) / precision
    posterior = bp.fit(line, x, y, bp.PBP(passes=passes))
    assert posterior.values(0)["w"] == pytest.approx(mean, rel=1e-4)
    assert posterior.predictor.variances[0][0] == pytest.approx(4 / precision, rel=1e-4)


def test_it_learns_the_function_and_the_noise_and_says_how(posterior):
    prediction = posterior.predict(X_TEST)
    assert np.sqrt(np.mean((prediction.mean - Y_TEST) ** 2)) < 0.5 * Y_TEST.std()
    assert prediction.aleatoric_std[0] == pytest.approx(0.2, rel=0.5)
    assert (posterior.diagnose().status, len(posterior.objective)) == ("approximate", 40)
    assert "the model's priors on w1, b1, w2, b2" in posterior.summary()
    assert "own prior: noise" in posterior.summary()
    assert bp.fit(rectified, X, Y, bp.PBP(passes=4)).diagnose().status == "unconverged"


def test_draws_are_functions_with_the_propagated_moments(posterior):
    prediction, predictor = posterior.predict(X_TEST), posterior.predictor
    moments = jax.jit(propagate)(predictor.means, predictor.variances, X_TEST)
    np.testing.assert_array_less(np.abs(prediction.mean - moments.mean[:, 0]), 0.12 * prediction.epistemic_std)
    np.testing.assert_allclose(prediction.epistemic_std**2, moments.variance[:, 0], rtol=0.16)
    assert np.corrcoef(prediction.draws[0].T).min() < 0.5
    np.testing.assert_allclose(posterior.predict(X_TEST[::-1]).draws[..., ::-1], prediction.draws, atol=1e-5)
    np.testing.assert_allclose(jax.jit(posterior.function(3))(X_TEST[:5]), prediction.draws[0, 3, :5], atol=1e-5)
    assert prediction.sites.keys() == {"f"}
    np.testing.assert_allclose(prediction.sites["f"], prediction.draws, atol=1e-6)


def test_samples_are_refused_but_the_rest_works(posterior):
    with pytest.raises(bp.ModelError, match="Use `predict`"):
        _ = posterior.samples
    assert posterior.extend(draws=5).shape == (1, 1005)
    started = bp.fit(rectified, X, Y, bp.PBP(passes=1), init=posterior)
    assert started.objective[0] > posterior.objective[0]


@pytest.mark.parametrize("centered", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_scales_of_a_hierarchical_prior_are_learned(centered):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 30))
    y = x @ rng.normal(0, [0.1, 2.0], (30, 2)) + rng.normal(0, [0.3, 1.0], (200, 2))

    def hierarchical(x, y=None):
        scale = numpyro.sample("scale", dist.HalfNormal(jnp.full(2, 2.0)).to_event(1))
        w = weight("w", 30, 2, scale=scale) if centered else scale * weight("w", 30, 2)
        noise = numpyro.sample("noise", dist.HalfNormal(jnp.ones(2)).to_event(1))
        numpyro.sample("y", dist.Normal(x @ w, noise).to_event(1), obs=y)

    values = bp.fit(hierarchical, x, y, "pbp").values(0)
    np.testing.assert_allclose(values["scale"], [0.1, 2.0], rtol=0.3)
    np.testing.assert_allclose(values["noise"], [0.3, 1.0], rtol=0.25)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation": jnp.tanh}, "ReLU activations, but the model uses tanh"),
        ({"prior": dist.Laplace(0, 1)}, "site 'w1' has a Laplace prior"),
        ({"prior": dist.Normal(0, 1).mask(False)}, "site 'w1' has a MaskedDistribution prior"),
        ({"penalised": True}, "site 'penalty' makes them something else"),
        ({"finish": lambda f, y, s: numpyro.sample("y", dist.Laplace(f, s), obs=y)}, "a Normal likelihood"),
        ({"finish": lambda f, y, s: observe(f, y, s * jnp.exp(f))}, "the same noise on every row"),
        ({"finish": lambda f, y, s: observe(jnp.sin(f), y, s)}, "last dense layer's output as the mean"),
    ],
)
def test_what_a_model_lacks_is_named(change, message):
    with pytest.raises(bp.ModelError, match=message):
        find_network(*program_of(partial(rectified, **change), X, Y))


def test_a_relu_is_recognised_in_double_precision():
    program, point = program_of(rectified, X, Y, "float64")
    with program.model.numerics.applied():
        assert find_network(program, point).sites == ("w1", "b1", "w2", "b2")
