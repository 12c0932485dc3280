"""Each draw's likelihood on a chunk of rows: through the fused kernel where that pays, or else in plain JAX."""

import copy
import math
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from bnnppl import kernels
from bnnppl.posterior.predictors import Predictor
from bnnppl.program import Model
from bnnppl.program.chain import stages
from bnnppl.program.fused import FusedPath
from bnnppl.program.graph import KEY, Graph, X
from bnnppl.program.layers import LayerUse, find_layers
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs

_LEAST_FUSED = 2**31  # draws × rows × weights. Less work does not repay compiling the kernel.


@dataclass(frozen=True)
class Forward:
    """Runs a predictive graph for every draw."""

    model: Model
    graph: Graph
    fused: FusedPath | None = None

    @classmethod
    def fastest(cls, model: Model, predictor: Predictor, x: Inputs, rows: int) -> Self:
        """For `rows` rows in chunks like `x`, on which the kernel is first checked against JAX."""
        graph = model.predictive_graph(x)
        is_plain = type(predictor).run is Predictor.run
        if not is_plain or math.prod(predictor.shape) * rows * model.size < _LEAST_FUSED:
            return cls(model, graph)
        if "fused" not in graph.findings:
            graph.findings["fused"] = _checked_path(model, graph, predictor.select(0), x)
        return cls(model, graph, graph.findings["fused"])

    def distributions(self, predictor: Predictor, x: Inputs) -> Any:
        """A NumPyro distribution, with the draws on a new first axis of every parameter."""
        if self.fused is None:
            return predictor.map(self.model, _run, (self.graph, "distribution"), x)
        with self.model.numerics.applied():
            packed = _pack(self.graph, self.fused, x)
        return predictor.map(self.model, _run_fused, (self.graph, self.fused), x, packed)

    def sites(self, predictor: Predictor, x: Inputs) -> dict[str, np.ndarray]:
        return predictor.map(self.model, _run, (self.graph, "sites"), x)


def _checked_path(model: Model, graph: Graph, draw: Predictor, x: Inputs) -> FusedPath | None:
    """The fitted likelihood's, if the model is the same chain when it predicts."""
    fused = FusedPath.of(model)
    if fused is None or not kernels.is_faster(fused.chain, graph.rows) or (found := _stages(graph)) is None:
        return None
    if [use.layer.shape for use in find_layers(graph)] != [layer.shape for layer in model.layers]:
        return None
    if len(found[0]) != len(fused.gains):
        return None
    with model.numerics.applied():
        pairs = zip(*jax.device_get(_both_paths(model, graph, fused, draw, x)), strict=True)
    return fused if all(np.allclose(a, b, 1e-3, 1e-4 * np.abs(b).mean()) for a, b in pairs) else None


def _stages(graph: Graph) -> tuple[list[LayerUse], list[LayerUse]] | None:
    """A predictive graph ends in the distribution, where a likelihood's goes on to its terms."""
    ending = copy.copy(graph)
    ending.outputs = {"terms": graph.outputs["distribution"]}
    return stages(ending)


def _run(draw: Predictor, model: Model, graph: Graph, output: str, x: Inputs) -> Any:
    return draw.run(model, graph, x, output)


def _run_fused(draw: Predictor, model: Model, graph: Graph, fused: FusedPath, x: Inputs, packed: Any) -> Any:
    found, known = _stages(graph), graph.bind({**draw.values(model), X: x, KEY: jax.random.key(0)})
    assert found is not None
    fused.store_outputs(graph, known, *found, packed)
    return graph.evaluate(graph.outputs["distribution"], known)


def _packed(graph: Graph, fused: FusedPath, x: Inputs) -> Any:
    return kernels.pack(fused.chain, find_layers(graph)[0].inputs(graph, graph.bind({X: x})))


_pack = compiled(static=(0, 1))(_packed)


@compiled(static=(0, 1, 2), quick=True)
def _both_paths(model: Model, graph: Graph, fused: FusedPath, draw: Predictor, x: Inputs) -> list[list[jax.Array]]:
    both = _run_fused(draw, model, graph, fused, x, _packed(graph, fused, x)), draw.run(model, graph, x, "distribution")
    return [jax.tree.leaves(distribution) for distribution in both]
