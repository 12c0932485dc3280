"""Inverting many distribution functions at once, in few evaluations: each is a pass over all the draws."""

from collections.abc import Callable

import numpy as np
from scipy import special

# On the probit scale. Where the slope is steady, a last step from the wider one needs no evaluation.
_TOLERANCE, _LAST_STEP = 1e-4, 3e-3
_GROWTH = 4  # of the steps, while they have not passed the answer
_MOST_STEPS = 400  # enough to halve the whole range of single precision down to one number


def invert(
    cdf: Callable[[np.ndarray], np.ndarray], level: float, mean: np.ndarray, std: np.ndarray, whole: bool
) -> np.ndarray:
    """Where `cdf`, which maps an array like `mean` to another, reaches `level`; if `whole`, the first such integer.

    Φ⁻¹(cdf) is nearly straight for most mixtures, so the secant method needs about three steps from the quantile of
    N(mean, std²). A step that gains too little gives way to bisection. `mean` and `std` only guide the search.
    """
    dtype, target = mean.dtype, special.ndtri(level)
    centre = np.where(np.isfinite(mean), mean, 0).astype(float)
    slope = np.where(np.isfinite(std) & (std > 0), std, 1).astype(float)  # of the quantile, by its probit
    point, found = centre + target * slope, np.full(mean.shape, np.nan)
    low, high = np.full(mean.shape, -np.inf), np.full(mean.shape, np.inf)
    last = last_excess = found.copy()
    is_done = np.zeros(mean.shape, bool)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            point = (np.round(point) if whole else point).astype(dtype)
            point = np.clip(point, _beside(low, high, dtype, whole), _beside(high, low, dtype, whole))
            excess = special.ndtri(np.clip(cdf(point).astype(float), 1e-15, 1 - 1e-15)) - target
            point = point.astype(float)
            low, high = np.where(excess < 0, point, low), np.where(excess < 0, high, point)
            is_bracketed, is_slow = np.isfinite(high - low), np.abs(excess) >= np.abs(last_excess) / 2

            secant = (point - last) / (excess - last_excess)
            is_steady = np.abs(secant / slope - 1) < 0.25
            slope = np.where(secant > 0, np.minimum(secant, _GROWTH * slope), slope)
            step = -excess * slope
            step = np.where(is_slow & ~is_bracketed, _GROWTH * (point - last), step)
            is_inside = (low <= point + step) & (point + step <= high)
            following = np.where(is_bracketed & (is_slow | ~is_inside), (low + high) / 2, point + step)

            is_steady &= is_inside & ~is_slow
            is_near = (np.abs(excess) < np.where(is_steady, _LAST_STEP, _TOLERANCE)) & (not whole)
            ends = ~is_done & (is_near | (_beside(low, high, dtype, whole) >= high) | np.isnan(excess))
            found[ends] = np.where(np.isnan(excess), np.nan, np.where(is_near, point + step * is_steady, high))[ends]
            if (is_done := is_done | ends).all():
                break
            last, last_excess, point = point, excess, np.where(is_done, point, following)
    return found + 0.0  # no -0


def _beside(points: np.ndarray, towards: np.ndarray, dtype: np.dtype, whole: bool) -> np.ndarray:
    """The next numbers that can be tried."""
    near = np.nextafter(points.astype(dtype), towards.astype(dtype))
    return np.where(towards > points, np.ceil(near), np.floor(near)) if whole else near
