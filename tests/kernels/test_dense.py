"""The fused kernel against the same network in plain JAX and float64."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from bnnppl import kernels
from bnnppl.kernels import Activation, DenseChain, ffi, host
from bnnppl.kernels.chain import ACTIVATIONS

pytestmark = [
    pytest.mark.usefixtures("on_the_cpu"),
    pytest.mark.skipif(host.vector_unit() is None, reason="no supported vector unit"),
]

PLAIN = {
    "identity": lambda x: x,
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "gelu_exact": partial(jax.nn.gelu, approximate=False),
    "erf": jax.lax.erf,
}
ROUTES = ("normal", "bernoulli", "categorical", "two calls")
ALL_ACTIVATIONS = [*map(Activation, ACTIVATIONS), Activation("leaky_relu", 0.1), Activation("leaky_relu", -0.5)]
SMALL = DenseChain((5, 7, 2), (Activation("tanh"),))
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def plain_activation(activation, x):
    return jax.nn.leaky_relu(x, activation.slope) if activation.name == "leaky_relu" else PLAIN[activation.name](x)


def student_t(f, y, w):
    return -jnp.sum(w * jnp.log1p((y - f) ** 2))


def plain(chain, route, parameters, x, y, w):
    layers, precision = parameters
    for (weights, bias), activation in zip(layers, chain.activations, strict=False):
        x = plain_activation(activation, x @ weights + bias)
    f = x @ layers[-1][0] + layers[-1][1]
    match route:
        case "normal":
            return -0.5 * jnp.sum(w * precision * (y - f) ** 2)
        case "bernoulli":
            return jnp.sum(w * (y * jax.nn.log_sigmoid(f) + (1 - y) * jax.nn.log_sigmoid(-f)))
        case "categorical":
            return jnp.sum(w * jax.nn.log_softmax(f)[jnp.arange(len(y)), y])
    return student_t(f, y, w)


def fused(chain, route, parameters, x, y, w):
    layers, precision = parameters
    packed = kernels.pack(chain, x)
    if route == "two calls":
        return student_t(kernels.outputs(chain, layers, packed, len(x)), y, w)
    return kernels.log_likelihood(chain, route, layers, packed, kernels.pack_targets(chain, route, y, w), precision)


def problem(chain, route, rows, seed=0, live=1.0):
    """Parameters, inputs, targets and weights. Weights are zero at random, and after the share `live` of the rows."""
    rng = np.random.default_rng(seed)
    outputs = chain.widths[-1]

    def normal(*shape):
        return rng.standard_normal(shape, dtype=np.float32)

    layers = [(normal(m, n) / np.float32(np.sqrt(m)), normal(n)) for m, n in chain.shapes]
    y = normal(rows, outputs)
    if route == "bernoulli":
        y = (y > 0).astype(np.float32)
    if route == "categorical":
        y = y.argmax(axis=1).astype(np.int32)
    w = np.maximum(normal(*y.shape) + 1, 0)
    w[int(live * rows) :] = 0
    return (layers, np.exp(normal(outputs)) if route == "normal" else None), normal(rows, chain.widths[0]), y, w


def exact(function, *arguments):
    with jax.enable_x64():
        doubles = jax.tree.map(lambda array: array.astype(np.float64) if array.dtype.kind == "f" else array, arguments)
        return jax.device_get(quick_jit(function)(*doubles))


def assert_agrees(chain, route, arguments, value_tolerance=2e-6):
    value, gradients = quick_jit(jax.value_and_grad(partial(fused, chain, route)))(*arguments)
    true_value, true_gradients = exact(jax.value_and_grad(partial(plain, chain, route)), *arguments)
    np.testing.assert_allclose(value, true_value, rtol=value_tolerance, atol=2e-6)
    for gradient, truth in zip(jax.tree.leaves(gradients), jax.tree.leaves(true_gradients), strict=True):
        # Rounding errors of sums over rows add up like a random walk, even where the terms cancel.
        scale = np.abs(truth).max() + np.sqrt(len(arguments[1]))
        np.testing.assert_allclose(gradient, truth, rtol=0, atol=3e-6 * scale)


@st.composite
def chains(draw):
    activations = [draw(st.sampled_from(ALL_ACTIVATIONS)) for _ in range(draw(st.sampled_from([1, 1, 2, 3, 0])))]
    width = st.one_of(st.integers(1, 9), st.integers(10, 70))
    widths = [draw(width) for _ in range(len(activations) + 1)]
    return DenseChain((*widths, draw(st.one_of(st.just(1), width))), tuple(activations))


@pytest.mark.parametrize("unit", [host.AVX512, host.AVX2, host.NEON], ids=["avx512", "avx2", "neon"])
@settings(max_examples=12, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(
    chain=chains(),
    route=st.sampled_from(ROUTES),
    rows=st.one_of(st.integers(1, 70), st.integers(71, 1500)),
    live=st.sampled_from([1.0, 0.88, 0.3]),
    seed=st.integers(0, 2**16),
)
def test_value_and_gradient_match_float64(unit, chain, route, rows, live, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "vector_unit", lambda: unit)
        assert_agrees(chain, route, problem(chain, route, rows, seed, live))


@pytest.mark.parametrize(
    ("widths", "activation", "route", "rows"),
    [
        ((8, 50, 1), "tanh", "normal", 927),
        ((27, 9, 1), "gelu_exact", "two calls", 700),
        ((2, 33, 1), "sigmoid", "bernoulli", 300),
        ((8, 16, 16, 2), "silu", "two calls", 927),
        ((33, 32, 1), "relu", "bernoulli", 32),
        ((131, 130, 10), "gelu", "categorical", 600),
    ],
)
def test_usual_networks(widths, activation, route, rows):
    chain = DenseChain(widths, (Activation(activation),) * (len(widths) - 2))
    assert_agrees(chain, route, problem(chain, route, rows))


@pytest.mark.parametrize("route", ["normal", "two calls"])
def test_a_million_rows_stay_accurate_and_need_no_memory_per_hidden_unit(route):
    chain, rows = DenseChain((1, 16, 1), (Activation("tanh"),)), 10**6
    arguments = problem(chain, route, rows, live=0.9)
    assert_agrees(chain, route, arguments, value_tolerance=2e-7 if route == "normal" else 1e-5)
    compiled = quick_jit(jax.grad(partial(fused, chain, route))).lower(*arguments).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * rows * 6


@pytest.mark.parametrize("activation", ALL_ACTIVATIONS, ids=lambda activation: f"{activation.name}{activation.slope}")
def test_activations_and_derivatives_are_accurate_everywhere(activation):
    magnitudes = np.concatenate([np.linspace(0, 12, 1500), np.geomspace(1e-20, 1e20, 200)], dtype=np.float32)
    x = np.concatenate([magnitudes, -magnitudes[1:]])
    chain, one, zero = DenseChain((1, 1, 1), (activation,)), np.ones((1, 1), np.float32), np.zeros(1, np.float32)

    def through_kernel(point):
        return kernels.outputs(chain, [(one, point[None]), (one, zero)], kernels.pack(chain, zero[None]), 1)[0, 0]

    value, derivative = quick_jit(jax.vmap(jax.value_and_grad(through_kernel)))(x)
    true_value, true_derivative = exact(jax.vmap(jax.value_and_grad(partial(plain_activation, activation))), x)
    # The lower tails of the gated activations are ill-conditioned, so their error is judged absolutely.
    in_tail = (x < -1) & (activation.name in ("gelu", "gelu_exact"))
    assert np.all(np.abs(value - true_value) <= 5e-7 * np.abs(true_value) + np.where(in_tail, 1e-7, 1e-30))
    np.testing.assert_allclose(derivative, true_derivative, rtol=0, atol=2e-6)


@pytest.mark.parametrize("route", ROUTES)
def test_extreme_outputs_are_handled_and_weights_that_are_not_finite_show(route):
    (layers, precision), *data = problem(SMALL, route, 40)
    evaluate = quick_jit(partial(fused, SMALL, route))
    if route in ("bernoulli", "categorical"):
        steep = ([layers[0], (1000 * layers[1][0], layers[1][1])], precision)
        np.testing.assert_allclose(evaluate(steep, *data), exact(partial(plain, SMALL, route), steep, *data), rtol=1e-5)
    assert np.isfinite(evaluate((layers, precision), *data))
    for array in jax.tree.leaves(layers):
        for position in (0, -1):
            original = array.flat[position]
            for bad in (np.nan, np.inf, -np.inf):
                array.flat[position] = bad
                assert not np.isfinite(evaluate((layers, precision), *data))
            array.flat[position] = original


def test_a_label_that_names_no_class_shows_unless_it_is_masked():
    parameters, x, y, w = problem(SMALL, "categorical", 40)
    evaluate = quick_jit(partial(fused, SMALL, "categorical"))
    w[3] = 0
    before = float(evaluate(parameters, x, y, w))
    y[3] = 2
    assert evaluate(parameters, x, y, w) == before
    w[3] = 1
    assert np.isnan(evaluate(parameters, x, y, w))


@pytest.mark.parametrize("route", ["normal", "two calls"])
def test_loops_threads_and_vmap_give_the_same_result(route):
    problems = [problem(SMALL, route, 40, seed) for seed in range(4)]
    objective = partial(fused, SMALL, route)

    def ascend(parameters, *data):
        def step(_, now):
            return jax.tree.map(lambda array, slope: array + 1e-6 * slope, now, jax.grad(objective)(now, *data))

        return objective(jax.lax.fori_loop(0, 3000, step, parameters), *data)

    run = jax.jit(ascend)
    alone = [float(run(*arguments)) for arguments in problems]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda arguments: float(run(*arguments)), problems)) == alone
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *problems)
    np.testing.assert_allclose(jax.jit(jax.vmap(ascend))(*stacked), alone, rtol=1e-5)


def test_wrong_shapes_and_types_never_reach_the_kernel():
    (layers, precision), x, y, w = problem(SMALL, "normal", 40)
    packed, targets = kernels.pack(SMALL, x), kernels.pack_targets(SMALL, "normal", y, w)
    normal = partial(kernels.log_likelihood, SMALL, "normal")
    for message, call in {
        r"x of shape \(40, 5\)": lambda: kernels.pack(SMALL, x[:, :4]),
        "x of type float32": lambda: kernels.pack(SMALL, x.astype(np.float64)),
        "weights of shape": lambda: kernels.pack_targets(SMALL, "normal", y, w[:, 0]),
        "must be integers": lambda: kernels.pack_targets(SMALL, "categorical", y[:, 0], w[:, 0]),
        "Unknown likelihood": lambda: kernels.pack_targets(SMALL, "poisson", y, w),
        "41 rows": lambda: kernels.outputs(SMALL, layers, packed, 41),
        "need 2 layers": lambda: kernels.outputs(SMALL, layers[:1], packed, 40),
        "layer 0's weights": lambda: kernels.outputs(SMALL, layers[::-1], packed, 40),
        "packed inputs": lambda: kernels.outputs(SMALL, layers, kernels.pack(DenseChain((4, 1), ()), x[:, :4]), 40),
        "inputs have 39": lambda: normal(layers, kernels.pack(SMALL, x[1:]), targets, precision),
        "packed targets": lambda: kernels.log_likelihood(SMALL, "categorical", layers, packed, targets),
        "needs a precision": lambda: normal(layers, packed, targets),
        "precision of shape": lambda: normal(layers, packed, targets, precision[:1]),
        "no derivative": lambda: jax.grad(lambda x: fused(SMALL, "normal", (layers, precision), x, y, w))(x),
        "Unknown activation": lambda: Activation("softplus"),
        "need 1 activations": lambda: DenseChain((1, 2, 3), ()),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_the_kernel_gives_way_where_xla_is_faster():
    relu = (Activation("relu"),)
    assert kernels.is_faster(DenseChain((100, 100, 10), relu), 128)
    assert not kernels.is_faster(DenseChain((100, 100, 10), relu), 4)
    assert not kernels.is_faster(DenseChain((1024, 1024, 1), relu), 1000)


def test_a_version_of_the_call_frame_that_xla_does_not_support_is_noticed(monkeypatch):
    monkeypatch.setattr(ffi, "API_VERSION", (99, 0))
    assert not ffi.is_supported.__wrapped__()


def test_importing_the_package_leaves_llvm_unloaded():
    script = "import sys, bnnppl.kernels; assert 'llvmlite.binding' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_kernel_gives_way_on_an_unsupported_host(monkeypatch):
    assert kernels.is_faster(SMALL, 1000)
    monkeypatch.setattr(host, "vector_unit", lambda: None)
    assert not kernels.is_faster(SMALL, 1000)
