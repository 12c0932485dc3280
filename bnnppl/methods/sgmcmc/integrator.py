"""One step of Langevin dynamics with a minibatch gradient: the core of every stochastic-gradient sampler.

With the potential U, mass M, step h, friction a and temperature T, the target is exp(-U/T) and a step is

    p' = (1 - a) p - h M^(-1/2) ∇Ũ(θ) + N(0, 2aT - h² V̂/M)
    θ' = θ + h M^(-1/2) p'

where p is the momentum over √M and V̂ estimates the variance of the batch gradient ∇Ũ (Chen et al. 2014; Wenzel et
al. 2020). At a = 1 this is SGLD with the step h² and the preconditioner 1/M; at T = 0, descent with momentum.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bnnppl.program import Batch, Program
from bnnppl.runner import Tick, keep_if_finite

# In thermal speeds. A found step may be unstable somewhere that warm-up never went; slowing the chain lets it out.
_SPEED_LIMIT = 10.0
_RESTART_SPEED = 2.0
_LARGE_SITE = 4096


class Particle(NamedTuple):
    weights: jax.Array
    momentum: jax.Array  # over √M, so each entry has the variance T
    proposal: jax.Array  # where the momentum leads: the next weights, if the density is finite there


def launch(weights: jax.Array, momentum: jax.Array, step_size: jax.Array, scale: jax.Array) -> Particle:
    return Particle(weights, momentum, weights + step_size * scale * momentum)


class Dynamics(NamedTuple):
    """The coefficients of one step."""

    step_size: jax.Array
    friction: jax.Array | float
    temperature: jax.Array | float
    scale: jax.Array  # M^(-1/2), for each weight
    gradient_variance: jax.Array | float = 0.0  # V̂/M


class Move(NamedTuple):
    particle: Particle
    gradient: jax.Array  # of the potential, on this step's batch
    is_finite: jax.Array
    is_too_fast: jax.Array


@jax.jit
def checked_gradient(program: Program, weights: jax.Array, batch: Batch | None) -> tuple[jax.Array, jax.Array]:
    """A number that is finite where Ũ is, and ∇Ũ. The temperature is left out: it scales the noise, not the step.

    The number skips the priors of large unconstrained sites, which are slow to sum and put up no walls.
    """
    log_likelihood, gradient = jax.value_and_grad(program.log_likelihood)(weights, batch)
    gradient = -jax.grad(program.log_prior)(weights) - gradient / program.likelihood_temperature
    skipped = {name for name, site in program.sites.items() if site.is_real and site.size > _LARGE_SITE}
    terms = (term for name, term in program.prior_terms(weights).items() if name not in skipped)
    return sum(terms, log_likelihood), gradient


def integrate(program: Program, particle: Particle, dynamics: Dynamics, tick: Tick, limits_speed: bool = False) -> Move:
    """If a step is not finite, the weights stay and the momentum is drawn anew."""
    step_size, friction, temperature, scale, gradient_variance = dynamics
    weights = particle.proposal
    test, gradient = checked_gradient(program, weights, tick.batch)
    injected = jnp.sqrt(jnp.maximum(2 * friction * temperature - step_size**2 * gradient_variance, 0))
    momentum = (1 - friction) * particle.momentum - step_size * scale * gradient + injected * tick.normal(weights.shape)

    speed = _largest(momentum) / program.temperature**0.5
    test += speed**2
    is_finite = jnp.isfinite(test)
    is_too_fast = is_finite & (speed > _SPEED_LIMIT) & limits_speed

    def repair(carry: tuple[Particle, jax.Array]) -> tuple[Particle, jax.Array]:
        slowed = carry[0].weights, carry[0].momentum * _RESTART_SPEED / speed
        undone = particle.weights, jnp.sqrt(temperature) * tick.normal(weights.shape, stream=2)
        kept_weights, kept_momentum = keep_if_finite(test, slowed, undone)
        return launch(kept_weights, kept_momentum, step_size, scale), jnp.zeros((), bool)

    # A loop that runs at most once: unlike a branch, it copies nothing when it is skipped.
    carry = (launch(weights, momentum, step_size, scale), ~is_finite | is_too_fast)
    return Move(jax.lax.while_loop(lambda carry: carry[1], repair, carry)[0], gradient, is_finite, is_too_fast)


def _largest(vector: jax.Array) -> jax.Array:
    """The largest magnitude, or infinity if any is NaN. XLA reduces one number at a time, so halves fold first."""
    sizes = jnp.where(jnp.isnan(vector), jnp.inf, jnp.abs(vector))
    for _ in range(4):
        half = -(-len(sizes) // 2)
        sizes = jnp.maximum(sizes[:half], sizes[-half:])
    return sizes.max()
