"""The operations that XLA runs badly on the CPU, and what runs in their place when a graph is evaluated."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

from bnnppl.kernels import on_cpu
from bnnppl.program.convolution import convolve
from bnnppl.program.pooling import max_pool, sum_pool


def _split(vector: jax.Array, sizes: tuple[int, ...], axis: int) -> Any:
    """The gradient joins the parts. XLA would do that inside every loop that reads it, none of them vectorised."""
    return jax.lax.split(jax.lax.optimization_barrier(vector), sizes, axis)


_SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "split": _split,
    "conv_general_dilated": convolve,
    "reduce_window_max": max_pool,
    "reduce_window_sum": sum_pool,
}
_CONTAINERS = {"jit", "closed_call", "scan", "while", "cond", "checkpoint", "remat2"}


def fastest(op: JaxprEqn) -> JaxprEqn:
    """An operation with the same results and derivatives as `op`: mostly, and on any other device, `op` itself."""
    if not (_is_slow(op) and on_cpu()):
        return op
    if op.primitive.name in _CONTAINERS:
        return op.replace(params={name: _inside(value) for name, value in op.params.items()})
    substitute = _compiled(op.primitive.name, tuple(op.params.items()))
    (call,) = jax.make_jaxpr(substitute)(*(atom.aval for atom in op.invars)).eqns
    return call.replace(invars=op.invars, outvars=op.outvars)


@lru_cache(maxsize=256)
def _compiled(name: str, params: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
    """`jit` only makes the substitute a single operation, inside the caller's compiled code."""
    return jax.jit(partial(_SUBSTITUTES[name], **dict(params)))


def _is_slow(op: JaxprEqn) -> bool:
    if op.primitive.name in _CONTAINERS:
        return any(_is_slow(inner) for body in jaxprs_in_params(op.params) for inner in body.eqns)
    return op.primitive.name in _SUBSTITUTES and (op.primitive.name != "split" or op.invars[0].aval.ndim == 1)


def _inside(param: Any) -> Any:
    if isinstance(param, Jaxpr):
        return param.replace(eqns=[fastest(op) for op in param.eqns])
    if isinstance(param, ClosedJaxpr):
        return param.replace(jaxpr=_inside(param.jaxpr))
    return tuple(map(_inside, param)) if type(param) is tuple else param
