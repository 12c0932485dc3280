"""Where methods start: near the centre of the prior, with no layer's weights beyond their fan-in scale."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.program.graph import KEY, Graph, X, Y
from bnnppl.program.layers import find_layers
from bnnppl.program.model import Model
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs


@dataclass(frozen=True, eq=False)
class Start:
    """Flat unconstrained vectors."""

    centre: np.ndarray  # of the prior
    prior_spread: np.ndarray  # the prior's scale around it, at typical values of any hyperpriors
    spread: np.ndarray  # the scale of a random start
    params: np.ndarray  # the `param` sites as the model initialises them
    given: np.ndarray | None = None  # (points, size): where the user asked to start; NaN in the other sites

    @classmethod
    def of(cls, model: Model, seed: int = 0) -> Self:
        noise = np.random.default_rng(0).choice(np.array([-1, 1], model.numerics.dtype), model.size)
        for site in model.sites.values():
            noise[site.span] *= site.is_real
        with model.numerics.applied():
            typical, scales = jax.device_get(_survey(model, model.typical, np.uint32(seed % 2**32), noise))
        spread = np.minimum(typical["spread"], 1.0)
        for layer in model.layers:
            if real := [model.sites[name] for name in layer.sites if name in model.sites and model.sites[name].is_real]:
                site = max(real, key=lambda site: (site.size, site.start))
                own = typical["spread"][site.span]
                scale = scales.get(layer.index, np.sqrt(np.mean(own**2)))
                spread[site.span] = own / max(1.0, float(scale) * np.sqrt(layer.fan_in))
        return cls(typical["centre"], typical["spread"], spread, typical["params"])

    def at(self, model: Model, points: list[Mapping[str, Any]], x: Inputs, y: Any) -> Self:
        """Start from these values instead, for the sites that they name. `params` come from the first point."""
        points = [model.checked_values(point) for point in points]
        graph = model.unconstraining_graph(points[0], x, y)
        with model.numerics.applied():
            free = [jax.device_get(_unconstrain(graph, {**point, X: x, Y: y})) for point in points]
        given = np.full((len(points), model.size), np.nan, self.centre.dtype)
        params, start = self.params.copy(), 0
        for name, shapes in model.param_shapes.items():
            span = slice(start, start := start + sum(shape.size for shape in jax.tree.leaves(shapes)))
            if name in points[0]:
                params[span] = _inside_support(name, free[0]["params"][span])
        for name in points[0].keys() & model.sites.keys():
            span = model.sites[name].span
            given[:, span] = _inside_support(name, np.stack([vectors["weights"][span] for vectors in free]))
        return replace(self, params=params, given=self.given if np.isnan(given).all() else given)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Independent starting points, (count, size)."""
        points = self.centre + self.spread * rng.standard_normal((count, len(self.centre)), self.centre.dtype)
        if self.given is None:
            return points
        given = self.given[np.arange(count) % len(self.given)]
        return np.where(np.isnan(given), points, given)


def _inside_support(name: str, free: np.ndarray) -> np.ndarray:
    if not np.isfinite(free).all():
        raise ModelError(f"The value given for site {name!r} is not finite, or not inside its support.")
    return free


@compiled(static=0, quick=True)
def _unconstrain(graph: Graph, inputs: dict[str, Any]) -> dict[str, Any]:
    return graph.evaluate(graph.outputs, graph.bind({**inputs, KEY: jax.random.key(0)}))


@compiled(static=(0, 1), quick=True)
def _survey(model: Model, graph: Graph, seed: jax.Array, noise: jax.Array) -> tuple[dict[str, Any], dict[int, Any]]:
    """The prior's typical values, and the root mean square that they give each layer's effective weights."""
    typical = graph.evaluate(graph.outputs, graph.bind({KEY: jax.random.key(seed)}))
    scales = {}
    known = model.probe.bind(model.constrain(typical["centre"] + typical["spread"] * noise, typical["params"]))
    for use in find_layers(model.probe):
        if use.layer.replaceable:
            scales[use.layer.index] = (use.parameters(model.probe, known)[0] ** 2).mean() ** 0.5
    return typical, scales
