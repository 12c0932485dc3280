"""What every weight prior has in common."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from numbers import Real

import jax
import numpyro
import numpyro.distributions as dist

from bnnppl.errors import ModelError

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Prior(ABC):
    """A zero-mean prior over an array of weights. `prior(name, shape)` samples it inside a NumPyro program.

    Weights have the shape (..., inputs, outputs), and their fan-in is the product of all axes but the last. A vector
    of biases therefore has a fan-in of 1.

    Args:
        scale: The size of a weight.
        fan_in: Divide the scale by √fan-in, so that a unit's input keeps its variance at any width (Neal, 1996).
    """

    scale: float = 1.0
    fan_in: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        self._require_positive("scale")

    @abstractmethod
    def __call__(self, name: str, shape: Shape) -> jax.Array:
        """Sample weights of the given shape, at sites whose names start with `name`."""

    def gain(self, shape: Shape) -> float:
        """The factor that fan-in scaling puts on weights of this shape."""
        return max(math.prod(shape[:-1]), 1) ** -0.5 if self.fan_in else 1.0

    def _require_positive(self, setting: str) -> None:
        value = getattr(self, setting)
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ModelError(f"{type(self).__name__}: {setting} must be a positive number, not {value!r}.")


def sample_array(name: str, distribution: dist.Distribution, shape: Shape) -> jax.Array:
    """One site of this shape, whose entries are independent."""
    return numpyro.sample(name, distribution.expand(shape).to_event(len(shape)))
