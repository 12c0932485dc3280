"""How finely the targets were recorded, which bounds how narrow their noise may be."""

import numpy as np

# Keeps the density finite where the network fits a row exactly. Targets are of unit scale.
SMALLEST_NOISE = 1e-3


def least_noise(y: np.ndarray, standardize: bool) -> float:
    """Half the step of the coarsest target, in the units that the network sees.

    Narrower noise could pile density on the recorded values, without bound where rows repeat. At half a step, the
    density summed over all steps is within 1.5% of one.
    """
    least = 0.0
    for column in y.reshape(len(y), -1).T if y.dtype.kind in "biuf" else ():
        known = column[np.isfinite(column)].astype(float)
        if step := _step(known):
            least = max(least, step / 2 / (known.std() if standardize else 1))
    # Rounded up, so that the folds of one table share compiled code.
    return float(2 ** (np.ceil(8 * np.log2(least)) / 8)) if least > SMALLEST_NOISE else SMALLEST_NOISE


def _step(values: np.ndarray) -> float:
    """That of a grid which holds nearly all the distinct values, or 0. A few may lie off it, as filled-in means do."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 2:
        return 0.0
    commonest = distinct[counts.argmax()]
    offsets, others = distinct - commonest, distinct != commonest
    gaps = np.sort(np.diff(distinct))
    for step in sorted({gaps[len(gaps) // 2], gaps[0], 1.0}, reverse=True):
        is_on_grid = np.abs(offsets / step - np.rint(offsets / step)) < 0.01
        if np.average(is_on_grid[others], weights=counts[others]) >= 0.9:
            return float(step)
    return 0.0
