"""The means and variances that batch norms take over the rows: found in a graph, and held fixed there.

A step uses those of its own batch. Wherever a row must count alone, as in a prediction, they are taken from a fixed
sample of the fitted rows instead.
"""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Var

from bnnppl.program.graph import Graph, X

_PREFIX = "<batch statistic>"
_FEWEST_ROWS, _MOST_ROWS = 256, 8192  # of the sample
_LARGEST_ACTIVATION = 2**23  # in numbers; between those bounds, this sets the sample's size


def marked(name: str, statistic: jax.Array) -> jax.Array:
    """`statistic` itself, under a label that any other JAX code ignores."""
    return checkpoint_name(statistic, _PREFIX + name)


def statistics_in(graph: Graph) -> dict[str, Var]:
    """Empty unless the model has a batch norm."""
    labels = (op for op in graph.operations if op.primitive.name == "name")
    return {op.params["name"]: op.outvars[0] for op in labels if op.params["name"].startswith(_PREFIX)}


def holding(graph: Graph, statistics: Mapping[str, Any] | None) -> Graph:
    """`graph` with these values in the place of its own rows' statistics. They may be traced: never make it static."""
    if not statistics:
        return graph
    values, held = {var: statistics[name] for name, var in statistics_in(graph).items()}, copy.copy(graph)
    held.constants = {**graph.constants, **values}
    held.operations = [op for op in graph.operations if values.keys().isdisjoint(op.outvars)]
    return held


def reference_rows(graph: Graph, rows: int) -> np.ndarray:
    """Which of the fitted rows the held statistics are taken from. `graph` is the model on any number of rows."""
    widest = max(var.aval.size for var in graph.consumers if X in graph.sources(var))
    most = int(np.clip(_LARGEST_ACTIVATION * graph.rows // widest, _FEWEST_ROWS, _MOST_ROWS))
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))
