"""One transition of MCLMC: refresh the velocity, follow a trajectory, and keep it, refine it or undo it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bnnppl.methods.mcmc import adaptation
from bnnppl.methods.mcmc.adaptation import Moments, Search
from bnnppl.methods.mcmc.hamiltonian import MAX_ENERGY_ERROR
from bnnppl.methods.mcmc.isokinetic import Errors, Particle, refresh, trajectory
from bnnppl.program import Program
from bnnppl.runner import Tick

TOLERATED = 10.0  # how many times the wanted error a trajectory may have before it is refined
_ATTEMPTS = 4  # each at half the step size of the one before
_MEMORY = 2.0  # the distance, in radii, over which the velocity is forgotten
_TESTED_LENGTH = 1.5  # in radii, of a trajectory that starts afresh and ends in the Metropolis test
_ERROR_ORDER = 6  # the mean square error of a step grows as this power of its size


class Plan(NamedTuple):
    """How a chain moves. It is part of the state, so that one compilation serves every phase of every run."""

    scales: Any  # of the weights
    radius: Any  # of the posterior, in those scales
    max_steps: Any  # the limit on a trajectory's mean number of steps
    wanted_error: Any  # the mean square energy error of a step
    tolerated: Any  # the multiple of that beyond which a trajectory is refined
    wanted_acceptance: Any  # of the Metropolis test; 0 for no test
    is_tuning: Any


class Tally(NamedTuple):
    """One transition, or the sum over many."""

    square_error: Any  # the mean over the steps
    acceptance: Any
    diverged: Any
    refined: Any
    steps: Any


class State(NamedTuple):
    particle: Particle
    plan: Plan
    search: Search
    moments: Moments
    energy_error: Any  # of the whole last trajectory
    last: Tally
    totals: Tally


class _Attempt(NamedTuple):
    number: Any
    end: Particle
    errors: Errors
    ratio: Any  # of its mean square error to the one wanted
    first_ratio: Any


@dataclass(frozen=True)
class Microcanonical:
    """The kernel."""

    def step(self, program: Program, state: State, tick: Tick) -> State:
        plan, step_size, is_tested = state.plan, state.search.step_size, state.plan.wanted_acceptance > 0
        noise = tick.normal((len(state.particle.velocity) + 2,))
        jitter, threshold = jax.scipy.special.ndtr(noise[:2])  # uniform, without compiling a second generator
        length = jnp.where(is_tested, _TESTED_LENGTH, 1) * plan.radius
        steps = jnp.ceil((0.5 + jitter) * jnp.minimum(length / step_size, plan.max_steps)).astype(jnp.int32)
        persistence = jnp.where(is_tested, 0, jnp.exp(-steps * step_size / (_MEMORY * plan.radius)))
        start = state.particle._replace(velocity=refresh(state.particle.velocity, persistence, noise[2:]))
        attempts, end, errors, ratio, first_ratio = _follow(program, plan, steps, step_size, start)

        is_sound = jnp.where(is_tested, jnp.isfinite(ratio) & (errors.total < MAX_ENERGY_ERROR), ratio < plan.tolerated)
        acceptance = jnp.where(is_sound, jnp.where(is_tested, jnp.minimum(1, jnp.exp(-errors.total)), 1), 0)
        undone = start._replace(velocity=-start.velocity)  # turning back keeps the balance, as at a wall
        particle = jax.tree.map(lambda a, b: jnp.where(is_sound & (threshold <= acceptance), a, b), end, undone)

        excess = (jnp.minimum(first_ratio, TOLERATED) - 1) / _ERROR_ORDER
        excess = jnp.where(is_tested, plan.wanted_acceptance - acceptance, excess)
        square_error = jnp.where(is_sound, errors.squares / steps, 0)
        tally = square_error, acceptance, ~is_sound, attempts > 1, steps * ((1 << attempts) - 1)
        last = Tally(*(value.astype(float) for value in tally))
        return State(
            particle,
            plan,
            adaptation.search(state.search, jnp.where(plan.is_tuning, excess, 0)),
            adaptation.observe(state.moments, particle.weights, particle.gradient),
            jnp.where(is_sound, errors.total, MAX_ENERGY_ERROR),
            last,
            jax.tree.map(jnp.add, state.totals, last),
        )

    def record(self, program: Program, state: State) -> dict[str, Any]:
        return {
            "weights": state.particle.weights,
            "lp": -state.particle.potential,
            "step_size": state.search.step_size,
            "energy_error": state.energy_error,
            "acceptance_rate": state.last.acceptance,
            "diverging": state.last.diverged > 0,
        }


def _follow(program: Program, plan: Plan, steps: jax.Array, step_size: jax.Array, start: Particle) -> _Attempt:
    """The trajectory, taken again with half the step size for as long as its error is too large.

    A network's curvature varies, and a good step size is close to unstable. Refining crosses the stiff places that
    undoing would shut out. The Metropolis test allows no second attempt, which would not be reversible.
    """

    def attempt(before: _Attempt) -> _Attempt:
        pieces = 1 << before.number
        end, errors = trajectory(program, steps * pieces, step_size / pieces, plan.scales, start)
        # Errors that a smaller step would not cure, or need not: rounding, and a little of a long way downhill.
        rounding, drop = 2 * jnp.finfo(end.potential.dtype).eps * end.potential, start.potential - end.potential
        descent = jnp.where(plan.is_tuning & (drop > 10 + 10 * program.size**0.5), 0.05 * drop / steps, 0)
        ratio = errors.squares / steps / (plan.wanted_error + rounding**2 + descent**2)
        ratio = jnp.where(jnp.isfinite(ratio + end.potential), ratio, jnp.inf)
        return _Attempt(before.number + 1, end, errors, ratio, jnp.where(pieces == 1, ratio, before.first_ratio))

    allowed, none = jnp.where(plan.wanted_acceptance > 0, 1, _ATTEMPTS), jnp.full_like(step_size, jnp.inf)
    return jax.lax.while_loop(
        lambda last: (last.ratio >= plan.tolerated) & (last.number < allowed),
        attempt,
        _Attempt(jnp.int32(0), start, Errors(none, none), none, none),
    )
