"""JAX's primitives in NumPy, with XLA's semantics. The interpreter casts each result to its proper type.

A rule takes the operands and then the primitive's parameters. A random key is held as one uint64.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode
from scipy import special

type Rule = Callable[..., Any]

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def _broadcast_in_dim(x: Any, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _convert_element_type(x: Any, *, new_dtype: np.dtype, **_: Any) -> Any:
    if x.dtype.kind != "f" or new_dtype.kind not in "iu":
        return x
    limits = np.iinfo(new_dtype)
    return np.where(x >= limits.max, limits.max, np.maximum(np.nan_to_num(x, nan=0), limits.min).astype(new_dtype))


def _div(x: Any, y: Any, **_: Any) -> Any:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _dot_general(x: Any, y: Any, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Any:
    def grouped(array: Any, summed: Sequence[int], batch: Sequence[int]) -> tuple[Any, list[int]]:
        free = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        sizes = [math.prod(array.shape[axis] for axis in group) for group in (batch, free, summed)]
        matrices = array.transpose(*batch, *free, *summed).reshape(sizes)
        return matrices.astype(preferred_element_type or array.dtype, copy=False), [array.shape[a] for a in free]

    (left, rows), (right, columns) = map(grouped, (x, y), *dimension_numbers)
    product = (np.multiply if left.shape[2] == 1 else np.matmul)(left, right.swapaxes(1, 2))
    return product.reshape([*(x.shape[axis] for axis in dimension_numbers[1][0]), *rows, *columns])


def _integer_pow(x: Any, *, y: int) -> Any:
    power = reduce(np.multiply, [x] * abs(y), np.ones((), x.dtype))
    return np.broadcast_to(power if y >= 0 else 1 / power, x.shape)


def _iota(*, dtype: np.dtype, shape: Sequence[int], dimension: int, **_: Any) -> Any:
    return np.broadcast_to(np.indices(shape, dtype, sparse=True)[dimension], shape)


def _pad(x: Any, value: Any, *, padding_config: Sequence[tuple[int, int, int]]) -> Any:
    sizes, placed, kept = [], [], []
    for length, (low, high, gap) in zip(x.shape, padding_config, strict=True):
        end = max(low, 0) + length + max(length - 1, 0) * gap
        sizes.append(end + max(high, 0))
        placed.append(slice(max(low, 0), end, gap + 1))
        kept.append(slice(max(-low, 0), end + high))
    padded = np.full(sizes, value)
    padded[tuple(placed)] = x
    return padded[tuple(kept)]


def _select_n(which: Any, *cases: Any) -> Any:
    return np.where(which, cases[1], cases[0]) if which.dtype == bool and cases[1:] else np.choose(which, cases)


def _dynamic_slice(x: Any, *starts: Any, slice_sizes: Sequence[int], **_: Any) -> Any:
    firsts = np.clip(np.array(starts, int), 0, np.subtract(x.shape, slice_sizes, dtype=int))
    return x[tuple(map(slice, firsts, firsts + slice_sizes))]


def _addresses(
    shape: Sequence[int], indices: Any, window: Sequence[int], numbers: Sequence[Sequence[int]]
) -> tuple[tuple[Any, ...], Any]:
    """For a gather or a scatter: an index array for each axis of the operand, and which windows lay inside it."""
    window_axes, collapsed, indexed, batched, batch_of_indices = numbers
    ndim = indices.ndim - 1 + len(window_axes)
    starts = np.expand_dims(indices.astype(int), tuple(window_axes))
    batch_axes = [axis for axis in range(ndim) if axis not in window_axes]
    spanning = [axis for axis in range(len(shape)) if axis not in (*collapsed, *batched)]
    along = dict(zip(spanning, window_axes, strict=True))
    along |= {axis: batch_axes[other] for axis, other in zip(batched, batch_of_indices, strict=True)}
    index, is_inside = [], np.ones(starts.shape[:-1], bool)
    for axis, (length, size) in enumerate(zip(shape, window, strict=True)):
        wanted = starts[..., indexed.index(axis)] if axis in indexed else np.zeros_like(is_inside, int)
        position = np.clip(wanted, 0, length - size)
        is_inside &= position == wanted
        if axis in along:
            steps = np.arange(length if axis in batched else size)
            position = position + steps.reshape(-1, *[1] * (ndim - 1 - along[axis]))
        index.append(position)
    return tuple(index), is_inside


def _gather(x: Any, indices: Any, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, **params: Any) -> Any:
    index, is_inside = _addresses(x.shape, indices, slice_sizes, dimension_numbers)
    return np.where(is_inside, x[index], params["fill_value"]) if mode == GatherScatterMode.FILL_OR_DROP else x[index]


def _scattering(update: Callable[[Any, Any, Any], None]) -> Rule:
    def scatter(x: Any, indices: Any, updates: Any, *, dimension_numbers: Any, mode: Any, **_: Any) -> Any:
        window_axes, collapsed, _indexed, batched, _of_indices = dimension_numbers
        sizes = (updates.shape[axis] for axis in window_axes)
        window = [1 if axis in (*collapsed, *batched) else next(sizes) for axis in range(x.ndim)]
        index, is_inside = _addresses(x.shape, indices, window, dimension_numbers)
        *index, kept = np.broadcast_arrays(*index, is_inside | (mode == GatherScatterMode.CLIP))
        update(x := x.copy(), tuple(positions[kept] for positions in index), updates[kept])
        return x

    return scatter


def _reduce_sum(x: Any, *, axes: Sequence[int], **_: Any) -> Any:
    """In double precision, since NumPy adds the rows of a matrix one after another."""
    return x.sum(tuple(axes), float if x.dtype.kind == "f" else x.dtype)


def _extreme(function: np.ufunc, sign: int) -> Rule:
    def rule(x: Any, *, axes: Sequence[int], **_: Any) -> Any:
        return function.reduce(x, tuple(axes), **({"initial": sign * np.inf} if x.dtype.kind == "f" else {}))

    return rule


def _threefry(keys: Any, counters: Any) -> tuple[Any, Any]:
    """The two words of Threefry-2x32 (Salmon et al., 2011), from keys and counters that each pack two."""
    words = [(keys >> 32).astype(np.uint32), keys.astype(np.uint32)]
    words.append(words[0] ^ words[1] ^ np.uint32(0x1BD11BDA))
    first, second = (counters >> 32).astype(np.uint32) + words[0], counters.astype(np.uint32) + words[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[1 - group % 2]:
            first += second
            second = (second << rotation | second >> 32 - rotation) ^ first
        first += words[group % 3]
        second += words[(group + 1) % 3] + np.uint32(group)
    return first, second


def _counted(keys: Any, shape: Sequence[int]) -> tuple[Any, Any]:
    counters = np.arange(math.prod(shape), dtype=np.uint64).reshape(shape)
    return _threefry(keys.reshape(keys.shape + (1,) * len(shape)), counters)


def _joined(high: Any, low: Any) -> Any:
    return high.astype(np.uint64) << 32 | low


def _random_bits(keys: Any, *, bit_width: int, shape: Sequence[int], **_: Any) -> Any:
    return [(_joined if bit_width == 64 else np.bitwise_xor)(*_counted(keys, shape))]


def _plain(function: Rule) -> Rule:
    return lambda *operands, **_: function(*operands)


_ALIKE = "abs add ceil cos cosh exp exp2 expm1 floor log log1p nextafter sign sin sinh sqrt square tan tanh".split()  # noqa: SIM905
_ELEMENTWISE: dict[str, Rule] = {name: getattr(np, name) for name in _ALIKE} | {
    "add_any": np.add,
    "and": np.bitwise_and,
    "atan": np.arctan,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "copy": np.asarray,
    "eq": np.equal,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
    "or": np.bitwise_or,
    "pow": np.power,
    "rem": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "shift_right_logical": lambda x, n: x.view(f"u{x.itemsize}") >> n.view(f"u{n.itemsize}"),
    "stop_gradient": np.asarray,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}

# Those that take some twenty times as long for each number as a sum does.
SLOW_RULES: dict[str, Rule] = {
    "digamma": _plain(special.digamma),
    "erf": _plain(special.erf),
    "erf_inv": _plain(special.erfinv),
    "erfc": _plain(special.erfc),
    "gather": _gather,
    "lgamma": _plain(special.gammaln),
    "random_bits": _random_bits,
    "random_fold_in": lambda keys, data: _joined(*_threefry(keys, data.astype(np.uint32).astype(np.uint64))),
    "random_split": lambda keys, *, shape, **_: _joined(*_counted(keys, shape)),
    "scatter": _scattering(np.ndarray.__setitem__),
    "scatter-add": _scattering(np.add.at),
    "scatter-mul": _scattering(np.multiply.at),
}

# Those that make a view of their operand, whatever its size.
VIEW_RULES: dict[str, Rule] = {
    "broadcast_in_dim": _broadcast_in_dim,
    "dynamic_slice": _dynamic_slice,
    "iota": _iota,
    "reshape": lambda x, *, new_sizes, dimensions, **_: (x.transpose(dimensions) if dimensions else x).reshape(
        new_sizes
    ),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "slice": lambda x, *, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, *, dimensions: x.squeeze(tuple(dimensions)),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "unstack": lambda x, *, axis: np.unstack(x, axis=axis),
}

RULES: dict[str, Rule] = {
    **{name: _plain(function) for name, function in _ELEMENTWISE.items()},
    **SLOW_RULES,
    **VIEW_RULES,
    "bitcast_convert_type": lambda x, *, new_dtype: x.view(new_dtype),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "convert_element_type": _convert_element_type,
    "div": _div,
    "dot_general": _dot_general,
    "integer_pow": _integer_pow,
    "pad": _pad,
    "random_seed": lambda seeds, **_: seeds.view(f"u{seeds.itemsize}"),
    "random_unwrap": lambda keys: np.stack([keys >> 32, keys], -1),
    "random_wrap": lambda data, **_: _joined(data[..., 0], data[..., 1]),
    "reduce_and": lambda x, *, axes, **_: np.bitwise_and.reduce(x, tuple(axes)),
    "reduce_max": _extreme(np.maximum, -1),
    "reduce_min": _extreme(np.minimum, 1),
    "reduce_or": lambda x, *, axes, **_: np.bitwise_or.reduce(x, tuple(axes)),
    "reduce_prod": lambda x, *, axes, **_: x.prod(tuple(axes)),
    "reduce_sum": _reduce_sum,
    "select_n": _select_n,
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "tile": lambda x, *, reps: np.tile(x, reps),
}
