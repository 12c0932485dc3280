"""Scores of point predictions against outcomes."""

import numpy as np
from numpy.typing import ArrayLike

from bnnppl.errors import DataError


def rmse(mean: ArrayLike, y: ArrayLike) -> float:
    """Root mean squared error over all rows and outputs. Outcomes that are NaN (masked) are left out."""
    mean = np.asarray(mean, dtype=float)
    y = _outcomes(y, mean.shape)
    return float(np.sqrt(np.mean((mean - y)[~np.isnan(y)] ** 2)))


def accuracy(probs: ArrayLike, y: ArrayLike) -> float:
    """The share of labels `y` (row,) that are the top class of `probs` (row, class)."""
    return float(top_class(probs, y)[1].mean())


def top_class(probs: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """For each label that is not NaN: the probability of the top class, and whether that class is the label."""
    probs = np.asarray(probs, dtype=float)
    if probs.ndim < 2 or probs.shape[-1] < 2:
        raise DataError(f"probs must be (row, class), with a column for every class, but has shape {probs.shape}.")
    y = _outcomes(y, probs.shape[:-1])
    probs, y = probs[~np.isnan(y)], y[~np.isnan(y)]
    if (unknown := np.setdiff1d(y, np.arange(probs.shape[-1]))).size:
        raise DataError(f"Labels must be 0 to {probs.shape[-1] - 1}, but y holds {unknown[:5].tolist()}.")
    if not np.allclose(probs.sum(-1), 1, atol=0.02) or (probs < 0).any():
        raise DataError("Each row of probs must hold probabilities that add up to 1. Are they logits?")
    return probs.max(-1), probs.argmax(-1) == y


def _outcomes(y: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """`y` in the predictions' shape: (N, 1) meets (N,) row by row, and never broadcasts to (N, N)."""
    y = np.asarray(y, dtype=float)
    if y.squeeze().shape != tuple(size for size in shape if size != 1):
        raise DataError(f"y has shape {y.shape}, but the predictions are for outcomes of shape {shape}.")
    return y.reshape(shape)
