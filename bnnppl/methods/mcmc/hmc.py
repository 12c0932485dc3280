"""Hamiltonian Monte Carlo with trajectories of random length."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from bnnppl.methods.mcmc.hamiltonian import (
    MAX_ENERGY_ERROR,
    Hamiltonian,
    Point,
    State,
    Transition,
    kinetic_energy,
    leapfrog,
)
from bnnppl.program import Program


@dataclass(frozen=True, kw_only=True)
class HMC(Hamiltonian):
    """Hamiltonian Monte Carlo (Neal 2011): leapfrog from a fresh momentum, and accept with min(1, exp(-ΔH)).

    Each trajectory takes between half and one and a half times its mean number of steps, so that no direction
    resonates. The settings not listed are those of `NUTS`.

    Args:
        trajectory_length: The mean of step size × steps. The metric is adapted, so π/2 suits a Gaussian.
        max_leapfrog_steps: The limit on the mean number of steps.
    """

    name = "hmc"

    trajectory_length: float = 2.0
    max_leapfrog_steps: int = 1023

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("trajectory_length")
        self.require_count("max_leapfrog_steps")

    def move(self, program: Program, state: State, key: jax.Array) -> tuple[Point, Transition]:
        start, step_size, inverse_mass = state.point, state.search.step_size, state.inverse_mass
        jitter, threshold = jax.random.uniform(key, (2,))
        wanted = self.trajectory_length / step_size
        steps = jnp.ceil((0.5 + jitter) * jnp.minimum(wanted, self.max_leapfrog_steps)).astype(jnp.int32)
        end = leapfrog(program, steps, step_size, inverse_mass, start)

        before, after = (p.potential + kinetic_energy(inverse_mass, p.momentum) for p in (start, end))
        error = jnp.where(jnp.isfinite(after), after - before, jnp.inf)
        acceptance = jnp.minimum(1, jnp.exp(-error))
        point, energy = jax.tree.map(
            lambda a, b: jnp.where(threshold < acceptance, a, b), (end, after), (start, before)
        )
        return point, Transition(energy, acceptance, error > MAX_ENERGY_ERROR, steps, wanted > self.max_leapfrog_steps)
