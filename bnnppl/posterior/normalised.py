"""Draws of a network with batch norm. Each takes its own statistics from the fitted rows (Maddox et al., 2019)."""

import copy
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bnnppl.errors import DataError
from bnnppl.posterior.predictors import Predictor
from bnnppl.program import Model, Traced
from bnnppl.program.batch_statistics import holding, reference_rows, statistics_in
from bnnppl.program.graph import Graph
from bnnppl.program.rows import Inputs, count, take
from bnnppl.pytree import pytree


@pytree
class NormalisedDraws(Predictor):
    """`draws` is a pair: those of `inner`, and the statistics of each."""

    inner: Predictor  # without its draws

    def run(self, model: Model, graph: Graph, x: Inputs, output: str) -> Any:
        draw, statistics = self.draws
        return replace(self.inner, draws=draw).run(model, holding(graph, statistics), x, output)


def with_statistics(traced: Traced, predictor: Predictor, x: Inputs | None) -> Predictor:
    """What to predict with, given the fitted rows `x`. Without a batch norm, that is `predictor` itself."""
    return with_held_statistics(predictor, batch_statistics(traced, predictor, x))


def with_held_statistics(predictor: Predictor, statistics: dict[str, np.ndarray]) -> Predictor:
    return NormalisedDraws((predictor.draws, statistics), replace(predictor, draws=None)) if statistics else predictor


def batch_statistics(traced: Traced, predictor: Predictor, x: Inputs | None) -> dict[str, np.ndarray]:
    """{label: (chain, draw, ...)} on the fitted rows `x`. It is empty without a batch norm."""
    model = traced.model
    if not statistics_in(model.probe):
        return {}
    if x is None:
        raise DataError("Batch norm takes its statistics from the fitted rows, but these draws came without them (x).")
    rows = traced.inputs(take(x, reference_rows(model.probe, count(x))))
    flat = predictor.map(model, _statistics, (model.predictive_graph(rows),), rows)
    return jax.tree.map(lambda leaf: leaf.reshape(*predictor.shape, *leaf.shape[1:]), flat)


def _statistics(draw: Predictor, model: Model, graph: Graph, x: Inputs) -> Any:
    """Through the draw's own `run`, so that they follow a dropout mask too."""
    graph = copy.copy(graph)
    graph.outputs = {**graph.outputs, "statistics": statistics_in(graph)}
    return draw.run(model, graph, x, "statistics")
