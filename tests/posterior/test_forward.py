"""Predictions through the fused kernel, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bnnppl as bp
from bnnppl import kernels
from bnnppl.posterior import forward, prediction
from tests.problems import weight

pytestmark = [
    pytest.mark.usefixtures("on_the_cpu"),
    pytest.mark.skipif(not kernels.is_faster(kernels.DenseChain((3, 1), ()), 1000), reason="no kernel here"),
]

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 3)).astype(np.float32)
SHAPES = {"w": (3, 5), "b": (5,), "loc": (5,), "spread": (5,)}
DRAWS = {name: RNG.normal(size=(1, 7, *shape)).astype(np.float32) for name, shape in SHAPES.items()}


@pytest.mark.parametrize("predicts_otherwise", [False, True])
def test_two_heads_in_chunks(monkeypatch, predicts_otherwise):
    def model(x, y=None):
        activation = jax.nn.relu if predicts_otherwise and y is None else jnp.tanh
        h = 2 * activation(x @ weight("w", 3, 5) + weight("b", 5))
        numpyro.sample("y", dist.Normal(h @ weight("loc", 5), jnp.exp(h @ weight("spread", 5) / 9)), obs=y)

    monkeypatch.setattr(forward, "_LEAST_FUSED", 0)
    monkeypatch.setattr(prediction, "_CHUNK_SIZE", 7 * 2 * 64)
    found = bp.Posterior.from_samples(model, DRAWS, X, X[:, 0]).predict(X)
    assert (found._forward.fused is None, found._chunk) == (predicts_otherwise, 64)

    z = X @ DRAWS["w"] + DRAWS["b"][:, :, None]
    h = 2 * (np.maximum(z, 0) if predicts_otherwise else np.tanh(z))
    loc, spread = (np.einsum("cdnh,cdh->cdn", h, DRAWS[name]) for name in ("loc", "spread"))
    np.testing.assert_allclose(found.draws, loc, atol=2e-5)
    np.testing.assert_allclose(found.noise_draws, np.exp(spread / 9), rtol=2e-5)
