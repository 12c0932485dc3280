"""Predicting by passing means and variances through a ReLU network (Hernández-Lobato and Adams, 2015)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from bnnppl.posterior.predictors import SeededDraws
from bnnppl.program import Model
from bnnppl.program.graph import Graph, X
from bnnppl.program.layers import find_layers
from bnnppl.program.rows import Inputs
from bnnppl.pytree import pytree

_TINY = 1e-30  # a variance of zero, where the root has no derivative


class Propagated(NamedTuple):
    mean: jax.Array  # of the outputs, (rows, outputs)
    variance: jax.Array
    inputs: list[jax.Array]  # the mean of each layer's inputs, with a last column of ones
    slopes: list[jax.Array]  # the probability that each hidden unit is active


def propagate(means: Sequence[jax.Array], variances: Sequence[jax.Array], x: jax.Array) -> Propagated:
    """Each layer has independent Gaussian weights, (inputs + 1, outputs), with the bias last. `x` is (rows, inputs).

    Units are taken for independent Gaussians before each ReLU, which with one hidden layer they are.
    """
    mean, variance, inputs, slopes = x, None, [], []
    for weight, doubt in zip(means, variances, strict=True):
        if variance is not None:
            mean, variance, slope = _rectified(mean, variance)
            slopes.append(slope)
        inputs.append(jnp.hstack([mean, jnp.ones((len(x), 1))]))
        passed_on = 0.0 if variance is None else variance @ (weight**2 + doubt)[:-1]
        mean, variance = inputs[-1] @ weight, inputs[-1] ** 2 @ doubt + passed_on
    assert variance is not None
    return Propagated(mean, variance, inputs, slopes)


def _rectified(mean: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The mean and variance of max(a, 0) for a Gaussian a, and P(a > 0). In this form, no large terms cancel."""
    scale = jnp.sqrt(jnp.maximum(variance, _TINY))
    is_near = jnp.abs(mean) < 10 * scale  # beyond that, a unit is simply on or off, and the ratio could overflow
    t = jnp.where(is_near, jnp.where(is_near, mean, 0) / scale, 10 * jnp.sign(mean))
    on, off, density = ndtr(t), ndtr(-t), jnp.exp(-(t**2) / 2) / math.sqrt(2 * math.pi)
    share = on + t**2 * on * off + t * density * (off - on) - density**2
    return mean * on + scale * density, variance * jnp.maximum(share, 0), on


def run_given_mean(model: Model, graph: Graph, known: dict[Any, Any], mean: jax.Array, output: str) -> Any:
    """As `Predictor.run`, with `mean` in the place of the network's output.

    Of the "sites", those are left out that depend on the layers other than through it.
    """
    loc, wanted = graph.outputs["distribution"].loc, graph.outputs[output]
    if output == "sites":
        layers = frozenset().union(*(layer.sites | layer.bias_sites for layer in model.layers))
        wanted = {name: site for name, site in wanted.items() if not graph.sources_given(site, [loc]) & layers}
    return graph.evaluate(wanted, {**known, loc: mean.reshape(loc.aval.shape).astype(loc.aval.dtype)})


@pytree
class MomentDraws(SeededDraws):
    """Functions with exactly the propagated mean and variance at every input.

    A draw is mean(x) + sd(x) · g(x), where g is the network linearised in its weights and scaled to unit variance.
    """

    means: tuple[Any, ...]
    variances: tuple[Any, ...]
    point: Any  # the flat weights' means, and the estimates of the other sites
    params: Any

    has_weights = False

    def values(self, model: Model) -> dict[str, Any]:
        return model.constrain(self.point, self.params)

    def run(self, model: Model, graph: Graph, x: Inputs, output: str) -> Any:
        known = graph.bind({**self.values(model), X: x})
        return run_given_mean(model, graph, known, self._function(find_layers(graph)[0].inputs(graph, known)), output)

    def _function(self, x: jax.Array) -> jax.Array:
        moments = propagate(self.means, self.variances, x)
        outputs = moments.mean.shape[1]
        normals = jax.random.normal(self.key, (sum(mean.size for mean in self.means),))
        slope = jnp.broadcast_to(jnp.eye(outputs), (len(x), outputs, outputs))  # of the outputs, by a layer's units
        change = variance = jnp.zeros_like(moments.mean)
        for index in reversed(range(len(self.means))):
            inputs, doubt = moments.inputs[index], self.variances[index]
            own, normals = normals[: doubt.size].reshape(doubt.shape), normals[doubt.size :]
            change += jnp.sum(slope * (inputs @ (jnp.sqrt(doubt) * own))[:, None], -1)
            variance += jnp.sum(slope**2 * (inputs**2 @ doubt)[:, None], -1)
            if index:
                slope = slope @ self.means[index][:-1].T * moments.slopes[index - 1][:, None]
        return moments.mean + jnp.sqrt(moments.variance / jnp.maximum(variance, _TINY)) * change
