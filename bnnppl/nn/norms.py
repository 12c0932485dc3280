"""Norms. All but `batch_norm` treat each row alone, so that the likelihood stays a product over rows.

Each ends in a gain and an offset per channel. The gain is 1 plus the site `{name}_gain`, so that a zero-mean `prior`
centres it on 1; the offset is the site `{name}_offset`.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from bnnppl.errors import ModelError
from bnnppl.nn.settings import require_images, whole
from bnnppl.priors import Normal, Prior
from bnnppl.program.batch_statistics import marked

NORM_PRIOR = Normal(0.3)
_EPSILON = 1e-5


def filter_response_norm(name: str, x: jax.Array, prior: Prior = NORM_PRIOR) -> jax.Array:
    """`max(gain · x / √mean(x²) + offset, threshold)`, with the mean over space (Singh and Krishnan, 2020).

    `x` is (rows, *space, channels). The threshold, at the site `{name}_threshold`, serves as the activation.
    """
    require_images(f"Layer {name!r}", x)
    scaled = _affine(name, x, jax.lax.rsqrt(_over_space(jnp.square(x)) + _EPSILON), prior)
    threshold = _spread(prior(f"{name}_threshold", x.shape[-1:]), x)
    return jax.nn.relu(scaled - threshold) + threshold


def group_norm(name: str, x: jax.Array, groups: int = 8, prior: Prior = NORM_PRIOR) -> jax.Array:
    """Standardise (rows, *space, channels) over space and each group of neighbouring channels (Wu and He, 2018)."""
    if x.shape[-1] % whole("groups", groups, 1):
        raise ModelError(f"Layer {name!r}: groups={groups} must divide its {x.shape[-1]} channels.")

    def mean(values: jax.Array) -> jax.Array:
        per_group = _over_space(values).reshape(len(x), groups, -1).mean(-1)
        return per_group.repeat(x.shape[-1] // groups, -1)

    centre = mean(x)
    return _affine(name, x, jax.lax.rsqrt(_variance(x, centre, mean) + _EPSILON), prior, centre)


def layer_norm(name: str, x: jax.Array, prior: Prior = NORM_PRIOR) -> jax.Array:
    """Standardise over the last axis (Ba et al., 2016). Over a whole image, use `group_norm` with one group."""
    centred = x - jnp.mean(x, -1, keepdims=True)
    return _affine(name, centred * jax.lax.rsqrt(jnp.mean(centred * centred, -1, keepdims=True) + _EPSILON), 1, prior)


def batch_norm(name: str, x: jax.Array, prior: Prior = NORM_PRIOR) -> jax.Array:
    """Standardise each channel of (rows, *space, channels) over the rows and space (Ioffe and Szegedy, 2015).

    It keeps no running statistics: it uses those of the rows that it is given. A posterior from `bnnppl.fit` predicts
    with each draw's statistics on the fitted rows instead. Only minibatch methods take it.
    """
    if x.ndim < 2:
        raise ModelError(f"Layer {name!r} needs an input of shape (rows, *space, channels), not {x.shape}.")

    def mean(values: jax.Array) -> jax.Array:
        return _over_space(values).mean(0)

    centre = mean(x)
    variance = marked(f"{name} variance", _variance(x, centre, mean))
    return _affine(name, x, jax.lax.rsqrt(variance + _EPSILON), prior, marked(f"{name} mean", centre))


def _variance(x: jax.Array, centre: jax.Array, mean: Callable[[jax.Array], jax.Array]) -> jax.Array:
    """It is the same about any fixed point; taking it so spares the gradient a pass over the images."""
    fixed = jax.lax.stop_gradient(centre)
    return mean(jnp.square(x - _spread(fixed, x))) - jnp.square(centre - fixed)


def _over_space(x: jax.Array) -> jax.Array:
    """The mean, (rows, channels). It is a product, since XLA would sum an image one number at a time."""
    if x.ndim == 2:
        return x
    ones = _ones(x)
    return jnp.einsum("np,npc->nc", ones, x.reshape(*ones.shape, -1), precision="highest") / ones.shape[1]


def _spread(values: jax.Array, x: jax.Array) -> jax.Array:
    """([rows,] channels) at every place of `x`. It is a product, so that the sum in its gradient is one too."""
    if x.ndim <= 2:
        return values
    values = jnp.broadcast_to(values, (len(x), x.shape[-1]))
    return jnp.matmul(_ones(x)[..., None], values[:, None], precision="highest").reshape(x.shape)


def _ones(x: jax.Array) -> jax.Array:
    return jnp.ones((len(x), math.prod(x.shape[1:-1])), jnp.result_type(x, float))


def _affine(
    name: str, x: jax.Array, factor: jax.Array | int, prior: Prior, centre: jax.Array | None = None
) -> jax.Array:
    """`gain · factor · (x - centre) + offset`, with one product and one sum on `x` itself."""
    scale = factor * (1 + prior(f"{name}_gain", x.shape[-1:]))
    offset = prior(f"{name}_offset", x.shape[-1:])
    return x * _spread(scale, x) + _spread(offset if centre is None else offset - centre * scale, x)
