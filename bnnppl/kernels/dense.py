"""The fused kernel as JAX functions, for float32 on the CPU. They differentiate once, in reverse mode."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array

from bnnppl.kernels import handlers
from bnnppl.kernels.chain import DenseChain
from bnnppl.kernels.likelihoods import LIKELIHOODS
from bnnppl.kernels.plan import Plan, make_plan

Layers = Sequence[tuple[Array, Array]]
Shape = tuple[int, ...]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedInputs:
    """Inputs in the kernel's layout: (rows, inputs) as they came, or (blocks, inputs, rows of a block)."""

    values: Array
    rows: int = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PackedTargets:
    """Targets and their weights as (columns, rows), with the rows padded to whole blocks."""

    targets: Array
    weights: Array
    rows: int = field(metadata={"static": True})


def pack(chain: DenseChain, x: Array) -> PackedInputs:
    """Lay out inputs (rows, inputs) for the kernel. For most minibatches this costs nothing."""
    rows = len(x)
    _check("x", x, (rows, chain.widths[0]))
    plan = make_plan(chain, rows)
    if plan.transposes_inputs:
        return PackedInputs(jnp.asarray(x), rows)
    # Padding repeats a row: at an input that is not in the data, such as zero, nothing says the network is finite.
    padded = jnp.pad(x, ((0, -rows % plan.block_rows), (0, 0)), mode="edge")
    return PackedInputs(padded.reshape(-1, plan.block_rows, chain.widths[0]).swapaxes(1, 2), rows)


def pack_targets(chain: DenseChain, likelihood: str, targets: Array, weights: Array) -> PackedTargets:
    """Lay out targets and their weights: (rows, outputs), or (rows,) with integer targets for "categorical"."""
    _check_likelihood(likelihood)
    rows, categorical = len(targets), likelihood == "categorical"
    shape = (rows,) if categorical else (rows, chain.widths[-1])
    if categorical and jnp.issubdtype(targets.dtype, jnp.floating):
        raise TypeError(f"Categorical targets must be integers, but are {targets.dtype}.")
    targets, weights = (
        jnp.asarray(targets, jnp.int32 if categorical else jnp.float32),
        jnp.asarray(weights, jnp.float32),
    )
    _check("targets", targets, shape, targets.dtype)
    _check("weights", weights, shape)
    plan = make_plan(chain, rows)
    return PackedTargets(_columns(plan, targets.reshape(rows, -1)), _columns(plan, weights.reshape(rows, -1)), rows)


def outputs(chain: DenseChain, layers: Layers, packed: PackedInputs, rows: int) -> Array:
    """The network's outputs (rows, outputs), differentiable in `layers`: each one's weights (in, out) and bias (out,).

    A gradient takes two calls of the kernel, and whatever JAX computes from the outputs runs between them.
    """
    if rows != packed.rows:
        raise ValueError(f"{rows} rows were asked for, but {packed.rows} were packed.")
    plan = _checked_plan(chain, layers, packed)
    return _outputs(plan, rows, [array for layer in layers for array in layer], _constant(packed.values))


def log_likelihood(
    chain: DenseChain,
    likelihood: str,
    layers: Layers,
    packed: PackedInputs,
    packed_targets: PackedTargets,
    precision: Array | None = None,
) -> Array:
    """The weighted log-likelihood of the outputs f, differentiable in `layers` and `precision`, from one call.

    - "normal": -½ Σ w · precision · (y - f)², without the normaliser. `precision` is (outputs,).
    - "bernoulli": Σ w · (y f - softplus(f)).
    - "categorical": Σ w · log softmax(f)[y].

    It is NaN if a weight of the network is not finite.
    """
    _check_likelihood(likelihood)
    plan = _checked_plan(chain, layers, packed)
    if packed_targets.rows != packed.rows:
        raise ValueError(f"The targets have {packed_targets.rows} rows, but the inputs have {packed.rows}.")
    categorical = likelihood == "categorical"
    shape = (1 if categorical else chain.widths[-1], plan.blocks(packed.rows) * plan.block_rows)
    _check("packed targets", packed_targets.targets, shape, jnp.int32 if categorical else jnp.float32)
    _check("packed weights", packed_targets.weights, shape)
    if (precision is None) == (likelihood == "normal"):
        raise ValueError('The "normal" likelihood needs a precision, and no other takes one.')
    if precision is not None:
        _check("precision", precision, chain.widths[-1:])
    parameters = [array for layer in layers for array in layer], [] if precision is None else [precision]
    data = _constant((packed.values, packed_targets.targets, packed_targets.weights))
    return _log_likelihood(plan, likelihood, parameters, data)


@jax.custom_jvp
def _constant(data: Any) -> Any:
    """Refuses a derivative with respect to the data, which would otherwise come out as zero."""
    return data


@_constant.defjvp
def _refuse_derivative(primals: Any, tangents: Any) -> NoReturn:
    raise TypeError("The fused kernel has no derivative with respect to inputs, targets or their weights.")


def _check(name: str, array: Array, shape: Shape, dtype: Any = jnp.float32) -> None:
    """The kernel reads raw memory, so nothing reaches it unchecked."""
    if array.shape != tuple(shape):
        raise ValueError(f"The fused kernel needs {name} of shape {tuple(shape)}, but got {array.shape}.")
    if array.dtype != dtype:
        raise TypeError(f"The fused kernel needs {name} of type {jnp.dtype(dtype)}, but got {array.dtype}.")


def _check_likelihood(likelihood: str) -> None:
    if likelihood not in LIKELIHOODS:
        raise ValueError(f"Unknown likelihood {likelihood!r}: choose from {', '.join(LIKELIHOODS)}.")


def _checked_plan(chain: DenseChain, layers: Layers, packed: PackedInputs) -> Plan:
    if len(layers) != len(chain.shapes):
        raise ValueError(f"Widths {chain.widths} need {len(chain.shapes)} layers, but got {len(layers)}.")
    for index, ((weights, bias), shape) in enumerate(zip(layers, chain.shapes, strict=True)):
        _check(f"layer {index}'s weights", weights, shape)
        _check(f"layer {index}'s bias", bias, shape[1:])
    plan, inputs = make_plan(chain, packed.rows), chain.widths[0]
    in_blocks = (plan.blocks(packed.rows), inputs, plan.block_rows)
    _check("packed inputs", packed.values, (packed.rows, inputs) if plan.transposes_inputs else in_blocks)
    return plan


def _columns(plan: Plan, matrix: Array) -> Array:
    return jnp.pad(matrix.T, ((0, 0), (0, -len(matrix) % plan.block_rows)))


def _call(handler: handlers.Handler, shapes: Sequence[Shape], *arguments: Array) -> list[Array]:
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(handler.scratch_size,), *shapes]]
    return list(jax.ffi.ffi_call(handler.target, results, vmap_method="sequential")(*arguments))[1:]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _outputs(plan: Plan, rows: int, layers: list[Array], x: Array) -> Array:
    return _outputs_forward(plan, rows, layers, x)[0]


def _outputs_forward(plan: Plan, rows: int, layers: list[Array], x: Array) -> tuple[Array, Any]:
    shape, tape_size = (plan.chain.widths[-1], plan.blocks(rows) * plan.block_rows), plan.tape_size(rows)
    columns, tape = _call(handlers.forward(plan, tape_size > 0), [shape, (tape_size,)], x, *layers)
    return columns[:, :rows].T, (layers, x, tape)


def _outputs_backward(plan: Plan, rows: int, saved: Any, cotangent: Array) -> tuple[list[Array], None]:
    layers, x, tape = saved
    handler = handlers.backward(plan, tape.size > 0)
    return _call(handler, [array.shape for array in layers], x, *layers, _columns(plan, cotangent), tape), None


_outputs.defvjp(_outputs_forward, _outputs_backward)

_Parameters = tuple[list[Array], list[Array]]  # the layers' arrays, and the precision if there is one


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _log_likelihood(plan: Plan, likelihood: str, parameters: _Parameters, data: tuple[Array, ...]) -> Array:
    (layers, precision), (x, *observed) = parameters, data
    return _call(handlers.one_pass(plan, likelihood), [()], x, *layers, *observed, *precision)[0]


def _log_likelihood_forward(
    plan: Plan, likelihood: str, parameters: _Parameters, data: tuple[Array, ...]
) -> tuple[Array, _Parameters]:
    (layers, precision), (x, *observed) = parameters, data
    shapes = [(), *(array.shape for array in [*layers, *precision])]
    value, *gradients = _call(handlers.one_pass(plan, likelihood), shapes, x, *layers, *observed, *precision)
    return value, (gradients[: len(layers)], gradients[len(layers) :])


def _log_likelihood_backward(
    plan: Plan, likelihood: str, gradients: _Parameters, cotangent: Array
) -> tuple[_Parameters, None]:
    return jax.tree.map(lambda gradient: cotangent * gradient, gradients), None


_log_likelihood.defvjp(_log_likelihood_forward, _log_likelihood_backward)
