"""Draws from the posterior of an NNGP, in the form in which any fit holds its functions."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from bnnppl.gp import NNGP
from bnnppl.gp.kernel import DOUBLE
from bnnppl.posterior import Predictor
from bnnppl.posterior.moments import run_given_mean
from bnnppl.program import Model
from bnnppl.program.graph import Graph, X
from bnnppl.program.layers import find_layers
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs
from bnnppl.pytree import pytree, static

_FEATURES = 1024


@pytree
class Solution:
    """GP regression at any noise σ, from K = U diag(λ) Uᵀ: (K + σ² I)⁻¹ = U diag(1 / (λ + σ²)) Uᵀ."""

    kernel: NNGP
    offset: Any  # (outputs,)
    x: Any  # the first layer's inputs at the fitted rows
    basis: Any  # U
    eigenvalues: Any
    targets: Any  # Uᵀ (y - offset), (rows, outputs)
    typical_noise: Any

    def functions(self, x: jax.Array, seeds: jax.Array, noises: jax.Array) -> jax.Array:
        """(draw, row, output): mean(x) + sd(x) · g(x), with the exact mean and deviation at each draw's noise.

        g has unit variance, and the correlations of a wide network from the prior that has been conditioned on the
        fitted rows (Matheron's rule). Unlike a draw from the joint Gaussian, it is one function at any inputs.
        """
        projected = self.kernel.gram(x, self.x) @ self.basis
        gain = projected / (self.eigenvalues + self.typical_noise**2)
        features = self.kernel.random_features(jnp.vstack([x, self.x]), jax.random.key(0), _FEATURES)
        residual = features[: len(x)] - (gain @ self.basis.T) @ features[len(x) :]
        field = jnp.hstack([residual, self.typical_noise * gain])
        field /= jnp.maximum(jnp.linalg.norm(field, axis=1, keepdims=True), 1e-30)
        prior_variance = self.kernel.diagonal(x)[:, None]

        def draw(seed: jax.Array, noise: jax.Array) -> jax.Array:
            key = jax.random.wrap_key_data(seed, impl="threefry2x32")
            normals = jax.random.normal(key, (field.shape[1], len(noise)), jnp.float32)
            precision = 1 / (self.eigenvalues[:, None] + noise**2)
            spread = jnp.sqrt(jnp.maximum(prior_variance - projected**2 @ precision, 0))
            return self.offset + projected @ (precision * self.targets) + spread * (field @ normals)

        return jax.vmap(draw)(seeds, noises)


@pytree
class _GivenMeans(Predictor):
    """Each draw holds the "mean" at the rows in question, and the unconstrained value of the noise's "site"."""

    centre: Any  # flat weights, of which only the noise is used
    params: Any
    noise_start: int = static()

    has_weights = False

    def values(self, model: Model) -> dict[str, Any]:
        site = self.draws["site"]
        weights = jnp.asarray(self.centre).at[self.noise_start : self.noise_start + len(site)].set(site)
        return model.constrain(weights, self.params)

    def run(self, model: Model, graph: Graph, x: Inputs, output: str) -> Any:
        return run_given_mean(model, graph, graph.bind({**self.values(model), X: x}), self._mean(graph, x), output)

    def _mean(self, graph: Graph, x: Inputs) -> jax.Array:
        return self.draws["mean"]


@pytree
class ProcessDraws(_GivenMeans):
    """Each draw holds a "seed", the "noise" of each output and the unconstrained value of the noise's "site"."""

    solution: Solution

    def map(self, model: Model, function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
        """All draws share the kernel at these rows, so it is computed once, and in double precision."""
        (x,) = arguments
        with model.numerics.applied():
            inputs = jax.device_get(first_inputs(model.predictive_graph(x), x))
        with DOUBLE.applied():
            means = jax.device_get(_functions(self.solution, inputs, self.draws["seed"][0], self.draws["noise"][0]))
        draws = {"mean": means[None], "site": self.draws["site"]}
        return _GivenMeans(draws, self.centre, self.params, self.noise_start).map(model, function, static, x)

    def _mean(self, graph: Graph, x: Inputs) -> jax.Array:
        inputs = _first_inputs(graph, x)
        solution, noise = jax.tree.map(lambda leaf: leaf.astype(inputs.dtype), (self.solution, self.draws["noise"]))
        return solution.functions(inputs, self.draws["seed"][None], noise[None])


def _first_inputs(graph: Graph, x: Inputs) -> jax.Array:
    """What the first layer sees: `x`, after whatever the model does to it."""
    return find_layers(graph)[0].inputs(graph, graph.bind({X: x}))


first_inputs = compiled(static=0)(_first_inputs)


@compiled()
def _functions(solution: Solution, x: jax.Array, seeds: jax.Array, noises: jax.Array) -> jax.Array:
    return solution.functions(x.astype(float), seeds, noises)
