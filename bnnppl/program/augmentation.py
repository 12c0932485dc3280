"""Data augmentation: a user's random change to each step's inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.program.graph import KEY, Graph, X
from bnnppl.program.model import PROBE_ROWS, Model, first_line
from bnnppl.program.rows import Inputs, cast, count
from bnnppl.program.scaling import Scaling
from bnnppl.pytree import pytree, static

Augment = Callable[[jax.Array, Inputs], Inputs]

_STREAM = 2**31 - 1  # folded into a step's key; no method takes that many keys from it


@dataclass(frozen=True)
class _Hook:
    """Hooks that compute the same thing are equal, whichever callables they came from."""

    function: Augment = field(compare=False)
    row: Inputs = field(compare=False)  # the shape and type of one of the user's rows
    digest: str = ""

    def graph(self, rows: int) -> Graph:
        x = jax.tree.map(lambda row: jax.ShapeDtypeStruct((rows, *row.shape), row.dtype), self.row)
        inputs = {KEY: jax.eval_shape(jax.random.key, 0), X: x}
        try:
            graph = Graph(lambda given: {X: self.function(given[KEY], given[X])}, inputs)
        except ModelError, DataError:
            raise
        except Exception as error:
            raise ModelError(
                f"augment must be a function (key, x_batch) -> x_batch, written with jax.numpy. {first_line(error)}"
            ) from error
        given, made = (jax.tree.map(lambda var: str(var.aval.shape), side[X]) for side in (graph.inputs, graph.outputs))
        if made != given:
            raise ModelError(
                f"augment must keep the shape of its batch, but turns {given} into {made}.".replace("'", "")
            )
        return graph


@pytree
class Augmentation:
    """A hook, and the way between the model's units and the user's, in which the hook works."""

    hook: _Hook = static()
    units: list[tuple[Any, Any] | None]  # the shift and scale of each array that was standardised on the host

    @classmethod
    def of(cls, function: Augment, model: Model, scaling: Scaling, x: Inputs) -> Self:
        """`x` is the user's rows."""
        if model.coupling:
            raise ModelError(f"augment changes minibatches, but the rows cannot be separated: {model.coupling}.")
        dtype = model.numerics.dtype
        row = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape[1:], part.dtype), cast(x, dtype))
        with model.numerics.applied():
            first, second = (_Hook(function, row).graph(PROBE_ROWS[1]).digest(X) for _ in range(2))
        if first != second:
            raise ModelError(
                "augment draws random numbers other than from its key. It is compiled once, so every step would get "
                "the same ones. Use jax.random."
            )
        affines: list[Any] = [None] * len(jax.tree.leaves(x))
        if scaling.inputs is not None and not scaling.in_model:
            affines = jax.tree.leaves(scaling.inputs, is_leaf=lambda affine: affine is None)
        units = [a and (np.asarray(a.shift, dtype), np.asarray(a.scale, dtype)) for a in affines]
        return cls(_Hook(function, row, first), units)

    def __call__(self, key: jax.Array, x: Inputs) -> Inputs:
        """From some rows as the model takes them, to the same rows changed."""
        parts, tree = jax.tree.flatten(x)
        raw = list(map(_restored, parts, self.units, jax.tree.leaves(self.hook.row), strict=True))
        changed = jax.tree.leaves(self.hook.graph(count(x))(X, {KEY: jax.random.fold_in(key, _STREAM), X: raw}))
        # Only the change is scaled back, so what the hook leaves alone suffers no rounding.
        scaled = (
            new if units is None else part + (new.astype(float) - old.astype(float)) / units[1]
            for part, old, new, units in zip(parts, raw, changed, self.units, strict=True)
        )
        return jax.tree.unflatten(tree, scaled)


def _restored(part: jax.Array, units: tuple[Any, Any] | None, row: jax.ShapeDtypeStruct) -> jax.Array:
    if units is None:
        return part
    values = units[0] + units[1] * part
    return values if jnp.issubdtype(row.dtype, jnp.floating) else jnp.round(values).astype(row.dtype)
