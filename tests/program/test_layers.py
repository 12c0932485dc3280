"""Layers are found however they are written, and replacing them by themselves changes nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.problems import observe, program_of, weight

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 12)), RNG.normal(size=20)


def transposed(x):
    hidden = jax.jit(lambda w, b: jax.nn.relu(w @ x.T + b[:, None]))(weight("w1", 5, 12), weight("b1", 5))
    return weight("w2", 5) @ hidden


def scaled(x):
    hidden = jnp.tanh((x * weight("ard", 12)) @ weight("w1", 12, 5) / 3 - weight("b1", 5))
    return ((2 * hidden) @ weight("w2", 5, 1) + weight("b2", 1))[:, 0] * weight("gain")


def sliced(x):
    flat = weight("flat", 70)
    return jnp.einsum("nh,h->n", jnp.tanh(x @ flat[:60].reshape(12, 5) + flat[60:65]), flat[65:])


def stacked(x):
    hidden, _ = jax.lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, weight("stack", 2, 12, 12), reverse=True)
    return hidden @ weight("out", 12)


def recurrent(x):
    inward, around = weight("inward", 3, 5), weight("around", 5, 5)
    steps = x.reshape(-1, 4, 3).swapaxes(0, 1)
    state, _ = jax.lax.scan(lambda h, step: (jnp.tanh(step @ inward + h @ around), None), jnp.zeros((len(x), 5)), steps)
    return state @ weight("out", 5)


def tied(x):
    w = weight("w", 12, 5)
    return (jnp.tanh(x @ w) @ w.T).sum(1)


def per_position(x):
    return jnp.tanh((x.reshape(-1, 4, 3) @ weight("w", 3, 5) + weight("b", 5)) * weight("position", 4, 5)).sum((1, 2))


def convolution(x):
    maps = jax.lax.conv(x.reshape(-1, 2, 2, 3), weight("filters", 4, 2, 2, 2), (1, 1), "SAME")
    return jnp.tanh(maps + weight("b", 4)[:, None, None]).reshape(len(x), -1) @ weight("out", 24)


# For each layer: its shape, the sites of its weight and of its bias, and whether it is repeated.
EXPECTED = {
    transposed: [((12, 5), {"w1"}, {"b1"}, False), ((5, 1), {"w2"}, set(), False)],
    scaled: [((12, 5), {"ard", "w1"}, {"b1"}, False), ((5, 1), {"w2", "gain"}, {"b2"}, False)],
    sliced: [((12, 5), {"flat"}, {"flat"}, False), ((5, 1), {"flat"}, set(), False)],
    stacked: [((12, 12), {"stack"}, set(), False)] * 2 + [((12, 1), {"out"}, set(), False)],
    recurrent: [((3, 5), {"inward"}, set(), True), ((5, 5), {"around"}, set(), True), ((5, 1), {"out"}, set(), False)],
    tied: [((12, 5), {"w"}, set(), True), ((5, 12), {"w"}, set(), True)],
    per_position: [((3, 5), {"w"}, {"b"}, True)],
    convolution: [((2, 2, 2, 4), {"filters"}, {"b"}, True), ((24, 1), {"out"}, set(), False)],
}


@pytest.mark.parametrize("forward", EXPECTED, ids=lambda forward: forward.__name__)
def test_layers_are_found_and_can_be_replaced(forward):
    program, weights = program_of(lambda x, y=None: observe(forward(x), y), X, Y)
    assert [(a.shape, a.sites, a.bias_sites, a.repeated) for a in program.layers] == EXPECTED[forward]

    @jax.jit
    def terms(weights):
        batch = program.batch(jnp.arange(5))
        rules = (
            None,
            lambda call: call.product(call.inputs, call.weight) + call.bias,
            lambda call: 0 * call.product(call.inputs, call.weight),
        )
        return [program.row_log_likelihood(weights, batch, through=rule) for rule in rules]

    own, replaced, silenced = terms(weights)
    np.testing.assert_allclose(replaced, own, rtol=1e-5)
    np.testing.assert_allclose(silenced, -2 * Y[:5] ** 2 - np.log(0.5 * np.sqrt(2 * np.pi)), rtol=1e-5)


def test_effective_weights_hold_the_scales_around_the_product():
    program, weights = program_of(lambda x, y=None: observe(scaled(x), y), X, Y)
    v, layers = jax.jit(lambda w: (program.constrain(w), program.layer_parameters(w)))(weights)
    np.testing.assert_allclose(layers[0][0], v["ard"][:, None] * v["w1"] / 3, rtol=1e-5)
    np.testing.assert_allclose(layers[0][1], -v["b1"])
    np.testing.assert_allclose(layers[1][0], 2 * v["w2"] * v["gain"], rtol=1e-5)
    np.testing.assert_allclose(layers[1][1], v["b2"] * v["gain"], rtol=1e-5)
