"""Users' guides as a method, and fitted posteriors as guides, in both languages."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import Predictive, Trace_ELBO, autoguide
from scipy import stats

import bnnppl as bp
from bnnppl.methods import METHODS
from bnnppl.program import build_program
from tests.problems import NOISE, linear, linear_data, linear_posterior, observe

X, Y = linear_data(300)  # enough rows for minibatches
EXACT = linear_posterior(X, Y)
QUICK = bp.MeanField(steps=100, draws=2000, initial_scale=0.3)


def fit(model, method, x=X, y=Y, **options):
    return bp.fit(model, x, y, method, progress=False, **options)


def assert_is_exact(posterior):
    white = np.linalg.solve(np.linalg.cholesky(EXACT.covariance), (posterior.samples["w"][0] - EXACT.mean).T)
    assert white.mean(1) == pytest.approx(np.zeros(3), abs=0.2)
    assert np.cov(white) == pytest.approx(np.eye(3), abs=0.2)
    assert posterior.diagnose().status == "approximate"


@pytest.mark.slow
def test_a_full_rank_autoguide_finds_the_posterior_and_its_evidence():
    posterior = fit(linear, bp.Guide(autoguide.AutoMultivariateNormal, draws=4000))
    assert_is_exact(posterior)
    evidence = stats.multivariate_normal(cov=X @ X.T + NOISE**2 * np.eye(len(X))).logpdf(Y)
    assert posterior.diagnose().checks["ELBO"] == pytest.approx(evidence, abs=1)
    assert posterior.extend(draws=5).shape == (1, 4005)


def test_a_constrained_site_has_its_jacobian_and_params_are_learned():
    """The precision's posterior is a Gamma, and the best offset is the mean."""

    def model(x, y=None):
        precision = numpyro.sample("precision", dist.Gamma(2, 1))
        observe(jnp.full(len(x), numpyro.param("offset", 0.0)), y, precision**-0.5)

    def guide(x, y=None):
        shape, mean = (numpyro.param(name, 1.0, constraint=dist.constraints.positive) for name in ("shape", "mean"))
        numpyro.sample("precision", dist.Gamma(shape, shape / mean))

    y = Y[:4] + 1
    posterior = fit(model, bp.Guide(guide, draws=4000), X[:4], y)
    exact = stats.gamma(2 + len(y) / 2, scale=1 / (1 + len(y) * y.var() / 2))
    draws = posterior.samples["precision"]
    assert (draws.mean(), draws.std()) == pytest.approx((exact.mean(), exact.std()), rel=0.07)
    assert posterior.params["offset"] == pytest.approx(y.mean(), abs=0.03)


def test_guides_that_do_not_fit_the_model_are_refused():
    def guide_of(name, distribution):
        return bp.Guide(lambda x, y=None: numpyro.sample(name, distribution))

    for method, message in [
        (guide_of("v", dist.Normal(jnp.zeros(3))), "does not sample the model's site 'w'"),
        (guide_of("w", dist.Normal(jnp.zeros(2))), r"shape \(3,\) in the model"),
        (guide_of("w", dist.Poisson(jnp.ones(3))), "not reparameterised"),
        (bp.Guide(linear), "observed site"),
    ]:
        with pytest.raises(bp.ModelError, match=message):
            fit(linear, method)
    with pytest.raises(bp.ModelError, match="would be ignored"):
        fit(linear, guide_of("w", dist.Normal(jnp.zeros(3))), init={"w": np.zeros(3)})
    assert "guide" not in METHODS
    with pytest.raises(ValueError, match=r"Guide\(guide\)"):
        fit(linear, "guide")


def awkward(ppl, dist, arrays):
    """Sites in a plate, with constraints, with a support that depends on another, and without a prior."""

    def model(x, y=None):
        reach = ppl.sample("reach", dist.HalfNormal(1.0))
        bias = ppl.sample("bias", dist.Uniform(-reach, reach))
        shares = ppl.sample("shares", dist.Dirichlet(arrays.ones(3)))
        with ppl.plate("columns", 3):
            w = ppl.sample("w", dist.Normal(0.0, 1.0))
        gain = ppl.param("gain", arrays.ones(()), constraint=dist.constraints.positive)
        f = ppl.deterministic("f", gain * (x * w * shares).sum(-1) + bias)
        with ppl.plate("rows", len(x)):
            ppl.sample("y", dist.Normal(f, 2.0), obs=y)

    return model


def elbo_of(posterior, x, y):
    """Its value and its standard deviation in one draw."""
    fitted, (program, _) = posterior.predictor, build_program(posterior.traced, x, y)
    normal = stats.norm(fitted.loc, fitted.scale)
    draws = normal.rvs((4000, program.size), 0)
    terms = jax.jit(jax.vmap(program.with_params(fitted.params).log_density))(draws) - normal.logpdf(draws).sum(1)
    return float(terms.mean()), float(terms.std())


def assert_has_the_moments(draws, expected, error):
    assert np.all(np.abs(np.mean(draws, 0).squeeze() - expected.mean(0)) < error * expected.std(0))
    assert np.std(draws, 0).squeeze() == pytest.approx(expected.std(0), rel=error)


def test_numpyro_accepts_a_fitted_guide():
    model, x, y = awkward(numpyro, dist, jnp), X[:20], Y[:20]
    posterior = fit(model, QUICK, x, y)
    guide, key = posterior.guide(), jax.random.key(0)
    draws = Predictive(model, guide=guide, num_samples=2000)(key, x)
    assert_has_the_moments(draws["f"], posterior.predict(x).draws[0], 0.15)
    loss = jax.jit(lambda key: Trace_ELBO(2000).loss(key, posterior.params, model, guide, x, y))(key)
    elbo, spread = elbo_of(posterior, x, y)
    assert -loss == pytest.approx(elbo, abs=0.1 * spread)


def test_a_standardised_fit_comes_with_its_model():
    x, y = 50 + 10 * X, 1000 + 100 * Y
    posterior = fit(bp.nn.mlp(hidden=(4,)), QUICK, x, y)
    with pytest.raises(bp.ModelError, match="model_and_guide"):
        posterior.guide()
    model, guide = posterior.model_and_guide()
    draws = Predictive(model, guide=guide, num_samples=2000)(jax.random.key(0), x[:5])
    assert_has_the_moments(draws["y"], posterior.predict(x[:5]).sample()[0], 0.15)


def test_other_posteriors_are_no_guides():
    with pytest.raises(bp.ModelError, match="given samples"):
        bp.Posterior.from_samples(linear, {"w": np.ones((1, 5, 3))}).guide()


@pytest.fixture
def pyro():
    pyro = pytest.importorskip("pyro")
    with pyro.get_param_store().scope():
        yield pyro


def test_pyro_accepts_a_fitted_guide(pyro):
    import torch

    x, y = 5 + X[:20], 100 + 10 * Y[:20]
    posterior = fit(bp.standardized(awkward(pyro, pyro.distributions, torch)), QUICK, x, y)
    (model, guide), tensors = posterior.model_and_guide(), [torch.tensor(a, dtype=torch.float32) for a in (x, y)]
    pyro.set_rng_seed(0)
    draws = pyro.infer.Predictive(model, guide=guide, num_samples=200)(tensors[0])
    for name, expected in posterior.samples.items():
        assert_has_the_moments(draws[name].numpy(), expected[0], 0.3)
    assert pyro.param("gain").item() == pytest.approx(posterior.params["gain"])
    elbo, spread = elbo_of(posterior, x, y)
    loss = pyro.infer.Trace_ELBO(200).loss(model, guide, *tensors)
    assert -loss == pytest.approx(elbo - len(y) * np.log(y.std()), abs=0.3 * spread)


@pytest.mark.parametrize("is_built", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_pyro_autoguide_finds_the_posterior_and_leaves_the_store(pyro, is_built):
    def model(x, y=None):
        w = pyro.sample("w", pyro.distributions.Normal(0.0, 1.0).expand([3]).to_event(1))
        with pyro.plate("rows", len(x)):
            pyro.sample("y", pyro.distributions.Normal(x @ w, NOISE), obs=y)

    kind = pyro.infer.autoguide.AutoMultivariateNormal
    assert_is_exact(fit(model, bp.Guide(kind(model) if is_built else kind, draws=4000)))
    assert not list(pyro.get_param_store().keys())
