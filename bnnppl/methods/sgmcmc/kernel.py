"""The runner's two kernels: warm-up, which tunes, and sampling, which does no more in a step than it must."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.kernels import normal
from bnnppl.methods.sgmcmc.integrator import Dynamics, Particle, integrate
from bnnppl.methods.sgmcmc.schedules import Schedule
from bnnppl.methods.sgmcmc.temperatures import read_temperatures
from bnnppl.methods.sgmcmc.tuning import Plan, Tuning, effective_noise, first_tuning, tune
from bnnppl.program import Program, Start
from bnnppl.runner import Tick


class State(NamedTuple):
    particle: Particle
    tuning: Tuning
    iteration: jax.Array  # steps since warm-up: the position in the schedule
    undone: jax.Array  # how many of them were not finite
    divergences: jax.Array  # how many met the speed limit
    seed: jax.Array  # of the batches on which temperatures are read


@dataclass(frozen=True)
class WarmUp:
    plan: Plan

    def start(self, program: Program, start: Start, weights: Any, rng: np.random.Generator) -> State:
        """One chain at rest, as NumPy arrays, apart from `weights` if they are traced."""
        none, seed = np.zeros((), np.int32), rng.integers(2**32, dtype=np.uint32)
        tuning = first_tuning(program, self.plan, start, weights, rng)
        return State(Particle(weights, np.zeros_like(start.spread), weights), tuning, none, none, none, seed)  # type: ignore[arg-type]

    def step(self, program: Program, state: State, tick: Tick) -> State:
        tuning = state.tuning
        dynamics = _dynamics(
            self.plan.at_present(program), tuning, tuning.step_size, tuning.friction, program.temperature
        )
        tuning, particle = tune(program, self.plan, tuning, integrate(program, state.particle, dynamics, tick), tick)
        return state._replace(particle=particle, tuning=tuning)

    def record(self, program: Program, state: State) -> tuple[()]:
        return ()


@dataclass(frozen=True)
class Langevin:
    plan: Plan
    schedule: Schedule
    batch_size: int | None  # None for all the rows
    power: int  # the user's step size is h to this power
    limits_speed: bool

    def step(self, program: Program, state: State, tick: Tick) -> State:
        count = state.iteration
        move = integrate(program, state.particle, self._at(program, state), tick, self.limits_speed)
        return state._replace(
            particle=move.particle,
            iteration=count + 1,
            undone=state.undone + ~move.is_finite,
            divergences=state.divergences + (move.is_too_fast & (self.schedule.steps_to_explore(count) == 0)),
        )

    def record(self, program: Program, state: State) -> dict[str, Any]:
        # The runner's next batch would not do: within an epoch it depends on those that moved the weights here.
        batch, key = None, jax.random.key(state.seed)
        if self.batch_size is not None:  # from normal numbers, so that no second generator is compiled
            shares = (1 + jax.lax.erf(normal(key, (self.batch_size,), state.iteration) / 2**0.5)) / 2
            batch = program.batch((shares * program.rows).astype(jnp.int32) % program.rows)
        batch = program.augmented(batch, jax.random.fold_in(key, state.iteration))
        friction = self._friction(state.tuning, state.iteration)
        readings = read_temperatures(program, state.particle, state.tuning.centre, friction, batch)
        return {"weights": state.particle.weights, "step_size": self.last_step_size(state), **readings}

    def last_step_size(self, state: State) -> jax.Array:
        """That of the step that led to `state`, as the user counts it."""
        return self.schedule.step_size(state.tuning.step_size, state.iteration - 1) ** self.power

    def _at(self, program: Program, state: State) -> Dynamics:
        """A step accepts the proposal made before it, and makes that of the following one."""
        tuning, following = state.tuning, state.iteration + 1
        step_size = self.schedule.step_size(tuning.step_size, following)
        temperature = program.temperature * self.schedule.has_noise(following)
        friction = self._friction(tuning, following)
        return _dynamics(self.plan.at_present(program), tuning, step_size, friction, temperature)

    def _friction(self, tuning: Tuning, count: jax.Array) -> jax.Array | float:
        return 1.0 if self.plan.friction == 1 else jnp.minimum(tuning.friction * self.schedule.pace(count), 1)


def _dynamics(plan: Plan, tuning: Tuning, step_size: jax.Array, friction: Any, temperature: Any) -> Dynamics:
    variance = effective_noise(tuning.geometry, step_size, friction, plan) if plan.corrects_noise else 0.0
    return Dynamics(step_size, friction, temperature, tuning.geometry.scale, variance)
