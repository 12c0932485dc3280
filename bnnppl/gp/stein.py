"""Estimating the score, ∇ log q, of a distribution that is known only through samples."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bnnppl.errors import DataError


def spectral_score(samples: Any, points: Any = None, share: float = 0.99) -> jax.Array:
    """The spectral Stein gradient estimator (Shi, Sun and Zhu, 2018): ∇ log q at `points`, from `samples` of q.

    The score is expanded in the eigenfunctions ψⱼ of an RBF kernel as wide as the samples' median distance. Nyström's
    method gives the ψⱼ, and Stein's identity their coefficients, -E ∇ψⱼ. The estimate shrinks towards zero far from the
    samples, in directions where they hardly vary, and once the dimension nears their number.

    Args:
        samples: (count, dimension).
        points: (any count, dimension). By default, the samples.
        share: The eigenfunctions with the largest eigenvalues are kept, up to this share of the trace.
    """
    samples = jnp.asarray(samples, float)
    points = samples if points is None else jnp.asarray(points, float)
    if samples.ndim != 2 or len(samples) < 2 or points.shape[1:] != samples.shape[1:]:
        raise DataError(
            f"samples and points must be (count, dimension), with two samples or more, not {samples.shape} and "
            f"{points.shape}."
        )
    if not 0 < share <= 1:
        raise ValueError(f"share must lie above 0 and up to 1, not {share!r}.")
    return _spectral(samples, points, share)


def whitened_score(samples: jax.Array, points: jax.Array | None = None) -> tuple[jax.Array, jax.Array]:
    """The score at `points`, or at the samples; and the log density there of a Gaussian with the samples' moments.

    Function values vary a thousand times more in some directions than in others, where one kernel width fails. So the
    spectral estimator is applied to whitened samples u. For those, Stein's identity says that the score's linear part
    is exactly -u, and that replaces the estimator's own, shrunken, linear part. It needs count > dimension + 2,
    and twice that for other points: the linear part is then measured on a half that the estimator has not seen.
    """
    basis, samples = (samples, samples) if points is None else (samples[::2], samples[1::2])
    count, dimension = samples.shape
    centre = samples.mean(0)
    covariance = (samples - centre).T @ (samples - centre) / count
    factor = jnp.linalg.cholesky(covariance, symmetrize_input=False)
    whiten = solve_triangular(factor, jnp.eye(dimension), lower=True)
    white = (samples - centre) @ whiten.T
    at = white if points is None else (points - centre) @ whiten.T
    pair = (white, white) if points is None else ((basis - centre) @ whiten.T, jnp.vstack([white, at]))
    estimates = _spectral(*pair, 0.99, squared_width=2.0 * dimension)
    own = estimates[:count]
    curved = estimates[-len(at) :] - own.mean(0) - at @ (white.T @ own / count)
    # The inverse of a sample covariance is too large by this factor, except along the samples themselves.
    bias = 1.0 if points is None else count / (count - dimension - 2)
    log_density = -(at**2).sum(1) / (2 * bias) - jnp.log(jnp.diag(factor) * (2 * jnp.pi) ** 0.5).sum()
    return (curved - at) @ whiten / bias, log_density


def _spectral(samples: jax.Array, points: jax.Array, share: float, squared_width: Any = None) -> jax.Array:
    centre = samples.mean(0)
    is_own = points is samples
    samples, points = samples - centre, points - centre
    squares = _squared_distances(samples, samples)
    if squared_width is None:
        squared_width = jnp.median(squares[jnp.triu_indices(len(samples), 1)])
    gram = jnp.exp(-squares / (2 * squared_width))
    across = gram if is_own else jnp.exp(-_squared_distances(points, samples) / (2 * squared_width))
    values, vectors = jnp.linalg.eigh(gram, symmetrize_input=False)  # ascending
    kept = jnp.cumsum(values) > jnp.maximum(1 - share, 1e-6) * len(samples)
    # Row m is the sum over the samples x of -∇ₓ k(x, xₘ).
    pushes = (gram @ samples - gram.sum(1, keepdims=True) * samples) / squared_width
    return across @ (vectors @ (jnp.where(kept, values**-2, 0)[:, None] * (vectors.T @ pushes)))


def _squared_distances(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.maximum((a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T, 0)
