import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bnnppl as bp
from bnnppl.methods import curvature
from bnnppl.program.placement import find_placement
from tests.problems import NOISE, linear, linear_data, network, observe, program_of, wave_data, weight


def hierarchical(x, y=None):
    observe(bp.nn.dense("b", jnp.tanh(bp.nn.dense("a", x, 4, bp.priors.ARD())), 1)[:, 0], y)


def tied(x, y=None):
    w = weight("w", 2, 2)
    observe(jnp.tanh(jnp.tanh(x @ w) @ w) @ weight("v", 2), y)


def convolutional(x, y=None):
    first = jax.lax.conv_general_dilated(x, weight("k", 4, 2, 3, 2), (2, 1), "SAME") + weight("b", 4)[:, None, None]
    grouped = weight("g", 6, 2, 2, 2, scale=0.5)
    second = jax.lax.conv_general_dilated(jnp.tanh(first), grouped, (1, 1), "VALID", feature_group_count=2)
    observe(jnp.tanh(second).mean((2, 3)) @ weight("v", 6), y)


def images(rows=21):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 2, 5, 4)), rng.normal(size=rows)


@pytest.mark.parametrize(
    ("model", "data", "convolutions", "unplaced"),
    [
        (network, wave_data(21), False, 1),
        (hierarchical, wave_data(21), False, 2),
        (tied, wave_data(21), False, 4),
        (convolutional, images(), False, 100),
        (convolutional, images(), True, 0),
    ],
)
def test_squared_gradients_are_those_of_each_row(model, data, convolutions, unplaced, monkeypatch):
    program, weights = program_of(model, *data)
    placement = find_placement(program.model, convolutions)
    assert (~placement.placed).sum() == unplaced
    monkeypatch.setattr(curvature, "_CHUNK_ENTRIES", 11 * program.size)

    @jax.jit
    def both(program, weights):
        signals = curvature.backward(program, weights, program.data)
        squares = curvature.squared_gradients(program, placement, weights, program.data, signals)
        return signals.gradient, squares, jax.jacrev(program.row_log_likelihood)(weights, program.data)[:21]

    gradient, squares, each = jax.device_get(both(program, weights))
    np.testing.assert_allclose(gradient, each.sum(0), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(squares, (each**2).sum(0), rtol=1e-3)


def factors(model, x, y):
    program, weights = program_of(model, x, y)

    @jax.jit
    def first_layer(program, weights):
        signals = curvature.backward(program, weights, program.data)
        inputs = curvature.input_factor(signals.calls[0], program.data)
        return inputs, curvature.output_factor(signals.output_gradients[0])

    return *first_layer(program, weights), weights


def test_a_dense_layers_factors_leave_out_the_padding():
    x, y = linear_data(21)
    inputs, outputs, weights = factors(linear, x, y)
    extended = np.column_stack([x, np.ones(21)])
    np.testing.assert_allclose(inputs, extended.T @ extended, rtol=1e-4)
    np.testing.assert_allclose(outputs, [[np.sum((y - x @ weights) ** 2) / NOISE**4]], rtol=1e-4)


def test_a_convolutions_input_factor_is_the_mean_over_its_windows():
    x, y = images()
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (0, 1))).transpose(0, 2, 3, 1)
    windows = [padded[:, i : i + 3, j : j + 2].reshape(21, -1) for i in (0, 2, 4) for j in range(4)]
    extended = np.column_stack([np.concatenate(windows), np.ones(21 * 12)])
    np.testing.assert_allclose(factors(convolutional, x, y)[0], extended.T @ extended / 12, atol=1e-4)
