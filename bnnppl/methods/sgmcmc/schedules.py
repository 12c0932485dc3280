"""How the integrator's step h changes after warm-up, as a function of the steps taken since.

Papers put their schedules on a learning rate, which goes with h². The friction falls with h, so that only the pace of
the dynamics changes (Wenzel et al. 2020).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

Number = jax.Array | float

# A cycle's largest h over the accurate one. By mid-cycle it has fallen to 1.2 times that, and it goes on to zero.
PEAK = math.sqrt(3)
_DECAY = 0.55


@dataclass(frozen=True)
class Schedule:
    """The constant schedule, and the base of the others."""

    def pace(self, count: jax.Array) -> Number:
        """The factor on the step and the friction that warm-up ended with."""
        return 1.0

    def step_size(self, tuned: jax.Array, count: jax.Array) -> jax.Array:
        return tuned * self.pace(count)

    def steps_to_explore(self, count: jax.Array) -> jax.Array | int:
        """How many steps must pass before the next ones may be kept."""
        return 0

    def has_noise(self, count: jax.Array) -> jax.Array | bool:
        return True


@dataclass(frozen=True)
class Decaying(Schedule):
    """h² ∝ (1 + count / delay)^-0.55 (Welling and Teh 2011)."""

    delay: int

    def pace(self, count: jax.Array) -> Number:
        return (1 + count / self.delay) ** (-_DECAY / 2)


@dataclass(frozen=True)
class Cyclical(Schedule):
    """h² ∝ (1 + cos(π · share of the cycle gone)) / 2, over `exploring` and then `sampling` steps."""

    exploring: int
    sampling: int
    explores_with_noise: bool

    @property
    def period(self) -> int:
        return self.exploring + self.sampling

    def pace(self, count: jax.Array) -> Number:
        return PEAK * jnp.cos(count % self.period * (math.pi / 2 / self.period))

    def steps_to_explore(self, count: jax.Array) -> jax.Array | int:
        return jnp.maximum(self.exploring - count % self.period, 0)

    def has_noise(self, count: jax.Array) -> jax.Array | bool:
        return self.explores_with_noise or self.steps_to_explore(count) == 0


@dataclass(frozen=True)
class Given(Schedule):
    """The user's function, such as an Optax schedule, which gives h to the `power`. The friction stays as it is."""

    function: Callable[[jax.Array], Any]
    power: int

    def step_size(self, tuned: jax.Array, count: jax.Array) -> jax.Array:
        return jnp.asarray(self.function(count), tuned.dtype) ** (1 / self.power)
