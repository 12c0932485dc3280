"""Inputs between and beyond the data, where approximations differ most."""

import jax
import numpy as np

from bnnppl.program.rows import Inputs
from bnnppl.program.rows import count as count_rows

_MOST_LEVELS = 10  # a column with no more distinct values than this, each seen repeatedly, is discrete
_INSPECTED_ROWS = 5000
_INSPECTED_NUMBERS = 2**20  # of wide rows, such as images, fewer are copied into floats


def far_inputs(x: Inputs, count: int = 100, seed: int = 0) -> Inputs:
    """`count` rows: half between two random rows of `x`, half pushed 1.5 to 2.5 times as far from its centre.

    Constant and discrete columns keep a real row's values, whole numbers stay whole, and a column that never
    changes sign keeps it, so that the rows stay valid. Integer arrays in a dict are taken for indices and kept.
    """
    rng = np.random.default_rng(seed)
    rows = count_rows(x)
    own, other = rng.integers(rows, size=(2, count))
    width = sum(part[0].size for part in jax.tree.leaves(x))
    inspected = rng.permutation(rows)[: np.clip(_INSPECTED_NUMBERS // width, 100, _INSPECTED_ROWS)]
    between = np.arange(count) < count // 2
    reach = np.where(between, rng.uniform(0.3, 0.7, count), rng.uniform(1.5, 2.5, count))[:, None]

    def move(part: np.ndarray) -> np.ndarray:
        if part.dtype.kind == "b" or (part.dtype.kind != "f" and isinstance(x, dict)):
            return part[own]
        seen, base, partner = (part[index].reshape(len(index), -1).astype(float) for index in (inspected, own, other))
        origin = np.where(between[:, None], partner, seen.mean(0))
        moved = origin + reach * (base - origin)
        low, high = seen.min(0), seen.max(0)
        if seen.shape[1] > 1:  # a lone input is free to go anywhere; among several, signs often carry meaning
            moved = np.clip(moved, np.where(low >= 0, low / 2, -np.inf), np.where(high <= 0, high / 2, np.inf))
        is_whole = (seen == seen.round()).all(0)
        moved = np.where(is_whole, np.where(low > 0, np.maximum(moved.round(), 1), moved.round()), moved)
        if part.dtype.kind != "f":
            moved = np.clip(moved, np.iinfo(part.dtype).min, np.iinfo(part.dtype).max)
        levels = 1 + (np.diff(np.sort(seen, 0), axis=0) != 0).sum(0)
        is_discrete = (levels <= _MOST_LEVELS) & (2 * levels <= max(len(seen), 2))
        return np.where(is_discrete, base, moved).astype(part.dtype).reshape(count, *part.shape[1:])

    return jax.tree.map(move, x)
