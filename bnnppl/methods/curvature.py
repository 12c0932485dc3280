"""Curvature from what a backward pass leaves at each layer: its inputs a, and the gradients g at its outputs.

One row's gradient for a layer's effective weight is a gᵀ, summed over positions where the layer is repeated. So
Kronecker factors and per-example squared gradients need no gradient per example (Goodfellow, 2015).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.program import Batch, LayerCall, Program, Rule
from bnnppl.program.fused import masked_sum
from bnnppl.program.placement import Part, Placement

_CHUNK_ENTRIES = 2**22  # of per-example gradients at once


def linearize_layers(evaluate: Callable[..., Any], *arguments: Any) -> tuple[Any, dict[int, LayerCall], Callable]:
    """`jax.vjp` of `evaluate(rule, *arguments)`, which hands `rule` to the program as `through=`.

    Returns its value; the call of each replaceable layer, by index; and a function from a cotangent of the value to
    `(gradients at the layers' outputs by index, *gradients of the arguments)`, which may be called or vmapped again.
    """
    calls: dict[int, LayerCall] = {}

    def shifted(shifts: dict[int, jax.Array], *arguments: Any) -> tuple[Any, Any]:
        arrays, outputs = {}, {}

        def rule(call: LayerCall) -> jax.Array:
            index = call.layer.index
            calls[index], arrays[index] = call, {"inputs": call.inputs, "weight": call.weight, "bias": call.bias}
            outputs[index] = call.product(call.inputs, call.weight) + call.bias
            return outputs[index] + shifts[index] if shifts else outputs[index]

        return evaluate(rule, *arguments), (arrays, outputs)

    _, (_, shapes) = jax.eval_shape(shifted, {}, *arguments)
    value, pull_back, (arrays, _) = jax.vjp(shifted, jax.tree.map(jnp.zeros_like, shapes), *arguments, has_aux=True)
    return value, {index: call._replace(**arrays[index]) for index, call in calls.items()}, pull_back


class Backward(NamedTuple):
    """One pass forward and back through the log-likelihood, summed over a batch's real rows, without its factor."""

    log_likelihood: jax.Array
    gradient: jax.Array  # in the flat weights
    params_gradient: jax.Array
    calls: dict[int, LayerCall]
    output_gradients: dict[int, jax.Array]  # shaped like each layer's outputs; zero on padding


def backward(program: Program, weights: jax.Array, batch: Batch) -> Backward:
    def total(rule: Rule, weights: jax.Array, params: jax.Array) -> jax.Array:
        return masked_sum(program.with_params(params).row_log_likelihood(weights, batch, rule), batch.mask)

    value, calls, pull_back = linearize_layers(total, weights, program.params)
    output_gradients, gradient, params_gradient = pull_back(jnp.ones_like(value))
    return Backward(value, gradient, params_gradient, calls, output_gradients)


def patches(call: LayerCall, rows: int) -> jax.Array:
    """What the weight meets in each row, (rows, positions, fan-in). A convolution's groups count as positions."""
    fan_in = call.layer.fan_in
    if call.layer.kind == "dense":
        return call.inputs.reshape(rows, -1, fan_in)
    groups = call.inputs.shape[-1] // call.layer.shape[-2]
    picker = jnp.tile(jnp.eye(fan_in, dtype=call.inputs.dtype), groups).reshape(*call.layer.shape[:-1], -1)
    return call.product(call.inputs, picker).reshape(rows, -1, fan_in)


def input_factor(call: LayerCall, batch: Batch, with_bias: bool = True) -> jax.Array:
    """A = Σ_rows mean_positions a aᵀ, over the real rows. With a bias, a ends in a 1.

    Over N rows, the curvature in the matrix [weight.reshape(fan_in, -1); bias] is about A ⊗ S / N, where S is the
    `output_factor` (Martens and Grosse, 2015; Grosse and Martens, 2016). Both add up over batches.
    """
    inputs = patches(call, len(batch.y))
    if with_bias:
        inputs = jnp.pad(inputs, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    if batch.mask is not None:
        inputs = jnp.where(batch.mask[:, None, None], inputs, 0)
    return _gram(inputs) / inputs.shape[1]


def output_factor(output_gradients: jax.Array) -> jax.Array:
    """S = Σ g gᵀ over all the leading axes: rows, positions, and any cotangents that were vmapped over."""
    return _gram(output_gradients)


def squared_gradients(
    program: Program, placement: Placement, weights: jax.Array, batch: Batch, signals: Backward
) -> jax.Array:
    """Σ_rows (∇ log p(y_row | weights))², flat, where `signals` is `backward` of the same weights and batch."""
    squares = jnp.zeros_like(weights)
    if placement.index:
        coefficients, to_flat = jax.vjp(lambda v: placement.to_layers(program, weights, v), jnp.ones_like(weights))
        (squares,) = to_flat(
            {part: c * _layer_squares(part, signals, len(batch.y)) for part, c in coefficients.items()}
        )
    if len(rest := np.flatnonzero(~placement.placed)):
        squares = squares.at[rest].set(_other_squares(program, placement, weights, batch, rest))
    return squares


def _gram(vectors: jax.Array) -> jax.Array:
    vectors = vectors.reshape(-1, vectors.shape[-1])
    return vectors.T @ vectors


def _layer_squares(part: Part, signals: Backward, rows: int) -> jax.Array:
    call, gradients = signals.calls[part[0]], signals.output_gradients[part[0]]
    if part[1] == "bias":
        return (gradients.reshape(rows, -1, len(call.bias)).sum(1) ** 2).sum(0)
    if not call.layer.repeated:
        return (call.inputs**2).T @ gradients**2
    groups = call.inputs.shape[-1] // call.layer.shape[-2]
    inputs = patches(call, rows).reshape(rows, -1, groups, call.layer.fan_in)
    each = jnp.einsum("rpgi,rpgo->rigo", inputs, gradients.reshape(*inputs.shape[:3], -1))
    return (each**2).sum(0).reshape(call.layer.shape)


def _other_squares(
    program: Program, placement: Placement, weights: jax.Array, batch: Batch, rest: np.ndarray
) -> jax.Array:
    """For the weights at `rest`, from each row's own gradient."""
    others = {name for name, site in program.sites.items() if not placement.placed[site.span].all()}
    statistics = program.statistics(weights, batch)

    def rule(call: LayerCall) -> jax.Array:
        weight = call.weight if call.layer.sites & others else jax.lax.stop_gradient(call.weight)
        return call.product(call.inputs, weight) + call.bias

    def squares(row: Any) -> jax.Array:
        one = replace(Batch(*jax.tree.map(lambda part: part[None], row)), statistics=statistics)
        return jax.grad(lambda weights: program.row_log_likelihood(weights, one, rule)[0])(weights)[rest] ** 2

    rows = len(batch.y)
    mask = jnp.ones(rows, bool) if batch.mask is None else batch.mask
    chunks = -(-rows // max(1, _CHUNK_ENTRIES // program.size))
    size = -(-rows // chunks)

    def add_chunk(total: jax.Array, index: jax.Array) -> tuple[jax.Array, None]:
        each = jax.vmap(squares)(jax.tree.map(lambda part: part[index % rows], (batch.x, batch.y)))
        return total + jnp.where((mask[index % rows] & (index < rows))[:, None], each, 0).sum(0), None

    zeros = jnp.zeros(len(rest), weights.dtype)
    return jax.lax.scan(add_chunk, zeros, jnp.arange(chunks * size).reshape(chunks, size))[0]
