"""Predictions from given draws, against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bnnppl as bp
from bnnppl.posterior import prediction as prediction_module
from bnnppl.posterior import predictors
from tests.problems import linear, linear_data, observe, weight

RNG = np.random.default_rng(0)
X, Y = linear_data(37)
W = (RNG.normal(size=(3, 2)) + 0.4 * RNG.normal(size=(2, 50, 3, 2))).astype(np.float32) / 2
F = np.einsum("ni,cdio->cdno", X, W)


def given(likelihood):
    def model(x, y=None):
        w = weight("w", 3, 2)
        numpyro.deterministic("size", jnp.sum(w**2))
        f = numpyro.deterministic("across", (x @ w).T).T
        numpyro.sample("y", likelihood(f), obs=y)

    return bp.Posterior.from_samples(model, {"w": W})


def heteroscedastic(f):
    return dist.Normal(f[:, 0], jnp.exp(f[:, 1] / 2))


CASES = {
    "normal": (heteroscedastic, stats.norm(F[..., 0], np.exp(F[..., 1] / 2)), Y),
    "student-t": (lambda f: dist.StudentT(4.0, f[:, 0], 0.5), stats.t(4, F[..., 0], 0.5), Y),
    "poisson": (lambda f: dist.Poisson(jnp.exp(f[:, 0])), stats.poisson(np.exp(F[..., 0])), RNG.poisson(2, 37)),
    "log-normal": (lambda f: dist.LogNormal(f[:, 0], 0.3), stats.lognorm(0.3, scale=np.exp(F[..., 0])), np.exp(Y)),
    "two outputs": (lambda f: dist.Normal(f, 0.5).to_event(1), stats.norm(F, 0.5), np.stack([Y, -Y], 1)),
}


@pytest.mark.parametrize("case", CASES)
def test_regression(case):
    likelihood, each, y = CASES[case]
    p = given(likelihood).predict(X)
    np.testing.assert_allclose(p.draws, each.mean(), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(p.mean, each.mean().mean((0, 1)), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(p.epistemic_std, each.mean().std((0, 1)), rtol=1e-4)
    np.testing.assert_allclose(p.aleatoric_std**2, each.var().mean((0, 1)), rtol=1e-4)
    np.testing.assert_allclose(p.std**2, each.moment(2).mean((0, 1)) - each.mean().mean((0, 1)) ** 2, rtol=1e-4)
    np.testing.assert_allclose(p.interval(0.8, noise=False), np.quantile(each.mean(), [0.1, 0.9], (0, 1)), atol=1e-4)
    np.testing.assert_allclose(p.cdf(y), each.cdf(y).mean((0, 1)), atol=1e-4)

    terms = (each.logpmf(y) if case == "poisson" else each.logpdf(y)).reshape(100, 37, -1).sum(-1)
    np.testing.assert_allclose(p.log_prob(y), special.logsumexp(terms, 0) - np.log(100), rtol=1e-4, atol=1e-4)
    for level, bound in zip([0.05, 0.95], p.interval(0.9), strict=True):
        if case == "poisson":
            assert (each.cdf(bound - 1).mean((0, 1)) < level).all()
            assert (each.cdf(bound).mean((0, 1)) >= level).all()
        else:
            np.testing.assert_allclose(each.cdf(bound).mean((0, 1)), level, atol=2e-4)

    standard = (p.sample(seed=1) - each.mean()) / each.std()
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.1)
    np.testing.assert_array_equal(p.sample(seed=1), p.sample(seed=1))


def test_a_mixtures_noise_is_right_in_every_draw():
    def model(x, y=None):
        components = dist.Normal(x * weight("w", 2))
        numpyro.sample("y", dist.MixtureSameFamily(dist.Categorical(jnp.ones(2) / 2), components), obs=y)

    w = np.random.default_rng(0).normal(1, 0.2, (2, 300, 2)).astype(np.float32)
    noise = bp.Posterior.from_samples(model, {"w": w}).predict(X[:, :2]).noise_draws
    np.testing.assert_allclose(noise**2, 1 + (X[:, :2] * w[:, :, None]).var(-1), rtol=1e-4)


def test_a_likelihood_without_formulas_is_simulated():
    def likelihood(f):
        return dist.TransformedDistribution(dist.Normal(f[:, 0], 0.3), dist.transforms.SigmoidTransform())

    p = given(likelihood).predict(X)
    simulated = special.expit(F[..., 0] + 0.3 * RNG.normal(size=(100, 2, 50, 37)))
    np.testing.assert_allclose(p.mean, simulated.mean((0, 1, 2)), atol=0.01)
    np.testing.assert_allclose(p.interval(0.9), np.quantile(simulated, [0.05, 0.95], (0, 1, 2)), atol=0.02)


@pytest.mark.parametrize("binary", [True, False])
def test_classification(binary):
    likelihood = (
        (lambda f: dist.Bernoulli(logits=f[:, 1] - f[:, 0])) if binary else (lambda f: dist.Categorical(logits=f))
    )
    p, each = given(likelihood).predict(X), special.softmax(F, -1)
    probs, labels = each.mean((0, 1)), (Y > 0).astype(int)
    np.testing.assert_allclose(p.draws, each[..., 1] if binary else each, atol=1e-6)
    np.testing.assert_allclose(p.probs, probs, atol=1e-6)
    np.testing.assert_allclose(p.entropy, stats.entropy(probs, axis=-1), atol=1e-5)
    np.testing.assert_allclose(p.mutual_information, p.entropy - stats.entropy(each, axis=-1).mean((0, 1)), atol=1e-5)
    np.testing.assert_allclose(p.log_prob(labels), np.log(probs[np.arange(37), labels]), atol=1e-5)
    with pytest.raises(bp.DataError, match="y holds 2"):
        p.log_prob(labels + 1)
    with pytest.raises(bp.ModelError, match="no interval"):
        p.interval()


def test_chunks_of_rows_and_draws_change_nothing(monkeypatch):
    monkeypatch.setattr(prediction_module, "_CHUNK_SIZE", 100)
    monkeypatch.setattr(prediction_module, "_KEPT_SIZE", 1)
    monkeypatch.setattr(predictors, "_CHUNK_BYTES", 900)
    p, (_, each, y) = given(heteroscedastic).predict(X), CASES["normal"]
    assert p._chunk == 16
    np.testing.assert_allclose(p.draws, F[..., 0], atol=1e-5)
    np.testing.assert_allclose(p.epistemic_std, F[..., 0].std((0, 1)), rtol=1e-4)
    np.testing.assert_allclose(p.log_prob_draws(y), each.logpdf(y), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(each.cdf(p.interval(0.5)[0]).mean((0, 1)), 0.25, atol=2e-4)
    np.testing.assert_allclose(p.covariance(), np.cov(F[..., 0].reshape(100, 37).T, ddof=0), atol=1e-5)
    np.testing.assert_allclose(p.sites["across"], F.swapaxes(-1, -2), atol=1e-5)
    np.testing.assert_allclose(p.sites["size"], (W**2).sum((2, 3)), rtol=1e-5)


def test_a_draw_is_a_differentiable_function():
    function = given(heteroscedastic).function(draw=53)
    np.testing.assert_allclose(jax.grad(lambda x: function(x).sum())(jnp.asarray(X[:2])), [W[1, 3, :, 0]] * 2)


def test_rows_that_affect_each_other_are_predicted_together(monkeypatch):
    monkeypatch.setattr(prediction_module, "_CHUNK_SIZE", 100)
    posterior = bp.Posterior.from_samples(lambda x, y=None: linear(x - x.mean(0), y), {"w": W[..., 0]})
    np.testing.assert_allclose(posterior.predict(X).draws, F[..., 0] - F[..., 0].mean(-1, keepdims=True), atol=1e-5)


def test_row_latents_exist_only_on_the_fitted_rows():
    def model(x, y=None):
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Normal(x + numpyro.sample("effect", dist.Normal(0, 1)), 1), obs=y)

    posterior = bp.fit(model, X[:, 0], Y, bp.HMC(draws=1000))
    np.testing.assert_allclose(posterior.predict(X[:, 0]).mean, (X[:, 0] + Y) / 2, atol=0.06)
    assert posterior.diagnose().status == "converged"
    with pytest.raises(bp.ModelError, match="'effect' has a latent value for each row"):
        posterior.predict(X[:, 1])


def test_wrong_shapes_are_named():
    posterior = bp.Posterior.from_samples(linear, {"w": W[..., 0]}, X)
    with pytest.raises(bp.DataError, match=r"x has shape \(rows, 2\), but the model was fitted to \(rows, 3\)"):
        posterior.predict(X[:, :2])
    with pytest.raises(bp.DataError, match=r"y has shape \(37, 3\)"):
        posterior.predict(X).log_prob(X)
    np.testing.assert_array_equal(posterior.predict(X).log_prob(Y[:, None]), posterior.predict(X).log_prob(Y))


def test_data_frames_are_matched_by_column_name():
    frame = pd.DataFrame(X, columns=list("abc"))
    posterior = bp.Posterior.from_samples(linear, {"w": W[..., 0]}, frame)
    np.testing.assert_allclose(posterior.predict(frame[list("cab")]).draws, F[..., 0], atol=1e-5)
    np.testing.assert_allclose(posterior.function(0)(frame[list("cab")]), F[0, 0, :, 0], atol=1e-5)
    with pytest.raises(bp.DataError, match=r"\['a', 'b', 'd'\]"):
        posterior.predict(frame.rename(columns={"c": "d"}))


def test_a_model_that_changed_since_its_fit_is_refused():
    settings = {"noise": 0.5}
    model = lambda x, y=None: observe(x @ weight("w", 3), y, settings["noise"])  # noqa: E731
    posterior = bp.Posterior.from_samples(model, {"w": W[..., 0]}, X)
    settings["noise"] = 5.0
    with pytest.raises(bp.ModelError, match="no longer computes"):
        posterior.predict(X[:3])


def test_the_prior_predictive_has_the_priors_covariance():
    p = bp.prior_predictive(linear, X[:4], draws=20_000)
    np.testing.assert_allclose(p.covariance(), X[:4] @ X[:4].T, atol=0.04 * (X[:4] ** 2).sum(1).max())
    np.testing.assert_allclose(p.aleatoric_std, 0.5, rtol=1e-4)
