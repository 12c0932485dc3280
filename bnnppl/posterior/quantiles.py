"""Quantiles of many mixtures at once, by inverting their distribution function."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import elementwise


def mixture_quantile(cdf: Callable[[np.ndarray], np.ndarray], level: float, samples: np.ndarray) -> np.ndarray:
    """Where `cdf`, which maps an array to one of the same shape, reaches `level`.

    `samples`, (draw, ...), only guide the search, and tell by their type whether the answers are whole numbers.
    """
    whole = samples.dtype.kind != "f"
    lower, guess, upper = np.quantile(samples.astype(float), [0.1, level, 0.9], axis=0).reshape(3, -1)
    width = np.maximum(upper - lower, 10 if whole else 1e-6 * np.abs(guess) + 1e-12) / 10
    index = np.arange(len(guess))

    def excess(offset: np.ndarray, index: np.ndarray) -> np.ndarray:
        # SciPy passes only the unfinished entries, and while bracketing may pass one twice.
        result = np.empty(len(index))
        left = np.arange(len(index))
        while len(left):
            _, first = np.unique(index[left], return_index=True)
            now, points = left[first], guess.copy()
            points[index[now]] += offset[now] * width[index[now]]
            result[now] = cdf(points.reshape(samples.shape[1:])).ravel()[index[now]] - level
            left = np.delete(left, first)
        return np.where(result == 0, 1e-12, result) if whole else result

    bracket = elementwise.bracket_root(excess, -1.0, 1.0, args=(index,), maxiter=100).bracket
    tolerance = 0.25 / width.max() if whole else 1e-4
    root = guess + width * elementwise.find_root(excess, bracket, args=(index,), tolerances={"xatol": tolerance}).x
    return (np.round(root) + 0.0 if whole else root).reshape(samples.shape[1:])
