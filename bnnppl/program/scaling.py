"""Standardisation. It happens outside the model, on the host in double precision, so it never recompiles anything.

Images are the exception: they reach the model as they are, and it scales one batch at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from bnnppl.program.blame import require_callable
from bnnppl.program.rows import Inputs

_LEAST_PIXELS = 64  # a row with this many bytes is taken for an image
_BLOCK = 2**20  # numbers of which the statistics of images are taken at a time

# From the mean and standard deviation of the rows at hand to those of all the rows.
type Pooling = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def holds_pixels(x: Inputs) -> bool:
    """Whether `x` is images in bytes, flattened or not, which would take four times the memory as floats."""
    return not isinstance(x, dict) and x.dtype == np.uint8 and x.size >= _LEAST_PIXELS * len(x)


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
    require_callable(model)
    return Standardized(model)


@dataclass(frozen=True, eq=False)
class Affine:
    """`user's value = shift + scale * model's value`, per column."""

    shift: Any = 0.0
    scale: Any = 1.0

    @classmethod
    def of(cls, values: np.ndarray, pooled: Pooling | None = None) -> Self:
        known = np.ma.masked_invalid(values, copy=False).astype(np.float64)
        return cls._unless_constant(np.ma.filled(known.mean(0), 0.0), np.ma.filled(known.std(0), 0.0), pooled)

    @classmethod
    def of_images(cls, images: np.ndarray, per_channel: bool, pooled: Pooling | None = None) -> Self:
        """For each pixel, or for each channel of (rows, height, width[, channels]), without a copy in floats."""
        axes = (0, 1, 2)[: images.ndim] if per_channel else (0,)
        shift = images.mean(axes, np.float64)
        blocks = np.array_split(images, 1 + images.size // _BLOCK)
        squares = sum(np.square(block - shift).sum(axes) for block in blocks)
        return cls._unless_constant(shift, np.asarray(squares * shift.size / images.size) ** 0.5, pooled)

    @classmethod
    def _unless_constant(cls, shift: np.ndarray, spread: np.ndarray, pooled: Pooling | None) -> Self:
        if pooled is not None:
            shift, spread = pooled(shift, spread)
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
    in_model: bool = False  # whether the inputs are left for `around` to scale

    @classmethod
    def of(cls, x: Inputs, y: np.ndarray | None, per_channel: bool = False, pooled: Pooling | None = None) -> Self:
        """Standardise by these rows; `y` is None where the target must keep its values. `pooled` applies to `x`."""
        target = None if y is None else Affine.of(y)
        if isinstance(x, dict):  # in sorted order, which is the same in every process
            return cls({n: Affine.of(x[n], pooled) if x[n].dtype.kind == "f" else None for n in sorted(x)}, target)
        is_image = per_channel or holds_pixels(x)
        return cls(Affine.of_images(x, per_channel, pooled) if is_image else Affine.of(x, pooled), target)

    def around(self, model: Callable[..., Any]) -> Callable[..., Any]:
        """The NumPyro program that takes what `scale_inputs` gives."""
        if not (self.in_model and isinstance(affine := self.inputs, Affine)):
            return model
        # The offset comes last, or layer discovery would fold the factor into the first layer's weights.
        return lambda x, y=None: model(x.astype(float) * (1 / affine.scale) + affine.remove(0), y)

    def scale_inputs(self, x: Inputs) -> Inputs:
        if self.inputs is None or self.in_model:
            return x
        return jax.tree.map(lambda part, affine: part if affine is None else affine.remove(part), x, self.inputs)

    def scale_targets(self, y: np.ndarray) -> np.ndarray:
        return y if self.target is None else self.target.remove(y)
