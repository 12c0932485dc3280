"""The box that the random inputs of a measurement set are drawn from."""

from typing import Any, Self

import jax
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.program import Scaling
from bnnppl.program.rows import Inputs
from bnnppl.pytree import pytree


@pytree
class Box:
    """`low` and `high` are laid out like one row of the model's inputs, in the model's units."""

    low: Any
    high: Any

    @classmethod
    def around(cls, x: Inputs) -> Self:
        """The box of these rows, widened to twice its volume. Integers, which may be indices, keep their range."""
        columns = sum(part[0].size for part in jax.tree.leaves(x))

        def corner(part: np.ndarray, side: int) -> np.ndarray:
            low, high = part.min(0).astype(float), part.max(0).astype(float)
            margin = (high - low) * (2 ** (1 / columns) - 1) / 2 * (part.dtype.kind == "f")
            edge = high if side > 0 else low
            if columns > 1:  # among several inputs, signs often carry meaning
                margin = np.where(side * edge <= 0, np.minimum(margin, np.abs(edge) / 2), margin)
            return edge + side * margin

        return cls(*(jax.tree.map(lambda part, side=side: corner(part, side), x) for side in (-1, 1)))

    @classmethod
    def given(cls, domain: Any, x: Inputs, scaling: Scaling) -> Self:
        """From the user's `(low, high)`, or a dict of such pairs for some parts of a dict of inputs."""
        if isinstance(x, dict) != isinstance(domain, dict) or (isinstance(x, dict) and set(domain) - set(x)):
            wanted = f"a dict of (low, high) for some of {list(x)}" if isinstance(x, dict) else "(low, high)"
            raise ModelError(f"FBNN: for these inputs, domain must be {wanted}, not {domain!r}.")
        if not isinstance(x, dict):
            return cls(*(scaling.scale_inputs(corner) for corner in _corners(domain, x.shape[1:])))
        box = cls.around(x)
        for name, pair in domain.items():
            affine = scaling.inputs[name] if isinstance(scaling.inputs, dict) else None
            part = cls.given(pair, x[name], Scaling(affine))
            box.low[name], box.high[name] = part.low, part.high
        return box

    @property
    def columns(self) -> int:
        return sum(corner.size for corner in jax.tree.leaves(self.low))

    def added_to(self, x: Inputs, uniform: Any) -> Inputs:
        """`x` followed by a row of the box for each row of `uniform`, (rows, columns). NumPy stays NumPy."""
        arrays, tree = uniform.__array_namespace__(), jax.tree.structure(x)
        joined, start = [], 0
        for part, low, high in zip(*map(jax.tree.leaves, (x, self.low, self.high)), strict=True):
            share = uniform[:, start : (start := start + low.size)].reshape(-1, *part.shape[1:])
            rows = low + share * (high - low)
            if part.dtype.kind != "f":
                rows = arrays.minimum(arrays.floor(rows + share), high)
            joined.append(arrays.concatenate([part, rows.astype(part.dtype)]))
        return jax.tree.unflatten(tree, joined)


def _corners(domain: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    try:
        low, high = (np.broadcast_to(np.asarray(corner, float), shape or (1,)).reshape(shape) for corner in domain)
    except TypeError, ValueError:
        low = high = np.array(np.nan)
    if not (np.isfinite(np.stack([low, high])).all() and (low <= high).all() and (low < high).any()):
        raise ModelError(
            f"FBNN: domain must be (low, high), each a finite number or an array shaped like a row of x, {shape}, "
            f"with low below high; not {domain!r}."
        )
    return low, high
