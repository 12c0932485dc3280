"""The log-likelihood of a chain of dense layers, through the fused CPU kernel."""

import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.extend.core import Var

from bnnppl import kernels
from bnnppl.program.chain import recognise, stages
from bnnppl.program.graph import ROWS, Graph
from bnnppl.program.layers import LayerUse
from bnnppl.program.model import Model

# Likelihoods whose derivative the kernel knows, so that one pass over the rows is enough.
_ONE_PASS = {dist.Normal: "normal", dist.BernoulliLogits: "bernoulli", dist.CategoricalLogits: "categorical"}


@dataclass(frozen=True)
class FusedPath:
    chain: kernels.DenseChain
    gains: tuple[float, ...]  # constant factors on the activations, folded into the next layer's weight

    @classmethod
    def of(cls, model: Model) -> Self | None:
        """None unless the kernel can run this model, in this precision, on the default device."""
        if model.numerics.dtype != "float32" or not kernels.on_cpu() or (found := recognise(model.probe)) is None:
            return None
        return cls(*found)

    def suits(self, graph: Graph) -> bool:
        return kernels.is_faster(self.chain, graph.rows) and stages(graph) is not None

    def pack(self, graph: Graph, known: dict[Var, Any], mask: jax.Array | None) -> dict[str, Any]:
        """The rows in the kernel's layout. `known` holds the data; nothing here depends on the weights."""
        hidden, heads = _stages(graph)
        packed: dict[str, Any] = {"inputs": kernels.pack(self.chain, [*hidden, *heads][0].inputs(graph, known))}
        if likelihood := _one_pass(graph, heads):
            shape = (graph.rows,) if likelihood == "categorical" else (graph.rows, -1)
            targets, weights = (graph.evaluate(graph.outputs[n], known).reshape(shape) for n in ("value", "weight"))
            if mask is not None:
                weights = (weights.T * mask).T
            targets = targets.astype(int if likelihood == "categorical" else float)
            packed["targets"] = kernels.pack_targets(self.chain, likelihood, targets, weights)
            packed["counts"] = weights.sum(0)
        return packed

    def log_likelihood(
        self, graph: Graph, known: dict[Var, Any], packed: dict[str, Any], mask: jax.Array | None
    ) -> jax.Array:
        hidden, heads = _stages(graph)
        likelihood = _one_pass(graph, heads)
        if likelihood is None:
            self.store_outputs(graph, known, hidden, heads, packed["inputs"])
            return masked_sum(graph.evaluate(graph.outputs["terms"], known), mask)
        layers = self._layers(graph, known, hidden, heads)
        if likelihood != "normal":
            return kernels.log_likelihood(self.chain, likelihood, layers, packed["inputs"], packed["targets"])
        noise = graph.evaluate(graph.outputs["distribution"].scale, known)
        noise = jnp.broadcast_to(noise.ravel().astype(float), self.chain.widths[-1:])
        fit = kernels.log_likelihood(self.chain, likelihood, layers, packed["inputs"], packed["targets"], noise**-2)
        return fit - jnp.sum(packed["counts"] * jnp.log(noise * math.sqrt(2 * math.pi)))

    def store_outputs(
        self, graph: Graph, known: dict[Var, Any], hidden: list[LayerUse], heads: list[LayerUse], inputs: Any
    ) -> None:
        """Run the chain on packed `inputs`, and add each head's output to `known`."""
        outputs = kernels.outputs(self.chain, self._layers(graph, known, hidden, heads), inputs, graph.rows)
        ends = np.cumsum([use.layer.shape[1] for use in heads[:-1]], dtype=int)
        for use, part in zip(heads, jnp.split(outputs, ends, 1), strict=True):
            use.store(part, known)

    def _layers(
        self, graph: Graph, known: dict[Var, Any], hidden: list[LayerUse], heads: list[LayerUse]
    ) -> list[tuple[jax.Array, jax.Array]]:
        """The kernel's weights and biases: the heads side by side, and each gain folded in."""
        weights, biases = zip(*(use.parameters(graph, known) for use in heads), strict=True)
        layers = [*(use.parameters(graph, known) for use in hidden), (jnp.hstack(weights), jnp.hstack(biases))]
        return [(w if gain == 1 else gain * w, b) for (w, b), gain in zip(layers, (1, *self.gains), strict=True)]


def masked_sum(terms: jax.Array, mask: jax.Array | None) -> jax.Array:
    return terms.sum() if mask is None else jnp.where(mask, terms, 0).sum()


def _stages(graph: Graph) -> tuple[list[LayerUse], list[LayerUse]]:
    found = stages(graph)
    assert found is not None
    return found


def _one_pass(graph: Graph, heads: list[LayerUse]) -> str | None:
    """The kernel's name for the likelihood, if the network's outputs go straight into one that it knows."""
    distribution, end = graph.outputs["distribution"], heads[0].after
    likelihood = _ONE_PASS.get(type(distribution))
    if likelihood is None or len(heads) > 1 or graph.sources([graph.outputs["value"], graph.outputs["weight"]]) - ROWS:
        return None
    shape = end.variable.aval.shape
    if likelihood == "normal":
        noise = distribution.scale
        if graph.sources(noise) & ROWS or math.prod(noise.aval.shape[:-1]) > 1:
            return None
        if noise.aval.size not in (1, heads[0].layer.shape[1]):
            return None
    straight = (distribution.loc if likelihood == "normal" else distribution.logits) is end.variable
    lined_up = graph.outputs["value"].aval.shape == (shape[:-1] if likelihood == "categorical" else shape)
    return likelihood if straight and lined_up and end.axis in (None, len(shape) - 1) else None
