"""Quantities of one draw's likelihood. Each takes the NumPyro distribution and the shape of its rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bnnppl.program.observation import Shape, is_bernoulli, is_categorical, is_classifier, log_prob

# Where NumPyro has no formula, moments come from this many samples, with the same key for every draw and row.
_MOMENT_SAMPLES = 512


def mean(distribution: Any, shape: Shape) -> jax.Array:
    """The likelihood's mean: class probabilities for a Categorical, and the centre where the tails leave no mean."""
    if is_categorical(distribution):
        return class_probabilities(distribution, shape)
    if isinstance(distribution, dist.StudentT | dist.Cauchy):
        return jnp.broadcast_to(distribution.loc, shape)
    return _moment(distribution, shape, "mean")


def variance(distribution: Any, shape: Shape) -> jax.Array:
    """For a Categorical, that of each class's indicator."""
    if is_categorical(distribution):
        probs = class_probabilities(distribution, shape)
        return probs * (1 - probs)
    spread = _moment(distribution, shape, "variance")
    return (
        jnp.where(jnp.isnan(spread), jnp.inf, spread)
        if isinstance(distribution, dist.StudentT | dist.Cauchy)
        else spread
    )


def class_probabilities(distribution: Any, shape: Shape) -> jax.Array:
    probs = distribution.probs
    if is_bernoulli(distribution):
        probs = jnp.stack([1 - probs, probs], -1)
    return jnp.broadcast_to(probs, (*shape, probs.shape[-1]))


def entropy(distribution: Any, shape: Shape) -> jax.Array:
    return jax.scipy.special.entr(class_probabilities(distribution, shape)).sum(-1)


def log_density(distribution: Any, shape: Shape, y: jax.Array) -> jax.Array:
    """One term per row. Entries of `y` that are NaN are left out."""
    missing = jnp.isnan(y)
    value = jnp.where(missing, distribution.support.feasible_like(jnp.zeros(shape)), y)
    terms = jnp.where(distribution.support(value), log_prob(distribution, value), -jnp.inf)
    missing = missing.any(tuple(range(terms.ndim, missing.ndim)))
    return jnp.where(missing, 0, terms).reshape(shape[0], -1).sum(1)


def cdf(distribution: Any, shape: Shape, y: jax.Array) -> jax.Array:
    """Raises `NotImplementedError` where NumPyro has no formula."""
    if is_classifier(distribution):
        probs = class_probabilities(distribution, shape)
        return jnp.sum(probs * (jnp.arange(probs.shape[-1]) <= y[..., None]), -1)
    if distribution.event_dim:
        raise NotImplementedError
    value = jnp.floor(y) if distribution.support.is_discrete else y
    inside = distribution.support(value)
    feasible = distribution.support.feasible_like(jnp.zeros(shape))
    return jnp.where(inside, distribution.cdf(jnp.where(inside, value, feasible)), value > feasible)


def coarse_cdf(distribution: Any, shape: Shape, y: jax.Array) -> jax.Array:
    """`cdf` to the rounding of 1, so without the digits of a far lower tail. A Normal's is then three times as fast."""
    if type(distribution) is dist.Normal:
        return (1 + jax.lax.erf((y - distribution.loc) / (distribution.scale * 2**0.5))) / 2
    return cdf(distribution, shape, y)


def sample(distribution: Any, shape: Shape, key: jax.Array) -> jax.Array:
    return distribution.expand(shape[: len(shape) - distribution.event_dim]).sample(key)


def _moment(distribution: Any, shape: Shape, name: str) -> jax.Array:
    try:
        return jnp.broadcast_to(getattr(distribution, name), shape).astype(float)
    except NotImplementedError:
        return _simulated_moments(distribution, shape)[name]


def _simulated_moments(distribution: Any, shape: Shape) -> dict[str, jax.Array]:
    """By Welford's updates: all the samples at once would take many times the memory of a chunk."""

    def add(seen: jax.Array, moments: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        mean, squares = moments
        gap = sample(distribution, shape, jax.random.fold_in(jax.random.key(0), seen)).astype(float) - mean
        return mean + gap / (seen + 1), squares + gap**2 * seen / (seen + 1)

    mean, squares = jax.lax.fori_loop(0, _MOMENT_SAMPLES, add, (jnp.zeros(shape), jnp.zeros(shape)))
    return {"mean": mean, "variance": squares / _MOMENT_SAMPLES}
