"""Warm-up: the step size by stochastic approximation, and a diagonal metric from the moments of growing windows.

The inverse mass is sqrt(Var θ / Var ∇U) (Seyboldt et al., nutpie). It is exact for independent Gaussians however
little the chain has moved, and lies between a network's stiff and slack directions, where Var θ sees only the slack.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import build_adaptation_schedule

FIRST_STEP_SIZE = 0.01
_GAIN = 2.0


class Search(NamedTuple):
    """The search for the step size at which some excess, of rejections or of error, averages zero."""

    step_size: Any
    turns: Any  # how often the excess has changed sign
    excess: Any  # the last one


def search(state: Search, excess: jax.Array) -> Search:
    """A Robbins-Monro step on the log step size, whose gain falls only when it turns round (Kesten 1958).

    It travels fast while it is far off, and then settles. Dual averaging keeps swinging, and as acceptance falls
    steeply above the right step size, the mean of its swings is well below it.
    """
    turns = state.turns + (excess * state.excess < 0)
    change = jnp.clip(-_GAIN * excess / (1 + turns / 2), -1, 1)
    return Search(state.step_size * jnp.exp(change), turns, excess)


class Moments(NamedTuple):
    """Of the weights and of their gradients, over one window."""

    seen: Any
    mean: Any  # (2, size)
    squares: Any  # (2, size): summed squared deviations from the mean


def no_moments(weights: np.ndarray) -> Moments:
    """For weights of shape (chain, size)."""
    zeros = np.zeros_like(np.stack([weights, weights], axis=1))
    return Moments(zeros[:, 0, 0], zeros, zeros)


def observe(moments: Moments, weights: jax.Array, gradient: jax.Array) -> Moments:
    point, seen = jnp.stack([weights, gradient]), moments.seen + 1
    mean = moments.mean + (point - moments.mean) / seen
    return Moments(seen, mean, moments.squares + (point - moments.mean) * (point - mean))


def inverse_mass(squares: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """From a window's `squares`, (..., 2, size). Weights that tell nothing keep their `earlier` value."""
    with np.errstate(all="ignore"):
        estimate = np.sqrt(squares[..., 0, :]) / np.sqrt(squares[..., 1, :])
    return np.where(np.isfinite(estimate) & (estimate > 0), estimate, earlier)


def windows(warmup: int) -> list[int]:
    """The lengths of Stan's windows. The metric is updated after each but the last."""
    return [window.end - window.start + 1 for window in build_adaptation_schedule(warmup)] if warmup else []
