"""Users' data on the host: inputs are an array or a dict of arrays, rows first; targets are one array."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from bnnppl.errors import DataError

type Inputs = Any  # an array, or a dict of arrays


def as_inputs(x: Any) -> Inputs:
    """`x` as NumPy arrays of finite numbers, all with the same number of rows."""
    if not isinstance(x, Mapping):
        return _finite(_as_array(x, "x"), "x", x)
    inputs = {name: _finite(_as_array(part, f"x[{name!r}]"), f"x[{name!r}]", part) for name, part in x.items()}
    counts = {name: len(part) for name, part in inputs.items()}
    if len(set(counts.values())) != 1:
        raise DataError(f"The arrays in x must have the same number of rows, but have {counts}.")
    return inputs


def column_names(x: Any) -> tuple[Any, ...] | None:
    return tuple(x.columns) if hasattr(x, "columns") else None


def in_order(x: Any, columns: tuple[Any, ...] | None, label: str = "x") -> Any:
    """A DataFrame with its columns in the fitted order. Anything without column names is taken as it is."""
    given = column_names(x)
    if given is None or columns is None or given == columns:
        return x
    if set(given) != set(columns) or len(set(columns)) < max(len(columns), len(given)):
        raise DataError(f"{label} has the columns {list(given)}, but the fitted rows have {list(columns)}.")
    return x[list(columns)]


def as_targets(y: Any, rows: int | None = None) -> np.ndarray:
    """`y` as a NumPy array. It may hold NaN: only the model knows whether those entries are masked."""
    if y is None:
        raise DataError("y is None, but targets are needed.")
    targets = _as_array(y, "y")
    if rows is not None and len(targets) != rows:
        raise DataError(f"x has {rows} rows but y has {len(targets)}.")
    return targets


def as_numpy(values: Any) -> np.ndarray:
    """Any array-like, a torch tensor included."""
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def count(x: Inputs) -> int:
    return jax.tree.leaves(x)[0].shape[0]


def take(x: Inputs, index: Any) -> Inputs:
    return jax.tree.map(lambda part: part[index], x)


def padded_count(rows: int) -> int:
    """`rows` rounded up to one of eight sizes per doubling, so that similar data sets share compiled code."""
    unit = max(16, 1 << max(rows.bit_length() - 4, 0))
    return -(-rows // unit) * unit


def pad(x: Inputs, rows: int) -> Inputs:
    """Repeat the last row up to `rows`: unlike zeros, it is a valid input to any model."""
    extra = rows - count(x)
    return jax.tree.map(lambda part: np.concatenate([part, part[-1:].repeat(extra, axis=0)]), x) if extra else x


def cast(x: Inputs, dtype: str) -> Inputs:
    """Floats, and integers too large for JAX's own, in the working precision."""

    def convert(part: np.ndarray) -> np.ndarray:
        if part.dtype.kind == "b" or (part.dtype.kind in "iu" and part.dtype.itemsize <= 4):
            return part
        if part.dtype.kind in "iu" and max(-int(part.min()), int(part.max())) < 2**31:
            return part.astype(np.int32)
        try:
            with np.errstate(over="raise"):
                return part.astype(dtype, copy=False)
        except FloatingPointError:
            raise DataError(f"The data holds {np.nanmax(np.abs(part)):g}, too large for {dtype}. Rescale it.") from None

    return jax.tree.map(convert, x)


def fingerprint(x: Inputs, y: np.ndarray) -> str:
    """A digest that is the same for the same rows in the same order, in either precision."""
    digest = hashlib.blake2b(digest_size=16)
    for part in jax.tree.leaves((x, y)):
        digest.update(repr((len(part), part.size)).encode())
        for block in np.array_split(part, 1 + part.size // 2**22):
            with np.errstate(over="ignore"):
                digest.update(np.ascontiguousarray(block, np.float32).data)
    return digest.hexdigest()


def position(wrong: np.ndarray, columns: Any = None) -> str:
    """Where the first true entry of `wrong` is, in words."""
    row, *rest = (int(i) for i in np.unravel_index(np.argmax(wrong), wrong.shape))
    if len(rest) == 1:
        return f"row {row}, column {rest[0] if columns is None else repr(columns[rest[0]])}"
    return f"row {row}" + (f", position {tuple(rest)}" if rest else "")


def _as_array(values: Any, label: str) -> np.ndarray:
    try:
        array = values.astype(float).filled(np.nan) if np.ma.is_masked(values) else as_numpy(values)
        if array.dtype == object:
            array = values.to_numpy(float, na_value=np.nan) if hasattr(values, "to_numpy") else array.astype(float)
    except (TypeError, ValueError) as error:
        hint = ". BNNRegressor and BNNClassifier encode a table's text themselves." * hasattr(values, "dtypes")
        raise DataError(f"{label} must be a dense array of numbers: {error}{hint}") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{label} must hold real numbers, but has type {array.dtype}. Encode it as numbers first.")
    if array.ndim == 0 or array.size == 0:
        raise DataError(f"{label} has shape {array.shape}, but needs at least one row, with rows on the first axis.")
    return array


def _finite(array: np.ndarray, label: str, original: Any) -> np.ndarray:
    if array.dtype.kind == "f" and (wrong := ~np.isfinite(array)).any():
        where = position(wrong, getattr(original, "columns", None))
        raise DataError(f"{label} is {array[wrong][0]} at {where} (counting from 0). Drop or fill in such values.")
    return array
