"""Warm-up for Hamiltonian samplers: the step size by dual averaging, and a diagonal metric in growing windows.

The inverse mass is sqrt(Var θ / Var ∇U) (Seyboldt et al., nutpie). It is exact for independent Gaussians however
little the chain has moved, and lies between a network's stiff and slack directions, where Var θ sees only the slack.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import build_adaptation_schedule, dual_averaging

_FIRST_STEP_SIZE = 0.01
_start_averaging, _average = dual_averaging()


class Tuning(NamedTuple):
    step_size: jax.Array
    inverse_mass: jax.Array
    averaging: Any
    seen: jax.Array  # draws in the current window
    mean: jax.Array  # (2, size): of the weights and of their gradients
    squares: jax.Array  # (2, size): summed squared deviations from that


def start_tuning(weights: jax.Array, step_size: float | None) -> Tuning:
    return _new_window(jnp.array(step_size or _FIRST_STEP_SIZE, weights.dtype), jnp.ones_like(weights))


def tune(
    tuning: Tuning,
    iteration: jax.Array,
    warmup: int,
    shortfall: jax.Array | None,
    weights: jax.Array,
    gradient: jax.Array,
) -> Tuning:
    """Learn from a warm-up draw. `shortfall` is the target acceptance less the draw's; None keeps the step size."""
    step_size, averaging = tuning.step_size, tuning.averaging
    if shortfall is not None:
        averaging = _average(shortfall, averaging)
        step_size = jnp.exp(jnp.where(iteration == warmup - 1, averaging[1], averaging[0]))

    point, seen = jnp.stack([weights, gradient]), tuning.seen + 1
    mean = tuning.mean + (point - tuning.mean) / seen
    squares = tuning.squares + (point - tuning.mean) * (point - mean)
    going_on = Tuning(step_size, tuning.inverse_mass, averaging, seen, mean, squares)

    estimate = jnp.sqrt(squares[0]) / jnp.sqrt(squares[1])
    inverse_mass = jnp.where(jnp.isfinite(estimate) & (estimate > 0), estimate, tuning.inverse_mass)
    window_ends = jnp.isin(iteration, np.array([window.end for window in build_adaptation_schedule(warmup)][:-1]))
    return jax.tree.map(lambda a, b: jnp.where(window_ends, a, b), _new_window(step_size, inverse_mass), going_on)


def _new_window(step_size: jax.Array, inverse_mass: jax.Array) -> Tuning:
    zeros = jnp.zeros((2, len(inverse_mass)), inverse_mass.dtype)
    return Tuning(step_size, inverse_mass, _start_averaging(jnp.log(10 * step_size)), jnp.zeros(()), zeros, zeros)
