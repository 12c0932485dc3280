"""What every kernel shares, and the sums and products of kernels."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Self

import jax
import numpy as np

from bnnppl.errors import DataError, ModelError
from bnnppl.program.numerics import Numerics, compiled
from bnnppl.program.rows import as_inputs

DOUBLE = Numerics("float64")


def as_columns(x: Any) -> Any:
    """(rows, columns), from an array or a dict of arrays, whose parts are joined in the order of their names."""
    parts = [part.reshape(len(part), -1).astype(float) for part in jax.tree.leaves(x)]
    return parts[0].__array_namespace__().concatenate(parts, axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(ABC):
    """A covariance function: a frozen dataclass, and a pytree whose leaves are its hyperparameters.

    A hyperparameter that is None is left to be fitted. A multiple, `0.1 * kernel`, fixes the variance.
    """

    def __init_subclass__(cls) -> None:
        def flatten(kernel: Kernel) -> tuple[list[Any], tuple[Any, ...]]:
            names = [f.name for f in fields(kernel) if not f.metadata.get("static")]
            leaves = [(jax.tree_util.GetAttrKey(name), getattr(kernel, name)) for name in names]
            return leaves, tuple(getattr(kernel, f.name) for f in fields(kernel) if f.metadata.get("static"))

        def unflatten(settings: tuple[Any, ...], leaves: Any) -> Kernel:
            kernel = object.__new__(cls)  # the leaves may be gradients or tracers, which must not be checked
            ordered = sorted(fields(cls), key=lambda f: bool(f.metadata.get("static")))
            vars(kernel).update(zip((f.name for f in ordered), (*leaves, *settings), strict=True))
            return kernel

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    @abstractmethod
    def gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        """The covariances (rows of a, rows of b), in JAX. Every hyperparameter must have a value."""

    @abstractmethod
    def completed(self, x: np.ndarray, y: np.ndarray, variance: float) -> Self:
        """With a guess for each hyperparameter that was left out, given centred data (rows, columns) and (rows,)."""

    def relative_to(self, origin: np.ndarray) -> Self:
        """The same kernel, for inputs from which `origin` has been subtracted."""
        return self

    @property
    def has_free_variance(self) -> bool:
        """Whether the overall size is left to be fitted."""
        return vars(self)["variance"] is None

    def times(self, factor: float) -> Self:
        """`factor * self`. A variance that was left out counts as 1."""
        variance = vars(self)["variance"]
        return replace(self, variance=factor * (1.0 if variance is None else variance))  # type: ignore[call-arg]

    def __call__(self, a: Any, b: Any = None) -> np.ndarray:
        """The covariances between two sets of inputs, or within one. Hyperparameters that were left out count as 1."""
        a = as_columns(as_inputs(a))
        b = a if b is None else as_columns(as_inputs(b))
        if a.shape[1] != b.shape[1]:
            raise DataError(f"The two sets of inputs have {a.shape[1]} and {b.shape[1]} columns.")
        with DOUBLE.applied():
            return np.asarray(compiled_gram(jax.tree.map(_or_one, self, is_leaf=_is_left_out), a, b))

    def __add__(self, other: Kernel) -> Kernel:
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel | float) -> Kernel:
        if isinstance(other, Kernel):
            return Product(self, other)
        if not (isinstance(other, Real) and 0 < float(other) < math.inf):
            raise ModelError(f"A kernel can be multiplied by a kernel or a positive number, not by {other!r}.")
        return self.times(float(other))

    __rmul__ = __mul__
    __array_ufunc__ = None  # so that a NumPy number times a kernel comes here too

    def __repr__(self) -> str:
        shown = [(f.name, getattr(self, f.name)) for f in fields(self) if getattr(self, f.name) is not f.default]
        return f"{type(self).__name__}({', '.join(f'{name}={_brief(value)}' for name, value in shown)})"


@dataclass(frozen=True, eq=False, repr=False)
class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def relative_to(self, origin: np.ndarray) -> Self:
        return type(self)(self.left.relative_to(origin), self.right.relative_to(origin))


class Sum(_Pair):
    """The kernel of the sum of two independent functions: `left + right`."""

    def gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self.left.gram(a, b) + self.right.gram(a, b)

    def completed(self, x: np.ndarray, y: np.ndarray, variance: float) -> Self:
        return type(self)(self.left.completed(x, y, variance / 2), self.right.completed(x, y, variance / 2))

    @property
    def has_free_variance(self) -> bool:
        return self.left.has_free_variance and self.right.has_free_variance

    def times(self, factor: float) -> Self:
        return type(self)(self.left.times(factor), self.right.times(factor))

    def __repr__(self) -> str:
        return f"{self.left} + {self.right}"


class Product(_Pair):
    """The kernel of the product of two independent functions: `left * right`.

    It has one size, so a variance given to either factor, as by a multiple, fixes that of the other at 1.
    """

    def __init__(self, left: Kernel, right: Kernel) -> None:
        if left.has_free_variance and not _has_any_free_variance(right):
            left = left.times(1.0)
        elif right.has_free_variance and not _has_any_free_variance(left):
            right = right.times(1.0)
        super().__init__(left, right)

    def gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self.left.gram(a, b) * self.right.gram(a, b)

    def completed(self, x: np.ndarray, y: np.ndarray, variance: float) -> Self:
        return type(self)(self.left.completed(x, y, variance), self.right.completed(x, y, 1.0))

    @property
    def has_free_variance(self) -> bool:
        return self.left.has_free_variance or self.right.has_free_variance

    def times(self, factor: float) -> Self:
        return type(self)(self.left.times(factor), self.right.times(1.0))

    def __repr__(self) -> str:
        return " * ".join(f"({part})" if isinstance(part, Sum) else str(part) for part in (self.left, self.right))


@compiled()
def compiled_gram(kernel: Kernel, a: jax.Array, b: jax.Array) -> jax.Array:
    return kernel.gram(a, b)


def _has_any_free_variance(kernel: Kernel) -> bool:
    if isinstance(kernel, _Pair):
        return _has_any_free_variance(kernel.left) or _has_any_free_variance(kernel.right)
    return kernel.has_free_variance


def _is_left_out(value: Any) -> bool:
    return value is None


def _or_one(value: Any) -> Any:
    return 1.0 if value is None else value


def _brief(value: Any) -> str:
    if np.asarray(value).dtype.kind not in "iuf":
        return getattr(value, "__name__", repr(value))
    numbers = [f"{number:.6g}" for number in np.ravel(value)]
    return f"[{', '.join(numbers)}]" if np.ndim(value) else numbers[0]
