import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bnnppl as bp
from bnnppl.program import Numerics, build_program, trace_model
from bnnppl.program.placement import find_placement

WEIGHT, BIAS = (0, "weight"), (0, "bias")


def normal(name, *shape):
    return numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape)))


def program_of(network):
    def model(x, y=None):
        numpyro.sample("y", dist.Normal(jnp.tanh(network(x)).sum(1), 1), obs=y)

    x, y = np.random.default_rng(0).normal(size=(20, 3)), np.zeros(20)
    return build_program(trace_model(model, x, y, Numerics()), x, y)[0]


def test_slices_of_one_site_are_placed_and_its_other_entries_are_not():
    def network(x):
        flat = normal("flat", 406)
        return jnp.sin(x @ flat[5:305].reshape(100, 3).T + flat[305:405]) * flat[0] + flat[405]

    placement = find_placement(program_of(network).model)
    np.testing.assert_array_equal(placement.index[WEIGHT], np.arange(5, 305).reshape(100, 3).T)
    np.testing.assert_array_equal(placement.index[BIAS], np.arange(305, 405))
    np.testing.assert_array_equal(np.flatnonzero(placement.placed), np.arange(5, 405))


def test_coefficients_follow_the_weights_that_are_not_placed():
    def network(x):
        return (x @ (normal("raw", 3, 2) * jnp.exp(normal("log_scale", 3, 2))) + normal("b", 2)) / 4

    program = program_of(network)
    placement = find_placement(program.model)
    weights, vector = np.random.default_rng(1).normal(size=(2, 14)).astype("float32")
    moved = jax.jit(placement.to_layers)(program, weights, vector)
    np.testing.assert_array_equal(placement.placed, [True] * 6 + [False] * 6 + [True] * 2)
    np.testing.assert_allclose(moved[WEIGHT].ravel(), np.exp(weights[6:12]) * vector[:6] / 4, rtol=1e-5)
    np.testing.assert_allclose(moved[BIAS], vector[12:] / 4, rtol=1e-5)


def test_a_horseshoe_layer_is_placed_in_its_raw_weights():
    program = program_of(lambda x: bp.nn.dense("a", x, 4, bp.priors.Horseshoe()))
    index = find_placement(program.model).index[WEIGHT]
    np.testing.assert_array_equal(index.ravel(), np.arange(program.size)[program.sites["a_weight_raw"].span])


@pytest.mark.parametrize(
    "network",
    [
        pytest.param(lambda x, w: x @ jnp.clip(w, -50, 50), id="not affine"),
        pytest.param(lambda x, w: x @ (w + w.T), id="two weights to an entry"),
        pytest.param(lambda x, w: x @ jnp.tile(w, (1, 2)), id="two entries to a weight"),
        pytest.param(lambda x, w: jnp.sin(x @ w) @ w, id="tied"),
        pytest.param(lambda x, w: jnp.sin(x @ w) + w[0], id="another route"),
        pytest.param(lambda x, w: jnp.sin(x + w[0]) @ w, id="a route into the inputs"),
        pytest.param(lambda x, w: x @ w + w[0], id="also the bias"),
        pytest.param(lambda x, w: jnp.cumsum(x @ w, 0), id="coupled rows"),
    ],
)
def test_what_would_be_wrong_is_not_placed(network):
    placement = find_placement(program_of(lambda x: network(x, normal("w", 3, 3))).model)
    assert placement.index == {}
    assert not placement.placed.any()


def test_a_shared_bias_leaves_the_weight_placed():
    assert set(find_placement(program_of(lambda x: x @ normal("w", 3, 2) + normal("b")).model).index) == {WEIGHT}
