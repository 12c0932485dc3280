"""Reading the infinite-width limit off a traced model, however its network was written."""

from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bnnppl.errors import ModelError
from bnnppl.gp.nngp import NNGP
from bnnppl.program import Layer, Model, Site, Start
from bnnppl.program.chain import recognise, stages
from bnnppl.program.execution import innermost
from bnnppl.program.layers import LayerUse, find_layers
from bnnppl.program.model import WEIGHTS
from bnnppl.program.numerics import run_once


class Limit(NamedTuple):
    """Each output is an independent GP over the first layer's inputs, seen through Normal noise."""

    kernel: NNGP
    offset: np.ndarray  # the prior's mean, (outputs,)
    noise: Site | None  # the site that sets the noise, unless that is fixed


def limit_of(model: Model, start: Start) -> Limit:
    """The limit as the hidden layers widen, with each layer's fan-in times its weights' variance held as it is.

    Raises `ModelError`, with the reason, if the model is not such a network.
    """
    graph, distribution = model.probe, model.probe.outputs["distribution"]
    if type(distribution) is not dist.Normal:
        refuse(f"its likelihood is a {type(distribution).__name__}, and exact GP regression needs a Normal one")
    with model.numerics.applied():
        found, recognised = stages(graph), recognise(graph)
    if found is None or model.coupling or any(layer.repeated for layer in model.layers):
        refuse("it is not a plain chain of dense layers")
    if recognised is None:
        refuse("something other than a standard activation, such as a norm, lies between its layers")
    uses, noise_sources = find_layers(graph), graph.sources(distribution.scale)
    if len(found[1]) > 1 or noise_sources - model.value_shapes.keys():
        refuse("its noise depends on the inputs")
    if graph.sources_given(distribution.loc, [uses[-1].after.variable]):
        refuse("its mean is not the output of its last layer")
    weight_sites = [site for layer in model.layers for site in _sites_of(model, layer)]
    noise = _noise_site(model, weight_sites, noise_sources)

    variances, offset = _moments(model, start, uses)
    chain, gains = recognised
    weights = [gain**2 * variance.sum() for gain, (variance, _) in zip((1, *gains), variances, strict=True)]
    first = variances[0][0]  # a prior may give each input its own scale
    lengthscale = np.sqrt(first.mean() / np.maximum(first, 1e-30 * first.mean()))
    biases = [bias for _, bias in variances]
    return Limit(NNGP(chain.activations, len(gains), weights, biases, 1.0, lengthscale=lengthscale), offset, noise)


def refuse(reason: str) -> NoReturn:
    raise ModelError(f"The model has no NNGP limit that can be solved exactly: {reason}.")


def _sites_of(model: Model, layer: Layer) -> list[Site]:
    """The layer's weight and its bias, if it has one, once they are seen to have fixed, independent Normal priors."""
    sites = []
    for names, size in ((layer.sites, layer.fan_in * layer.shape[1]), (layer.bias_sites, layer.shape[1])):
        for name in sorted(names):
            if (prior := model.prior.outputs["priors"].get(name)) is None:
                refuse(f"site {name!r} has no prior, or one under a `scale`")
            if len(names) > 1 or WEIGHTS in model.prior.sources(prior):
                refuse(f"the scale of layer {layer.index + 1} is itself random, which gives a mixture of GPs")
            if type(innermost(prior)) is not dist.Normal:
                refuse(f"site {name!r} has a {type(innermost(prior)).__name__} prior, not a Normal one")
            if model.sites[name].size != size:
                refuse(f"the entries of site {name!r} are shared among units")
            sites.append(model.sites[name])
    return sites


def _noise_site(model: Model, weight_sites: list[Site], noise_sources: frozenset[str]) -> Site | None:
    names = [site.name for site in weight_sites]
    if len(set(names)) < len(names) or noise_sources & set(names):
        refuse("a layer's weights are used elsewhere too")
    if factors := model.prior.outputs["terms"].keys() - model.sites.keys():
        refuse(f"the factor {min(factors)!r} changes its prior")
    others = [site for site in model.sites.values() if site.name not in names]
    if len(others) > 1 or any(site.size not in (1, model.layers[-1].shape[1]) for site in others):
        refuse(f"besides its layers it may have one site, for the noise, but has {[site.name for site in others]}")
    return others[0] if others else None


def _moments(model: Model, start: Start, uses: list[LayerUse]) -> tuple[list[tuple[np.ndarray, float]], np.ndarray]:
    """For each layer, the variance of its weights, by input, and of its biases; and the mean of the last bias."""
    graph, rng = model.probe, np.random.default_rng(0)
    outputs = rng.normal(size=(graph.rows, uses[-1].layer.shape[1])).astype(model.numerics.dtype)
    steps = np.stack([np.zeros(model.size), np.ones(model.size), 2 * rng.choice([-1, 1], model.size)])

    def effective(weights: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        known = graph.bind(model.constrain(weights, jnp.asarray(start.params)))
        return [use.parameters(graph, known) for use in uses]

    def survey(points: jax.Array, outputs: jax.Array) -> Any:
        uses[-1].store(outputs, known := {})  # type: ignore[var-annotated]
        return jax.vmap(effective)(points), graph.evaluate(graph.outputs["distribution"].loc, known)

    with model.numerics.applied():
        layers, mean = run_once(survey, start.centre + start.prior_spread * steps, outputs)
    if mean.size != outputs.size or not np.allclose(mean.ravel(), outputs.ravel()):
        refuse("its mean is not the output of its last layer")
    variances = []
    for index, parts in enumerate(layers):
        (weight_mean, weight), (bias_mean, bias) = (_mean_and_std(part.astype(float), index) for part in parts)
        if weight_mean.any() or (bias_mean.any() and index < len(layers) - 1):
            refuse(f"the prior of layer {index + 1} is not centred on zero")
        if not (_is_even(weight, axis=None if index else 1) and _is_even(bias, axis=None)):
            refuse(f"the units of layer {index + 1} have different priors")
        variances.append((np.mean(weight**2, 1), float(np.mean(bias**2))))
    return variances, bias_mean


def _mean_and_std(values: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
    """From the values at the prior's centre, one standard deviation above it, and two to either side."""
    centre, one, two = values
    if not np.allclose(np.abs(two - centre), 2 * np.abs(one - centre), rtol=1e-3, atol=1e-6 * np.abs(centre).max()):
        refuse(f"the weights of layer {index + 1} are not a multiple of the values that are sampled")
    return centre, np.abs(one - centre)


def _is_even(values: np.ndarray, axis: int | None) -> bool:
    return np.allclose(values, values.mean(axis, keepdims=True), rtol=1e-3, atol=0)
