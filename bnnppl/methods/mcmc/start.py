"""Optimised starting points."""

from typing import Any

import jax
import numpy as np
import optax

from bnnppl.methods.mcmc.hamiltonian import potential_and_gradient
from bnnppl.methods.training import train
from bnnppl.program import Program
from bnnppl.pytree import pytree
from bnnppl.runner import Runner, Tick

# Short, so that a hierarchical prior is not followed down the neck of its funnel, where the mode lies.
_STEPS = 200
_STEP_SIZE = 0.02


@pytree
class _Potential:
    spread: Any  # of a random start, which is each weight's natural stride

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(b2=0.99)

    def gradient(self, program: Program, parameters: Any, tick: Tick) -> tuple[jax.Array, Any]:
        return potential_and_gradient(program, parameters)

    def strides(self, parameters: Any, decay: jax.Array) -> Any:
        return decay * self.spread


def optimised_starts(program: Program, runner: Runner, chains: int) -> np.ndarray:
    """(chains, size): random points after a short descent by Adam. What the user gave with `init` stays as it is."""
    points, given = runner.starting_points(chains), runner.start.given
    is_free = np.ones(program.size, bool) if given is None else np.isnan(given[0])
    objective = _Potential(runner.start.spread * is_free)
    members = train(program, runner, objective, list(points), step_size=_STEP_SIZE, steps=_STEPS)
    return np.stack([member.parameters for member in members])
