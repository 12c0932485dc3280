"""Functions drawn from the prior."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from bnnppl.posterior import statistics
from bnnppl.posterior.predictors import Predictor, SeededDraws, WeightDraws
from bnnppl.program import Model, Traced
from bnnppl.program.execution import innermost
from bnnppl.program.graph import KEY, Graph, X
from bnnppl.program.model import PROBE_ROWS, WEIGHTS
from bnnppl.program.numerics import compile_ahead, compiled
from bnnppl.program.rows import Inputs, count, take
from bnnppl.pytree import pytree, static

OFF_SCALE_NOTE = "The prior predicts about"
_MOST_HELD = 2**25  # weights, over all draws; more are made on demand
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


def prior_means(traced: Traced, x: Inputs, draws: int, seed: int) -> Predictor:
    """Draws that follow the prior as far as the likelihood's mean goes.

    Most often that depends on fixed Normal priors alone, which need no sampler compiled.
    """
    model, start = traced.model, traced.start
    distribution, priors = model.probe.outputs["distribution"], model.prior.outputs["priors"]
    mean = distribution.loc if type(distribution) in (dist.Normal, dist.StudentT) else distribution
    needed = [priors.get(name) for name in model.probe.sources(mean) & model.sites.keys()]
    are_normal = all(type(innermost(prior)) is dist.Normal for prior in needed)
    if not are_normal or WEIGHTS in model.prior.sources(needed) or not 0 < draws * model.size <= _MOST_HELD:
        return prior_draws(traced, x, draws, seed)
    weights = replace(start, spread=start.prior_spread).draw(np.random.default_rng(seed), draws)
    return WeightDraws(weights[None], start.params)


def prepare_scale_note(traced: Traced, x: Inputs) -> None:
    """Start compiling what `prior_scale_note` runs."""
    model, start = traced.model, traced.start
    if _has_scale(model):
        inputs = traced.inputs(take(x, np.zeros(PROBE_ROWS[1], int)))
        with model.numerics.applied():
            compile_ahead(_mean.lower(model, model.second_probe, start.centre, start.params, inputs), model.numerics)


def prior_scale_note(traced: Traced, x: Inputs, y: np.ndarray) -> str | None:
    """A sentence if the prior's predictions are far off the targets' scale, as with unscaled data.

    Every fit pays for this, so it uses Gaussians of the prior's spread, which need no sampler compiled.
    """
    model, start = traced.model, traced.start
    if not _has_scale(model) or np.isnan(y).all():
        return None
    rng = np.random.default_rng(0)
    inputs = traced.inputs(take(x, rng.integers(count(x), size=PROBE_ROWS[1])))
    draws = replace(start, spread=start.prior_spread).draw(rng, 32)
    with model.numerics.applied():
        means = np.array([_mean(model, model.second_probe, weights, start.params, inputs) for weights in draws], float)
    if not np.isfinite(means).all():
        return None
    if (units := traced.scaling.target) is not None:
        means = units.restore(means.reshape(*means.shape[:2], *y.shape[1:]))
    means, y = means.reshape(len(means) * means.shape[1], -1), y.reshape(len(y), -1)
    if means.shape[1] != y.shape[1]:
        return None
    return next(filter(None, (off_scale_note(*pair, traced) for pair in zip(means.T, y.T, strict=True))), None)


def off_scale_note(means: np.ndarray, y: np.ndarray, traced: Traced) -> str | None:
    """A sentence if one output's predictions under the prior are far off its targets, both in the user's units."""
    if not (y := y[~np.isnan(y)]).size:
        return None
    centre, spread = np.median(means), np.quantile(np.abs(means - np.median(means)), 0.68)
    reach = np.sqrt(np.mean((y - centre) ** 2))
    if not (reach > _OFF_SCALE * spread > 0 or spread > _OFF_SCALE**2 * reach > 0):
        return None
    advice = "Rescale the data or the prior, or fit `bnnppl.standardized(model)`."
    if traced.scaling.inputs is not None or not traced.model.is_real_valued:
        advice = "Rescale the prior."
    return f"{OFF_SCALE_NOTE} {centre:.3g} ± {spread:.2g}, but the targets are {y.mean():.3g} ± {y.std():.3g}. {advice}"


def _has_scale(model: Model) -> bool:
    return bool(model.is_real_valued and model.layers and not model.coupling)


@compiled(static=(0, 1), quick=True)
def _mean(model: Model, graph: Graph, weights: jax.Array, params: jax.Array, x: Inputs) -> jax.Array:
    distribution = graph("distribution", {**model.constrain(weights, params), X: x})
    return statistics.mean(distribution, (count(x), *model.site_shape))
