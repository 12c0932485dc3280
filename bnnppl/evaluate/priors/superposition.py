"""Whether the predictive mean is linear in the targets, as that of every Gaussian process is."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from scipy import stats

from bnnppl.errors import DataError, ModelError
from bnnppl.evaluate.priors.infinite_width import resolve
from bnnppl.evaluate.priors.outcome import Outcome
from bnnppl.evaluate.priors.validation import fit_whole
from bnnppl.evaluate.priors.widths import probe_inputs
from bnnppl.gp.kernel import as_columns
from bnnppl.methods import Method
from bnnppl.posterior import Posterior
from bnnppl.program import Numerics, rows, trace_model
from bnnppl.program.scaling import Affine

_LEVEL = 0.99
_ROUNDING = 1e-4  # of the targets' spread; a method without randomness has no other noise


@dataclass(frozen=True, eq=False, repr=False)
class Linearity(Outcome):
    """`table` has one row: the root mean square `violation`, the `noise` that seeds alone would give it, their
    `ratio`, the `threshold` for that, and whether the mean is `linear`."""

    averaged: np.ndarray  # (f(y) + f(other)) / 2, at each input
    violations: np.ndarray  # f((y + other) / 2) less that
    standard_errors: np.ndarray  # of the violations

    @property
    def is_linear(self) -> bool:
        """Whether the violation is within what run-to-run noise explains."""
        return bool(self.table["linear"].iloc[0])


def linearity(
    model: Callable[..., Any],
    x: Any,
    y: Any,
    *,
    method: str | Method = "mclmc",
    other: Any = None,
    at: Any = None,
    repeats: int = 4,
    seed: int = 0,
    progress: bool = True,
) -> Linearity:
    """Test whether the predictive mean f obeys f((y + other) / 2) = (f(y) + f(other)) / 2, beyond run-to-run noise.

    A GP's mean does, since its kernel is fixed; a network that learns features from the targets does not. The
    standardisation and the likelihood's noise would break the rule for a GP too, so a first fit to `y` fixes them.

    Args:
        other: The second targets. By default, a random smooth function of `x` with the mean and spread of `y`.
        at: The inputs at which to test. By default, some of `x` and as many between and beyond them.
        repeats: The fits to each of the three sets of targets, with different seeds.
    """
    if not isinstance(repeats, Integral) or repeats < 2:
        raise ValueError(f"repeats must be a whole number from 2 up, not {repeats!r}.")
    method, at, x = resolve(method), probe_inputs(x, at, seed), rows.as_inputs(x)
    y = rows.as_targets(y, rows.count(x)).astype(float)
    other = _smooth_targets(x, y, seed) if other is None else rows.as_targets(other, len(y)).astype(float)
    if other.shape != y.shape:
        raise DataError(f"other has shape {other.shape}, but y has shape {y.shape}.")
    if not hasattr(trace_model(model, x, y, Numerics()).model.probe.outputs["distribution"], "loc"):
        raise ModelError("Linearity in the targets needs a likelihood with a location, such as a Normal.")

    pilot = fit_whole(model, x, y, method, seed=seed, progress=progress)
    traced = pilot.traced
    assert traced is not None
    held, seeds = _with_fixed_noise(pilot), iter(range(seed + 1, seed + 1 + 3 * repeats))
    inputs, at, units = traced.inputs(x), traced.inputs(at), traced.scaling.target or Affine()

    def means(targets: np.ndarray) -> np.ndarray:
        options = {"progress": progress, "params": pilot.params}
        fits = (
            fit_whole(held, inputs, traced.targets(targets), method, seed=next(seeds), **options)
            for _ in range(repeats)
        )
        return np.array([units.restore(fit.predict(at).mean.reshape(-1, *y.shape[1:])).ravel() for fit in fits])

    first, second, halfway = means(y), means(other), means((y + other) / 2)
    averaged = (first + second).mean(0) / 2
    violations = halfway.mean(0) - averaged
    errors = np.sqrt((halfway.var(0, ddof=1) + (first.var(0, ddof=1) + second.var(0, ddof=1)) / 4) / repeats)
    violation, noise = (float(np.sqrt(np.mean(values**2))) for values in (violations, errors))
    ratio = violation / max(noise, _ROUNDING * float(np.nanstd(y)), 1e-30)
    # The worst case is that all inputs err together, and the ratio is then Welch's t.
    threshold = float(stats.t.ppf(_LEVEL, 2 * (repeats - 1)))
    row = {"violation": violation, "noise": noise, "ratio": ratio, "threshold": threshold, "linear": ratio <= threshold}
    verdict = (
        "The predictive mean is linear in the targets as far as these runs can tell, as a GP's is"
        if row["linear"]
        else "The predictive mean is not linear in the targets, so no GP with a fixed kernel gives it"
    ) + f": it is off by {violation:.2g}, against a run-to-run noise of {noise:.2g}."
    return Linearity(pd.DataFrame(row, pd.Index([method.name], name="method")), verdict, averaged, violations, errors)


def _smooth_targets(x: Any, y: np.ndarray, seed: int) -> np.ndarray:
    columns, rng = as_columns(x), np.random.default_rng(seed)
    along = Affine.of(columns).remove(columns) @ rng.normal(size=(columns.shape[1], y[0].size))
    wave = np.sin(1.5 * Affine.of(along).remove(along) + rng.uniform(0, 2 * np.pi)).reshape(y.shape)
    return np.where(np.isnan(y), np.nan, Affine.of(y).restore(Affine.of(wave).remove(wave)))


def _with_fixed_noise(fit: Posterior) -> Callable[..., Any]:
    """The model on standardised data, with the sites that bear on the likelihood but not on its location fixed."""
    assert fit.traced is not None
    model = fit.traced.model
    distribution = model.probe.outputs["distribution"]
    names = (model.probe.sources(distribution) - model.probe.sources(distribution.loc)) & model.sites.keys()
    total = fit.shape[0] * fit.shape[1]
    some = [fit.values(draw) for draw in np.linspace(0, total - 1, min(total, 25)).astype(int)]
    fixed = jax.tree.map(lambda *values: np.median(values, 0), *({name: one[name] for name in names} for one in some))

    def held(x: Any, y: Any = None) -> None:
        with handlers.block(hide=list(names)), handlers.substitute(data=fixed):
            model.function(x, y)

    return held
