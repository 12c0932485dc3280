"""Fitting hyperparameters by the marginal likelihood, in double precision."""

import math
from typing import Any

import jax
import numpy as np
import scipy
from scipy import linalg

from bnnppl.errors import InferenceError
from bnnppl.gp.kernel import DOUBLE, Kernel, compiled_gram
from bnnppl.program.numerics import compiled
from bnnppl.program.rows import pad, padded_count

_STARTS = 16  # random ones are tried, and the best two are optimised, as is the plain guess
_MOST_EVALUATIONS = 60
_REACH = 7.0  # how far the logarithm of a hyperparameter may move from its guess
_LEAST_NOISE = 1e-3  # of the targets' standard deviation
_START_RANGES = {"lengthscale": (-3.5, 0.5), "period": (0.0, 0.0), "variance": (-1.0, 0.5), "noise": (-2.0, 0.5)}


def log_evidence(covariance: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """log N(y; 0, covariance) over the columns of `y`, with the lower Cholesky factor and covariance⁻¹ y."""
    factor = linalg.cholesky(covariance, lower=True)
    solved = linalg.cho_solve((factor, True), y)
    log_volume = np.log(np.diag(factor)).sum() + len(y) * math.log(2 * math.pi) / 2
    return float(-np.sum(y * solved) / 2 - y.shape[1] * log_volume), factor, solved


def maximise_evidence(kernel: Kernel, noise: float | None, x: np.ndarray, y: np.ndarray) -> tuple[Kernel, float]:
    """Fill in what is None. `x` is (rows, columns) and `y` is (rows, outputs), both centred.

    Each evaluation costs rows³. The gradient is ½ tr((α αᵀ - K⁻¹) ∂K), with α = K⁻¹ y.
    """
    rows, spread = len(x), float(np.sqrt(np.mean(y**2))) or 1.0
    given = jax.tree.leaves_with_path((kernel, noise), is_leaf=lambda value: value is None)
    guesses, tree = jax.tree.flatten((kernel.completed(x, y[:, 0], spread**2), noise or 0.3 * spread))
    free = [i for i, (_, value) in enumerate(given) if value is None]
    if not free:
        return jax.tree.unflatten(tree, guesses)
    sizes = [np.size(guesses[i]) for i in free]
    padded = pad(x, padded_count(rows))  # so that similar data sets share compiled code

    def at(logs: np.ndarray) -> list[Any]:
        values = list(guesses)
        for i, part in zip(free, np.split(logs, np.cumsum(sizes)[:-1]), strict=True):
            values[i] = guesses[i] * np.exp(part).reshape(np.shape(guesses[i]))
        return values

    def loss(logs: np.ndarray, with_gradient: bool = True) -> tuple[float, np.ndarray]:
        candidate, noise = jax.tree.unflatten(tree, values := at(logs))
        covariance = np.asarray(compiled_gram(candidate, padded, padded))[:rows, :rows] + noise**2 * np.eye(rows)
        try:
            evidence, factor, solved = log_evidence(covariance, y)
        except linalg.LinAlgError, ValueError:
            return 1e10, np.zeros_like(logs)
        if not with_gradient:
            return -evidence / y.size, logs
        lower = linalg.lapack.dpotri(factor, lower=True)[0]
        slope = (solved @ solved.T - y.shape[1] * (lower + np.tril(lower, -1).T)) / 2
        of_kernel = jax.device_get(_pull_back(candidate, padded, np.pad(slope, (0, len(padded) - rows))))
        gradients = [*jax.tree.leaves(of_kernel), 2 * noise * np.trace(slope)]
        return -evidence / y.size, -np.concatenate([np.ravel(gradients[i] * values[i]) for i in free]) / y.size

    names = [getattr(given[i][0][-1], "name", "noise") for i in free]
    ranges = np.array([_START_RANGES.get(name, (-1.0, 1.0)) for name in names])
    starts = np.random.default_rng(0).uniform(ranges[:, 0], ranges[:, 1], (_STARTS, len(free))).repeat(sizes, axis=1)
    bounds = [(math.log(_LEAST_NOISE / 0.3) if name == "noise" else -_REACH, _REACH) for name in names]
    with DOUBLE.applied():
        promising = sorted(starts, key=lambda logs: loss(logs, with_gradient=False)[0])[:2]
        options = {"maxfun": _MOST_EVALUATIONS, "ftol": 1e-5}
        bounded = np.repeat(bounds, sizes, axis=0)
        ends = [
            scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounded, options=options)
            for start in (np.zeros(sum(sizes)), *promising)
        ]
    best = min(ends, key=lambda end: end.fun)
    if best.fun >= 1e10:
        raise InferenceError(f"The covariance of {kernel} is singular on these rows. Allow for more noise.")
    fitted, noise = jax.tree.unflatten(tree, at(best.x))
    return fitted, float(noise)


@compiled()
def _pull_back(kernel: Kernel, x: jax.Array, slope: jax.Array) -> Kernel:
    return jax.grad(lambda kernel: (kernel.gram(x, x) * slope).sum())(kernel)
