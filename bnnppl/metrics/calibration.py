"""Calibration: whether events that are given probability p happen with frequency p."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bnnppl.metrics.scores import top_class

LEVELS = np.arange(1, 20) / 20


class Reliability(NamedTuple):
    """A reliability diagram: an entry for each bin of confidence that is not empty."""

    confidence: np.ndarray
    accuracy: np.ndarray
    rows: np.ndarray


def reliability(probs: ArrayLike, y: ArrayLike, bins: int = 15) -> Reliability:
    """Mean confidence and accuracy of the top class, in the equal-width bins (0, 1/bins], ..., (1 - 1/bins, 1]."""
    confidence, correct = top_class(probs, y)
    index = bin_of(confidence, bins)
    rows = np.bincount(index)
    used = rows > 0
    return Reliability(
        np.bincount(index, confidence)[used] / rows[used], np.bincount(index, correct)[used] / rows[used], rows[used]
    )


def bin_of(confidence: np.ndarray, bins: int) -> np.ndarray:
    if bins < 1:
        raise ValueError(f"bins must be at least 1, not {bins}.")
    return np.digitize(confidence, np.arange(1, bins) / bins, right=True)


def calibration_error(probs: ArrayLike, y: ArrayLike, bins: int = 15) -> float:
    """Expected calibration error, Σ_b (n_b / n) |accuracy_b - confidence_b| (Guo et al. 2017).

    `probs` is (row, class) and `y` holds the labels 0, 1, ...
    """
    diagram = reliability(probs, y, bins)
    return float(np.average(np.abs(diagram.accuracy - diagram.confidence), weights=diagram.rows))


def coverage(cdf: ArrayLike, levels: ArrayLike = LEVELS, below: ArrayLike | None = None) -> np.ndarray:
    """The share of outcomes inside the central predictive interval of each level.

    `cdf` is P(Y ≤ y) at each outcome y; NaN entries are left out. For counts pass `below`, P(Y < y), too: the outcome
    is then spread evenly between the two (Czado, Gneiting and Held 2009), so that a true model covers exactly.
    """
    return coverage_terms(cdf, levels, below).mean(0)


def coverage_terms(cdf: ArrayLike, levels: ArrayLike, below: ArrayLike | None) -> np.ndarray:
    """(outcome, level): how much of each outcome that is not NaN lies inside the interval."""
    high = np.asarray(cdf, dtype=float).ravel()
    low = high if below is None else np.asarray(below, dtype=float).ravel()
    low, high = low[~np.isnan(high), None], high[~np.isnan(high), None]
    half = np.asarray(levels, dtype=float) / 2
    overlap = np.minimum(high, 0.5 + half) - np.maximum(low, 0.5 - half)
    inside = (np.abs(high - 0.5) <= half).astype(float)
    return np.divide(overlap.clip(0), high - low, out=inside, where=high > low)


def just_below(y: np.ndarray) -> np.ndarray:
    """Where the distribution function is P(Y < y). Not y - 1: whole numbers may have a continuous likelihood."""
    return y - np.minimum(1e-6 * (1 + np.abs(y)), 0.75)


def coverage_error(cdf: ArrayLike, below: ArrayLike | None = None) -> float:
    """Calibration error for regression: the mean of |coverage - level| over the levels 5%, 10%, ..., 95%."""
    return float(np.abs(coverage(cdf, LEVELS, below) - LEVELS).mean())
