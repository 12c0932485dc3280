"""E[φ(u) φ(v)] for an activation φ and zero-mean Gaussians u and v: the step from one wide layer to the next."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.kernels import Activation

type Function = Callable[[jax.Array], jax.Array]
type Nonlinearity = Activation | Function

_SMOOTH: dict[str, Function] = {
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "gelu_exact": partial(jax.nn.gelu, approximate=False),
    "erf": jax.lax.erf,
}
_BLOCKS, _BLOCK = 16, 8  # the series has their product of terms, and is summed a block at a time
_TINY = 1e-30


def as_function(activation: Nonlinearity) -> Function:
    if not isinstance(activation, Activation):
        return activation
    slope = _slope(activation)
    return _SMOOTH[activation.name] if slope is None else partial(jax.nn.leaky_relu, negative_slope=slope)


def product_moment(activation: Nonlinearity, a: jax.Array, b: jax.Array, c: jax.Array) -> jax.Array:
    """E[φ(u) φ(v)], (n, m), given the variances `a` of u, (n,), and `b` of v, (m,), and their covariances `c`."""
    if activation == Activation("erf"):  # Williams, 1997
        return 2 / jnp.pi * jnp.arcsin(2 * c / jnp.sqrt(jnp.outer(1 + 2 * a, 1 + 2 * b)))
    size = jnp.outer(_root(a), _root(b))
    correlation = jnp.clip(c / size, -1, 1)
    if (slope := _slope(activation)) is not None:  # Cho and Saul, 2009
        return slope * c + (1 - slope) ** 2 * size * _arc_cosine(correlation) / (2 * jnp.pi)
    return _hermite_series(as_function(activation), a, b, correlation)


def second_moment(activation: Nonlinearity, a: jax.Array) -> jax.Array:
    """E[φ(u)²], given the variances `a` of u."""
    if activation == Activation("erf"):
        return 2 / jnp.pi * jnp.arcsin(2 * a / (1 + 2 * a))
    if (slope := _slope(activation)) is not None:
        return (1 + slope**2) * a / 2
    nodes, weights, _ = _quadrature(a.dtype)
    return as_function(activation)(jnp.outer(_root(a), nodes)) ** 2 @ weights


def _slope(activation: Nonlinearity) -> float | None:
    """Below zero, if the activation is linear on each side."""
    if not isinstance(activation, Activation):
        return None
    return {"identity": 1.0, "relu": 0.0, "leaky_relu": activation.slope}.get(activation.name)


def _root(variance: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.maximum(variance, _TINY))


@jax.custom_jvp
def _arc_cosine(correlation: jax.Array) -> jax.Array:
    """sin t + (π - t) cos t, at cos t = `correlation`. Its derivative is finite at t = 0, though its terms' are not."""
    angle = jnp.arccos(correlation)
    return jnp.sin(angle) + (jnp.pi - angle) * correlation


_arc_cosine.defjvps(lambda change, _, correlation: change * (jnp.pi - jnp.arccos(correlation)))


def _hermite_series(function: Function, a: jax.Array, b: jax.Array, correlation: jax.Array) -> jax.Array:
    """Mehler's formula: Σₖ hₖ(a) hₖ(b) ρᵏ, with hₖ(a) = E[φ(√a z) Heₖ(z)] / √k!.

    That takes one quadrature for each input, not a double one for each pair, and any number of its terms is a valid
    kernel. The even and the odd terms beyond the last are each lumped into one, so the variances are exact.
    """
    nodes, weights, polynomials = _quadrature(a.dtype)

    def expand(variances: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        values = function(jnp.outer(_root(variances), nodes))
        terms = (polynomials * weights) @ values.T
        parts = [(values + sign * values[:, ::-1]) / 2 for sign in (1, -1)]
        rest = [_root(part**2 @ weights - (terms[parity::2] ** 2).sum(0)) for parity, part in enumerate(parts)]
        return terms.reshape(_BLOCKS, _BLOCK, -1), rest

    @jax.checkpoint
    def add_block(total: jax.Array, block: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        for k in reversed(range(_BLOCK)):
            total = total * correlation + jnp.outer(block[0][k], block[1][k])
        return total, None

    (of_a, rest_a), (of_b, rest_b) = expand(a), expand(b)
    even, odd = (jnp.outer(*pair) for pair in zip(rest_a, rest_b, strict=True))
    rest = (even + odd * correlation) * correlation ** (_BLOCKS * _BLOCK // 2)  # about where the lumped terms lie
    return jax.lax.scan(add_block, rest, (of_a, of_b), reverse=True)[0]


@cache
def _quadrature(dtype: np.dtype) -> list[Any]:
    """Nodes and weights for a standard Normal, and the orthonormal Hermite polynomials at the nodes.

    The nodes are evenly spaced: Gauss-Hermite ones are too far apart for a saturated activation, which is a step.
    Each precision has its own arrays, because JAX remembers the first type that it gave an array.
    """
    nodes = np.linspace(-10, 10, 1024)
    density = np.exp(-(nodes**2) / 2)
    polynomials = [np.ones_like(nodes), nodes]
    for k in range(1, _BLOCKS * _BLOCK - 1):
        polynomials.append((nodes * polynomials[k] - np.sqrt(k) * polynomials[k - 1]) / np.sqrt(k + 1))
    return [np.array(part, dtype) for part in (nodes, density / density.sum(), polynomials)]
