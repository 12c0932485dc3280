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

# In thermal speeds. A found step may be unstable somewhere that warm-up never went; slowing the chain lets it out.
_SPEED_LIMIT = 10.0
_RESTART_SPEED = 2.0


class State(NamedTuple):
    particle: Particle
    tuning: Tuning
    iteration: jax.Array
    undone: jax.Array  # steps that were not finite: (in warm-up, since)
    divergences: jax.Array  # steps since warm-up that met the speed limit
    seed: jax.Array  # of the batches on which temperatures are read


@dataclass(frozen=True)
class Langevin:
    """A sampler whose step or temperature varies along the run overrides `dynamics`."""

    plan: Plan
    batch_size: int | None  # None for all the rows
    corrects_noise: bool  # whether the gradient's own noise is taken off the injected noise

    def start(self, program: Program, weights: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> State:
        """One chain at rest, as NumPy arrays."""
        step_size, friction, caution = np.array([0 if self.plan.steps else self.plan.step_size, self.plan.friction, 1])
        geometry = first_geometry(spread, self.plan.mass, program, rng)
        rest, none = np.zeros_like(weights), np.zeros((), np.int32)
        tuning = Tuning(geometry, step_size, friction, caution, weights, spread)  # type: ignore[arg-type]
        seed = rng.integers(2**32, dtype=np.uint32)
        return State(Particle(weights, rest, rest), tuning, none, np.stack([none, none]), none, seed)  # type: ignore[arg-type]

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
        divergences = state.divergences
        if self.plan.step_size is None:
            speed = jnp.abs(particle.momentum).max() / program.temperature**0.5
            diverged = ~warming & (speed > _SPEED_LIMIT)
            particle = particle._replace(momentum=particle.momentum * jnp.where(diverged, _RESTART_SPEED / speed, 1))
            divergences += diverged
        return State(particle, tuning, state.iteration + 1, undone, divergences, state.seed)

    def record(self, program: Program, state: State) -> dict[str, Any]:
        # The runner's next batch would not do: within an epoch it depends on those that moved the weights here.
        batch = None
        if self.batch_size is not None:
            key = jax.random.fold_in(jax.random.key(state.seed), state.iteration)
            batch = program.batch(jax.random.bits(key, (self.batch_size,), "uint32") % program.rows.astype("uint32"))
        dynamics = self.dynamics(program, state)
        readings = read_temperatures(program, state.particle, state.tuning.centre, dynamics.friction, batch)
        return {"weights": state.particle.weights, "step_size": dynamics.step_size, **readings}
