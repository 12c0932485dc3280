"""Optimised starting points for samplers."""

from typing import Any

import jax
import numpy as np
import optax

from bnnppl.methods.training import train
from bnnppl.program import Program
from bnnppl.pytree import pytree
from bnnppl.runner import Runner, Tick

# Short, so that a hierarchical prior is not followed down the neck of its funnel, where the mode lies. In a longer
# descent, constrained sites go no further than in this many steps.
_STEPS = 200
_STEP_SIZE = 0.02


@pytree
class _Potential:
    spread: Any  # of a random start, which is each weight's natural stride

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.scale_by_adam(b2=0.99)

    def gradient(self, program: Program, parameters: Any, tick: Tick) -> tuple[jax.Array, Any]:
        return jax.value_and_grad(lambda weights: -program.log_density(weights, tick.batch))(parameters)

    def strides(self, parameters: Any, decay: jax.Array) -> Any:
        return decay * self.spread


def optimised_starts(
    program: Program, runner: Runner, chains: int, steps: int = _STEPS, batch_size: int | None = None
) -> np.ndarray:
    """(chains, size): random points after a short descent by Adam. What the user gave with `init` stays as it is."""
    points, given = runner.starting_points(chains), runner.start.given
    is_free = np.ones(program.size, bool) if given is None else np.isnan(given[0])
    strides = runner.start.spread * is_free
    for site in program.sites.values():
        strides[site.span] *= 1 if site.is_real else min(_STEPS / steps, 1)
    objective = _Potential(strides)
    members = train(program, runner, objective, list(points), step_size=_STEP_SIZE, steps=steps, batch_size=batch_size)
    return np.stack([member.parameters for member in members])
