"""Warm-up: descend to the posterior, then find the largest step that leaves it at the right temperature.

On a quadratic of curvature λ, with ω = h√λ, the integrator's variance is too large by two factors:
1 / (1 - ω²/(4 - 2a)) from the finite step, and 1 + h²V/(2aT) from gradient noise of variance V. The step keeps both
near 1. It is computed from the measured geometry, not by trial, so no failure can make it grow.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from bnnppl.methods.sgmcmc.geometry import Geometry, Mass, observe_noise, probe
from bnnppl.methods.sgmcmc.integrator import Particle
from bnnppl.program import Program
from bnnppl.runner import Tick

MIN_WARMUP = 400

_MAX_FREQUENCY = 0.3  # ω in the stiffest direction; the integrator is stable up to √(4 - 2a)
_PEAK_FREQUENCY = 0.6  # the same at the stiffest place visited, such as the neck of a funnel
_MAX_HEAT = 0.15  # the share that gradient noise may add to the temperature
_STILL_STEPS = 60  # at the start, which only measure
_PROBE_EVERY = 5
_DESCENT = 0.25  # the share of warm-up that ignores gradient noise
_DESCENT_FREQUENCY = 0.5
_DESCENT_FRICTION = 0.1
_ACCELERATION = 1.3
_COOLED = 0.6  # the share of warm-up by which the heat allowed has fallen to `_MAX_HEAT`
_FIRST_HEAT = 30.0  # from this many times as much
_FAST_RATE = 0.1


class Tuning(NamedTuple):
    """Frozen after warm-up."""

    geometry: Geometry
    step_size: jax.Array
    friction: jax.Array
    caution: jax.Array  # a factor on the step, cut whenever one is not finite
    centre: jax.Array  # a running mean of the weights
    spread: jax.Array  # of the starting points


class Plan(NamedTuple):
    """What warm-up is asked for."""

    steps: int
    mass: Mass
    friction: float
    batches: float  # in an epoch
    step_size: float | None  # None to find it


def tune(
    program: Program,
    plan: Plan,
    tuning: Tuning,
    before: Particle,
    after: Particle,
    is_finite: jax.Array,
    iteration: jax.Array,
    tick: Tick,
) -> tuple[Tuning, Particle]:
    """Learn from the warm-up step that led from `before` to `after`. Also returns `after`, steered downhill."""
    progress = (iteration + 1) / plan.steps
    descending = progress < _DESCENT
    # Estimates follow the chain closely while it descends, and then average over ever more of its path.
    rate = 1 / (1 / _FAST_RATE + jnp.maximum(progress - _DESCENT, 0) * plan.steps / (4 * _PROBE_EVERY))
    geometry = jax.lax.cond(
        is_finite & ((iteration < 4 * _STILL_STEPS) | (iteration % _PROBE_EVERY == 0)),
        lambda: probe(program, tuning.geometry, after, tick, plan.mass, iteration % 2 == 0, rate),
        lambda: tuning.geometry,
    )
    if plan.batches > 1:
        geometry = observe_noise(geometry, after.gradient - before.gradient, is_finite * rate / _PROBE_EVERY)

    heat = _MAX_HEAT * _FIRST_HEAT ** jnp.maximum((_COOLED - progress) / (_COOLED - _DESCENT), 0)
    accurate = jnp.minimum(_stable_step(geometry), _quiet_step(geometry, plan, heat * program.temperature))
    quick = _DESCENT_FREQUENCY / jnp.sqrt(geometry.curvature) * (iteration >= _STILL_STEPS)
    caution = jnp.clip(tuning.caution * jnp.where(is_finite, 1.002, 0.8), 0.01, 1)
    step_size = jnp.where(descending, caution * quick, plan.step_size or caution * accurate)
    friction = jnp.where(descending, max(plan.friction, _DESCENT_FRICTION), plan.friction)
    centre = tuning.centre + rate / _PROBE_EVERY * (after.weights - tuning.centre)
    tuning = Tuning(geometry, step_size, friction, caution, centre, tuning.spread)
    return tuning, after._replace(momentum=_steered(after, tuning, program.temperature, descending))


def effective_noise(geometry: Geometry, step_size: jax.Array, friction: jax.Array | float, batches: float) -> jax.Array:
    """The part of each weight's gradient noise that heats the chain.

    The errors of an epoch's K batches sum to zero, so a direction feels them only in so far as it moves within an
    epoch: the share 1 - sinc²(ωK/2) if it swings, and about u/(3 + u), with u = ω²K/a, if friction makes it creep.
    A weight's curvature is taken from its noise, as V/K.
    """
    frequency = step_size * jnp.sqrt(jnp.minimum(geometry.noise / batches, geometry.curvature))
    swinging = 1 - jnp.sinc(frequency * batches / (2 * math.pi)) ** 2
    relaxations = frequency**2 * batches / friction
    return geometry.noise * jnp.minimum(swinging, relaxations / (3 + relaxations))


def _stable_step(geometry: Geometry) -> jax.Array:
    return jnp.sqrt(jnp.minimum(_MAX_FREQUENCY**2 / geometry.curvature, _PEAK_FREQUENCY**2 / geometry.peak_curvature))


def _quiet_step(geometry: Geometry, plan: Plan, excess: jax.Array) -> jax.Array:
    """The step at which gradient noise adds `excess` to the temperature: h²V/(2a) · min(1, ω²K²/12, ω²K/(3a)).

    The last factor bounds the share in `effective_noise`. The limit holds for the mean over the weights. The stiffest
    direction is allowed √size / 2 times as much, for it is a smaller part of any prediction's variance the more
    directions there are.
    """
    allowance = max(1, math.sqrt(geometry.noise.size) / 2)
    independent = 2 * plan.friction * excess / jnp.maximum(geometry.stiff_noise / allowance, geometry.noise.mean())
    cancelling = max(12 / plan.batches**2, 3 * plan.friction / plan.batches) / geometry.curvature
    return jnp.sqrt(jnp.maximum(independent, jnp.sqrt(independent) * jnp.sqrt(cancelling)))


def _steered(particle: Particle, tuning: Tuning, temperature: float, descending: jax.Array) -> jax.Array:
    """The momentum, made to fall quickly from a distant start and to stop at the bottom.

    A weight that moves far above thermal speed is still falling. During the descent it gains speed for as long as it
    goes downhill, up to 5% of its size a step; once it goes uphill it loses the excess. Other weights are left alone.
    """
    thermal, speed = 4 * math.sqrt(temperature), jnp.abs(particle.momentum)
    trusted = 0.05 * (jnp.abs(particle.weights) + tuning.spread) / (tuning.step_size * tuning.geometry.scale)
    falling = (speed > thermal) & (particle.momentum * particle.gradient < 0) & (tuning.step_size > 0)
    faster = jnp.clip(speed * jnp.where(descending, _ACCELERATION, 1), thermal, thermal + trusted)
    return jnp.sign(particle.momentum) * jnp.where(falling, faster, jnp.minimum(speed, thermal))
