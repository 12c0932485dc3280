"""The operations behind torch.nn's layers, in JAX. Arrays keep torch's layout, with channels before positions."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Sizes = Sequence[int]


def _per_axis(sizes: Sizes, axes: int) -> list[int]:
    return list(sizes) * (axes // len(sizes))


def _per_channel(values: Any, like: Any) -> Any:
    return jnp.reshape(values, (-1,) + (1,) * (like.ndim - 2))


def _convolution(
    a: Any, weight: Any, bias: Any, stride: Sizes, padding: Sizes, dilation: Sizes, transposed: bool, *rest: Any
) -> Any:
    (extra, groups), window = rest, weight.shape[2:]
    stride, padding, dilation, extra = (_per_axis(sizes, len(window)) for sizes in (stride, padding, dilation, extra))
    convolve = partial(lax.conv_general_dilated, rhs_dilation=dilation, feature_group_count=groups)
    if transposed:
        weight = jnp.reshape(weight, (groups, -1, *weight.shape[1:])).swapaxes(1, 2)
        weight = jnp.flip(weight.reshape(-1, *weight.shape[2:]), range(2, 2 + len(window)))
        margins = [d * (k - 1) - p for d, k, p in zip(dilation, window, padding, strict=True)]
        pads = [(margin, margin + more) for margin, more in zip(margins, extra, strict=True)]
        result = convolve(a, weight, [1] * len(window), pads, lhs_dilation=stride)
    else:
        result = convolve(a, weight, stride, [(p, p) for p in padding])
    return result if bias is None else result + _per_channel(bias, result)


def _windows(shape: Sizes, axes: int, settings: Sequence[Sizes], ceil_mode: bool) -> dict[str, Any]:
    """A pooling's settings as `lax.reduce_window` takes them."""
    window, stride, padding, dilation = (_per_axis(sizes or settings[0], axes) for sizes in settings)
    pads = []
    for n, k, s, p, d in zip(shape[-axes:], window, stride, padding, dilation, strict=True):
        room = n + 2 * p - d * (k - 1) - 1
        last = math.ceil(room / s) * s  # where a last, partial window would start
        pads.append((p, p + (last - room if ceil_mode and last < n + p else 0)))
    kept = len(shape) - axes
    return {
        "window_dimensions": [1] * kept + window,
        "window_strides": [1] * kept + stride,
        "padding": [(0, 0)] * kept + pads,
        "window_dilation": [1] * kept + dilation,
    }


def _max_pool(
    axes: int, a: Any, window: Sizes, stride: Sizes = (), pad: Sizes = (0,), dilation: Sizes = (1,), ceil: bool = False
) -> Any:
    return [lax.reduce_window(a, -np.inf, lax.max, **_windows(a.shape, axes, (window, stride, pad, dilation), ceil))]


def _average_pool(
    axes: int,
    a: Any,
    window: Sizes,
    stride: Sizes = (),
    pad: Sizes = (0,),
    ceil: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Any:
    windows = _windows(a.shape, axes, (window, stride, pad, (1,)), ceil)
    total = lax.reduce_window(a, 0.0, lax.add, **windows)
    counts = np.ones((), total.dtype)
    for axis in range(-axes, 0):
        margin = windows["padding"][axis][0]
        starts = np.arange(total.shape[axis]) * windows["window_strides"][axis] - margin
        reach = margin if count_padding else 0
        ends = np.minimum(starts + windows["window_dimensions"][axis], a.shape[axis] + reach)
        counts = np.multiply.outer(counts, (ends - np.maximum(starts, -reach)).astype(total.dtype))
    return total / (divisor or counts)


def _adaptive_pool(reduce: Callable[..., Any], a: Any, sizes: Sizes) -> Any:
    for axis, size in enumerate(sizes, a.ndim - len(sizes)):
        n = a.shape[axis]
        parts = [lax.slice_in_dim(a, i * n // size, math.ceil((i + 1) * n / size), axis=axis) for i in range(size)]
        a = jnp.stack([reduce(part, axis) for part in parts], axis)
    return a


def _repeat_nearest(a: Any, sizes: Sizes, *scales: float | None) -> Any:
    for axis, (size, scale) in enumerate(itertools.zip_longest(sizes, scales), 2):
        step = np.float32(1 / scale if scale else a.shape[axis] / size)
        a = jnp.take(a, (np.arange(size, dtype=np.float32) * step).astype(int), axis, mode="clip")
    return a


def _standardised(a: Any, axes: Any, eps: float) -> Any:
    centred = a - jnp.mean(a, axes, keepdims=True)
    return centred * lax.rsqrt(jnp.mean(centred**2, axes, keepdims=True) + eps)


def _affine(a: Any, weight: Any, bias: Any, spread: Callable[..., Any] = _per_channel) -> list[Any]:
    a = a if weight is None else a * spread(weight, a)
    return [a if bias is None else a + spread(bias, a)]


def _layer_norm(a: Any, shape: Sizes, weight: Any, bias: Any, eps: float) -> Any:
    return _affine(_standardised(a, tuple(range(-len(shape), 0)), eps), weight, bias, lambda values, _: values)


def _group_norm(a: Any, weight: Any, bias: Any, rows: int, channels: int, size: int, groups: int, eps: float) -> Any:
    return _affine(_standardised(jnp.reshape(a, (rows, groups, -1)), -1, eps).reshape(a.shape), weight, bias)


def _batch_norm(a: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, _: float, eps: float) -> Any:
    if training:
        return _affine(_standardised(a, (0, *range(2, a.ndim)), eps), weight, bias)
    return _affine((a - _per_channel(mean, a)) * _per_channel(lax.rsqrt(variance + eps), a), weight, bias)


def _embedding(weight: Any, index: Any, padding_index: int = -1, *_: Any) -> Any:
    """An index out of range gives NaN."""
    found = jnp.asarray(weight).at[index].get(mode="fill", wrap_negative_indices=False)
    if padding_index < 0:
        return found
    return jnp.where((index == padding_index)[..., None], lax.stop_gradient(found), found)


def _safe_softmax(a: Any, dim: int, dtype: Any = None) -> Any:
    """Attention gives zeros where every key is masked."""
    empty = jnp.all(jnp.isneginf(a), dim, keepdims=True)
    return jnp.where(empty, 0, jax.nn.softmax(jnp.where(empty, 0, a), dim))


def _softplus(a: Any, beta: float = 1, threshold: float = 20) -> Any:
    smooth = jax.nn.softplus(a) if beta == 1 else jax.nn.softplus(beta * a) / beta
    return smooth if threshold >= 20 else jnp.where(beta * a > threshold, a, smooth)


def _elu(a: Any, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Any:
    return scale * jnp.where(a > 0, a, alpha * jnp.expm1(jnp.where(a > 0, 0, a) * input_scale))


def _lstm_cell(inputs: Any, recurrent: Any, state: list[Any]) -> list[Any]:
    write, keep, candidate, read = jnp.split(inputs + recurrent, 4, -1)
    cell = jax.nn.sigmoid(keep) * state[1] + jax.nn.sigmoid(write) * jnp.tanh(candidate)
    return [jax.nn.sigmoid(read) * jnp.tanh(cell), cell]


def _gru_cell(inputs: Any, recurrent: Any, state: list[Any]) -> list[Any]:
    (*gates, new), (*recurrent_gates, recurrent_new) = jnp.split(inputs, 3, -1), jnp.split(recurrent, 3, -1)
    reset, keep = (jax.nn.sigmoid(a + b) for a, b in zip(gates, recurrent_gates, strict=True))
    return [(1 - keep) * jnp.tanh(new + reset * recurrent_new) + keep * state[0]]


def _recurrence(cell: Callable[..., Any], a: Any, start: Any, weights: Sequence[Any], *settings: Any) -> Any:
    """Stacked recurrent layers as loops, so that compilation does not grow with the length of the sequence."""
    has_biases, layers, _, _, bidirectional, batch_first = settings
    directions, start = 1 + bidirectional, start if isinstance(start, list | tuple) else [start]
    each = len(weights) // (layers * directions)

    def run(index: int, sequence: Any) -> Any:
        w_input, w_state, *rest = weights[index * each : (index + 1) * each]
        b_input, b_state = rest[:2] if has_biases else (0, 0)
        projection = rest[2 * has_biases :]

        def step(state: list[Any], inputs: Any) -> Any:
            hidden, *memory = cell(inputs, state[0] @ w_state.T + b_state, state)
            hidden = hidden @ projection[0].T if projection else hidden
            return [hidden, *memory], hidden

        state = [part[index] for part in start]
        return lax.scan(step, state, jnp.matmul(sequence, w_input.T) + b_input, reverse=index % directions == 1)

    a, ends = jnp.swapaxes(a, 0, 1) if batch_first else a, list[Any]()
    for layer in range(layers):
        states, outputs = zip(*(run(layer * directions + way, a) for way in range(directions)), strict=True)
        a = jnp.concatenate(outputs, -1)
        ends.extend(states)
    return [jnp.swapaxes(a, 0, 1) if batch_first else a, *map(jnp.stack, zip(*ends, strict=True))]


# These are recorded whole, before torch unrolls them.
RECURRENCES: dict[str, Callable[..., Any]] = {
    "lstm": partial(_recurrence, _lstm_cell),
    "gru": partial(_recurrence, _gru_cell),
    "rnn_tanh": partial(_recurrence, lambda inputs, recurrent, _: [jnp.tanh(inputs + recurrent)]),
    "rnn_relu": partial(_recurrence, lambda inputs, recurrent, _: [jax.nn.relu(inputs + recurrent)]),
}

LAYER_RULES: dict[str, Callable[..., Any]] = {
    **RECURRENCES,
    "convolution": _convolution,
    **{f"max_pool{axes}d_with_indices": partial(_max_pool, axes) for axes in (2, 3)},
    **{f"avg_pool{axes}d": partial(_average_pool, axes) for axes in (2, 3)},
    **{f"_adaptive_avg_pool{axes}d": partial(_adaptive_pool, jnp.mean) for axes in (2, 3)},
    **{f"adaptive_max_pool{axes}d": lambda a, sizes: [_adaptive_pool(jnp.max, a, sizes)] for axes in (2, 3)},
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "native_batch_norm": _batch_norm,
    "embedding": _embedding,
    "one_hot": lambda a, num_classes: jax.nn.one_hot(a, num_classes),
    **{f"upsample_nearest{axes}d": _repeat_nearest for axes in (1, 2, 3)},
    "_softmax": lambda a, dim, *_: jax.nn.softmax(a, dim),
    "_log_softmax": lambda a, dim, *_: jax.nn.log_softmax(a, dim),
    "_safe_softmax": _safe_softmax,
    "relu": jax.nn.relu,
    "leaky_relu": lambda a, slope=0.01: jnp.where(a > 0, a, slope * a),
    "hardtanh": lambda a, low=-1, high=1: jnp.where(a <= low, low, jnp.where(a >= high, high, a)),
    "sigmoid": lambda a: jax.nn.sigmoid(jnp.asarray(a, float)),
    "log_sigmoid_forward": lambda a: [jax.nn.log_sigmoid(a)],
    "silu": jax.nn.silu,
    "glu": jax.nn.glu,
    "gelu": lambda a, approximate="none": jax.nn.gelu(a, approximate == "tanh"),
    "softplus": _softplus,
    "mish": jax.nn.mish,
    "elu": _elu,
    "celu": lambda a, alpha=1: _elu(a, alpha, 1, 1 / alpha),
}
