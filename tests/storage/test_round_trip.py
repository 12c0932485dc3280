"""What a loaded fit can do, and which models it refuses. Every method's round trip is in methods/test_contract.py."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray
from numpyro.infer.autoguide import AutoNormal

import bnnppl as bp
from bnnppl.methods.trained.mode import PointDraws
from bnnppl.posterior import GaussianDraws, WeightDraws
from bnnppl.pytree import pytree
from tests.problems import linear, network, observe, wave_data, weight

X, Y = wave_data()
X_NEW = wave_data(5, seed=1)[0]


@pytree
class Doubled(WeightDraws):
    def values(self, model):
        return model.constrain(2 * self.draws, self.params)


@pytree
class OwnCode(WeightDraws):
    def run(self, model, graph, x, output):
        return super().run(model, graph, -x, output)


@dataclass(frozen=True)
class Scatter(bp.Method):
    """A user's own method, which costs nothing: random points."""

    name = "scatter"
    optimises_params = True

    kind: Any = WeightDraws

    def run(self, program, runner):
        points, params = runner.starting_points(20), np.asarray(program.params)
        if self.kind is GaussianDraws:
            seeds = GaussianDraws.seeds(runner.rng(), 20)
            return bp.Result(GaussianDraws(seeds, points[0], np.abs(points[1]), params), "general")
        if self.kind is PointDraws:
            return bp.Result(PointDraws(np.hstack([points, params + points[:, :1]])[None]), "general")
        stats = {"diverging": np.eye(2, 10, dtype=bool)}
        return bp.Result(self.kind(points.reshape(2, 10, -1), params), "general", is_mcmc=True, stats=stats)


@pytest.fixture
def reopened(tmp_path):
    def reopen(posterior, model=None, at=X_NEW):
        posterior.save(tmp_path / "fit.nc")
        loaded = bp.load(tmp_path / "fit.nc", model)
        np.testing.assert_allclose(loaded.predict(at).draws, posterior.predict(at).draws, rtol=1e-5, atol=1e-5)
        return loaded

    return reopen


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    posterior, path = bp.fit(network, X, Y, Scatter()), tmp_path_factory.mktemp("fit") / "fit.nc"
    posterior.save(path)
    return posterior, path


def test_a_loaded_fit_is_used_like_the_first(fitted):
    posterior, loaded = fitted[0], bp.load(fitted[1], network)
    jax.tree.map(np.testing.assert_array_equal, loaded.samples, posterior.samples)
    jax.tree.map(np.testing.assert_array_equal, vars(loaded.diagnose()), vars(posterior.diagnose()))
    np.testing.assert_allclose(jax.jit(loaded.function(12))(X_NEW), posterior.predict(X_NEW).draws[1, 2], atol=1e-5)
    assert loaded.summary().splitlines() == ["Scatter(kind=<WeightDraws>)", *posterior.summary().splitlines()[1:]]
    assert set(loaded.to_arviz().children) == {"posterior", "sample_stats"}
    assert loaded.data_fingerprint == posterior.data_fingerprint
    again = bp.fit(network, X, Y, Scatter(), init=loaded)
    np.testing.assert_allclose(again.samples["w1"][0, 0], posterior.samples["w1"][0, -1], rtol=1e-6)
    with pytest.raises(bp.ModelError, match="no run to extend"):
        loaded.extend(5)
    with pytest.raises(bp.ModelError, match="only a description"):
        bp.fit(network, X, Y, loaded.method)


def test_arviz_opens_the_file(fitted):
    posterior, path = fitted
    with xarray.open_datatree(path) as tree:
        assert set(tree.children) == {"posterior", "sample_stats", "bnnppl"}
        np.testing.assert_array_equal(tree.posterior["w1"], posterior.samples["w1"])
        assert tree.sample_stats["diverging"].dtype == bool
        assert len(arviz_stats.summary(tree)) == posterior.traced.model.size


def test_the_file_holds_no_value_of_the_data(fitted):
    content = fitted[1].read_bytes()
    assert fitted[0].samples["noise"][0, 0].tobytes() in content
    for value in [*X.ravel(), *Y]:
        assert not any(form in content for form in (value.tobytes(), np.float32(value).tobytes(), b"%r" % value.item()))


def variant(x, y=None, width=8, extra=None, bias=True, likelihood=dist.Normal):
    hidden = jnp.tanh(x @ weight("w1", 2, width) + (weight("b1", width) if bias else 0))
    f = hidden @ weight("w2", width) + (extra() if extra else 0)
    numpyro.sample("y", likelihood(f, numpyro.sample("noise", dist.HalfNormal(1.0))), obs=y)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (None, "Pass the model too"),
        ("network", "must be a callable"),
        (partial(variant, extra=partial(weight, "b2")), "has the site 'b2', which the fit lacks"),
        (partial(variant, extra=lambda: numpyro.param("b2", 0.0)), "has the `param` site 'b2'"),
        (partial(variant, bias=False), "lacks the fit's site 'b1'"),
        (partial(variant, width=9), r"'w1' has shape \(2, 9\), but had shape \(2, 8\)"),
        (partial(network, activation=jax.scipy.special.erf), "same sites, but computes another mean"),
        (partial(variant, likelihood=dist.Laplace), "computes another noise"),
    ],
)
def test_another_model_is_refused_by_its_difference(fitted, model, cause):
    with pytest.raises(bp.ModelError, match=cause):
        bp.load(fitted[1], model)


@pytest.mark.slow
def test_the_same_function_in_another_language_is_accepted(fitted):
    twin = pytest.importorskip("tests.program.pyro.programs").network
    draws = bp.load(fitted[1], twin).predict(X_NEW).draws
    np.testing.assert_allclose(draws, fitted[0].predict(X_NEW).draws, atol=1e-5)


def test_a_distribution_needs_its_sites_in_order_and_on_their_supports(reopened, tmp_path):
    def model(x, y=None, order="ab", prior=dist.HalfNormal):
        sites = {name: numpyro.sample(name, prior(1.0)) for name in order}
        observe(sites["a"] * x[:, 0], y, sites["b"])

    assert callable(reopened(bp.fit(model, X, Y, Scatter(GaussianDraws)), model).guide())
    with pytest.raises(bp.ModelError, match="'b' where the fit had 'a'"):
        bp.load(tmp_path / "fit.nc", partial(model, order="ba"))
    with pytest.raises(bp.ModelError, match="support"):
        bp.load(tmp_path / "fit.nc", partial(model, prior=partial(dist.Uniform, 0.0)))


@pytest.mark.slow
def test_a_network_with_its_own_activation_keeps_what_it_took_from_the_data(reopened, tmp_path):
    model = bp.nn.mlp(hidden=(3,), activation=jnp.sin, likelihood="categorical")
    loaded = reopened(bp.fit(model, X, np.arange(60) % 3, Scatter(GaussianDraws), dtype="float64"), model)
    assert loaded.predict(X_NEW).probs.shape == (5, 3)
    assert loaded.samples["layer1_weight"].dtype == np.float64
    with pytest.raises(bp.ModelError, match="Pass the model too"):
        bp.load(tmp_path / "fit.nc")


NAMES = ["net/layer/w", "net∕layer∕w", "chain", ".", " a\n\x1b[0m", "net∕layer∕w_dim_0"]


def oddly_named(x, y=None):
    slopes = sum(weight(name, 2) * (index + 1) for index, name in enumerate(NAMES))
    tree = numpyro.param("tree/of", {"shift": jnp.ones(()), "unused": [jnp.ones(2)]})
    observe(x @ slopes + tree["shift"], y)


def test_odd_names_and_each_draws_own_params_survive(reopened, tmp_path):
    columns = [("a/b", 1), pd.Timestamp("2020-01-01")]
    frame = pd.DataFrame(X, columns=columns)
    posterior = bp.fit(oddly_named, frame, Y, Scatter(PointDraws))
    loaded = reopened(reopened(posterior, oddly_named), oddly_named, at=frame[columns[::-1]][:5])
    assert list(loaded.samples) == NAMES
    jax.tree.map(np.testing.assert_array_equal, loaded.values(7), posterior.values(7))
    assert loaded.values(7)["tree/of"]["shift"] != loaded.params["tree/of"]["shift"]
    with xarray.open_datatree(tmp_path / "fit.nc") as tree:
        assert len(tree.posterior.data_vars) == len(NAMES)


def test_a_users_predictor_is_saved_by_its_weights_or_refused(reopened, tmp_path):
    reopened(bp.fit(network, X, Y, Scatter(Doubled)), network)
    with pytest.raises(bp.ModelError, match="OwnCode predicts by code of its own"):
        bp.fit(network, X, Y, Scatter(OwnCode)).save(tmp_path / "own.nc")


@pytest.mark.slow
def test_a_guide_is_saved_by_its_draws(reopened):
    loaded = reopened(bp.fit(linear, X, Y, bp.Guide(AutoNormal, steps=20, draws=20)), linear)
    assert "guide=<AutoNormal>" in loaded.summary()


@pytest.mark.parametrize("data", [{}, {"x": X}], ids=["alone", "with x"])
def test_draws_made_elsewhere(reopened, data):
    samples = {"w": np.random.default_rng(0).normal(size=(2, 10, 2)).astype(np.float32)}
    posterior = bp.Posterior.from_samples(linear, samples, **data)
    assert repr(reopened(posterior, linear).diagnose()) == repr(posterior.diagnose())


@pytest.mark.slow
def test_latents_of_rows_stay_with_the_fitted_rows(reopened):
    def model(x, y=None):
        with numpyro.plate("rows", len(x["group"])):
            own = numpyro.sample("own", dist.Normal())
        observe(weight("effect", 3)[x["group"]] * x["size"] + own, y)

    x = {"group": np.arange(60) % 3, "size": X[:, 0]}
    loaded = reopened(bp.fit(model, x, Y, Scatter(GaussianDraws)), model, at=x)
    with pytest.raises(bp.ModelError, match="only the fitted rows"):
        loaded.predict({**x, "size": X[:, 1]})


@pytest.mark.slow
def test_a_bound_taken_from_the_data_is_pointed_out_in_time(tmp_path):
    def model(x, y=None):
        observe(x @ weight("w", 2), y, numpyro.sample("noise", dist.Uniform(0, x.std())))

    posterior, path = bp.fit(model, X, Y, Scatter(GaussianDraws)), tmp_path / "fit.nc"
    with pytest.warns(UserWarning, match="x=x"):
        posterior.save(path)
    with pytest.raises(bp.ModelError, match="pass the fitted ones as x="):
        bp.load(path, model)
    np.testing.assert_array_equal(bp.load(path, model, x=X).samples["noise"], posterior.samples["noise"])


def test_the_stored_diagnosis_is_not_passed_on_to_other_draws(fitted):
    loaded = bp.load(fitted[1], network)
    fewer = replace(loaded.predictor, draws=jax.tree.map(lambda leaf: leaf[:, :4], loaded.predictor.draws))
    assert "too few" in replace(loaded, predictor=fewer).diagnose().problems[0]
