"""Where the entries of each plain layer's effective weight and bias lie in the flat weight vector.

An array is placed if each entry is `offset + coefficient · weights[index]`, no two entries share an index, and those
weights reach the likelihood in no other way. The offset and the coefficient may depend on weights that are not placed,
as under a non-centred prior. Per-example squared gradients are exact for placed weights, and so is local
reparameterisation outside convolutions.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.program.graph import ROWS, Graph
from bnnppl.program.layers import LayerUse, find_layers
from bnnppl.program.model import Model
from bnnppl.program.numerics import compiled
from bnnppl.program.program import Program
from bnnppl.program.sites import Site

type Part = tuple[int, Literal["weight", "bias"]]  # a layer's index, and one of its two arrays
type _View = tuple[dict[Part, np.ndarray], list[np.ndarray]]

_BASE = 256  # positions are read off a digit at a time, so that float32 holds them exactly


@dataclass(frozen=True, eq=False)
class Placement:
    index: dict[Part, np.ndarray]  # positions in the flat vector, shaped like the array; only for placed arrays
    placed: np.ndarray  # (size,): whether a weight is in one of them

    def to_layers(self, program: Program, weights: jax.Array, vector: jax.Array) -> dict[Part, jax.Array]:
        """`coefficient · vector[index]` for each placed array, with the coefficients taken at `weights`.

        This is the derivative of the model's own slices and transposes, so it gathers only where the model does. A
        vector of ones gives the coefficients, and `jax.linear_transpose` the way back to the flat vector.
        """
        values = program.constrain(weights)
        sites = [site for site in program.sites.values() if self.placed[site.span].any()]
        moved = {site.name: values[site.name] for site in sites}
        tangents = {site.name: self._within(site, vector).reshape(site.shape) for site in sites}
        _, parts = jax.jvp(lambda moved: _parts(program.model.probe, {**values, **moved}), (moved,), (tangents,))
        return {part: parts[part] for part in self.index}

    def _within(self, site: Site, vector: jax.Array) -> jax.Array:
        placed = self.placed[site.span]
        return vector[site.span] if placed.all() else jnp.where(placed, vector[site.span], 0)


@lru_cache(maxsize=16)
def find_placement(model: Model, convolutions: bool = False) -> Placement:
    """Place what can be placed in the dense layers, and `convolutions`, that each row passes through once and alone."""
    rng = np.random.default_rng(0)
    params = rng.uniform(0.5, 1, model.typical.outputs["params"].aval.shape).astype(model.numerics.dtype)

    def view(weights: np.ndarray) -> _View:
        return jax.device_get(_view(model, weights.astype(model.numerics.dtype), params))

    index: dict[Part, np.ndarray] = {}
    placed = np.zeros(model.size, bool)
    point = rng.uniform(0.5, 1, model.size)
    with model.numerics.applied(), np.errstate(all="ignore"):
        for part, sites in _candidates(model, convolutions):
            found = None if part in index else _read_index(view, part, sites, point)
            if found is not None and all(_holds(view, part, found, sign * point, rng) for sign in (1, -1)):
                index[part], placed[found] = found, True
    return Placement(index, placed)


def _candidates(model: Model, convolutions: bool) -> list[tuple[Part, list[Site]]]:
    """For each array, the groups of sites that might fill it: all its real sites, then each alone, largest first."""
    candidates: list[tuple[Part, list[Site]]] = []
    for use in find_layers(model.probe):
        layer = use.layer
        if model.coupling or (layer.repeated and not (convolutions and _convolves_rows(model.probe, use))):
            continue
        parts: dict[Part, Any] = {(layer.index, "weight"): layer.sites, (layer.index, "bias"): layer.bias_sites}
        for part, names in parts.items():
            sites = [site for site in model.sites.values() if site.name in names and site.is_real]
            alone = [[site] for site in sorted(sites, key=lambda site: (-site.size, -site.start))]
            candidates += [(part, group) for group in [sites] * (len(sites) > 1) + alone]
    return candidates


def _convolves_rows(graph: Graph, use: LayerUse) -> bool:
    """Whether a layer is a convolution of one image for each row."""
    images = use.product.op.invars[use.product.side].aval.shape[use.product.input_order[0]]
    return use.layer.kind == "conv" and use.layer.replaceable and images == graph.rows


def _read_index(
    view: Callable[[np.ndarray], _View], part: Part, sites: list[Site], point: np.ndarray
) -> np.ndarray | None:
    """The position that each entry follows, supposing that it is affine in one weight of `sites`."""
    positions = np.concatenate([np.arange(site.start, site.span.stop) for site in sites])

    def entries(values: Any) -> np.ndarray:
        weights = point.copy()
        weights[positions] = values
        return view(weights)[0][part].astype(float)

    offset = entries(0)
    slope = entries(_BASE**2) - offset
    ranks, unit = np.zeros(offset.shape), 1
    while unit < len(positions):
        digits = np.arange(len(positions)) // unit % _BASE
        ranks += unit * np.rint(_BASE * (entries(_BASE * digits) - offset) / slope)
        unit *= _BASE
    if not (slope.all() and ((ranks >= 0) & (ranks < len(positions))).all() and np.unique(ranks).size == ranks.size):
        return None
    return positions[ranks.astype(int)]


def _holds(
    view: Callable[[np.ndarray], _View], part: Part, index: np.ndarray, point: np.ndarray, rng: np.random.Generator
) -> bool:
    """Whether moving the weights at `index`, a little or a lot, moves their own entries in proportion and no others."""

    def split(values: Any) -> tuple[np.ndarray, list[np.ndarray]]:
        weights = point.copy()
        weights[index] = values
        parts, rest = view(weights)
        return parts.pop(part).astype(float), [*parts.values(), *rest]

    offset, others = split(0)
    coefficient = (split(_BASE)[0] - offset) / _BASE
    for magnitude in (-0.01, 1.0, -1e4):
        values = magnitude * rng.standard_normal(index.shape)
        own, moved = split(values)
        change = coefficient * values
        is_affine = np.abs(own - offset - change) <= 1e-5 * (np.abs(change) + np.abs(offset) * (1 + np.abs(values)))
        if not (is_affine.all() and all(map(np.array_equal, moved, others, strict=True))):
            return False
    return True


def _parts(graph: Graph, values: dict[str, Any]) -> dict[Part, jax.Array]:
    known = graph.bind(values)
    parts: dict[Part, jax.Array] = {}
    for use in find_layers(graph):
        if use.layer.replaceable:
            parts[use.layer.index, "weight"], parts[use.layer.index, "bias"] = use.parameters(graph, known)
    return parts


@compiled(static=0, quick=True)
def _view(model: Model, weights: jax.Array, params: jax.Array) -> tuple[dict[Part, jax.Array], list[jax.Array]]:
    """All that the likelihood sees of the weights: the layers' arrays, and whatever else meets the rows."""
    graph, values = model.probe, model.constrain(weights, params)
    uses = [use for use in find_layers(graph) if use.layer.replaceable]
    ends = [graph.outputs["terms"], *(use.before.variable for use in uses)]
    outside = graph.operations_between([use.after.variable for use in uses], ends)
    read = [atom for op in outside if graph.sources(op.invars) & ROWS for atom in op.invars]
    rest = [atom for atom in read if graph.sources(atom) and not graph.sources(atom) & ROWS]
    return _parts(graph, values), graph.evaluate(rest, graph.bind(values))
