"""Warm-up: descend to the posterior, then find the largest step that leaves it at the right temperature.

On a quadratic of curvature λ, with ω = h√λ, the integrator's variance is too large by two factors:
1 / (1 - ω²/(4 - 2a)) from the finite step, and 1 + h²V/(2aT) from gradient noise of variance V. The step keeps both
near 1. It is computed from the measured geometry, not by trial, so no failure can make it grow.

Friction carries off the heat of gradient noise, but slows every direction whose ω is below it. So a found friction is
the ω that the prior alone gives a typical weight.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.sgmcmc.geometry import Geometry, Mass, first_geometry, observe_noise, probe
from bnnppl.methods.sgmcmc.integrator import Move, Particle, launch
from bnnppl.program import Program, Start
from bnnppl.runner import Tick

MIN_WARMUP = 400

_MAX_FREQUENCY = 0.3  # ω in the stiffest direction; the integrator is stable up to √(4 - 2a)
_PEAK_FREQUENCY = 0.6  # the same at the stiffest place visited, such as the neck of a funnel
_OVERDAMPED_GAIN = 0.5
_FRICTIONS = (0.01, 0.1)  # the range of a found friction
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
    gradient: jax.Array  # the latest finite one
    spread: jax.Array  # of the starting points
    prior_spread: jax.Array
    iteration: jax.Array  # of warm-up's steps
    undone: jax.Array  # how many of them were not finite


class Plan(NamedTuple):
    """What warm-up is asked for."""

    steps: int
    mass: Mass
    batches: float  # in an epoch
    corrects_noise: bool  # whether the gradient's own noise is taken off the injected noise
    step_size: float | None  # None to find it
    friction: float | None  # likewise
    is_augmented: bool = False  # so that even all the rows give a noisy gradient, and an epoch's errors do not cancel
    batch_of_growing_rows: int | None = None  # its size, if `batches` is only an upper limit

    def at_present(self, program: Program) -> Plan:
        """With the batches in an epoch of the rows that there are now: a traced number, if they grow."""
        size = self.batch_of_growing_rows
        return self if size is None else self._replace(batches=jnp.maximum(program.rows / size, 1))  # type: ignore[arg-type]


def first_tuning(program: Program, plan: Plan, start: Start, weights: Any, rng: np.random.Generator) -> Tuning:
    """As NumPy arrays."""
    step_size = 0 if plan.steps else plan.step_size or 0
    numbers = np.array([step_size, plan.friction or _FRICTIONS[0], 1], weights.dtype)
    vectors = (weights, np.zeros_like(start.spread), start.spread, start.prior_spread)
    fields: list[Any] = [*numbers, *vectors, *np.zeros(2, np.int32)]
    return Tuning(first_geometry(start.spread, plan.mass, program, rng), *fields)


def tune(program: Program, plan: Plan, tuning: Tuning, move: Move, tick: Tick) -> tuple[Tuning, Particle]:
    """Learn from a step of warm-up. Also returns its particle, steered downhill."""
    count, is_finite = tuning.iteration, move.is_finite
    progress = (count + 1) / plan.steps
    descending = progress < _DESCENT
    # Estimates follow the chain closely while it descends, and then average over ever more of its path.
    rate = 1 / (1 / _FAST_RATE + jnp.maximum(progress - _DESCENT, 0) * plan.steps / (4 * _PROBE_EVERY))
    geometry = jax.lax.cond(
        is_finite & ((count < 4 * _STILL_STEPS) | (count % _PROBE_EVERY == 0)),
        lambda: probe(program, tuning.geometry, move, tick, plan.mass, count % 2 == 0, rate),
        lambda: tuning.geometry,
    )
    gradient = jnp.where(is_finite, move.gradient, tuning.gradient)
    if plan.batches > 1 or plan.is_augmented:
        observe = partial(observe_noise, geometry, gradient - tuning.gradient, 2 * rate / _PROBE_EVERY)
        geometry = jax.lax.cond(is_finite & (count % 2 == 0), observe, lambda: geometry)

    plan = plan.at_present(program)
    slowest = tuning.step_size / jnp.sqrt(jnp.mean((tuning.prior_spread / geometry.scale) ** 2))
    friction = plan.friction or jnp.clip(slowest, *_FRICTIONS)
    heat = _MAX_HEAT * _FIRST_HEAT ** jnp.maximum((_COOLED - progress) / (_COOLED - _DESCENT), 0)
    quiet = _quiet_step(geometry, friction, plan, heat * program.temperature)
    accurate = jnp.minimum(_stable_step(geometry, friction), quiet)
    quick = _DESCENT_FREQUENCY / jnp.sqrt(geometry.curvature) * (count >= _STILL_STEPS)
    caution = jnp.clip(tuning.caution * jnp.where(is_finite, 1.002, 0.8), 0.01, 1)
    tuning = tuning._replace(
        geometry=geometry,
        step_size=jnp.where(descending, caution * quick, plan.step_size or caution * accurate),
        friction=jnp.where(descending, _DESCENT_FRICTION, friction).astype(caution.dtype),
        caution=caution,
        centre=tuning.centre + rate / _PROBE_EVERY * (move.particle.weights - tuning.centre),
        gradient=gradient,
        iteration=count + 1,
        undone=tuning.undone + ~is_finite,
    )
    momentum = _steered(move.particle, tuning, program.temperature, descending)
    return tuning, launch(move.particle.weights, momentum, tuning.step_size, geometry.scale)


def effective_noise(geometry: Geometry, step_size: jax.Array, friction: jax.Array | float, plan: Plan) -> jax.Array:
    """The part of each weight's gradient noise that heats the chain.

    The errors of an epoch's K batches sum to zero, so a direction feels them only in so far as it moves within an
    epoch: the share 1 - sinc²(ωK/2) if it swings, and about u/(3 + u), with u = ω²K/a, if friction makes it creep.
    A weight's curvature is taken from its noise, as V/K.
    """
    if plan.is_augmented:
        return geometry.noise
    batches = plan.batches
    frequency = step_size * jnp.sqrt(jnp.minimum(geometry.noise / batches, geometry.curvature))
    swinging = 1 - jnp.sinc(frequency * batches / (2 * math.pi)) ** 2
    relaxations = frequency**2 * batches / friction
    return geometry.noise * jnp.minimum(swinging, relaxations / (3 + relaxations))


def _stable_step(geometry: Geometry, friction: jax.Array | float) -> jax.Array:
    """Without momentum a chain needs the square of the steps to cross a distance, so it is allowed larger ones."""
    squares = jnp.minimum(_MAX_FREQUENCY**2 / geometry.curvature, _PEAK_FREQUENCY**2 / geometry.peak_curvature)
    return (1 + _OVERDAMPED_GAIN * friction) * jnp.sqrt(squares)


def _quiet_step(geometry: Geometry, friction: jax.Array | float, plan: Plan, excess: jax.Array) -> jax.Array:
    """The step at which gradient noise adds `excess` to the temperature: h²V/(2a) · min(1, ω²K²/12, ω²K/(3a)).

    The last factor bounds the share in `effective_noise`. Predictions vary along the directions that the data
    inform, and all the noise falls there, so V is its mean over those. For noise of rank r they are taken to number
    r^1.5, since many lesser ones lie behind the r noisiest.
    """
    total, rank = geometry.noise.sum(), jnp.maximum(geometry.noise_rank, 1)
    independent = 2 * friction * excess * jnp.minimum(rank**1.5, geometry.noise.size) / total
    if plan.is_augmented:
        return jnp.sqrt(independent)
    curvature = jnp.maximum(geometry.curvature, total / rank / plan.batches)
    cancelling = jnp.maximum(12 / plan.batches**2, 3 * friction / plan.batches) / curvature
    return jnp.sqrt(jnp.maximum(independent, jnp.sqrt(independent) * jnp.sqrt(cancelling)))


def _steered(particle: Particle, tuning: Tuning, temperature: float, descending: jax.Array) -> jax.Array:
    """The momentum, made to fall quickly from a distant start and to stop at the bottom.

    A weight that moves far above thermal speed is still falling. During the descent it gains speed for as long as it
    goes downhill, up to 5% of its size a step; once it goes uphill it loses the excess. Other weights are left alone.
    """
    thermal, speed = 4 * math.sqrt(temperature), jnp.abs(particle.momentum)
    trusted = 0.05 * (jnp.abs(particle.weights) + tuning.spread) / (tuning.step_size * tuning.geometry.scale)
    falling = (speed > thermal) & (particle.momentum * tuning.gradient < 0) & (tuning.step_size > 0)
    faster = jnp.clip(speed * jnp.where(descending, _ACCELERATION, 1), thermal, thermal + trusted)
    return jnp.sign(particle.momentum) * jnp.where(falling, faster, jnp.minimum(speed, thermal))
