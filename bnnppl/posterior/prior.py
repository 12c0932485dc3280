"""Functions drawn from the prior."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from bnnppl.posterior import statistics
from bnnppl.posterior.predictors import SeededDraws
from bnnppl.program import Model, Traced
from bnnppl.program.graph import KEY, Graph, X
from bnnppl.program.model import PROBE_ROWS
from bnnppl.program.numerics import QUICK_COMPILE
from bnnppl.program.rows import Inputs, count, take
from bnnppl.pytree import pytree, static

_OFF_SCALE = 10.0  # targets this many times wider than the prior's predictions, or its square narrower, get a note


@pytree
class PriorDraws(SeededDraws):
    params: Any
    graph: Graph = static()

    def values(self, model: Model) -> dict[str, Any]:
        values = model.constrain(np.zeros(model.size), self.params)
        return self.graph("values", {**{name: values[name] for name in model.param_shapes}, KEY: self.key})


def prior_draws(traced: Traced, x: Inputs, draws: int, seed: int) -> PriorDraws:
    if draws < 1:
        raise ValueError(f"draws must be at least 1, not {draws}.")
    seeds = PriorDraws.seeds(np.random.default_rng(seed), draws)
    return PriorDraws(seeds, traced.start.params, traced.model.sampling_graph(traced.inputs(x)))


def prior_scale_note(traced: Traced, x: Inputs, y: np.ndarray) -> str | None:
    """A sentence if the prior's predictions are far off the targets' scale, as with unscaled data.

    Every fit pays for this, so it uses Gaussians of the prior's spread, which need no sampler compiled.
    """
    model, start = traced.model, traced.start
    if not (model.is_real_valued and model.layers) or model.coupling or np.isnan(y).all():
        return None
    rng = np.random.default_rng(0)
    inputs = traced.inputs(take(x, rng.integers(count(x), size=PROBE_ROWS[1])))
    draws = replace(start, spread=start.prior_spread).draw(rng, 32)
    with model.numerics.applied():
        means = np.array([_mean(model, model.second_probe, weights, start.params, inputs) for weights in draws], float)
    if not np.isfinite(means).all():
        return None
    targets = traced.scaling.scale_targets(y)
    centre, spread = np.median(means), np.quantile(np.abs(means - np.median(means)), 0.68)
    reach = np.sqrt(np.nanmean((targets - centre) ** 2))
    if not (reach > _OFF_SCALE * spread > 0 or spread > _OFF_SCALE**2 * reach > 0):
        return None
    return (
        f"The prior predicts about {centre:.2g} ± {spread:.2g}, but the targets are {np.nanmean(targets):.3g} ± "
        f"{np.nanstd(targets):.3g}. Rescale the data or the prior, or fit `bnnppl.standardized(model)`."
    )


@partial(jax.jit, static_argnums=(0, 1), compiler_options=QUICK_COMPILE)
def _mean(model: Model, graph: Graph, weights: jax.Array, params: jax.Array, x: Inputs) -> jax.Array:
    distribution = graph("distribution", {**model.constrain(weights, params), X: x})
    return statistics.mean(distribution, (count(x), *model.site_shape))
