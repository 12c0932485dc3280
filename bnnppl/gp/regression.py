"""Exact regression with a Gaussian process."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import linalg

from bnnppl.errors import DataError, InferenceError, ModelError
from bnnppl.gp.evidence import log_evidence, maximise_evidence
from bnnppl.gp.kernel import Kernel, as_columns
from bnnppl.program.rows import as_inputs, as_targets, column_names, in_order, position

MAX_ROWS = 10_000  # of exact regression, whose covariance then takes 0.8 GB
TUNING_ROWS = 500
_CHUNK = 1024  # rows predicted at once


@dataclass(frozen=True, eq=False, repr=False)
class Regression:
    """The posterior of f ~ GP(offset, kernel) given y = f(x) + N(0, noise²). Outputs are independent."""

    kernel: Kernel
    noise: float
    offset: np.ndarray  # the prior's mean, shaped like a row of `y`
    x: np.ndarray  # (rows, columns)
    y: np.ndarray
    columns: tuple[Any, ...] | None = None  # of a fitted DataFrame; later ones are matched by name

    @property
    def log_marginal_likelihood(self) -> float:
        """Of all the rows, at the fitted hyperparameters."""
        return self._solution[0]

    def mean(self, x: Any) -> np.ndarray:
        """(row, ...): offset + k(x, X) (K + noise² I)⁻¹ (y - offset)."""
        means = np.concatenate([self.kernel(part, self.x) @ self._solution[2] for part in self._chunks(x)])
        return self.offset + means.reshape(-1, *self.y.shape[1:])

    def covariance(self, x: Any) -> np.ndarray:
        """(row, row): that of the function, without the noise. It is the same for every output."""
        return self._covariance(np.concatenate(self._chunks(x)))

    def std(self, x: Any, noise: bool = False) -> np.ndarray:
        """(row,): of the function, or with `noise=True` of a new observation."""
        variance = np.concatenate([self._covariance(part).diagonal().copy() for part in self._chunks(x)])
        return np.sqrt(np.maximum(variance, 0) + noise * self.noise**2)

    def __repr__(self) -> str:
        return f"<GP regression on {len(self.x)} rows with {self.kernel} and noise {self.noise:.3g}>"

    @cached_property
    def _solution(self) -> tuple[float, np.ndarray, np.ndarray]:
        if len(self.x) > MAX_ROWS:
            raise DataError(f"Exact GP regression takes up to {MAX_ROWS:,} rows, but x has {len(self.x):,}.")
        covariance = self.kernel(self.x).copy()
        covariance[np.diag_indices(len(self.x))] += self.noise**2
        try:
            return log_evidence(covariance, (self.y - self.offset).reshape(len(self.x), -1))
        except linalg.LinAlgError:
            raise InferenceError(f"The covariance is singular with noise {self.noise:g}. Allow for more.") from None

    def _chunks(self, x: Any) -> list[np.ndarray]:
        x = as_columns(as_inputs(in_order(x, self.columns)))
        if x.shape[1] != self.x.shape[1]:
            raise DataError(f"x has {x.shape[1]} columns, but the GP was fitted to {self.x.shape[1]}.")
        return np.split(x, range(_CHUNK, len(x), _CHUNK))

    def _covariance(self, x: np.ndarray) -> np.ndarray:
        explained = linalg.solve_triangular(self._solution[1], self.kernel(self.x, x), lower=True)
        return self.kernel(x) - explained.T @ explained


def fit(
    kernel: Kernel,
    x: Any,
    y: Any,
    *,
    noise: float | None = None,
    offset: Any = None,
    tuning_rows: int = TUNING_ROWS,
    seed: int = 0,
) -> Regression:
    """Exact GP regression. Hyperparameters that were left out are fitted by the marginal likelihood.

    Args:
        noise: The standard deviation of the observations. None fits it.
        offset: The prior's constant mean. None takes the mean of `y`.
        tuning_rows: Of more rows than this, a random subset, fixed by `seed`, fits the hyperparameters.
    """
    if not isinstance(kernel, Kernel):
        raise ModelError(f"The kernel must be one such as bp.gp.RBF(), not {kernel!r}.")
    if noise is not None and not (isinstance(noise, Real) and 0 < noise < math.inf):
        raise ModelError(f"noise must be a positive number, not {noise!r}.")
    if not (isinstance(tuning_rows, int) and 1 <= tuning_rows <= MAX_ROWS):
        raise ValueError(f"tuning_rows must be a whole number from 1 to {MAX_ROWS}, not {tuning_rows!r}.")
    columns, x = column_names(x), as_columns(as_inputs(x))
    y = as_targets(y, len(x)).astype(float)
    if (wrong := ~np.isfinite(y)).any():
        raise DataError(f"y is {y[wrong][0]} at {position(wrong)} (counting from 0). Drop such rows.")
    offset = y.mean(0) if offset is None else np.broadcast_to(np.asarray(offset, float), y.shape[1:])
    some, origin = np.sort(np.random.default_rng(seed).permutation(len(x))[:tuning_rows]), x.mean(0)
    residuals = (y[some] - offset).reshape(len(some), -1)
    kernel, noise = maximise_evidence(kernel.relative_to(origin), noise, x[some] - origin, residuals)
    return Regression(kernel.relative_to(-origin), float(noise), offset, x, y, columns)
