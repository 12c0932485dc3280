"""ATen's array operations in JAX. Each rule takes the arguments of the operation that it is named after.

Results are reshaped and cast to torch's own afterwards, so rules ignore `keepdim` and `dtype`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import linalg, special

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil cos cosh exp exp2 "
    "expm1 floor floor_divide fmod hypot isinf isnan log log10 log1p log2 logaddexp logical_and logical_not logical_or "
    "logical_xor maximum minimum reciprocal remainder round sign sin sinh sqrt tan tanh tril triu trunc where"
)
_REDUCTIONS = "all amax amin any argmax argmin mean prod sum"
_UNCHANGED = "_to_copy _unsafe_view alias clone squeeze unsqueeze view"


def _times(factor: Any, a: Any) -> Any:
    return a if factor == 1 else jnp.multiply(factor, a)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return jnp.floor_divide(a, b)
    return jnp.trunc(jnp.divide(a, b)) if rounding_mode else jnp.divide(a, b)


def _power(a: Any, exponent: Any) -> Any:
    return jnp.power(a, int(exponent) if isinstance(exponent, float) and exponent.is_integer() else exponent)


def _clamp(a: Any, low: Any = None, high: Any = None) -> Any:
    """Unlike `jnp.clip`, this passes the whole gradient at the bounds."""
    a = a if low is None else jnp.where(a < low, low, a)
    return a if high is None else jnp.where(a > high, high, a)


def _add_product(bias: Any, a: Any, b: Any, beta: float = 1, alpha: float = 1) -> Any:
    product = _times(alpha, jnp.matmul(a, b))
    return product + _times(beta, bias) if beta else product


def _axes(a: Any, dim: Any) -> Any:
    """No axes means all of them."""
    return None if dim in (None, []) or jnp.ndim(a) == 0 else dim if isinstance(dim, int) else tuple(dim)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, dim=None, keepdim=False: function(a, axis=_axes(a, dim))


def _extreme(function: Callable[..., Any], position: Callable[..., Any]) -> Callable[..., Any]:
    def rule(a: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return function(a)
        index = position(a, axis=dim, keepdims=True)
        return jnp.take_along_axis(a, index, dim), index

    return rule


def _spread(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(a: Any, dim: Any = None, correction: float | None = None, keepdim: bool = False) -> Any:
        return function(a, _axes(a, dim), ddof=1 if correction is None else correction)

    return rule


def _norm(a: Any, order: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    if order != 2:
        return jnp.linalg.vector_norm(a, ord=order, axis=_axes(a, dim))
    squares = jnp.sum(a * a, _axes(a, dim))  # torch's gradient at zero is zero
    return jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)


def _sort(a: Any, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    index = jnp.argsort(a, dim, descending=descending)
    return jnp.take_along_axis(a, index, dim), index


def _top(a: Any, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> Any:
    return [lax.slice_in_dim(part, 0, k, axis=dim) for part in _sort(a, dim, largest)]


def _expand(a: Any, size: Sequence[int], implicit: bool = False) -> Any:
    own = (1,) * (len(size) - jnp.ndim(a)) + jnp.shape(a)
    return jnp.broadcast_to(a, [old if new == -1 else new for old, new in zip(own, size, strict=True)])


def _select(a: Any, dim: int, index: int) -> Any:
    return a if a.shape[dim] == 1 else lax.index_in_dim(a, index, dim % a.ndim)


def _slice(a: Any, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    start, end, step = slice(start, end, step).indices(a.shape[dim])
    return a if (start, end, step) == (0, a.shape[dim], 1) else lax.slice_in_dim(a, start, max(start, end), step, dim)


def _split(a: Any, sizes: int | Sequence[int], dim: int = 0) -> Any:
    cuts = range(sizes, a.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes[:-1])
    return jnp.split(a, list(cuts), dim)


def _where_in(indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _index(a: Any, indices: Sequence[Any]) -> Any:
    """An index out of range gives NaN, where JAX would by default read the nearest entry."""
    first = indices[0]
    is_fixed = len(indices) == 1 and isinstance(first, np.ndarray) and first.dtype.kind == "i"
    if is_fixed and np.array_equal(first, np.arange(len(a))):  # a plate's indices
        return a
    return jnp.asarray(a).at[_where_in(indices)].get(mode="fill")


def _index_put(a: Any, indices: Sequence[Any], values: Any, accumulate: bool = False) -> Any:
    mask = indices[0]
    if len(indices) == 1 and mask.dtype == bool and jnp.size(values) == 1:
        mask = jnp.reshape(mask, mask.shape + (1,) * (a.ndim - mask.ndim))
        return jnp.where(mask, a + values if accumulate else values, a)
    part = jnp.asarray(a).at[_where_in(indices)]
    return part.add(values) if accumulate else part.set(values)


def _along(dim: int, index: Any) -> tuple[Any, ...]:
    grid: list[Any] = list(np.indices(index.shape, sparse=True))
    grid[dim] = index
    return tuple(grid)


def _pad(a: Any, widths: Sequence[int], value: float = 0) -> Any:
    """torch lists the widths from the last axis back, and crops where they are negative."""
    pairs = [(low, high, 0) for low, high in zip(widths[-2::-2], widths[::-2], strict=True)]
    return lax.pad(a, np.asarray(value, a.dtype), [(0, 0, 0)] * (a.ndim - len(pairs)) + pairs)


def _solve_triangular(a: Any, b: Any, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    if not left:
        return _solve_triangular(a.mT, b.mT, not upper, True, unitriangular).mT
    return linalg.solve_triangular(a, b, lower=not upper, unit_diagonal=unitriangular)


ARRAY_RULES: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    **dict.fromkeys(_UNCHANGED.split(), lambda a, *_: a),
    **{name: _reduction(getattr(jnp, name)) for name in _REDUCTIONS.split()},
    # Arithmetic
    "add": lambda a, b, alpha=1: jnp.add(a, _times(alpha, b)),
    "sub": lambda a, b, alpha=1: jnp.subtract(a, _times(alpha, b)),
    "rsub": lambda a, b, alpha=1: jnp.subtract(b, _times(alpha, a)),
    "mul": jnp.multiply,
    "div": _divide,
    "neg": jnp.negative,
    "pow": _power,
    "rsqrt": lambda a: lax.rsqrt(jnp.asarray(a, float)),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda a, high: _clamp(a, None, high),
    "nan_to_num": lambda a, nan=None, posinf=None, neginf=None: jnp.nan_to_num(a, True, nan or 0, posinf, neginf),
    "erf": special.erf,
    "erfc": special.erfc,
    "erfinv": special.erfinv,
    "lgamma": special.gammaln,
    "digamma": special.digamma,
    "xlogy": special.xlogy,
    "eq": jnp.equal,
    "ne": jnp.not_equal,
    "lt": jnp.less,
    "le": jnp.less_equal,
    "gt": jnp.greater,
    "ge": jnp.greater_equal,
    "detach": lax.stop_gradient,
    # Products
    **dict.fromkeys(["bmm", "dot", "mm", "mv"], jnp.matmul),
    **dict.fromkeys(["addmm", "addmv", "baddbmm"], _add_product),
    "linalg_cholesky_ex": lambda a, upper=False, check_errors=False: [jnp.linalg.cholesky(a, upper=upper)],
    "linalg_solve_triangular": _solve_triangular,
    # Along axes
    "logsumexp": _reduction(special.logsumexp),
    "max": _extreme(jnp.max, jnp.argmax),
    "min": _extreme(jnp.min, jnp.argmin),
    "var": _spread(jnp.var),
    "std": _spread(jnp.std),
    "linalg_vector_norm": _norm,
    "cumsum": jnp.cumsum,
    "cumprod": jnp.cumprod,
    "sort": _sort,
    "topk": _top,
    # Rearranging
    "t": jnp.transpose,
    "transpose": jnp.swapaxes,
    "permute": jnp.transpose,
    "expand": _expand,
    "repeat": jnp.tile,
    "flip": jnp.flip,
    "roll": lambda a, shifts, dims=(): jnp.roll(a, shifts, dims or None),
    "diagonal": lambda a, offset=0, dim1=0, dim2=1: jnp.diagonal(a, offset, dim1, dim2),
    "cat": lambda parts, dim=0: jnp.concatenate([part for part in parts if part.shape != (0,)], dim),
    "stack": jnp.stack,
    "unbind": lambda a, dim=0: jnp.unstack(a, axis=dim),
    **dict.fromkeys(["split", "split_with_sizes", "unsafe_split"], _split),
    "constant_pad_nd": _pad,
    # Reading and writing parts
    "select": _select,
    "slice": _slice,
    **dict.fromkeys(["index", "_unsafe_index"], _index),
    "index_select": lambda a, dim, index: _index(a, [*[None] * (dim % a.ndim), index]),
    "gather": lambda a, dim, index, sparse_grad=False: _index(a, _along(dim, index)),
    "index_put": _index_put,
    "scatter": lambda a, dim, index, values: _index_put(a, _along(dim, index), values),
    "scatter_add": lambda a, dim, index, values: _index_put(a, _along(dim, index), values, accumulate=True),
    "masked_fill": lambda a, mask, value: jnp.where(mask, value, a),
    **dict.fromkeys(["copy", "fill"], lambda a, value, *_: jnp.broadcast_to(value, a.shape)),
    "zero": jnp.zeros_like,
}
