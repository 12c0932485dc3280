"""Isokinetic dynamics: a particle of unit speed that the gradient only steers (Robnik et al. 2023).

With velocity u on the unit sphere in d dimensions, dθ = u dt and du = -(I - uuᵀ) ∇U dt / (d - 1). This keeps exp(-U)
times the uniform distribution on the sphere. The speed cannot run away, which makes it forgiving of long steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bnnppl.methods.mcmc.hamiltonian import potential_and_gradient
from bnnppl.program import Program

_OUTER_KICK = 0.1931833  # the two-stage integrator of least error (McLachlan 1995)


class Particle(NamedTuple):
    weights: Any
    velocity: Any  # of length `dimension(size)`, in units of the scales
    potential: Any
    gradient: Any


class Errors(NamedTuple):
    """The energy errors of a trajectory's steps."""

    total: Any
    squares: Any


def dimension(size: int) -> int:
    """A lone weight could never turn, so its velocity gets a second component, which moves nothing."""
    return max(size, 2)


def kick(velocity: jax.Array, force: jax.Array, time: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Turn towards a constant force, exactly. Also gives the kinetic energy gained by half time, and by the end.

    With δ = time |force| / (d - 1) and c the cosine between the two, the gain is (d - 1) log(cosh δ + c sinh δ): minus
    the log Jacobian on the sphere. It is written in exp(-δ) - 1, which neither overflows nor loses a small δ.
    """
    freedom = len(velocity) - 1
    square, along = jnp.stack([force, velocity]) @ force  # XLA vectorises this, but not two sums
    strength = jnp.sqrt(square + jnp.finfo(force.dtype).tiny)
    cosine, delta = along / strength, time * strength / freedom
    decay = jnp.expm1(-delta)
    half, whole = (1 - cosine) / 2 * decay, (1 - cosine) / 2 * decay * (2 + decay)
    towards = -decay * (2 + (1 - cosine) * decay) / (2 * strength)
    velocity = (towards * force + (1 + decay) * velocity) / (1 + whole)
    return velocity, freedom * (delta / 2 + jnp.log1p(half)), freedom * (delta + jnp.log1p(whole))


def refresh(velocity: jax.Array, persistence: jax.Array, noise: jax.Array) -> jax.Array:
    """Mix in standard normal `noise`, keeping a correlation of about `persistence`."""
    mixed = persistence * velocity + jnp.sqrt((1 - persistence**2) / len(velocity)) * noise
    return mixed / jnp.sqrt(jnp.vdot(mixed, mixed))


def trajectory(
    program: Program, steps: jax.Array, step_size: jax.Array, scales: jax.Array, start: Particle
) -> tuple[Particle, Errors]:
    """`steps` steps of kick b, drift ½, kick 1 - 2b, drift ½, kick b, for the weights divided by `scales`.

    Kicks that meet between steps are joined. The loop has one gradient in it, so that the model compiles once: its
    first pass is the opening kick, and `start` need not hold a potential or a gradient.
    """
    size, last = len(scales), 2 * steps

    def stage(index: jax.Array, carry: tuple) -> tuple:
        (weights, velocity, earlier, _), pending, errors = carry
        is_first, is_inside = index == 0, index % 2 == 1
        is_end = is_first | (index == last)
        weights = weights + jnp.where(is_first, 0, step_size / 2) * scales * velocity[:size]
        potential, gradient = potential_and_gradient(program, weights)
        share = jnp.where(is_inside, 1 - 2 * _OUTER_KICK, jnp.where(is_end, _OUTER_KICK, 2 * _OUTER_KICK))
        force = jnp.pad(-scales * gradient, (0, len(velocity) - size))
        velocity, by_half, gained = kick(velocity, force, share * step_size)

        # `pending` is the energy gained since the last step ended, which is half way through a joined kick.
        pending = jnp.where(is_first, 0, pending + (potential - earlier))
        closing = jnp.where(is_end, gained, by_half)
        error = jnp.where(is_first | is_inside, 0, pending + closing)
        errors = Errors(errors.total + error, errors.squares + error**2)
        return Particle(weights, velocity, potential, gradient), pending + gained - error, errors

    zero = jnp.zeros_like(start.potential)
    end, _, errors = jax.lax.fori_loop(0, last + 1, stage, (start, zero, Errors(zero, zero)))
    return end, errors
