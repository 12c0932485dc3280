"""Pooling over the spatial axes of (rows, *space, channels)."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.nn.settings import per_axis, require_images

Size = int | Sequence[int]


def max_pool(x: jax.Array, size: Size = 2, stride: Size | None = None) -> jax.Array:
    """The largest value in each window. The stride is the size by default; a partial last window is dropped."""
    return _pool(x, -np.inf, jax.lax.max, size, stride)


def avg_pool(x: jax.Array, size: Size = 2, stride: Size | None = None) -> jax.Array:
    """The mean of each window, laid out as in `max_pool`."""
    return _pool(x, 0.0, jax.lax.add, size, stride) / int(np.prod(per_axis("size", size, x)))


def global_avg_pool(x: jax.Array) -> jax.Array:
    """The mean of each channel, (rows, channels)."""
    require_images("Pooling", x)
    return jnp.mean(x, range(1, x.ndim - 1))


def _pool(x: jax.Array, start: float, join: Callable[..., jax.Array], size: Size, stride: Size | None) -> jax.Array:
    require_images("Pooling", x)
    window, strides = per_axis("size", size, x), per_axis("stride", size if stride is None else stride, x)
    if np.greater(window, x.shape[1:-1]).any():
        raise ModelError(f"A pooling window of size {size} is too large for an input of shape {x.shape}.")
    return jax.lax.reduce_window(jnp.asarray(x, float), start, join, (1, *window, 1), (1, *strides, 1), "VALID")
