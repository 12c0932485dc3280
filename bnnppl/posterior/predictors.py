"""How a fit's plain arrays turn into functions. Weight draws are only the commonest case."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import numpy as np

from bnnppl.program import Model
from bnnppl.program.graph import KEY, Graph, X
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import Inputs, pad
from bnnppl.pytree import pytree

_CHUNK_BYTES = 2**24  # of weights on the device at once. Copying is slower into larger blocks, which are never reused.


@pytree
class Predictor:
    """`draws` is a pytree of arrays (chain, draw, ...); subclasses add the arrays that all draws share.

    `values` and `run` are called on a copy whose `draws` holds a single draw, inside compiled code.
    """

    draws: Any

    # False if predictions do not come from putting drawn weights through the model. `values` is then a point estimate.
    has_weights: ClassVar[bool] = True

    @property
    def shape(self) -> tuple[int, int]:
        return jax.tree.leaves(self.draws)[0].shape[:2]

    def values(self, model: Model) -> dict[str, Any]:
        """The value of every latent and `param` site."""
        raise NotImplementedError

    def run(self, model: Model, graph: Graph, x: Inputs, output: str) -> Any:
        """The "distribution" or the "sites" of a predictive graph."""
        return graph(output, {**self.values(model), X: x, KEY: jax.random.key(0)})

    def select(self, draw: int) -> Self:
        """One draw, counted through the chains in turn."""
        position = np.unravel_index(draw, self.shape)
        return replace(self, draws=jax.tree.map(lambda leaf: leaf[position], self.draws))

    def map(self, model: Model, function: Callable[..., Any], static: tuple[Any, ...], *arguments: Any) -> Any:
        """`function(one draw, model, *static, *arguments)` for every draw, as NumPy arrays (chain × draw, ...)."""
        total = int(np.prod(self.shape))
        flat = jax.tree.map(lambda leaf: leaf.reshape(total, *leaf.shape[2:]), self.draws)
        chunks = -(-total * max(model.size, 1) * 4 // _CHUNK_BYTES)
        size = -(-total // chunks)
        results = None
        with model.numerics.applied():
            shared = jax.device_put(replace(self, draws=None))
            for start in range(0, total, size):
                draws = pad(jax.tree.map(lambda leaf, start=start: leaf[start : start + size], flat), size)
                chunk = jax.device_get(_map(function, (model, *static), shared, draws, arguments))
                if chunks == 1:
                    return chunk
                if results is None:
                    results = jax.tree.map(lambda leaf: np.empty((total, *leaf.shape[1:]), leaf.dtype), chunk)
                for whole, part in zip(jax.tree.leaves(results), jax.tree.leaves(chunk), strict=True):
                    whole[start : start + size] = part[: total - start]
        return results


@compiled(static=(0, 1))
def _map(function: Callable[..., Any], static: tuple[Any, ...], shared: Predictor, draws: Any, arguments: Any) -> Any:
    return jax.lax.map(lambda draw: function(replace(shared, draws=draw), *static, *arguments), draws)


@pytree
class WeightDraws(Predictor):
    """`draws` is flat unconstrained weights, (chain, draw, size)."""

    params: Any

    def values(self, model: Model) -> dict[str, Any]:
        return model.constrain(self.draws, self.params)


@pytree
class SiteDraws(Predictor):
    """`draws` is `{site: values}` on the model's own scale, and `params` the values of the `param` sites."""

    params: dict[str, Any]

    def values(self, model: Model) -> dict[str, Any]:
        return {**self.draws, **self.params}


@pytree
class SeededDraws(Predictor):
    """Draws from a fitted distribution, made on demand. `draws` holds the seed of each, (1, draw, 2)."""

    @staticmethod
    def seeds(rng: np.random.Generator, count: int) -> np.ndarray:
        return rng.integers(2**32, size=(1, count, 2), dtype=np.uint32)

    @property
    def key(self) -> jax.Array:
        return jax.random.wrap_key_data(self.draws, impl="threefry2x32")


@pytree
class GaussianDraws(SeededDraws):
    """Independent Gaussians over the unconstrained weights."""

    loc: Any
    scale: Any
    params: Any

    def values(self, model: Model) -> dict[str, Any]:
        return model.constrain(self.loc + self.scale * jax.random.normal(self.key, self.loc.shape), self.params)
