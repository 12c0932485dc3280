"""Standardisation. It happens outside the model, on the host in double precision, so it never recompiles anything."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from bnnppl.program.rows import Inputs


@dataclass(frozen=True)
class Standardized:
    """A model that asks for standardised data; see `standardized`."""

    model: Callable[..., Any]
    standardize = True

    def __call__(self, x: Any, y: Any = None) -> Any:
        return self.model(x, y)


def standardized(model: Callable[..., Any]) -> Standardized:
    """Have `model` see each input column, and a real-valued target, at mean 0 and standard deviation 1.

    Predictions come back in the target's units. In a dict of inputs, integer arrays (indices) are left alone.
    """
    return Standardized(model)


@dataclass(frozen=True, eq=False)
class Affine:
    """`user's value = shift + scale * model's value`, per column."""

    shift: Any = 0.0
    scale: Any = 1.0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        known = np.ma.masked_invalid(values, copy=False).astype(np.float64)
        shift, spread = np.ma.filled(known.mean(0), 0.0), np.ma.filled(known.std(0), 0.0)
        return cls(shift, np.where(spread > 1e-12 * np.abs(shift), spread, 1.0))

    def remove(self, values: Any) -> Any:
        return (values - self.shift) / self.scale

    def restore(self, values: Any) -> Any:
        return self.shift + self.scale * values


@dataclass(frozen=True, eq=False)
class Scaling:
    """The maps between the user's units and the model's. `None` leaves an array as it is."""

    inputs: Affine | dict[str, Affine | None] | None = None
    target: Affine | None = None

    @classmethod
    def of(cls, x: Inputs, y: np.ndarray | None) -> Self:
        """Standardise by these rows; `y` is None where the target must keep its values."""
        target = None if y is None else Affine.of(y)
        if isinstance(x, dict):
            return cls({name: Affine.of(part) if part.dtype.kind == "f" else None for name, part in x.items()}, target)
        return cls(Affine.of(x), target)

    def scale_inputs(self, x: Inputs) -> Inputs:
        if self.inputs is None:
            return x
        return jax.tree.map(lambda part, affine: part if affine is None else affine.remove(part), x, self.inputs)

    def scale_targets(self, y: np.ndarray) -> np.ndarray:
        return y if self.target is None else self.target.remove(y)
