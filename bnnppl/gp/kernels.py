"""The standard kernels (Rasmussen and Williams, 2006, chapter 4). All hyperparameters are in the data's units."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import ModelError
from bnnppl.gp.kernel import Kernel
from bnnppl.pytree import static

_FEW_COLUMNS = 16  # up to here distances come from differences, which is exact; beyond, from products, which is fast
_MOST_FREQUENCIES = 4000


@dataclass(frozen=True, eq=False, repr=False)
class _Radial(Kernel):
    """`variance` times a function of r, the distance between two inputs in units of `lengthscale`."""

    lengthscale: Any = None
    variance: Any = None
    ard: bool = static(default=True)

    def __post_init__(self) -> None:
        check_settings(self, per_column=("lengthscale",))

    @abstractmethod
    def correlation(self, squared_distance: jax.Array) -> jax.Array: ...

    def gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        lengthscale = for_columns(self, "lengthscale", a)
        if a.shape[1] <= _FEW_COLUMNS:
            squares = sum(((a[:, i, None] - b[:, i]) / lengthscale[i]) ** 2 for i in range(a.shape[1]))
        else:
            a, b = (a - a[0]) / lengthscale, (b - a[0]) / lengthscale
            squares = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * jnp.matmul(a, b.T, precision="highest")
        return self.variance * self.correlation(jnp.maximum(squares, 0))

    def completed(self, x: np.ndarray, y: np.ndarray, variance: float) -> Self:
        spread = column_spreads(x) * math.sqrt(x.shape[1])
        return filled(self, lengthscale=spread if self.ard else np.sqrt(np.mean(spread**2)), variance=variance)


@dataclass(frozen=True, eq=False, repr=False)
class RBF(_Radial):
    """variance · exp(-r² / 2), with r = |(x - x') / lengthscale|: infinitely smooth functions.

    Args:
        lengthscale: One number, or one for each column.
        ard: Whether a lengthscale that is left out is fitted for each column (automatic relevance determination).
    """

    def correlation(self, squared_distance: jax.Array) -> jax.Array:
        return jnp.exp(-squared_distance / 2)


@dataclass(frozen=True, eq=False, repr=False)
class Matern(_Radial):
    """Functions with `nu` - ½ derivatives, for `nu` = 0.5, 1.5 or 2.5. The other settings are those of `RBF`.

    With s = √(2 nu) r, it is variance · exp(-s) times 1, 1 + s, or 1 + s + s² / 3.
    """

    nu: float = static(default=2.5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nu not in (0.5, 1.5, 2.5):
            raise ModelError(f"Matern: nu must be 0.5, 1.5 or 2.5, not {self.nu!r}.")

    def correlation(self, squared_distance: jax.Array) -> jax.Array:
        s = jnp.sqrt(jnp.maximum(2 * self.nu * squared_distance, 1e-30))  # the root has no derivative at 0
        return jnp.exp(-s) * (1 + (self.nu > 1) * s + (self.nu > 2) * s**2 / 3)


@dataclass(frozen=True, eq=False, repr=False)
class Periodic(Kernel):
    """variance · exp(-2 Σ sin²(π (x - x') / period) / lengthscale²), summed over the columns.

    Args:
        period: One number, or one for each column. If left out, the search starts at the periodogram's peak.
        lengthscale: Has no units. Below 1, there is more detail within a period than a sine has.
    """

    period: Any = None
    lengthscale: Any = None
    variance: Any = None

    def __post_init__(self) -> None:
        check_settings(self, per_column=("period",))

    def gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        # 4 sin²(δ / 2) is the squared distance between two points of a circle that lie an angle δ apart.
        angles = [2 * jnp.pi * part / for_columns(self, "period", a) for part in (a, b)]
        on_circles = [jnp.hstack([jnp.cos(angle), jnp.sin(angle)]) / self.lengthscale for angle in angles]
        return self.variance * RBF(1.0, 1.0).gram(*on_circles)

    def completed(self, x: np.ndarray, y: np.ndarray, variance: float) -> Self:
        period = np.array([_strongest_period(column, y) for column in x.T]) if self.period is None else None
        return filled(self, period=period, lengthscale=1.0, variance=variance)


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Kernel):
    """variance · (x - center) · (x' - center): planes through `center`, whose slopes have this variance."""

    variance: Any = None
    center: Any = 0.0

    def __post_init__(self) -> None:
        check_settings(self, per_column=())

    def gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        center = for_columns(self, "center", a)
        return self.variance * jnp.matmul(a - center, (b - center).T, precision="highest")

    def completed(self, x: np.ndarray, y: np.ndarray, variance: float) -> Self:
        return filled(self, variance=variance / np.sum(column_spreads(x) ** 2))

    def relative_to(self, origin: np.ndarray) -> Self:
        return recentred(self, origin)


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Kernel):
    """`variance` everywhere: an unknown offset."""

    variance: Any = None

    def __post_init__(self) -> None:
        check_settings(self, per_column=())

    def gram(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return self.variance * jnp.ones((len(a), len(b)))

    def completed(self, x: np.ndarray, y: np.ndarray, variance: float) -> Self:
        return filled(self, variance=variance)


def check_settings(kernel: Kernel, per_column: tuple[str, ...]) -> None:
    for name in ("period", "lengthscale", "variance"):
        if (given := getattr(kernel, name, None)) is None:
            continue
        value = np.asarray(given)
        is_positive = value.dtype.kind in "iuf" and value.size and ((value > 0) & (value < np.inf)).all()
        if not is_positive or value.ndim > (name in per_column):
            wanted = "a positive number" + ", or one for each column" * (name in per_column)
            raise ModelError(f"{type(kernel).__name__}: {name} must be {wanted}, not {given!r}.")
        object.__setattr__(kernel, name, value.astype(float))
    if (given := getattr(kernel, "center", 0.0)) is None or np.ndim(given) > 1 or not np.isfinite(given).all():
        wanted = "a finite number, or one for each column"
        raise ModelError(f"{type(kernel).__name__}: center must be {wanted}, not {given!r}.")
    if hasattr(kernel, "center"):
        object.__setattr__(kernel, "center", np.asarray(given, float))


def recentred(kernel: Any, origin: np.ndarray) -> Any:
    _require_columns(kernel, "center", len(origin))
    return replace(kernel, center=kernel.center - origin)


def filled(kernel: Any, **guesses: Any) -> Any:
    return replace(kernel, **{name: guess for name, guess in guesses.items() if getattr(kernel, name) is None})


def _require_columns(kernel: Kernel, name: str, columns: int) -> None:
    if (size := jnp.size(getattr(kernel, name))) not in (1, columns):
        raise ModelError(f"{type(kernel).__name__}: {name} has {size} entries, but x has {columns} columns.")


def for_columns(kernel: Kernel, name: str, x: jax.Array) -> jax.Array:
    _require_columns(kernel, name, x.shape[1])
    return jnp.broadcast_to(getattr(kernel, name), x.shape[1:])


def column_spreads(x: np.ndarray) -> np.ndarray:
    """Standard deviations, with 1 for a constant column."""
    return np.where(np.ptp(x, axis=0) > 0, x.std(0), 1.0)


def _strongest_period(x: np.ndarray, y: np.ndarray) -> float:
    """The peak of the Lomb-Scargle periodogram of `y` without its trend, from the span of `x` to twice its spacing."""
    from scipy.signal import lombscargle  # slow to import

    if len(distinct := np.unique(x)) < 4:
        return 1.0
    span = np.ptp(x)
    cycles = np.linspace(1, min(span / np.median(np.diff(distinct)), 2 * len(x)) / 2, _MOST_FREQUENCIES)
    power = lombscargle(x, y - np.polynomial.Polynomial.fit(x, y, 2)(x), 2 * np.pi * cycles / span)
    return float(span / cycles[np.argmax(power)])
