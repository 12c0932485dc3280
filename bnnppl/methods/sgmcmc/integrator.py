"""One step of Langevin dynamics with a minibatch gradient: the core of every stochastic-gradient sampler.

With the potential U, mass M, step h, friction a and temperature T, the target is exp(-U/T) and a step is

    θ' = θ + h M^(-1/2) p
    p' = (1 - a) p - h M^(-1/2) ∇Ũ(θ') + N(0, 2aT - h² V̂/M)

where p is the momentum over √M and V̂ estimates the variance of the batch gradient ∇Ũ (Chen et al. 2014; Wenzel et
al. 2020). At a = 1 this is SGLD with the step h² and the preconditioner 1/M; at T = 0, descent with momentum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bnnppl.program import Batch, Program
from bnnppl.runner import Tick, keep_if_finite


class Particle(NamedTuple):
    weights: jax.Array
    momentum: jax.Array  # over √M, so each entry has the variance T
    gradient: jax.Array  # of the potential at `weights`, on the latest batch


class Dynamics(NamedTuple):
    """The coefficients of one step."""

    step_size: jax.Array
    friction: jax.Array | float
    temperature: jax.Array | float
    scale: jax.Array  # M^(-1/2), for each weight
    gradient_variance: jax.Array | float = 0.0  # V̂/M


@jax.jit
def potential_and_gradient(program: Program, weights: jax.Array, batch: Batch | None) -> tuple[jax.Array, jax.Array]:
    """Ũ and ∇Ũ. `program.temperature` is taken out again, so that it scales the noise and leaves the step alone."""
    return jax.value_and_grad(lambda w: -program.temperature * program.log_density(w, batch))(weights)


def integrate(program: Program, particle: Particle, dynamics: Dynamics, tick: Tick) -> tuple[Particle, jax.Array]:
    """The next particle, and whether the step was finite. If not, the weights stay and the momentum is drawn anew."""
    step_size, friction, temperature, scale, gradient_variance = dynamics
    weights = particle.weights + step_size * scale * particle.momentum
    potential, gradient = potential_and_gradient(program, weights, tick.batch)

    noise = jax.random.normal(tick.key, weights.shape, weights.dtype)
    injected = jnp.sqrt(jnp.maximum(2 * friction * temperature - step_size**2 * gradient_variance, 0))
    momentum = (1 - friction) * particle.momentum - step_size * scale * gradient + injected * noise

    test = potential + jnp.sum(weights + momentum**2)
    undone = particle._replace(momentum=jnp.sqrt(temperature) * noise)
    return keep_if_finite(test, Particle(weights, momentum, gradient), undone), jnp.isfinite(test)
