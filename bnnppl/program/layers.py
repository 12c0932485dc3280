"""Layer discovery: the products and convolutions of weights with rows, found in the traced likelihood.

A layer is the product together with the per-unit scalings and offsets around it, so `(x * s) @ w / n + b` is one
layer with the effective weight `s[:, None] * w / n` and the bias `b`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Var, jaxprs_in_params

from bnnppl.kernels import on_cpu
from bnnppl.program.convolution import convolve
from bnnppl.program.convolution_forms import channels_last
from bnnppl.program.folding import Fold, fold_after, fold_before, origin
from bnnppl.program.graph import ROWS, Atom, Graph, Sources, carried_inputs, sources_of, spread_sources


@dataclass(frozen=True)
class Layer:
    """What a method may know of a layer, whatever the batch size."""

    index: int
    kind: Literal["dense", "conv"]
    shape: tuple[int, ...]  # of the effective weight: (inputs, outputs), or (*window, inputs, outputs)
    sites: frozenset[str]  # the latent and `param` sites that the effective weight depends on
    bias_sites: frozenset[str]
    repeated: bool  # used more than once per row: convolution, attention, recurrence or tying
    replaceable: bool  # False inside a loop or a batched product

    @property
    def fan_in(self) -> int:
        return math.prod(self.shape[:-1])


class LayerCall(NamedTuple):
    """A layer about to run, channels last. Its own result would be `product(inputs, weight) + bias`."""

    layer: Layer
    inputs: jax.Array  # (rows, inputs), unless the layer is repeated
    weight: jax.Array
    bias: jax.Array  # (outputs,); zeros where the layer has none
    product: Callable[[jax.Array, jax.Array], jax.Array]


Rule = Callable[[LayerCall], jax.Array]


@dataclass(frozen=True, eq=False)
class _Product:
    """One product or convolution, and the transpositions between its own layouts and channels-last ones."""

    op: JaxprEqn
    side: int  # which operand carries the rows
    input_order: tuple[int, ...]
    weight_order: tuple[int, ...]
    output_order: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def is_dense(self) -> bool:
        return self.op.primitive.name == "dot_general"

    def __call__(self, inputs: jax.Array, weight: jax.Array) -> jax.Array:
        if self.is_dense:
            return jnp.matmul(inputs, weight, precision=self.op.params["precision"])
        run = convolve if on_cpu() else self.op.primitive.bind
        return run(inputs, weight, **{**self.op.params, "dimension_numbers": channels_last(inputs.ndim)})


@dataclass(frozen=True, eq=False)
class LayerUse:
    """A layer's place in one graph: from the variable `before.variable` to `after.variable`."""

    layer: Layer
    product: _Product
    before: Fold
    after: Fold

    def parameters(self, graph: Graph, known: dict[Var, Any]) -> tuple[jax.Array, jax.Array]:
        """The effective weight and bias."""
        raw = graph.evaluate(self.product.op.invars[1 - self.product.side], known)
        weight = raw.transpose(self.product.weight_order).reshape(self.layer.shape)
        (input_scale, _), (output_scale, bias) = self.before.affine(graph, known), self.after.affine(graph, known)
        if input_scale is not None:
            weight = weight * input_scale.reshape(-1, 1)
        if output_scale is not None:
            weight = weight * output_scale
        outputs = self.layer.shape[-1:]
        return weight, jnp.zeros(outputs, weight.dtype) if bias is None else jnp.broadcast_to(bias, outputs)

    def inputs(self, graph: Graph, known: dict[Var, Any]) -> jax.Array:
        inputs = graph.evaluate(self.before.variable, known).transpose(self.product.input_order)
        inputs = inputs.astype(self.product.op.outvars[0].aval.dtype)
        return inputs.reshape(-1, self.layer.shape[0]) if self.product.is_dense else inputs

    def store(self, outputs: jax.Array, known: dict[Var, Any]) -> None:
        """Make channels-last `outputs` the layer's result."""
        order, shape = self.product.output_order, self.product.op.outvars[0].aval.shape
        outputs = outputs.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        known[self.after.variable] = self.after.rearrange(outputs)


def find_layers(graph: Graph) -> list[LayerUse]:
    """The layers of a likelihood graph, in the order in which they run."""
    if "layers" not in graph.findings:
        graph.findings["layers"] = _find_layers(graph)
    return graph.findings["layers"]


def run_through(graph: Graph, rule: Rule, known: dict[Var, Any]) -> None:
    """Let `rule` compute each replaceable layer; `graph.evaluate` then goes on from their results in `known`."""
    for use in find_layers(graph):
        if use.layer.replaceable:
            call = LayerCall(use.layer, use.inputs(graph, known), *use.parameters(graph, known), use.product)
            use.store(rule(call), known)


def _find_layers(graph: Graph) -> list[LayerUse]:
    uses: list[LayerUse] = []
    for product, sites, nested in _products(graph.operations, graph.sources):
        operand, result = product.op.invars[product.side], product.op.outvars[0]
        replaceable = not nested and not (product.is_dense and product.op.params["dimension_numbers"][1][0])
        before, after = Fold(operand), Fold(result)
        if replaceable:
            after = fold_after(graph, result, product.output_order, product.shape[-1])
            if product.is_dense:
                taken = [use.after.variable for use in uses]
                before = fold_before(graph, operand, product.input_order, product.shape[0], taken)
        repeated = not replaceable or not product.is_dense or operand.aval.size != graph.rows * product.shape[0]
        layer = Layer(
            index=len(uses),
            kind="dense" if product.is_dense else "conv",
            shape=product.shape,
            sites=sites | graph.sources([*before.factors, *after.factors]),
            bias_sites=graph.sources(after.offsets),
            repeated=repeated,
            replaceable=replaceable,
        )
        uses.append(LayerUse(layer, product, before, after))
    weights = [origin(graph, use.product.op.invars[1 - use.product.side]) for use in uses]
    return [
        replace(use, layer=replace(use.layer, repeated=True)) if sum(w is weight for w in weights) > 1 else use
        for use, weight in zip(uses, weights, strict=True)
    ]


def _products(
    operations: Sequence[JaxprEqn], sources: Callable[[Atom], Sources], nested: bool = False
) -> Iterator[tuple[_Product, Sources, bool]]:
    """Each product of weights with rows, the sites of those weights, and whether it is inside another operation."""
    for op in operations:
        operands = [sources(atom) for atom in op.invars]
        if op.primitive.name in ("dot_general", "conv_general_dilated"):
            for side in (0, 1) if op.primitive.name == "dot_general" else (0,):
                if operands[side] & ROWS and operands[1 - side] and not operands[1 - side] & ROWS:
                    yield _describe(op, side), operands[1 - side], nested
        elif op.primitive.name in ("scan", "checkpoint", "remat2"):
            if op.primitive.name == "scan":  # after a step, the carry may depend on anything
                carried = carried_inputs(op)
                operands[carried] = [frozenset().union(*operands)] * len(operands[carried])
            (body,) = jaxprs_in_params(op.params)
            inner = spread_sources(body.eqns, dict(zip(body.invars, operands, strict=True)))
            yield from _products(body.eqns, partial(_sources_in, inner), nested=True)


def _sources_in(sources: dict[Var, Sources], atom: Atom) -> Sources:
    return sources_of([atom], sources)


def _describe(op: JaxprEqn, side: int) -> _Product:
    inputs, weight = op.invars[side].aval, op.invars[1 - side].aval
    if op.primitive.name == "conv_general_dilated":
        (batch, channel, *space), (out, into, *window), (rows, units, *places) = op.params["dimension_numbers"]
        order = (*window, into, out)
        shape = tuple(weight.shape[axis] for axis in order)
        return _Product(op, side, (batch, *space, channel), order, (rows, *places, units), shape)
    contracted, batched = op.params["dimension_numbers"]
    summed, summed_weight = tuple(contracted[side]), tuple(contracted[1 - side])
    kept = tuple(axis for axis in range(inputs.ndim) if axis not in summed)
    free = tuple(axis for axis in range(weight.ndim) if axis not in (*summed_weight, *batched[1 - side]))
    axes = tuple(range(op.outvars[0].aval.ndim))
    output_order = axes if side == 0 else (*axes[len(free) :], *axes[: len(free)])
    fan_in, fan_out = (math.prod(weight.shape[axis] for axis in group) for group in (summed_weight, free))
    return _Product(op, side, (*kept, *summed), (*summed_weight, *free), output_order, (fan_in, fan_out))
