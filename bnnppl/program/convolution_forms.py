"""A convolution and its two gradients, each written as the channels-last convolution that XLA's CPU libraries run best.

Inputs are (rows, *space, channels), weights (*size, channels / groups, units) and outputs (rows, *places, units).
"""

import math
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

_LANES = 16  # float32 numbers in a vector register
_FULL_WIDTH = 32  # a product with fewer output columns takes as long as one with this many


@dataclass(frozen=True)
class Window:
    """How a filter moves over its inputs. Each tuple has an entry per spatial axis."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int
    space: tuple[int, ...]  # the size of the inputs

    @property
    def reach(self) -> np.ndarray:
        """From the first tap to the last."""
        return (np.array(self.size) - 1) * self.dilation

    @property
    def places(self) -> tuple[int, ...]:
        """The size of the outputs."""
        return tuple(((np.sum(self.padding, 1) + self.space - self.reach - 1) // self.strides + 1).tolist())


def forward(inputs: jax.Array, weight: jax.Array, window: Window) -> jax.Array:
    """Few units leave the vector registers half empty, so a wider filter computes several neighbouring places."""
    block, stride = _block(window, weight.shape[-1]), window.strides[-1]
    if block > 1:
        axis = weight.ndim - 3
        shifted = [_pad(weight, {axis: (i * stride, (block - 1 - i) * stride, 0)}) for i in range(block)]
        wide = replace(window, strides=(*window.strides[:-1], block * stride))
        return _plain(inputs, jnp.concatenate(shifted, -1), wide).reshape(len(inputs), *window.places, -1)
    return _plain(inputs, weight, window)


def input_gradient(weight: jax.Array, outputs: jax.Array, window: Window) -> jax.Array:
    """The outputs, convolved with the mirrored filter.

    Under a stride s, inputs meet different taps according to their position modulo s. Each such phase gets channels
    of its own, which are interleaved afterwards, so that no work is spent on the zeros between strided outputs.
    """
    axes, groups, strides = len(window.size), window.groups, np.array(window.strides)
    (low, _), space = np.transpose(window.padding), np.array(window.space)
    # Input i = s q + phase meets output q - t through the tap s t + phase + low.
    lead = -low % strides  # zeros before the filter, which align it with the phases
    taps = -(-(lead + window.reach + 1) // strides)
    tail = taps * strides - lead - window.reach - 1
    weight = _pad(weight, dict(enumerate(zip(lead, tail, np.subtract(window.dilation, 1), strict=True))))
    weight = weight.reshape(*np.stack([taps, strides], 1).ravel(), weight.shape[-2], groups, -1)
    tap_axes, phase_axes, last = range(0, 2 * axes, 2), range(1, 2 * axes, 2), weight.ndim - 1
    weight = jnp.flip(weight, tap_axes).transpose(*tap_axes, last, last - 1, *phase_axes, last - 2)
    weight = weight.reshape(*taps, weight.shape[axes], -1)

    cells, before = -(-space // strides), taps - 1 - (low + lead) // strides
    padding = _pairs(before, cells + taps - 1 - before - window.places)
    ones = (1,) * axes
    phases = forward(outputs, weight, Window(weight.shape[:axes], ones, padding, ones, groups, window.places))
    phases = phases.reshape(len(outputs), *cells, groups, *strides, -1)
    interleaved = [axis for i in range(1, axes + 1) for axis in (i, axes + 1 + i)]
    inputs = phases.transpose(0, *interleaved, axes + 1, phases.ndim - 1).reshape(len(outputs), *cells * strides, -1)
    return inputs[:, *map(slice, window.space)]


def weight_gradient(inputs: jax.Array, outputs: jax.Array, window: Window) -> jax.Array:
    """The inputs, convolved with the outputs as a filter: rows and channels swap roles, as do strides and dilation."""
    space, last = range(1, inputs.ndim - 1), inputs.ndim - 1
    grouped = inputs.reshape(*inputs.shape[:-1], window.groups, -1).transpose(last + 1, *space, last, 0)
    low = np.transpose(window.padding)[0]
    high = (np.array(window.places) - 1) * window.strides + window.reach + 1 - window.space - low
    swapped = replace(window, strides=window.dilation, dilation=window.strides, padding=_pairs(low, high))
    gradient = _plain(jax.lax.collapse(grouped, last), outputs.transpose(*space, 0, last), swapped)
    return gradient.transpose(*space, 0, last)


def _block(window: Window, units: int) -> int:
    """How many neighbouring places to compute at once: the divisor of their number with the least work for each."""
    if window.groups > 1 or window.dilation[-1] > 1:
        return 1

    def work(block: int) -> float:
        columns = max(_LANES * math.ceil(block * units / _LANES), _FULL_WIDTH)
        return (window.size[-1] + (block - 1) * window.strides[-1]) * columns / block

    return min((block for block in range(1, 9) if window.places[-1] % block == 0), key=work)


def _plain(inputs: jax.Array, weight: jax.Array, window: Window) -> jax.Array:
    padding = np.array(window.padding)
    if (padding < 0).any():  # the libraries pad, but do not crop
        inputs = _pad(inputs, {axis + 1: (*crop, 0) for axis, crop in enumerate(np.minimum(padding, 0))})
    return jax.lax.conv_general_dilated(
        inputs,
        weight,
        window.strides,
        _pairs(*np.maximum(padding, 0).T),
        rhs_dilation=window.dilation,
        dimension_numbers=channels_last(inputs.ndim),
        feature_group_count=window.groups,
    )


def channels_last(ndim: int) -> jax.lax.ConvDimensionNumbers:
    """The layout of this module's arrays, as `lax` describes it."""
    images = (0, ndim - 1, *range(1, ndim - 1))
    return jax.lax.ConvDimensionNumbers(images, (ndim - 1, ndim - 2, *range(ndim - 2)), images)


def _pad(array: jax.Array, widths: dict[int, tuple[int, ...]]) -> jax.Array:
    """With zeros (before, after, between) along the axes named."""
    config = [tuple(map(int, widths.get(axis, (0, 0, 0)))) for axis in range(array.ndim)]
    return jax.lax.pad(array, np.zeros((), array.dtype), config)  # type: ignore[arg-type]


def _pairs(low: np.ndarray, high: np.ndarray) -> tuple[tuple[int, int], ...]:
    return tuple(zip(low.tolist(), high.tolist(), strict=True))
