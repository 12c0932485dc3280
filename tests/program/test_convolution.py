"""The CPU's substitutes for convolution and pooling agree with JAX's own, in values and in derivatives."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from bnnppl.program import convolution_forms, substitutes
from bnnppl.program.graph import Graph
from bnnppl.program.numerics import QUICK_COMPILE

pytestmark = pytest.mark.usefixtures("on_the_cpu")

compiled = partial(jax.jit, compiler_options=QUICK_COMPILE)
LAST = ("NHWC", "HWIO", "NHWC")


def convolution(strides, padding, layout=LAST, **options):
    return partial(
        lax.conv_general_dilated, window_strides=strides, padding=padding, dimension_numbers=layout, **options
    )


def pool(start, join, size, strides=None, padding="VALID"):
    return lambda x, w: lax.reduce_window(x * w, start, join, size, strides or size, padding)


def in_loop(x, w):
    layer = jax.checkpoint(lambda h: jnp.tanh(convolution((1, 1), "SAME", None)(h, w)))
    return lax.scan(lambda h, _: (lax.cond(h.sum() > -1e9, layer, jnp.sin, h), None), x, length=2)[0]


# The function, and the shapes of its two arguments.
CASES = {
    "few units": (convolution((1, 1), "SAME"), (3, 6, 8, 1), (5, 5, 1, 3)),
    "many rows": (convolution((1, 1), "VALID"), (35, 5, 5, 4), (3, 3, 4, 4)),
    "channels first": (convolution((2, 2), "VALID", None), (3, 2, 8, 9), (4, 2, 3, 3)),
    "strided": (convolution((2, 3), ((1, 1), (2, 0))), (2, 8, 11, 3), (3, 2, 3, 4)),
    "stride beyond the filter": (convolution((3, 2), "VALID"), (2, 8, 8, 3), (1, 1, 3, 4)),
    "cropped": (convolution((2, 1), ((-1, 4), (5, -2))), (2, 7, 7, 2), (2, 3, 2, 2)),
    "dilated": (convolution((2, 1), "SAME", rhs_dilation=(3, 2)), (2, 9, 8, 2), (2, 3, 2, 3)),
    "transposed": (convolution((1, 1), ((2, 1), (1, 1)), lhs_dilation=(2, 3)), (2, 4, 3, 2), (3, 3, 2, 3)),
    "grouped": (convolution((2, 1), "SAME", feature_group_count=2), (3, 5, 6, 4), (3, 3, 2, 6)),
    "depthwise": (convolution((1, 1), "SAME", feature_group_count=4), (3, 5, 6, 4), (3, 3, 1, 4)),
    "1-D": (convolution((2,), "SAME", ("WNC", "OWI", "CNW")), (12, 3, 2), (5, 4, 2)),
    "3-D": (convolution((1, 2, 1), "SAME", None), (2, 2, 3, 4, 4), (3, 2, 2, 3, 2)),
    "in a loop": (in_loop, (2, 3, 4, 4), (3, 3, 3, 3)),
    "max": (pool(-np.inf, lax.max, (1, 2, 3, 1)), (2, 5, 7, 3), (1, 1, 1, 3)),
    "max, channels first": (pool(-np.inf, lax.max, (1, 1, 2, 2)), (2, 3, 4, 4), (1, 3, 1, 1)),
    "sum": (pool(0.0, lax.add, (1, 2, 2, 1)), (2, 5, 4, 3), (1, 1, 1, 3)),
    "overlapping": (pool(-np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"), (2, 5, 5, 3), (1, 1, 1, 3)),
}


def pair(case, dtype=np.float32):
    """JAX's own function, the same as a graph evaluates it, and arguments."""
    function, *shapes = CASES[case]
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape, dtype) / 2 for shape in shapes)
    graph = Graph(lambda given: {"result": function(given["x"], given["w"])}, {"x": x, "w": w})
    return function, lambda x, w: graph("result", {"x": x, "w": w}), x, w


def gradient(function):
    return jax.value_and_grad(lambda x, w: jnp.sin(function(x, w)).sum(), (0, 1))


def assert_close(ours, theirs):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-4), ours, theirs)


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, monkeypatch):
    monkeypatch.setattr(convolution_forms, "_CACHED", 1)
    own, fast, x, w = pair(case)
    assert_close(*compiled(lambda x, w: [(f(x, w), gradient(f)(x, w)) for f in (fast, own)])(x, w))


@pytest.mark.parametrize("case", ["cropped", "dilated", "grouped"])
def test_double_precision(case):
    with jax.enable_x64(True):
        own, fast, x, w = pair(case, np.float64)
        results = compiled(lambda x, w: [gradient(f)(x, w) for f in (fast, own)])(x, w)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-12), *results)


@pytest.mark.parametrize("case", ["strided", "grouped", "max"])
def test_mapped_and_higher_derivatives(case):
    own, fast, x, w = pair(case)
    xs, ws = np.stack([x, -2 * x], 1), np.stack([w, w + 1])

    def derivatives(function):
        slope = gradient(function)
        return [
            jax.vmap(slope, (1, None))(xs, w),
            jax.vmap(slope, (None, 0))(x, ws),
            jax.jvp(slope, (x, w), (x + 1, w - 1)),
        ]

    assert_close(*compiled(lambda: [derivatives(fast), derivatives(own)])())


def test_the_first_of_equal_maxima_gets_the_gradient_and_nan_spreads():
    own, fast, x, w = pair("max")
    x, w = x.round(), np.ones_like(w)
    assert_close(*compiled(lambda x: [gradient(f)(x, w) for f in (fast, own)])(x))
    x[0, 1, 1, 0] = np.nan
    assert np.isnan(compiled(fast)(x, w)).sum() == 1


@pytest.mark.parametrize("case", ["channels first", "grouped", "in a loop", "max, channels first"])
def test_nothing_slow_reaches_the_compiler(case):
    def slow_operations(function):
        text = jax.jit(gradient(function)).lower(x, w).as_text()
        layouts = set(re.findall(r"dim_numbers = (\S.*?), window", text)) - {"[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]"}
        return [*layouts, *re.findall(r"select_and_scatter|batch_group_count = [2-9]", text)]

    own, fast, x, w = pair(case)
    assert slow_operations(own)
    assert not slow_operations(fast)


def test_other_devices_keep_their_own_operations(monkeypatch):
    monkeypatch.setattr(substitutes, "on_cpu", lambda: False)
    own, fast, x, w = pair("strided")
    assert str(jax.make_jaxpr(fast)(x, w)) == str(jax.make_jaxpr(own)(x, w))
