"""A Gaussian over the flat weights that is matrix normal in each layer, and independent elsewhere."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from bnnppl.posterior import SeededDraws
from bnnppl.program import Model
from bnnppl.pytree import pytree


def by_block(
    vector: jax.Array, elsewhere: jax.Array, indices: Sequence[Any], function: Callable[[int, jax.Array], jax.Array]
) -> jax.Array:
    """`elsewhere`, but with `function(k, vector[indices[k]])` at each `indices[k]`."""
    for k, index in enumerate(indices):
        elsewhere = elsewhere.at[index].set(function(k, vector[index]), unique_indices=True)
    return elsewhere


@pytree
class MatrixNormalDraws(SeededDraws):
    """The weights at `indices[k]`, (inputs, outputs), are `loc + input_roots[k] @ Z @ output_roots[k].T`."""

    loc: Any
    scale: Any  # each weight's standard deviation
    params: Any
    indices: list[Any]
    input_roots: list[Any]
    output_roots: list[Any]

    def values(self, model: Model) -> dict[str, Any]:
        noise = jax.random.normal(self.key, self.loc.shape)
        offset = by_block(
            noise, self.scale * noise, self.indices, lambda k, z: self.input_roots[k] @ z @ self.output_roots[k].T
        )
        return model.constrain(self.loc + offset, self.params)
