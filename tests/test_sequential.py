"""`fit(prior=)`: two halves of the data in turn give what the whole gives."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import bnnppl as bp
from bnnppl.methods import METHODS
from bnnppl.methods.variational.expectations import sampled_sites
from bnnppl.program import build_program
from bnnppl.program.sequential import Correlated
from tests.problems import NOISE, linear, linear_data, linear_posterior, network, observe, wave_data, weight

X, Y = linear_data(100)
FIRST, SECOND = (X[:50], Y[:50]), (X[50:], Y[50:])
QUICK = bp.MeanField(steps=20, draws=50)


def fit(model, x, y, method, **options):
    return bp.fit(model, x, y, method, progress=False, **options)


def exact_draws(model=linear, x=None, y=None):
    half = linear_posterior(*FIRST)
    return bp.Posterior.from_samples(model, {"w": stats.multivariate_normal(*half).rvs((2, 2000), 0)}, x, y)


def assert_is_the_whole(draws):
    """`draws` is (chain, draw, 3). Once whitened by the exact posterior, they are standard normal."""
    whole = linear_posterior(X, Y)
    white = np.linalg.solve(np.linalg.cholesky(whole.covariance), (draws.reshape(-1, 3) - whole.mean).T)
    assert white.mean(1) == pytest.approx(np.zeros(3), abs=0.15)
    assert np.cov(white) == pytest.approx(np.eye(3), abs=0.17)


def test_draws_carry_their_correlations():
    second = fit(linear, *SECOND, bp.NUTS(chains=2, warmup=200, draws=1000), prior=exact_draws())
    assert_is_the_whole(second.samples["w"])
    assert "the means and covariance of its draws" in second.summary()


def test_three_parts_by_laplace_equal_the_whole():
    posterior = None
    for rows in np.array_split(np.arange(100), 3):
        posterior = fit(linear, X[rows], Y[rows], bp.Laplace(curvature="full", draws=4000), prior=posterior)
    assert_is_the_whole(posterior.predict(np.eye(3)).draws)


def test_a_pyro_model_takes_a_prior():
    pyro, torch = pytest.importorskip("pyro"), pytest.importorskip("torch")

    def model(x, y=None):
        w = pyro.sample("w", pyro.distributions.Normal(torch.zeros(3), 1).to_event(1))
        pyro.sample("y", pyro.distributions.Normal(x @ w, NOISE).to_event(1), obs=y)

    second = fit(model, *SECOND, bp.Laplace(curvature="full", draws=4000), prior=exact_draws(model))
    assert_is_the_whole(second.predict(np.eye(3)).draws)


def test_mean_field_updates_in_closed_form_and_compiles_once(caplog):
    first = fit(linear, *FIRST, "mean-field")
    second = fit(linear, *SECOND, "mean-field", prior=first)
    before, (x, y) = first.predictor, SECOND
    precision = np.diag(before.scale**-2.0) + x.T @ x / NOISE**2
    mean = np.linalg.solve(precision, before.loc / before.scale**2 + x.T @ y / NOISE**2)
    assert second.predictor.scale == pytest.approx(np.diag(precision) ** -0.5, rel=0.05)
    assert second.predictor.loc == pytest.approx(mean, abs=0.01)
    assert not sampled_sites(build_program(second.traced, *SECOND)[0].model)
    with jax.log_compiles():
        third = fit(linear, *FIRST, "mean-field", prior=second)
    assert "Compiling jit(_advance)" not in caplog.text
    assert "collapsed" not in str(fit(linear, 0 * X[:50], Y[:50], "mean-field", prior=third).diagnose())


def test_a_block_has_the_density_of_its_gaussian():
    rng = np.random.default_rng(0)
    left, right, scale, units = rng.normal(size=(3, 3)), rng.normal(size=(2, 2)), *rng.uniform(0.5, 2, (2, 3, 2))
    root = units.reshape(-1, 1) * np.kron(left, right) * scale.ravel()
    block, deviations = Correlated.of(np.arange(6), left, right, scale, units)
    point = root @ rng.normal(size=6)
    expected = stats.multivariate_normal(cov=root @ root.T).logpdf(point)
    assert block.log_densities(point.reshape(3, 2)).sum() == pytest.approx(expected)
    assert deviations.ravel() == pytest.approx(np.linalg.norm(root, axis=1))


def test_a_factor_is_not_counted_twice_and_params_are_held():
    def model(x, y=None):
        w, noise = weight("w", 3), numpyro.sample("noise", dist.HalfNormal(1))
        numpyro.factor("penalty", -5 * jnp.sum(w**2))
        observe(x @ w + numpyro.param("offset", 0.0), y, noise)

    first = fit(model, X, Y + 1, QUICK)
    second = fit(model, X, Y - 1, QUICK, prior=first)
    point = np.full(4, 0.3, np.float32)
    expected = stats.norm(first.predictor.loc, first.predictor.scale).logpdf(point).sum()
    assert build_program(second.traced, X, Y)[0].log_prior(point) == pytest.approx(expected, rel=1e-4)
    assert second.params["offset"] == first.params["offset"] != 0


@pytest.mark.slow
def test_chains_in_different_modes_are_not_pooled():
    x, y = wave_data(120)
    fitted = fit(network, x[:100], y[:100], "mean-field")
    signs = {"w1": -1, "b1": -1, "w2": -1, "noise": 1}  # the same functions
    mirrored = {name: np.concatenate([draws, signs[name] * draws]) for name, draws in fitted.samples.items()}
    second = fit(
        network, x[100:], y[100:], "mean-field", prior=bp.Posterior.from_samples(network, mirrored, x[:100], y[:100])
    )
    assert "from one of its draws" in second.summary()
    assert np.std(second.predict(x).mean - y) < 1.15 * np.std(fitted.predict(x).mean - y) < 0.6 * np.std(y)


def test_mirrored_chains_without_their_rows_are_refused():
    def product(x, y=None):
        observe(x[:, 0] * weight("a") * weight("b"), y)

    draws = np.random.default_rng(0).normal([[1], [-1]], 0.05, (2, 2, 200))
    with pytest.raises(bp.ModelError, match="not identified"):
        fit(product, X, Y, QUICK, prior=bp.Posterior.from_samples(product, dict(zip("ab", draws, strict=True))))


def test_what_the_first_fit_took_from_its_data_is_kept():
    model, counts = bp.nn.mlp(hidden=(), likelihood="poisson"), np.arange(100) // 5
    first = fit(model, X[:50], counts[:50], QUICK)
    second = fit(model, 1 + X[50:], counts[50:], QUICK, prior=first)
    assert second.traced.function.base_rate == counts[:50].mean()
    assert second.traced.scaling.inputs.shift == pytest.approx(X[:50].mean(0))
    assert "Its standardisation is kept" in second.summary()


def test_what_cannot_work_is_refused_by_name():
    first = fit(linear, *FIRST, QUICK)
    renamed, positive = (
        lambda x, y=None: observe(x @ weight("v", 3), y),
        lambda x, y=None: observe(x @ numpyro.sample("w", dist.HalfNormal(jnp.ones(3))), y),
    )
    point = bp.Posterior.from_samples(linear, {"w": np.ones((1, 1, 3))})
    for model, x, method, prior, message in [
        (renamed, X, QUICK, first, "site 'v'"),
        (linear, X[:, :2], QUICK, first, "Site 'w' has shape"),
        (positive, X, QUICK, first, "Site 'w' has another support"),
        (positive, X, QUICK, exact_draws(), "site 'w' in `prior` are not inside"),
        (linear, X, "fbnn", first, "FBNN"),
        (linear, X, "pbp", exact_draws(), "PBP needs independent priors"),
        (linear, X, QUICK, point, "no distribution"),
        (linear, X, QUICK, bp.priors.Normal(), "must be the Posterior"),
    ]:
        with pytest.raises(bp.ModelError, match=message):
            fit(model, x, Y, method, prior=prior)


def test_a_checkpoint_knows_its_prior(tmp_path):
    first = fit(linear, *FIRST, QUICK)
    other = replace(first, predictor=replace(first.predictor, scale=2 * first.predictor.scale))
    runs = [fit(linear, *SECOND, QUICK, prior=first, checkpoint=tmp_path / "run") for _ in range(2)]
    assert np.array_equal(*(run.samples["w"] for run in runs))
    with pytest.raises(ValueError, match="prior"):
        fit(linear, *SECOND, QUICK, prior=other, checkpoint=tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(METHODS.keys() - {"fbnn"}))
def test_every_method_remembers_the_first_rows(name):
    model, (x, y) = bp.nn.mlp(hidden=(8,), activation="relu"), wave_data(210)
    first = fit(model, x[:200], y[:200], "mean-field")
    second = fit(model, x[200:], y[200:], name, prior=first)
    assert np.std(second.predict(x).mean - y) < 1.5 * np.std(first.predict(x).mean - y)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nuts", "sghmc", "vogn", "noisy-kfac", "fbnn", "pbp", "laplace", "swag"])
def test_every_distribution_can_be_a_prior(name):
    model, (x, y) = bp.nn.mlp(hidden=(8,), activation="relu"), wave_data(210)
    second = fit(model, x[200:], y[200:], "mean-field", prior=fit(model, x[:200], y[:200], name))
    assert np.std(second.predict(x).mean - y) < 0.6 * np.std(y)
