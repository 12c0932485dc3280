"""A convolution and its two gradients, each written as the channels-last convolution that XLA's CPU libraries run best.

Inputs are (rows, *space, channels), weights (*size, channels / groups, units) and outputs (rows, *places, units).
"""

import math
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_LANES = 16  # float32 numbers in a vector register
_FULL_WIDTH = 32  # a product with fewer output columns takes as long as one with this many
_FEW_CHANNELS = 4
_CACHED = 2**19  # numbers that the cache holds
_LEAST_ROWS = 8  # with fewer, the library's products are too short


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
    """Few units leave the vector registers half empty, so each product is given more columns."""
    if np.greater(window.places, window.space).any() and _can_stack(window, weight.shape[-1]):
        return _stacked(inputs, weight, window)
    weight, wide = _widened(weight, window)
    return _plain(inputs, weight, wide).reshape(len(inputs), *window.places, -1)


def regrouped(inputs: jax.Array, weight: jax.Array, window: Window) -> tuple[jax.Array, jax.Array, Window]:
    """The same convolution, but for the shape of its outputs, with neighbouring pixels side by side as channels.

    The library copies an image's patches a channel at a time unless there are enough of them.
    """
    if inputs.shape[-1] >= _FEW_CHANNELS or window.groups > 1 or window.dilation[-1] > 1:
        return inputs, weight, window
    weight, window = _widened(weight, window)
    axis, step = inputs.ndim - 2, window.strides[-1]
    taps = -(-window.size[-1] // step)
    weight = _pad(weight, {axis - 1: (0, taps * step - window.size[-1], 0)})
    low, cells = window.padding[-1][0], window.places[-1] + taps - 1
    padding = (*window.padding[:-1], (low, cells * step - low - window.space[-1]))
    inputs = _pad(inputs, {i: (*widths, 0) for i, widths in enumerate(padding, 1)})
    inputs = inputs.reshape(*inputs.shape[:axis], cells, -1)
    weight = weight.reshape(*window.size[:-1], taps, -1, weight.shape[-1])
    strides, unpadded = (*window.strides[:-1], 1), ((0, 0),) * axis
    return inputs, weight, Window(weight.shape[:-2], strides, unpadded, window.dilation, 1, inputs.shape[1:-1])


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
    """Both arrays have to be transposed, which is fast only for as many rows as fit in the cache."""
    rows = len(inputs)
    length = max(_CACHED * rows // (inputs.size + outputs.size), _LEAST_ROWS)
    if rows < 2 * length:
        return _weight_gradient(inputs, outputs, window)
    length = next((n for n in range(length, length // 2, -1) if rows % n == 0), length)

    def add(gradient: jax.Array, start: Any) -> tuple[jax.Array, None]:
        seen, made = (jax.lax.dynamic_slice_in_dim(array, start, length) for array in (inputs, outputs))
        return gradient + _weight_gradient(seen, made, window), None

    whole = rows - rows % length
    gradient = jnp.zeros((*window.size, inputs.shape[-1] // window.groups, outputs.shape[-1]), inputs.dtype)
    if whole < rows:
        gradient = _weight_gradient(inputs[whole:], outputs[whole:], window)
    return jax.lax.scan(add, gradient, np.arange(0, whole, length, dtype=np.int32))[0]


def _weight_gradient(inputs: jax.Array, outputs: jax.Array, window: Window) -> jax.Array:
    """The inputs, convolved with the outputs as a filter: rows and channels swap roles, as do strides and dilation."""
    space, last = range(1, inputs.ndim - 1), inputs.ndim - 1
    grouped = inputs.reshape(*inputs.shape[:-1], window.groups, -1).transpose(last + 1, *space, last, 0)
    low = np.transpose(window.padding)[0]
    high = (np.array(window.places) - 1) * window.strides + window.reach + 1 - window.space - low
    swapped = replace(window, strides=window.dilation, dilation=window.strides, padding=_pairs(low, high))
    gradient = _plain(jax.lax.collapse(grouped, last), outputs.transpose(*space, 0, last), swapped)
    return gradient.transpose(*space, 0, last)


def _can_stack(window: Window, units: int) -> bool:
    is_dense = window.groups == window.strides[0] == window.dilation[0] == 1
    return is_dense and len(window.size) > 1 and units < _LANES


def _stacked(inputs: jax.Array, weight: jax.Array, window: Window) -> jax.Array:
    """Under wide padding, most taps meet zeros. Here each line of the filter gives channels of its own, on the lines of
    the inputs alone, and they are shifted and added afterwards.
    """
    lines, (low, high) = window.size[0], window.padding[0]
    flat = replace(window, padding=((0, 0), *window.padding[1:]))
    parts = jnp.split(_plain(inputs, jnp.concatenate(jnp.split(weight, lines), -1), flat), lines, -1)
    return reduce(jnp.add, (_pad(part, {1: (low - i, high - lines + 1 + i, 0)}) for i, part in enumerate(parts)))


def _widened(weight: jax.Array, window: Window) -> tuple[jax.Array, Window]:
    """A wider filter with more units, which computes several neighbouring places at once."""
    block, stride, axis = _block(window, weight.shape[-1]), window.strides[-1], weight.ndim - 3
    shifted = [_pad(weight, {axis: (i * stride, (block - 1 - i) * stride, 0)}) for i in range(block)]
    weight = jnp.concatenate(shifted, -1)
    return weight, replace(window, size=weight.shape[:-2], strides=(*window.strides[:-1], block * stride))


def _block(window: Window, units: int) -> int:
    """How many neighbouring places to compute at once: the divisor of their number with the least work for each."""
    if window.groups > 1 or window.dilation[-1] > 1:
        return 1

    def work(block: int) -> float:
        columns = max(_LANES * math.ceil(block * units / _LANES), _FULL_WIDTH)
        return (window.size[-1] + (block - 1) * window.strides[-1]) * columns / block

    return min((block for block in range(1, 9) if window.places[-1] % block == 0), key=work)


def _plain(inputs: jax.Array, weight: jax.Array, window: Window) -> jax.Array:
    if inputs.dtype == np.float64:
        return _by_products(inputs, weight, window)
    padding = np.array(window.padding)
    if (padding < 0).any():  # the libraries pad, but do not crop
        inputs = _pad(inputs, {axis: (*crop, 0) for axis, crop in enumerate(np.minimum(padding, 0), 1)})
    return jax.lax.conv_general_dilated(
        inputs,
        weight,
        window.strides,
        _pairs(*np.maximum(padding, 0).T),
        rhs_dilation=window.dilation,
        dimension_numbers=channels_last(inputs.ndim),
        feature_group_count=window.groups,
    )


def _by_products(inputs: jax.Array, weight: jax.Array, window: Window) -> jax.Array:
    """A matrix product for each tap: the library has no convolution in double precision."""
    inputs = _pad(inputs, {axis: (*widths, 0) for axis, widths in enumerate(window.padding, 1)})
    size = weight.shape[:-2]
    extent = np.array(inputs.shape[1:-1]) - (np.array(size) - 1) * window.dilation
    strided = (slice(None), *(slice(None, None, stride) for stride in window.strides))

    def add(outputs: jax.Array, tap: Any) -> tuple[jax.Array, None]:
        start, matrix = tap
        seen = jax.lax.dynamic_slice(inputs, start, (len(inputs), *extent, inputs.shape[-1]))[strided]
        grouped = seen.reshape(*seen.shape[:-1], window.groups, -1)
        return outputs + jnp.einsum("...gi,igo->...go", grouped, matrix).reshape(outputs.shape), None

    starts = np.pad(np.array(list(np.ndindex(size))) * window.dilation, ((0, 0), (1, 1)))
    matrices = weight.reshape(len(starts), weight.shape[-2], window.groups, -1)
    zeros = jnp.zeros((len(inputs), *-(-extent // window.strides), weight.shape[-1]), inputs.dtype)
    return jax.lax.scan(add, zeros, (starts, matrices))[0]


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
