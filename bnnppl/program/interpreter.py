"""Running a small traced function in NumPy.

XLA takes about 10 ms to compile each fused operation, which is the time of some ten million additions. The checks
before a fit, and much else on a small table, would spend nearly all their time on that.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun

from bnnppl.program.numpy_rules import RULES, SLOW_RULES, VIEW_RULES

# Primitives that call a jaxpr, by the parameter that holds it.
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_SLOWNESS = 20
_PRODUCTS_IN_A_SUM = 16  # multiplications that BLAS makes in the time of one elementwise sum
_KEY_TYPE = "key<fry>"


class Plan(NamedTuple):
    run: Callable[..., Sequence[Any]]  # from flat arrays to flat arrays
    work: float  # about how many elementwise sums take as long


class _UnsupportedError(Exception):
    pass


def plan_of(jaxpr: Jaxpr, most_work: float) -> Plan | None:
    """None if it takes more work, if NumPy lacks one of its operations or types, or if a key passes in or out."""
    if any(str(atom.aval.dtype) == _KEY_TYPE for atom in (*jaxpr.invars, *jaxpr.outvars)):
        return None
    try:
        return _plan(jaxpr, most_work)
    except _UnsupportedError:
        return None


def _plan(jaxpr: Jaxpr, most_work: float) -> Plan:
    if jaxpr.effects or any(str(var.aval.dtype) == _KEY_TYPE for var in jaxpr.constvars):
        raise _UnsupportedError
    needed, steps, work = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}, [], 0.0
    for op in reversed(jaxpr.eqns):
        if not needed.isdisjoint(op.outvars):
            last_read = {atom for atom in op.invars if isinstance(atom, Var)} - needed
            needed |= last_read
            plan = _plan_operation(op, most_work - work)
            steps.append((plan.run, op, [_dtype(var) for var in op.outvars], last_read))
            if (work := work + plan.work) > most_work:
                raise _UnsupportedError
    given = [(var, _dtype(var)) for var in (*jaxpr.constvars, *jaxpr.invars)]
    consts, outputs = jaxpr.consts, jaxpr.outvars

    def run(*arguments: Any) -> list[Any]:
        pairs = zip(given, (*consts, *arguments), strict=True)
        known = {var: np.asarray(value, dtype) for (var, dtype), value in pairs if var in needed}

        def read(atom: Any) -> Any:
            return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else known[atom]

        for function, op, dtypes, last_read in reversed(steps):
            for var, dtype, result in zip(op.outvars, dtypes, function(*map(read, op.invars)), strict=True):
                known[var] = np.asarray(result).astype(dtype, copy=False)
            for var in last_read:
                del known[var]
        return [read(atom) for atom in outputs]

    return Plan(run, work)


def _plan_operation(op: JaxprEqn, most_work: float) -> Plan:
    name = op.primitive.name
    if name in _CALLS:
        return _plan(op.params[_CALLS[name]], most_work)
    if name == "scan":
        return _plan(_as_vmap(op, most_work), most_work)
    if not _has_rule(op):
        raise _UnsupportedError
    rule = partial(RULES[name], **op.params)
    work = max(atom.aval.size for atom in (*op.invars, *op.outvars))
    if name == "dot_general":
        summed = math.prod(op.invars[0].aval.shape[axis] for axis in op.params["dimension_numbers"][0][0])
        work += op.outvars[0].aval.size * summed / _PRODUCTS_IN_A_SUM
    if name in SLOW_RULES:
        work += _SLOWNESS * (op.invars[2] if name.startswith("scatter") else op.outvars[0]).aval.size
    work *= name not in VIEW_RULES
    return Plan(rule if op.primitive.multiple_results else lambda *operands: [rule(*operands)], work)


def _has_rule(op: JaxprEqn) -> bool:
    name = op.primitive.name
    if name == "bitcast_convert_type":
        return bool(op.invars[0].aval.shape == op.outvars[0].aval.shape)
    if name.startswith("random_") and not (jax.threefry_partitionable.value and op.params.get("num_streams", 1) == 1):
        return False
    return name in RULES and op.params.get("out_dtype") is None


def _as_vmap(scan: JaxprEqn, most_work: float) -> Any:
    """A loop that carries nothing from step to step, as `lax.map` makes."""
    body, length = scan.params["jaxpr"], scan.params["length"]
    if any(outer.aval.ndim == inner.aval.ndim for outer, inner in zip(scan.outvars, body.outvars, strict=True)):
        raise _UnsupportedError
    _plan(body, 4 * most_work / max(length, 1))  # refuses before the tracing below is paid for
    axes = [0 if a.aval.ndim > b.aval.ndim else None for a, b in zip(scan.invars, body.invars, strict=True)]
    mapped = jax.vmap(jaxpr_as_fun(body), axes, axis_size=length)
    return jax.make_jaxpr(mapped)(*(atom.aval for atom in scan.invars))


def _dtype(var: Var) -> np.dtype:
    dtype = var.aval.dtype
    if str(dtype) == _KEY_TYPE:
        return np.dtype(np.uint64)
    if not (isinstance(dtype, np.dtype) and (dtype.kind in "biu" or dtype in (np.float32, np.float64))):
        raise _UnsupportedError
    return dtype
