"""Pooling over windows that do not overlap, as a reshape. XLA's own gradients of pooling are very slow on the CPU."""

import math
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Shape = tuple[int, ...]


def max_pool(x: jax.Array, **params: Any) -> jax.Array:
    """What `lax.reduce_window_max_p` gives with these `params`. As there, the first maximum gets the gradient."""
    if not _tiles(x, **params):
        return jax.lax.reduce_window_max_p.bind(x, **params)
    return _largest(_cropped(x, size := params["window_dimensions"]), size)


def sum_pool(x: jax.Array, **params: Any) -> jax.Array:
    """What `lax.reduce_window_sum_p` gives with these `params`."""
    if not _tiles(x, **params):
        return jax.lax.reduce_window_sum_p.bind(x, **params)
    return _split(_cropped(x, size := params["window_dimensions"]), size).sum(range(1, 2 * x.ndim, 2))


def _tiles(x: jax.Array, *, window_dimensions: Shape, window_strides: Shape, padding: Any, **dilations: Shape) -> bool:
    is_plain = not np.any(padding) and all(step == 1 for steps in dilations.values() for step in steps)
    is_small = math.prod(window_dimensions) <= 64
    return is_plain and is_small and window_dimensions == window_strides and jnp.issubdtype(x.dtype, jnp.floating)


def _cropped(x: jax.Array, size: Shape) -> jax.Array:
    return jax.lax.slice(x, (0,) * x.ndim, [length - length % n for length, n in zip(x.shape, size, strict=True)])


def _split(x: jax.Array, size: Shape) -> jax.Array:
    """Each axis as two: which window, and where in it."""
    return x.reshape([part for length, n in zip(x.shape, size, strict=True) for part in (length // n, n)])


def _entries(x: jax.Array, size: Shape) -> list[jax.Array]:
    windows = _split(x, size)
    return [windows[tuple(part for i in place for part in (slice(None), i))] for place in np.ndindex(size)]


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _largest(x: jax.Array, size: Shape) -> jax.Array:
    return reduce(jnp.maximum, _entries(x, size))


@_largest.defjvp
def _largest_jvp(size: Shape, primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    (x,), (tangent,) = primals, tangents
    largest, within = _largest(x, size), tuple(range(1, 2 * x.ndim, 2))
    first = jnp.zeros(largest.shape, jnp.int32)
    for place, entry in reversed(list(enumerate(_entries(x, size)))):
        first = jnp.where(entry == largest, place, first)
    places = np.expand_dims(np.arange(math.prod(size), dtype=np.int32).reshape(size), tuple(range(0, 2 * x.ndim, 2)))
    return largest, jnp.where(jnp.expand_dims(first, within) == places, _split(tangent, size), 0).sum(within)
