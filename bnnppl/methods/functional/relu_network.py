"""Finding in a user's model the ReLU regression network, with Gaussian priors, that PBP is defined on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bnnppl.errors import ModelError
from bnnppl.methods.variational.expectations import unwrapped
from bnnppl.program import Model, Program
from bnnppl.program.chain import recognise, stages
from bnnppl.program.graph import ROWS, X
from bnnppl.program.layers import find_layers
from bnnppl.program.numerics import compiled
from bnnppl.program.placement import Placement, find_placement


@dataclass(frozen=True, eq=False)
class ReluNetwork:
    """Its layers are arrays (inputs + 1, outputs), with the bias last. `point` is always flat weights.

    The layers' own weights are `placement.placed`. The others, such as the noise and the priors' scales, are settings.
    """

    placement: Placement
    gains: tuple[float, ...]  # the constant factor on each layer's inputs
    sites: tuple[str, ...]  # of the layers' own weights

    def prior(self, program: Program, point: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The flat weights with the layers' own at their prior means, and the prior scales, 0 for the settings."""
        priors, loc, scale = program.priors(point), jnp.asarray(point), jnp.zeros_like(point)
        for name in self.sites:
            site, normal = program.sites[name], unwrapped(priors[name])
            loc = loc.at[site.span].set(jnp.broadcast_to(normal.loc, site.shape).ravel())
            scale = scale.at[site.span].set(jnp.broadcast_to(normal.scale, site.shape).ravel())
        return loc, scale

    def layers(self, program: Program, loc: jax.Array, scale: jax.Array) -> tuple[list[Any], list[Any]]:
        """The layers at `loc`, and how much a move by `scale` adds to them."""
        moves, means, spreads = self.placement.to_layers(program, loc, scale), [], []
        for (index, (weight, bias)), gain in zip(program.layer_parameters(loc).items(), self.gains, strict=True):
            means.append(jnp.vstack([gain * weight, bias]))
            of_weight, of_bias = moves.get((index, "weight"), 0 * weight), moves.get((index, "bias"), 0 * bias)
            spreads.append(jnp.vstack([gain * of_weight, of_bias]))
        return means, spreads

    def flatten(self, layers: Sequence[np.ndarray]) -> np.ndarray:
        """Each entry of the layers at its weight's position, and zeros elsewhere."""
        flat = np.zeros(len(self.placement.placed))
        for (index, part), positions in self.placement.index.items():
            flat[positions] = layers[index][:-1] if part == "weight" else layers[index][-1]
        return flat


@compiled(quick=True)
def first_inputs(program: Program) -> jax.Array:
    """What the first layer sees of each padded row."""
    graph = program.model.likelihood_graph(program.data.x, program.data.y)
    return find_layers(graph)[0].inputs(graph, graph.bind({X: program.data.x}))


def find_network(program: Program, point: np.ndarray) -> ReluNetwork:
    """Raises a `ModelError` that names what the model lacks."""
    if program.model.coupling:
        _refuse("rows that can be taken one at a time", program.model.coupling)
    network = _structure(program.model)
    # Whatever else bears on the weights, such as a `factor` or a dependence on other weights, shows here.
    normals = np.random.default_rng(0).uniform(1, 2, program.size) * network.placement.placed
    for name, change in jax.device_get(_prior_changes(network, program, point, normals)).items():
        expected = -np.sum(normals[program.sites[name].span] ** 2) / 2 if name in network.sites else 0.0
        if not np.isclose(change, expected, rtol=1e-3, atol=1e-4):
            _refuse("independent Gaussian priors on the layers' weights", f"site {name!r} makes them something else")
    return network


@lru_cache(maxsize=16)
def _structure(model: Model) -> ReluNetwork:
    graph = model.probe
    likelihood = graph.outputs["distribution"]
    if not isinstance(likelihood, dist.Normal):
        _refuse("a Normal likelihood", f"site {model.observed!r} is a {type(likelihood).__name__}")
    if graph.sources(likelihood.scale) & ROWS:
        _refuse("the same noise on every row", f"that of site {model.observed!r} depends on the inputs")
    if (found := stages(graph)) is None or len(found[1]) > 1:
        _refuse("a plain chain of dense layers", "the model's layers do not form one")
    end = found[1][0].after
    is_lined_up = (
        end.variable.aval.size == graph.outputs["value"].aval.size and end.variable.aval.shape[0] == graph.rows
    )
    if likelihood.loc is not end.variable or not is_lined_up:
        _refuse("the last dense layer's output as the mean", f"that of site {model.observed!r} is something else")
    if (recognised := recognise(graph)) is None:
        _refuse("ReLU activations", "the model has something else between its layers")
    if others := {activation.name for activation in recognised[0].activations} - {"relu"}:
        _refuse("ReLU activations", f"the model uses {' and '.join(sorted(others))}")

    placement = find_placement(model)
    for layer in model.layers:
        for part, names in (("weight", layer.sites), ("bias", layer.bias_sites)):
            if (latent := sorted(names & model.sites.keys())) and (layer.index, part) not in placement.index:
                _refuse("a separate Gaussian for each weight", f"a layer's {part} is made otherwise from {latent}")
    sites = [site for site in model.sites.values() if placement.placed[site.span].any()]
    if not sites:
        _refuse("Gaussian priors on the layers' weights", "no layer has latent weights")
    for site in sites:
        prior = unwrapped(model.prior.outputs["priors"].get(site.name))
        if not isinstance(prior, dist.Normal):
            kind = "is under a `scale`" if prior is None else f"has a {type(prior).__name__} prior"
            _refuse("Gaussian priors on the layers' weights", f"site {site.name!r} {kind}")
        if not placement.placed[site.span].all():
            _refuse("sites that hold the layers' weights alone", f"site {site.name!r} also holds something else")
    return ReluNetwork(placement, (1.0, *recognised[1]), tuple(site.name for site in sites))


@compiled(static=0, quick=True)
def _prior_changes(network: ReluNetwork, program: Program, point: jax.Array, normals: jax.Array) -> dict[str, Any]:
    loc, scale = network.prior(program, point)
    return jax.tree.map(jnp.subtract, program.prior_terms(loc + scale * normals), program.prior_terms(loc))


def _refuse(need: str, lack: str) -> NoReturn:
    raise ModelError(f"PBP needs {need}, but {lack}. Change the model, or use MeanField.")
