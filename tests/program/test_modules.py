"""Flax and Equinox modules, through `numpyro.contrib.module`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from flax import linen, nnx
from numpyro.contrib import module
from scipy import stats

import bnnppl as bp
from bnnppl.program.numerics import run_once
from tests.problems import NOISE, observe, program_of, wave_data

X, Y = wave_data(600)
LINEN = linen.Sequential([linen.Dense(8), jnp.tanh, linen.Dense(1)])
NNX = nnx.Sequential(nnx.Linear(2, 8, rngs=nnx.Rngs(0)), jnp.tanh, nnx.Linear(8, 1, rngs=nnx.Rngs(1)))
EQUINOX = eqx.nn.MLP(2, 1, 8, 1, jnp.tanh, key=jax.random.key(0))
WRAPPERS = {
    "linen": lambda prior: module.random_flax_module("net", LINEN, prior, input_shape=(1, 2)),
    "nnx": lambda prior: module.random_nnx_module("net", NNX, prior),
    "equinox": lambda prior: jax.vmap(module.random_eqx_module("net", EQUINOX, prior)),
}
LAST_WEIGHT = {"linen": "layers_2.kernel", "nnx": "layers.2.kernel", "equinox": "layers[1].weight"}


def model_of(library, prior):
    return lambda x, y=None: observe(WRAPPERS[library](prior)(x)[:, 0], y)


@pytest.mark.parametrize("library", WRAPPERS)
@pytest.mark.usefixtures("on_the_cpu")
def test_layers_are_discovered_and_fused(library):
    program, weights = program_of(model_of(library, dist.Normal(0, 1)), X, Y)
    assert [layer.shape for layer in program.layers] == [(2, 8), (8, 1)]
    assert (program.path(), program.size, program.params.size) == ("fused", 33, 0)

    ours, values = run_once(lambda p, w: (p.log_likelihood(w), p.constrain(w)), program, weights)
    (w1, b1), (w2, b2) = ([values[name] for name in (*a.sites, *a.bias_sites)] for a in program.layers)
    mean = np.tanh(X @ (w1.T if library == "equinox" else w1) + b1) @ w2.ravel() + b2
    assert ours == pytest.approx(stats.norm(mean, NOISE).logpdf(Y).sum(), rel=1e-4)


@pytest.mark.parametrize("library", WRAPPERS)
def test_weights_without_a_prior_are_trained_and_named(library):
    model = model_of(library, {LAST_WEIGHT[library]: dist.Normal(0, 1)})
    posterior = bp.fit(model, X[:200], Y[:200], bp.MeanField(draws=50), progress=False)
    assert list(posterior.samples) == [f"net/{LAST_WEIGHT[library]}"]
    assert "Without a prior, so optimised: net$params" in posterior.summary()
    assert np.std(posterior.predict(X[200:]).mean - Y[200:]) < 0.3
