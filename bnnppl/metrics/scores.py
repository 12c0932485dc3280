"""Scores of predictions against outcomes. Outcomes that are NaN (masked) are left out of every one."""

import numpy as np
from numpy.typing import ArrayLike

from bnnppl.errors import DataError


def rmse(mean: ArrayLike, y: ArrayLike) -> float:
    """Root mean squared error over all rows and outputs."""
    mean = np.asarray(mean, dtype=float)
    y = outcomes(y, mean.shape)
    return float(np.sqrt(np.mean((mean - y)[~np.isnan(y)] ** 2)))


def crps(samples: ArrayLike, y: ArrayLike) -> float:
    """The continuous ranked probability score, E|Y - y| - E|Y - Y'| / 2 (Gneiting and Raftery 2007), in y's units.

    `samples` is (sample, row, ...): new observations Y, noise included. Pairs of a sample with itself are left out,
    so the estimate is unbiased (Ferro 2014).
    """
    samples = np.asarray(samples)
    y = outcomes(y, samples.shape[1:])
    return float(crps_terms(samples, y)[~np.isnan(y)].mean())


def crps_terms(samples: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The score of each outcome. Once the samples are sorted, the sum over their pairs is a weighted sum."""
    size = len(samples)
    if size < 2:
        raise DataError(f"The CRPS needs at least two samples of each outcome, but samples has shape {samples.shape}.")
    errors = np.sort(samples, axis=0) - y
    half_spread = np.tensordot(2 * np.arange(size) - size + 1, errors, 1) / (size * (size - 1))
    return np.abs(errors).mean(0) - half_spread


def interval_coverage(low: ArrayLike, high: ArrayLike, y: ArrayLike) -> float:
    """The share of outcomes from `low` to `high`, both included."""
    y = outcomes(y, np.shape(low))
    return float(((np.asarray(low) <= y) & (y <= np.asarray(high)))[~np.isnan(y)].mean())


def interval_width(low: ArrayLike, high: ArrayLike) -> float:
    """The mean width of the intervals."""
    return float(np.mean(outcomes(high, np.shape(low)) - np.asarray(low)))


def accuracy(probs: ArrayLike, y: ArrayLike) -> float:
    """The share of labels `y` (row,) that are the top class of `probs` (row, class)."""
    return float(top_class(probs, y)[1].mean())


def log_likelihood(probs: ArrayLike, y: ArrayLike) -> float:
    """The mean log probability of the labels. For any other likelihood, take the mean of `prediction.log_prob(y)`."""
    probs, labels = labelled(probs, y)
    with np.errstate(divide="ignore"):
        return float(np.log(probs[np.arange(len(labels)), labels]).mean())


def brier(probs: ArrayLike, y: ArrayLike) -> float:
    """The mean of Σ_c (p_c - [y = c])², from 0 to 2. The sum is over all classes, also where there are two."""
    return float(brier_terms(probs, y).mean())


def brier_terms(probs: ArrayLike, y: ArrayLike) -> np.ndarray:
    """The score of each label that is not NaN."""
    probs, labels = labelled(probs, y)
    return np.square(probs - (labels[:, None] == np.arange(probs.shape[1]))).sum(1)


def top_class(probs: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """For each label that is not NaN: the probability of the top class, and whether that class is the label."""
    probs, labels = labelled(probs, y)
    return probs.max(-1), probs.argmax(-1) == labels


def labelled(probs: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The checked probabilities, (label, class), of the labels that are not NaN, and those labels."""
    probs = np.asarray(probs, dtype=float)
    if probs.ndim < 2 or probs.shape[-1] < 2:
        raise DataError(f"probs must be (row, class), with a column for every class, but has shape {probs.shape}.")
    y = outcomes(y, probs.shape[:-1])
    probs, y = probs[~np.isnan(y)], y[~np.isnan(y)]
    if (unknown := np.setdiff1d(y, np.arange(probs.shape[-1]))).size:
        raise DataError(f"Labels must be 0 to {probs.shape[-1] - 1}, but y holds {unknown[:5].tolist()}.")
    if not np.allclose(probs.sum(-1), 1, atol=0.02) or (probs < 0).any():
        raise DataError("Each row of probs must hold probabilities that add up to 1. Are they logits?")
    return probs, y.astype(int)


def outcomes(y: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """`y` in the predictions' shape: (N, 1) meets (N,) row by row, and never broadcasts to (N, N)."""
    y = np.asarray(y, dtype=float)
    if y.squeeze().shape != tuple(size for size in shape if size != 1):
        raise DataError(f"y has shape {y.shape}, but the predictions are for outcomes of shape {shape}.")
    return y.reshape(shape)


def known_rows(y: np.ndarray) -> np.ndarray:
    """Which rows have a target."""
    return ~np.isnan(y).reshape(len(y), -1).all(1)


def row_totals(terms: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Given a term, or a row of terms, for each target that is not NaN: their sums in each row that has one."""
    counts = (~np.isnan(y)).reshape(len(y), -1).sum(1)[known_rows(y)]
    return np.add.reduceat(terms, counts.cumsum() - counts, dtype=float)
