"""Whether a fit takes signal for noise, as the ELBO often prefers to on few rows. Its own trace cannot show that."""

import jax
import numpy as np

from bnnppl.program.rows import Inputs

_FEWEST_ROWS = 20
_FLAT = 0.15  # predictions that vary by less than this share of the targets' spread explain about 2% of them
_NEIGHBOURS = 5
_CHANCE = 5.5  # over the root of the rows: four standard deviations of the correlation between residuals that are noise
_REMEDY = "Variational fits of few rows often do. Compare with NUTS. A lower `likelihood_temperature` fits more."


def missed_signal(x: Inputs, y: np.ndarray, mean: np.ndarray) -> tuple[str, ...]:
    """A sentence if neighbouring rows share their residuals, or if the predictive `mean` is flat.

    `mean` has the shape of `y`, or a further axis of class probabilities. Masked targets are NaN.
    """
    known = ~np.isnan(y)
    if mean.ndim > y.ndim:
        known, y = np.broadcast_to(known[..., None], mean.shape), y[..., None] == np.arange(mean.shape[-1])
    inputs = np.hstack([part.reshape(len(y), -1) for part in jax.tree.leaves(x)], dtype=float)
    inputs, distinct = np.unique(inputs, axis=0, return_index=True)  # a repeated row would be its own neighbour
    if len(inputs) < _FEWEST_ROWS or not np.isfinite(mean).all():
        return ()
    known, y, mean = (part[distinct].reshape(len(inputs), -1) for part in (known, y, mean))
    y, mean = (_centred(part, known) for part in (y, mean))
    units = np.abs(y).mean(0)
    if not units.any():
        return ()
    y, mean = (part[:, units > 0] / units[units > 0] for part in (y, mean))

    correlation = _neighbours_correlation(inputs, y - mean)
    if correlation > _CHANCE / np.sqrt(len(inputs)):
        found = f"Neighbouring rows share their residuals (correlation {correlation:.2f}), so the fit takes signal"
    elif np.abs(mean).mean() < _FLAT:
        found = "The predictions are nearly the same on all rows. Unless the inputs are of no use, the fit takes signal"
    else:
        return ()
    return (f"{found} for noise. {_REMEDY}",)


def _centred(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Less each column's mean, and zero where it is not known."""
    values = np.where(known, values, 0.0)
    return known * (values - values.sum(0) / np.maximum(known.sum(0), 1))


def _neighbours_correlation(inputs: np.ndarray, residuals: np.ndarray) -> float:
    """Between each row's residuals and the mean of those of its nearest rows."""
    spread = inputs.std(0)
    standard = inputs[:, spread > 0] / spread[spread > 0]
    standard -= standard.mean(0)
    distances = (standard**2).sum(1) - 2 * standard @ standard.T  # squared, less a constant in each row
    np.fill_diagonal(distances, np.inf)
    nearby = residuals[distances.argsort(1)[:, :_NEIGHBOURS]].mean(1)
    return float(np.vdot(residuals, nearby) / (np.linalg.norm(residuals) * np.linalg.norm(nearby) or 1))
