"""The predictive mixture on one chunk of rows, on the model's own scale."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import elementwise

from bnnppl.posterior import statistics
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

    def moments(self) -> np.ndarray:
        """(3, row, ...): the mean, the variance of the draws' means, and the mean of their variances."""
        return self._compute(_moments, statistics.mean)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """(draw, row, ...): one observation from each draw."""
        return self._compute(_each_with_a_key, statistics.sample, rng.integers(2**32, size=2, dtype=np.uint32))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        if self._simulated is None:
            return self.average(statistics.cdf, y.astype(self.numerics.dtype))
        return (self._simulated <= y).mean(0)

    def quantiles(self, levels: np.ndarray) -> np.ndarray:
        """(level, row, ...)."""
        if self._simulated is not None:
            return np.quantile(self._simulated, levels, axis=0, method="inverted_cdf")
        samples = self.sample(np.random.default_rng(0))
        return np.stack([_invert(self.cdf, level, samples) for level in levels])

    @cached_property
    def _simulated(self) -> np.ndarray | None:
        """Many observations, if they must stand in for the distribution function."""
        try:
            self.average(statistics.cdf, np.zeros(self.shape, self.numerics.dtype))
        except NotImplementedError:
            rng, draws = np.random.default_rng(0), len(jax.tree.leaves(self.components)[0])
            return np.concatenate([self.sample(rng) for _ in range(-(-_SIMULATED // draws))])
        return None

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


def _moments(statistic: Statistic, shape: Shape, components: Any) -> jax.Array:
    means = _each(statistic, shape, components)
    return jnp.stack([means.mean(0), means.var(0), _average(statistics.variance, shape, components)])


def _each_with_a_key(statistic: Statistic, shape: Shape, components: Any, seed: jax.Array) -> jax.Array:
    keys = jax.random.split(jax.random.wrap_key_data(seed, impl="threefry2x32"), len(jax.tree.leaves(components)[0]))
    return jax.vmap(lambda component, key: statistic(component, shape, key))(components, keys)


def _invert(cdf: Callable[[np.ndarray], np.ndarray], level: float, samples: np.ndarray) -> np.ndarray:
    """Where `cdf`, which maps an array to one of the same shape, reaches `level`.

    `samples`, (draw, ...), only guide the search, and tell by their type whether the answers are whole numbers.
    """
    whole = samples.dtype.kind != "f"
    lower, guess, upper = np.quantile(samples.astype(float), [0.1, level, 0.9], axis=0).reshape(3, -1)
    width = np.maximum(upper - lower, 10 if whole else 1e-6 * np.abs(guess) + 1e-12) / 10
    index = np.arange(len(guess))

    def excess(offset: np.ndarray, index: np.ndarray) -> np.ndarray:
        # SciPy passes only the unfinished entries, and while bracketing may pass one twice.
        result = np.empty(len(index))
        left = np.arange(len(index))
        while len(left):
            _, first = np.unique(index[left], return_index=True)
            now, points = left[first], guess.copy()
            points[index[now]] += offset[now] * width[index[now]]
            result[now] = cdf(points.reshape(samples.shape[1:])).ravel()[index[now]] - level
            left = np.delete(left, first)
        return np.where(result == 0, 1e-12, result) if whole else result

    bracket = elementwise.bracket_root(excess, -1.0, 1.0, args=(index,), maxiter=100).bracket
    tolerance = 0.25 / width.max() if whole else 1e-4
    root = guess + width * elementwise.find_root(excess, bracket, args=(index,), tolerances={"xatol": tolerance}).x
    return (np.round(root) + 0.0 if whole else root).reshape(samples.shape[1:])
