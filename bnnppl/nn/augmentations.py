"""Random changes to a batch of images, for `bnnppl.fit(..., augment=)`. Each keeps the shape and the number type.

Images are (rows, height, width[, channels]), or (rows, channels, height, width) with at most four channels.
"""

import jax
import jax.numpy as jnp

from bnnppl.errors import DataError
from bnnppl.nn.images import has_channels_first
from bnnppl.nn.settings import whole


def random_flip(key: jax.Array, x: jax.Array) -> jax.Array:
    """Mirror each image left to right, with probability ½."""
    _, width = _spatial_axes(x)
    return jnp.where(jax.random.bernoulli(key, shape=(len(x),) + (1,) * (x.ndim - 1)), jnp.flip(x, width), x)


def random_crop(key: jax.Array, x: jax.Array, padding: int = 4) -> jax.Array:
    """Surround each image with `padding` pixels of zeros, and cut out a window of the old size at a random place."""
    axes, padding = _spatial_axes(x), whole("padding", padding, 0)
    padded = jnp.pad(x, [(padding, padding) if axis in axes else (0, 0) for axis in range(x.ndim)])

    def window(image: jax.Array, corner: jax.Array) -> jax.Array:
        start = [corner[axes.index(axis)] if axis in axes else 0 for axis in range(1, x.ndim)]
        return jax.lax.dynamic_slice(image, start, x.shape[1:])

    return jax.vmap(window)(padded, jax.random.randint(key, (len(x), 2), 0, 2 * padding + 1))


def random_crop_and_flip(key: jax.Array, x: jax.Array, padding: int = 4) -> jax.Array:
    """Both: the usual augmentation for CIFAR (He et al., 2016)."""
    crop_key, flip_key = jax.random.split(key)
    return random_crop(crop_key, random_flip(flip_key, x), padding)


def _spatial_axes(x: jax.Array) -> tuple[int, int]:
    if getattr(x, "ndim", None) not in (3, 4):
        shape = jax.tree.map(jnp.shape, x)
        raise DataError(f"Crops and flips take images, (rows, height, width[, channels]), but a batch is {shape}.")
    return (2, 3) if has_channels_first(x.shape) else (1, 2)
