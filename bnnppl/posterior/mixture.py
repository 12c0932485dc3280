"""The predictive mixture on one chunk of rows, on the model's own scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.posterior import statistics
from bnnppl.posterior.quantiles import invert
from bnnppl.program import Numerics
from bnnppl.program.numerics import compiled
from bnnppl.program.observation import Shape

_SIMULATED = 4000  # observations per row, where the likelihood has no distribution function

Statistic = Callable[..., jax.Array]  # one of those in `statistics`


@dataclass(frozen=True, eq=False)
class Mixture:
    components: Any  # a NumPyro distribution, with the draws on a new first axis of every parameter
    shape: Shape  # of the observed site
    numerics: Numerics

    def each(self, statistic: Statistic, *arguments: Any) -> np.ndarray:
        """(draw, row, ...)."""
        return self._compute(_each, statistic, *arguments)

    def average(self, statistic: Statistic, *arguments: Any) -> np.ndarray:
        """(row, ...): the mean over draws."""
        return self._compute(_average, statistic, *arguments)

    def log_average(self, statistic: Statistic, *arguments: Any) -> np.ndarray:
        """(row, ...): the logarithm of the mean over draws, of a statistic that is a logarithm."""
        return self._compute(_log_average, statistic, *arguments)

    def moments(self) -> np.ndarray:
        """(3, row, ...): the mean, the variance of the draws' means, and the mean of their variances."""
        return self._compute(_moments, statistics.mean)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """(draw, row, ...): one observation from each draw."""
        return self._compute(_each_with_a_key, statistics.sample, rng.integers(2**32, size=2, dtype=np.uint32))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        try:
            return self.average(statistics.cdf, y.astype(self.numerics.dtype))
        except NotImplementedError:
            return (self._simulated() <= y).mean(0)

    def quantiles(self, levels: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """(level, row, ...). The search for them starts from the `moments`."""
        mean, doubt, noise = moments
        std = np.sqrt(np.where(np.isfinite(noise), doubt + noise, doubt))
        cdf, whole = partial(self.average, statistics.coarse_cdf), self.components.support.is_discrete
        try:
            return np.stack([invert(cdf, level, mean, std, whole) for level in levels])
        except NotImplementedError:
            return np.quantile(self._simulated(), levels, axis=0, method="inverted_cdf")

    def _simulated(self) -> np.ndarray:
        """Many observations, to stand in for a distribution function that NumPyro lacks."""
        rng, draws = np.random.default_rng(0), len(jax.tree.leaves(self.components)[0])
        return np.concatenate([self.sample(rng) for _ in range(-(-_SIMULATED // draws))])

    def _compute(self, over_draws: Callable[..., jax.Array], statistic: Statistic, *arguments: Any) -> np.ndarray:
        with self.numerics.applied():
            return np.asarray(_compiled(over_draws, statistic, self.shape, self.components, arguments))


@compiled(static=(0, 1, 2))
def _compiled(over_draws: Any, statistic: Statistic, shape: Shape, components: Any, arguments: Any) -> jax.Array:
    return over_draws(statistic, shape, components, *arguments)


def _each(statistic: Statistic, shape: Shape, components: Any, *arguments: Any) -> jax.Array:
    return jax.vmap(lambda component: statistic(component, shape, *arguments))(components)


def _average(statistic: Statistic, shape: Shape, components: Any, *arguments: Any) -> jax.Array:
    return _each(statistic, shape, components, *arguments).mean(0)


def _log_average(statistic: Statistic, shape: Shape, components: Any, *arguments: Any) -> jax.Array:
    logarithms = _each(statistic, shape, components, *arguments)
    return jax.nn.logsumexp(logarithms, 0) - math.log(len(logarithms))


def _moments(statistic: Statistic, shape: Shape, components: Any) -> jax.Array:
    means = _each(statistic, shape, components)
    return jnp.stack([means.mean(0), means.var(0), _average(statistics.variance, shape, components)])


def _each_with_a_key(statistic: Statistic, shape: Shape, components: Any, seed: jax.Array) -> jax.Array:
    keys = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"), len(jax.tree.leaves(components)[0]))
    return jax.vmap(lambda component, key: statistic(component, shape, key))(components, keys)
