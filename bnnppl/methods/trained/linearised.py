"""Predictions of the network linearised about a mode: f(x, mode) + J(x) (w - mode) (Immer et al., 2021)."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from bnnppl.methods.curvature import linearize_layers
from bnnppl.methods.trained.blocks import Block
from bnnppl.methods.trained.gauss_newton import row_jacobians
from bnnppl.methods.trained.mode import values_at
from bnnppl.methods.trained.outputs import Outputs
from bnnppl.posterior import SeededDraws
from bnnppl.program import LayerCall, Model, Rule
from bnnppl.program.graph import KEY, Graph, X
from bnnppl.program.layers import find_layers, run_through
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs, count, take
from bnnppl.pytree import pytree, static

_ROWS, _DRAWS = 64, 250  # taken at once
_GROUP_ENTRIES = 2**24  # of the deviations of those draws


@pytree
class LinearisedDraws(SeededDraws):
    """A draw is a Gaussian deviation from the mode, passed through the Jacobian and not through the network."""

    has_weights: ClassVar[bool] = False

    mode: Any
    blocks: list[Block]
    noise_factor: Any  # on a Normal likelihood's scale; None unless it was tuned
    sites: frozenset[str] = static()  # those that deviate

    def values(self, model: Model) -> dict[str, Any]:
        """The mode, whichever the draw."""
        return values_at(model, self.mode)

    def map(self, model: Model, function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
        """In groups of draws, which share the work at the mode."""
        total = self.shape[1]
        groups = -(-total // max(1, min(_DRAWS, _GROUP_ENTRIES // model.size)))
        with model.numerics.applied():
            shared = jax.device_put(replace(self, draws=None))
            seeds = np.resize(self.draws, (groups, -(-total // groups), 2))
            found = [
                jax.device_get(_each_of_group(function, (model, *static), shared, own, arguments)) for own in seeds
            ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *found)

    def deviation(self) -> jax.Array:
        sizes = [block.index.size for block in self.blocks]
        noises = jnp.split(jax.random.normal(self.key, (sum(sizes),), self.mode.dtype), np.cumsum(sizes)[:-1])
        parts = [a.colour(z.reshape(a.index.shape)).ravel() for a, z in zip(self.blocks, noises, strict=True)]
        index = jnp.concatenate([block.index.ravel() for block in self.blocks])
        source = jnp.full(len(self.mode), len(index)).at[index].set(jnp.arange(len(index)))
        return jnp.concatenate([*parts, jnp.zeros(1, self.mode.dtype)])[source]

    def run(self, model: Model, graph: Graph, x: Inputs, output: str) -> Any:
        values, change = jax.jvp(lambda vector: values_at(model, vector), (self.mode,), (self.deviation(),))
        change = {name: change[name] for name in sorted(self.sites)}
        if output == "sites":
            return _linearised_sites(graph, values, change, x)
        rows = count(x)
        if model.coupling or rows <= 2 * _ROWS:
            at = _linearised_outputs(model, values, change, x)
        else:
            index = np.minimum(np.arange(rows + -rows % _ROWS), rows - 1).reshape(-1, _ROWS)
            blocks = take(jax.tree.map(jnp.asarray, x), index)
            at = jax.lax.map(lambda x: _linearised_outputs(model, values, change, x), blocks)
            at = at.reshape(index.size, -1)[:rows]
        distribution = Outputs(model, graph, rows).distribution(_bind(graph, values, x), at)
        if self.noise_factor is not None:
            distribution = copy.copy(distribution)
            distribution.scale = distribution.scale * self.noise_factor
        return distribution


@compiled(static=(0, 1))
def _each_of_group(
    function: Callable[..., Any], static: tuple[Any, ...], shared: LinearisedDraws, seeds: jax.Array, arguments: Any
) -> Any:
    return jax.vmap(lambda seed: function(replace(shared, draws=seed), *static, *arguments))(seeds)


def _bind(graph: Graph, values: dict[str, Any], x: Inputs) -> dict[Any, Any]:
    return graph.bind({**values, X: x, KEY: jax.random.key(0)})


def _linearised_sites(graph: Graph, values: dict[str, Any], change: dict[str, Any], x: Inputs) -> Any:
    @sequential_vmap  # on all the rows at once, so one draw at a time
    def linearised(values: dict[str, Any], change: dict[str, Any], x: Inputs) -> Any:
        def sites(moved: dict[str, Any]) -> Any:
            return graph.evaluate(graph.outputs["sites"], _bind(graph, values | moved, x))

        at, moves = jax.jvp(sites, ({name: values[name] for name in change},), (change,))
        return jax.tree.map(lambda a, move: a + move if jnp.issubdtype(a.dtype, jnp.floating) else a, at, moves)

    return linearised(values, change, x)


def _linearised_outputs(model: Model, values: dict[str, Any], change: dict[str, Any], x: Inputs) -> jax.Array:
    """Forward mode, but for convolutions: they have few weights and much work, so their Jacobian is formed outright."""
    graph, rows = model.predictive_graph(x), count(x)
    outputs, moved = Outputs(model, graph, rows), {name: values[name] for name in change}
    explicit = {
        use.layer.index: use
        for use in find_layers(graph)
        if use.layer.kind == "conv" and use.layer.replaceable and use.layer.sites & change.keys() and not model.coupling
        if use.product.op.outvars[0].aval.shape[use.product.output_order[0]] == rows
    }

    def evaluate(rule: Rule, moved: dict[str, Any]) -> jax.Array:
        known = _bind(graph, values | moved, x)
        if explicit:
            run_through(graph, rule, known)
        return outputs.evaluate(known)

    def holding_explicit(call: LayerCall) -> jax.Array:
        arrays = (call.weight, call.bias)
        weight, bias = jax.lax.stop_gradient(arrays) if call.layer.index in explicit else arrays
        return call.product(call.inputs, weight) + bias

    at, move = jax.jvp(lambda moved: evaluate(holding_explicit, moved), (moved,), (change,))
    if explicit:
        _, calls, pull_back = linearize_layers(lambda rule: evaluate(rule, moved))
        units = jnp.eye(at.shape[1], dtype=at.dtype)
        (gradients,) = jax.vmap(lambda unit: pull_back(jnp.broadcast_to(unit, at.shape)))(units)

        def matrices(moved: dict[str, Any]) -> dict[int, jax.Array]:
            arrays = {i: use.parameters(graph, _bind(graph, values | moved, x)) for i, use in explicit.items()}
            return {i: jnp.vstack([weight.reshape(-1, len(bias)), bias]) for i, (weight, bias) in arrays.items()}

        for i, matrix in jax.jvp(matrices, (moved,), (change,))[1].items():
            move += jnp.einsum("krio,io->rk", row_jacobians(calls[i], gradients[i]), matrix)
    return at + move
