"""Priors over functions, carried from the user's units into the model's."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from bnnppl import gp
from bnnppl.errors import ModelError
from bnnppl.gp.kernel import as_columns
from bnnppl.gp.stein import whitened_score
from bnnppl.kernels import normal
from bnnppl.methods.functional.functions import class_count, contrasts
from bnnppl.program import Model, Scaling
from bnnppl.program.graph import KEY, Graph, X
from bnnppl.program.model import first_line
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs, count, take
from bnnppl.program.scaling import Affine
from bnnppl.pytree import pytree, static

_RESOLUTION = 1e-5  # the least jitter, as a share of the prior's variance, at which float32 still factorises it
_MOMENT_DRAWS = 1024


class Moments(NamedTuple):
    """Of a prior on some rows. Output j has the covariance `scale[j]² · covariance`."""

    mean: np.ndarray  # (rows, outputs)
    covariance: np.ndarray
    scale: np.ndarray


@pytree
class GaussianProcess:
    """Each output is `mean + scale · g`, with an independent g ~ GP(0, kernel) of `(columns - origin) · stretch`."""

    kernel: gp.Kernel
    origin: Any
    stretch: Any
    mean: Any
    scale: Any

    @classmethod
    def fitted(
        cls, kernel: gp.Kernel, x: Inputs, values: np.ndarray, units: Scaling, share: bool
    ) -> tuple[Self, gp.Kernel]:
        """Fit to rows and noisy `values` in the model's units. Outputs that do not `share` a size each have their own.

        Also returns the fitted kernel, in the user's units.
        """
        inputs, target = _affine_inputs(units, x), units.target or Affine()
        shift, stretch = (as_columns(jax.tree.map(lambda a: a[None], part))[0] for part in (inputs.shift, inputs.scale))
        columns, unit = as_columns(x), np.broadcast_to(np.ravel(target.scale), values.shape[1:])
        sizes = np.ones(len(unit))
        if kernel.has_free_variance and not share:
            sizes = Affine.of(values).scale * unit
            sizes = sizes / sizes[0]
        origin = columns.mean(0)
        regression = gp.fit(kernel, shift + stretch * columns, values * unit / sizes)
        centred = regression.kernel.relative_to(shift + stretch * origin)
        return cls(centred, origin, stretch, values.mean(0), sizes / unit), regression.kernel

    def moments(self, x: Inputs, rng: np.random.Generator) -> Moments:
        covariance = self.kernel((as_columns(x) - self.origin) * self.stretch)
        return Moments(np.broadcast_to(self.mean, (len(covariance), len(self.mean))), covariance, self.scale)

    def cross_entropy(self, key: jax.Array, x: Inputs, functions: jax.Array, jitter: jax.Array) -> tuple[Any, Any, Any]:
        """-E log p(functions + jitter) and its gradient, for (outputs, draws, rows); and the jitter that was used."""
        inputs = (as_columns(x) - self.origin) * self.stretch
        covariance = self.scale[:, None, None] ** 2 * self.kernel.gram(inputs, inputs)
        variance = jitter**2 + _RESOLUTION * jnp.diagonal(covariance, axis1=1, axis2=2).max(1)
        identity = jnp.eye(len(inputs))
        factor = jnp.linalg.cholesky(covariance + variance[:, None, None] * identity, symmetrize_input=False)
        whiten = jax.vmap(lambda factor: solve_triangular(factor, identity, lower=True))(factor)
        white = (functions - self.mean[:, None, None]) @ whiten.mT
        squares = (white**2).mean(1).sum() + jnp.sum(variance * (whiten**2).sum((1, 2)))
        log_volume = jnp.log(jnp.diagonal(factor, axis1=1, axis2=2) * math.sqrt(2 * math.pi)).sum()
        return squares / 2 + log_volume, white @ whiten / functions.shape[1], jnp.sqrt(variance)


@pytree
class ImplicitProcess:
    """A prior that can only be sampled. Its score is estimated afresh on each measurement set."""

    inputs: Any  # the shift and scale from the model's units to the user's
    target: Any
    # The sampler, traced for each number of rows. Unlike a function, a graph is equal only if it computes the same.
    samplers: tuple[Graph, ...] = static()
    classes: int | None = static()

    @classmethod
    def traced(cls, sampler: Callable[..., Any], model: Model, x: Inputs, sizes: list[int], units: Scaling) -> Self:
        """For inputs like `x`, with each of these numbers of rows."""
        inputs, target, classes = _affine_inputs(units, x), units.target or Affine(), class_count(model)
        row = (*model.site_shape, *(() if classes is None else (classes,)))
        samplers = tuple(_trace(sampler, take(x, np.zeros(rows, int)), (rows, *row)) for rows in sizes)
        return cls((inputs.shift, inputs.scale), (np.ravel(target.shift), np.ravel(target.scale)), samplers, classes)

    def sample(self, key: jax.Array, x: Inputs, draws: int) -> jax.Array:
        """(outputs, draws, rows)."""
        sampler = next(graph for graph in self.samplers if graph.rows == count(x))
        x = jax.tree.map(_restored, x, *self.inputs)
        keys = jax.random.split(key, draws)
        values = jax.lax.map(lambda key: sampler("values", {KEY: key, X: x}), keys, batch_size=min(draws, 128))
        if self.classes is not None:
            values = contrasts(values.reshape(draws, -1, self.classes))
        return ((values.reshape(draws, count(x), -1) - self.target[0]) / self.target[1]).transpose(2, 0, 1)

    def moments(self, x: Inputs, rng: np.random.Generator) -> Moments:
        samples = np.asarray(_many_samples(self, rng.integers(2**32, dtype=np.uint32), x), float)
        if not (np.isfinite(samples).all() and samples.var(1).any(1).all()):
            raise ModelError("The prior's functions must be finite and differ from key to key, all over the domain.")
        mean, scale = samples.mean(1), np.sqrt(samples.var(1).mean(1))
        centred = ((samples - mean[:, None]) / scale[:, None, None]).reshape(-1, count(x))
        return Moments(mean.T, centred.T @ centred / len(centred), scale)

    def cross_entropy(self, key: jax.Array, x: Inputs, functions: jax.Array, jitter: jax.Array) -> tuple[Any, Any, Any]:
        """As for a `GaussianProcess`, but the value is that of a Gaussian with the prior's moments."""
        for_functions, for_jitter = jax.random.split(key)
        samples = self.sample(for_functions, x, 4 * functions.shape[1])
        jitter = jnp.sqrt(jitter**2 + _RESOLUTION * samples.var(1).max(1))
        samples += jitter[:, None, None] * normal(for_jitter, samples.shape, dtype=samples.dtype)
        scores, log_density = jax.vmap(whitened_score)(samples, functions)
        return -log_density.mean(1).sum(), -scores / functions.shape[1], jitter


@compiled()
def _many_samples(process: ImplicitProcess, seed: jax.Array, x: Inputs) -> jax.Array:
    return process.sample(jax.random.key(seed), x, _MOMENT_DRAWS)


def _restored(part: jax.Array, shift: jax.Array, scale: jax.Array) -> jax.Array:
    return shift + scale * part if part.dtype.kind == "f" else part


def _trace(sampler: Callable[..., Any], x: Inputs, wanted: tuple[int, ...]) -> Graph:
    given = {KEY: jax.eval_shape(jax.random.key, 0), X: x}
    try:
        graph = Graph(lambda given: {"values": jnp.asarray(sampler(given[KEY], given[X]), float)}, given)
    except Exception as error:
        raise ModelError(
            "An implicit prior is called as prior(key, x) and must be written with jax.numpy and jax.random, but it "
            f"fails. {first_line(error)}"
        ) from error
    shape = graph.outputs["values"].aval.shape
    if [n for n in shape if n != 1] != [n for n in wanted if n != 1]:
        raise ModelError(f"The prior must give one function's values, of shape {wanted} here, but gives {shape}.")
    return graph


def _affine_inputs(units: Scaling, x: Inputs) -> Affine:
    """A shift and a scale laid out like one row of `x`."""
    maps = jax.tree.map(lambda _: None, x) if units.inputs is None else units.inputs

    def each(name: str) -> Any:
        return jax.tree.map(lambda part, a: np.broadcast_to(getattr(a or Affine(), name), part.shape[1:]), x, maps)

    return Affine(each("shift"), each("scale"))
