"""Distances between two posteriors in function space, input by input (Izmailov et al. 2021; Wilson et al. 2022).

Regression distances take function draws, (draw, row, ...), and the two sides may hold different numbers of draws.
Distances between classifiers take predictive probabilities, (row, class).
"""

import numpy as np
from numpy.typing import ArrayLike

from bnnppl.errors import DataError


def wasserstein2(draws: ArrayLike, reference: ArrayLike) -> float:
    """The one-dimensional 2-Wasserstein distance at each input, sqrt(∫ (F⁻¹(u) - G⁻¹(u))² du), averaged over inputs.

    It is in the function's units. Between two Normals it is sqrt((μ₁ - μ₂)² + (σ₁ - σ₂)²).
    """
    ours, theirs = (np.array(side.T, order="C") for side in _paired(draws, reference))
    ours.sort()
    theirs.sort()
    # Both quantile functions are staircases: integrate between their joint steps, counted in units of 1 / (n m).
    n, m = ours.shape[1], theirs.shape[1]
    starts = np.union1d(np.arange(n) * m, np.arange(m) * n)
    widths = np.diff(starts, append=n * m) / (n * m)
    differences = np.subtract(ours.take(starts // m, axis=1), theirs.take(starts // n, axis=1), dtype=float)
    return float(np.sqrt(np.einsum("is,is,s->i", differences, differences, widths)).mean())


def mean_error(draws: ArrayLike, reference: ArrayLike) -> float:
    """The root mean square of the error in the mean, measured in the reference's standard deviations."""
    ours, theirs = _where_uncertain(draws, reference)
    errors = (ours.mean(0, dtype=float) - theirs.mean(0, dtype=float)) / theirs.std(0, dtype=float)
    return float(np.sqrt(np.mean(errors**2))) if errors.size else np.nan


def std_ratio(draws: ArrayLike, reference: ArrayLike) -> float:
    """The median over inputs of the standard deviation divided by the reference's. Below 1 is overconfident."""
    ours, theirs = _where_uncertain(draws, reference)
    return float(np.median(ours.std(0, dtype=float) / theirs.std(0, dtype=float))) if ours.size else np.nan


def agreement(probs: ArrayLike, reference: ArrayLike) -> float:
    """The share of inputs at which both have the same top class."""
    ours, theirs = _same_shape(probs, reference)
    return float(np.mean(ours.argmax(-1) == theirs.argmax(-1)))


def total_variation(probs: ArrayLike, reference: ArrayLike) -> float:
    """The mean over inputs of ½ Σ_c |p_c - q_c|."""
    ours, theirs = _same_shape(probs, reference)
    return float(np.abs(ours - theirs).sum(-1).mean() / 2)


def _paired(draws: ArrayLike, reference: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Both sides as (draw, input), where each output of a row counts as an input."""
    ours, theirs = np.asarray(draws), np.asarray(reference)
    if ours.shape[1:] != theirs.shape[1:]:
        raise DataError(f"Draws must be (draw, row, ...) at the same rows, but are {ours.shape} and {theirs.shape}.")
    return ours.reshape(len(ours), -1), theirs.reshape(len(theirs), -1)


def _where_uncertain(draws: ArrayLike, reference: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Leave out inputs at which the reference has no spread to divide by, such as x = 0 in a network without biases."""
    ours, theirs = _paired(draws, reference)
    varies = np.ptp(theirs, axis=0) > 0
    return ours[:, varies], theirs[:, varies]


def _same_shape(probs: ArrayLike, reference: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    ours, theirs = np.asarray(probs, dtype=float), np.asarray(reference, dtype=float)
    if ours.shape != theirs.shape or ours.ndim < 2:
        raise DataError(f"Probabilities must be (row, class) on both sides, but are {ours.shape} and {theirs.shape}.")
    return ours, theirs
