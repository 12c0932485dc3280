"""Warm-up for Hamiltonian samplers: the step size by dual averaging, and a diagonal metric in growing windows."""

import os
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
    count: jax.Array  # draws in the current window
    mean: jax.Array  # (2, size): of the weights and of their gradients
    squares: jax.Array  # (2, size): summed squared deviations from that


def start_tuning(weights: jax.Array, step_size: float | None) -> Tuning:
    first = jnp.array(step_size or _FIRST_STEP_SIZE, weights.dtype)
    zeros = jnp.zeros((2, len(weights)), weights.dtype)
    return Tuning(first, jnp.ones_like(weights), _start_averaging(jnp.log(10 * first)), jnp.zeros(()), zeros, zeros)


def tune(
    tuning: Tuning,
    iteration: jax.Array,
    warmup: int,
    shortfall: jax.Array | None,
    weights: jax.Array,
    gradient: jax.Array,
) -> Tuning:
    """Learn from warm-up draw `iteration`. `shortfall` is the target acceptance less the draw's; None fixes the step."""
    step_size, averaging = tuning.step_size, tuning.averaging
    if shortfall is not None:
        averaging = _average(shortfall, averaging)
        step_size = jnp.exp(jnp.where(iteration == warmup - 1, averaging[1], averaging[0]))

    ends = np.array([window.end for window in build_adaptation_schedule(warmup)])
    point, count = jnp.stack([weights, gradient]), tuning.count + 1
    mean = tuning.mean + (point - tuning.mean) / count
    going_on = Tuning(
        step_size, tuning.inverse_mass, averaging, count, mean, tuning.squares + (point - tuning.mean) * (point - mean)
    )

    variance, gradient_variance = going_on.squares
    estimate = jnp.sqrt(variance / gradient_variance)
    if os.environ.get("MASS") == "stan":
        estimate = variance / (count + 5) + 5e-3 / (count + 5)
    if os.environ.get("MASS") == "grad":
        estimate = count / gradient_variance
    inverse_mass = jnp.where(jnp.isfinite(estimate) & (estimate > 0), estimate, tuning.inverse_mass)
    next_window = Tuning(
        step_size, inverse_mass, _start_averaging(jnp.log(10 * step_size)), 0 * count, 0 * mean, 0 * mean
    )
    window_ends = jnp.isin(iteration, ends[:-1])
    return jax.tree.map(lambda a, b: jnp.where(window_ends, a, b), next_window, going_on)
