"""Pooling over windows that do not overlap, as a reshape. XLA's own gradients of pooling are very slow on the CPU."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Shape = tuple[int, ...]


def max_pool(x: jax.Array, **params: Any) -> jax.Array:
    """What `lax.reduce_window_max_p` gives with these `params`. As there, the first maximum gets the gradient."""
    if not _tiles(x, **params):
        return jax.lax.reduce_window_max_p.bind(x, **params)
    windows = _split(x, size := params["window_dimensions"])
    return _largest(windows, [2 * axis + 1 for axis, n in enumerate(size) if n > 1]).reshape(windows.shape[::2])


def sum_pool(x: jax.Array, **params: Any) -> jax.Array:
    """What `lax.reduce_window_sum_p` gives with these `params`."""
    if not _tiles(x, **params):
        return jax.lax.reduce_window_sum_p.bind(x, **params)
    return _split(x, params["window_dimensions"]).sum(range(1, 2 * x.ndim, 2))


def _tiles(x: jax.Array, *, window_dimensions: Shape, window_strides: Shape, padding: Any, **dilations: Shape) -> bool:
    is_plain = not np.any(padding) and all(step == 1 for steps in dilations.values() for step in steps)
    is_small = math.prod(window_dimensions) <= 64
    return is_plain and is_small and window_dimensions == window_strides and jnp.issubdtype(x.dtype, jnp.floating)


def _split(x: jax.Array, size: Shape) -> jax.Array:
    """Each axis as two: which window, and where in it. A partial last window is dropped."""
    x = jax.lax.slice(x, (0,) * x.ndim, [length - length % n for length, n in zip(x.shape, size, strict=True)])
    return x.reshape([part for length, n in zip(x.shape, size, strict=True) for part in (length // n, n)])


def _largest(windows: jax.Array, axes: Sequence[int]) -> jax.Array:
    """By comparing slices in pairs, so that the gradient is slices joined together."""
    if not axes:
        return windows
    parts = (_largest(part, axes[1:]) for part in jnp.split(windows, windows.shape[axes[0]], axes[0]))
    return reduce(lambda a, b: jax.lax.select((a >= b) | jnp.isnan(a), a, b), parts)
