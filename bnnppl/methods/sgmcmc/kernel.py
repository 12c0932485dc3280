"""The integrator and its warm-up as one kernel for the runner, so that a whole fit compiles once."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.methods.sgmcmc.geometry import first_geometry
from bnnppl.methods.sgmcmc.integrator import Dynamics, Particle, integrate
from bnnppl.methods.sgmcmc.temperatures import read_temperatures
from bnnppl.methods.sgmcmc.tuning import Plan, Tuning, effective_noise, tune
from bnnppl.program import Program
from bnnppl.runner import Tick


class State(NamedTuple):
    particle: Particle
    tuning: Tuning
    iteration: jax.Array
    undone: jax.Array  # steps that were not finite: (in warm-up, since)
    seed: jax.Array  # of the batches on which temperatures are read


@dataclass(frozen=True)
class Langevin:
    """A sampler whose step or temperature varies along the run overrides `dynamics`."""

    plan: Plan
    batch_size: int | None  # None for all the rows
    corrects_noise: bool  # whether the gradient's own noise is taken off the injected noise

    def start(self, program: Program, weights: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> State:
        """One chain at rest, as NumPy arrays."""
        step_size = 0.0 if self.plan.steps else self.plan.step_size
        geometry = first_geometry(spread, self.plan.mass, program, rng)
        tuning = Tuning(geometry, *np.array([step_size, self.plan.friction, 1.0]), weights, spread)
        particle = Particle(weights, 0 * weights, 0 * weights)  # type: ignore[arg-type]
        return State(particle, tuning, np.int32(0), np.zeros(2, np.int32), rng.integers(2**32, dtype=np.uint32))  # type: ignore[arg-type]

    def dynamics(self, program: Program, state: State) -> Dynamics:
        """The coefficients of the next step. Sampling began at `state.iteration == plan.steps`."""
        tuning = state.tuning
        return Dynamics(tuning.step_size, tuning.friction, program.temperature, tuning.geometry.scale)

    def step(self, program: Program, state: State, tick: Tick) -> State:
        dynamics, tuning = self.dynamics(program, state), state.tuning
        if self.corrects_noise:
            variance = effective_noise(tuning.geometry, dynamics.step_size, dynamics.friction, self.plan.batches)
            dynamics = dynamics._replace(gradient_variance=variance)
        particle, is_finite = integrate(program, state.particle, dynamics, tick)

        warming = state.iteration < self.plan.steps
        if self.plan.steps:
            tuning, particle = jax.lax.cond(
                warming,
                lambda: tune(program, self.plan, tuning, state.particle, particle, is_finite, state.iteration, tick),
                lambda: (tuning, particle),
            )
        undone = state.undone + (jnp.stack([warming, ~warming]) & ~is_finite)
        return State(particle, tuning, state.iteration + 1, undone, state.seed)

    def record(self, program: Program, state: State) -> dict[str, Any]:
        # The runner's next batch would not do: within an epoch it depends on those that moved the weights here.
        batch = None
        if self.batch_size is not None:
            key = jax.random.fold_in(jax.random.key(state.seed), state.iteration)
            batch = program.batch(jax.random.bits(key, (self.batch_size,), "uint32") % program.rows.astype("uint32"))
        dynamics = self.dynamics(program, state)
        readings = read_temperatures(program, state.particle, state.tuning.centre, dynamics.friction, batch)
        return {"weights": state.particle.weights, "step_size": dynamics.step_size, **readings}
