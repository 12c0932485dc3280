"""Laplace against closed forms, and against Jacobians taken the slow and obvious way."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.flatten_util import ravel_pytree
from scipy import linalg, optimize, stats

import bnnppl as bp
from tests.problems import linear, linear_data, network, observe, wave_data, weight


def evidence_of(posterior):
    return posterior.diagnose().checks["log marginal likelihood"]


def covariance_of(posterior):
    """Over the flat weights, without Monte Carlo error."""
    size = posterior.traced.model.size
    covariance = np.zeros((size, size))
    for block in posterior.predictor.blocks:
        index = block.index.ravel()
        root = np.stack([block.colour(unit.reshape(block.index.shape)).ravel() for unit in np.eye(len(index))])
        covariance[np.ix_(index, index)] = root.T @ root
    return covariance


def affine(x, y=None):
    observe(x @ (0.5 * weight("w", 3, scale=2.0)) + numpyro.sample("b", dist.Normal(1.0, 3.0)), y)


@pytest.mark.parametrize("curvature", ["kronecker", "full"])
def test_evidence_and_predictive_are_exact_on_a_linear_model(curvature):
    x, y = linear_data(300)
    x = x + 1
    design, variances, centre = np.c_[0.5 * x, np.ones(300)], np.array([4, 4, 4, 9.0]), np.array([0, 0, 0, 1.0])
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.diag(1 / variances))
    mean = covariance @ (design.T @ y / 0.25 + centre / variances)
    marginal = stats.multivariate_normal(design @ centre, design * variances @ design.T + 0.25 * np.eye(300))

    posterior = bp.fit(affine, x, y, bp.Laplace(curvature=curvature, draws=5000))
    assert evidence_of(posterior) == pytest.approx(marginal.logpdf(y), abs=1e-3)
    np.testing.assert_allclose(posterior.predictor.mode, mean, atol=2e-5)
    np.testing.assert_allclose(covariance_of(posterior), covariance, rtol=1e-3)
    prediction, sd = posterior.predict(x), np.sqrt(np.sum(design @ covariance * design, 1))
    np.testing.assert_array_less(np.abs(prediction.mean - design @ mean), 0.05 * sd)
    np.testing.assert_allclose(prediction.epistemic_std, sd, rtol=0.04)
    np.testing.assert_allclose(prediction.std, np.hypot(sd, 0.5), rtol=2e-3)


def test_a_correlated_prior_and_rows_that_affect_each_other_are_exact_too():
    prior = 0.3 * np.eye(3) + 0.7

    def model(x, y=None):
        observe((x - x.mean(0)) @ numpyro.sample("w", dist.MultivariateNormal(jnp.zeros(3), prior)), y)

    x, y = linear_data(30)
    design = x - x.mean(0)
    marginal = stats.multivariate_normal(cov=design @ prior @ design.T + 0.25 * np.eye(30))
    posterior = bp.fit(model, x, y, "laplace")
    assert evidence_of(posterior) == pytest.approx(marginal.logpdf(y), abs=1e-3)
    covariance = np.linalg.inv(design.T @ design / 0.25 + np.linalg.inv(prior))
    np.testing.assert_allclose(
        posterior.predict(x).epistemic_std ** 2, np.diag(design @ covariance @ design.T), rtol=0.2
    )


def test_the_evidence_of_a_standardised_fit_is_in_the_users_units():
    x, y = linear_data()
    first, second = (bp.fit(bp.standardized(linear), x, unit * y, "laplace") for unit in (1, 10))
    assert evidence_of(first) - evidence_of(second) == pytest.approx(100 * np.log(10), abs=0.01)


def test_tuning_maximises_the_evidence():
    x, y = linear_data()
    y = 4 * y

    def loss(logs):
        return -stats.multivariate_normal(cov=np.exp(2 * logs[0]) * x @ x.T + np.exp(2 * logs[1]) * np.eye(100)).logpdf(
            y
        )

    best, posterior = optimize.minimize(loss, [0, 0]), bp.fit(linear, x, y, bp.Laplace(tune=True))
    scale, noise = np.exp(best.x)
    assert evidence_of(posterior) == pytest.approx(-best.fun, abs=0.01)
    assert posterior.diagnose().checks["factor on the prior of w"] == pytest.approx(scale, rel=0.03)
    np.testing.assert_allclose(posterior.predict(x).aleatoric_std, noise, rtol=0.01)
    assert "tuned" in posterior.other_target


def logits(values, x):
    h = jax.lax.conv_general_dilated(x, values["a"], (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return (jnp.tanh(h + values["b"]) * values["c"]).reshape(len(x), -1) ** 3 @ values["d"] + values["e"]


SHAPES = {"a": (2, 2, 1, 2), "b": (2,), "c": (2,), "d": (8, 3), "e": (3,)}
SCALES = {"a": 0.5, "b": 2.0, "c": 1.0, "d": 0.7, "e": 3.0}


def convolutional(x, y=None):
    values = {name: weight(name, *shape, scale=SCALES[name]) for name, shape in SHAPES.items()}
    numpyro.sample("y", dist.Categorical(logits=numpyro.deterministic("f", logits(values, x))), obs=y)


@pytest.fixture(scope="module")
def images():
    """Inputs, labels, some weights, the Jacobian there, each row's Fisher information, and the prior's precision."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(70, 3, 3, 1)), rng.integers(3, size=70)
    values = {name: rng.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
    flat, unravel = ravel_pytree(values)
    jacobian = np.asarray(jax.jit(jax.jacfwd(lambda w: logits(unravel(w), x)))(flat), float)
    probs = np.asarray(jax.nn.softmax(jax.jit(logits)(values, x)), float)
    fisher = probs[:, :, None] * (np.eye(3) - probs[:, None])
    prior = np.concatenate([np.full(np.prod(shape), SCALES[name] ** -2) for name, shape in SHAPES.items()])
    return x, y, values, jacobian, fisher, prior


@pytest.mark.parametrize("form", ["full", "diagonal", "last layer"])
def test_curvature_matches_the_jacobian(images, form):
    x, y, values, jacobian, fisher, prior = images
    precision = np.einsum("nki,nkl,nlj->ij", jacobian, fisher, jacobian) + np.diag(prior)
    settings = {"curvature": "full", "last_layer": True} if form == "last layer" else {"curvature": form}
    wanted = {
        "full": np.linalg.inv(precision),
        "diagonal": np.diag(1 / np.diag(precision)),
        "last layer": linalg.block_diag(np.zeros((12, 12)), np.linalg.inv(precision[12:, 12:])),
    }[form]
    posterior = bp.fit(convolutional, x, y, bp.Laplace(train=False, **settings), init=values)
    np.testing.assert_allclose(covariance_of(posterior), wanted, atol=1e-3)


def test_kronecker_factors_and_linearised_draws_of_a_convolutional_network(images):
    x, y, values, jacobian, fisher, prior = images
    patches = np.stack([x[:, i : i + 2, j : j + 2].reshape(70, 4) for i in (0, 1) for j in (0, 1)], 1)
    before = patches @ values["a"].reshape(4, 2) + values["b"]
    hidden = np.tanh(before) * values["c"]
    slopes = 3 * hidden**2 * values["c"] * (1 - np.tanh(before) ** 2)
    gradients = slopes[..., None] * values["d"].reshape(4, 2, 3)

    def block(inputs, outputs, index):
        inputs = np.concatenate([inputs, np.ones((*inputs.shape[:2], 1))], -1)
        factor = np.einsum("npi,npj->ij", inputs, inputs) / np.prod(inputs.shape[:2])
        return np.linalg.inv(np.kron(factor, outputs) + np.diag(prior[index]))

    posterior = bp.fit(convolutional, x, y, bp.Laplace(train=False, draws=3), init=values)
    covariance = covariance_of(posterior)
    first = block(patches, np.einsum("npik,nkl,npjl->ij", gradients, fisher, gradients), slice(10))
    np.testing.assert_allclose(covariance[:10, :10], first, atol=1e-4)
    np.testing.assert_allclose(
        covariance[12:, 12:], block(hidden.reshape(70, 1, 8) ** 3, fisher.sum(0), slice(12, 39)), atol=1e-3
    )

    deviations = posterior.predictor.map(posterior.traced.model, lambda draw, _: draw.deviation(), ())
    wanted = jax.jit(logits)(values, x) + np.einsum("nki,di->dnk", jacobian, deviations)
    prediction = posterior.predict(x)
    np.testing.assert_allclose(prediction.draws[0], jax.nn.softmax(wanted), atol=1e-4)
    np.testing.assert_allclose(prediction.sites["f"][0], wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("likelihood", "fisher", "tolerance"),
    [
        (lambda f: dist.Poisson(jnp.exp(f)), np.exp, 1e-3),
        (lambda f: dist.Bernoulli(probs=jax.nn.sigmoid(f)), lambda f: 1 / (2 + 2 * np.cosh(f)), 1e-3),
        (lambda f: dist.StudentT(4.0, f, 0.5), lambda f: 5 / 7 / 0.25 + 0 * f, 0.05),
        (lambda f: dist.Normal(f, jnp.exp(f)), lambda f: np.exp(-2 * f) + 2, 0.08),
    ],
    ids=["poisson", "bernoulli", "student-t", "heteroscedastic"],
)
def test_any_likelihood_gives_its_fisher_information(likelihood, fisher, tolerance):
    def model(x, y=None):
        numpyro.sample("y", likelihood(x @ weight("w", 3)).mask(x[:, 0] < 1), obs=y)

    (x, y), w = linear_data(), np.array([0.3, -0.2, 0.1])
    posterior = bp.fit(model, x, 1.0 * (y > 0), bp.Laplace(train=False), init={"w": w})
    wanted = x.T * fisher(x @ w) * (x[:, 0] < 1) @ x + np.eye(3)
    np.testing.assert_allclose(np.linalg.inv(covariance_of(posterior)), wanted, rtol=tolerance)


def test_it_starts_from_a_fit_has_no_samples_and_starts_another():
    x, y = wave_data()
    start = bp.fit(network, x, y, "map")
    posterior = bp.fit(network, x, y, bp.Laplace(train=False), init=start)
    np.testing.assert_allclose(posterior.predict(x).mean, start.predict(x).mean, atol=0.02)
    assert posterior.values(5)["noise"] == pytest.approx(0.2, abs=0.04)
    with pytest.raises(bp.ModelError, match="Use `predict`"):
        _ = posterior.samples


def test_what_it_cannot_do_is_refused_before_training():
    x, y = wave_data()
    with pytest.raises(bp.ModelError, match="limited to 5,000 weights"):
        bp.fit(bp.nn.mlp((80, 80)), x, y, bp.Laplace(curvature="full"))
    with pytest.raises(bp.ModelError, match="needs trained weights"):
        bp.fit(network, x, y, bp.Laplace(train=False))
    with pytest.raises(ValueError, match="curvature must be"):
        bp.Laplace(curvature="kron")
