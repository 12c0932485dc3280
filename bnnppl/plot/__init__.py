"""Plots of what `bnnppl.evaluate` and `bnnppl.bandits` return."""

from bnnppl.plot.bandits import regret
from bnnppl.plot.priors import (
    class_shares,
    compare_models,
    correlation_map,
    linearity,
    prior_check,
    prior_correlations,
    prior_draws,
    temperature_sweep,
    width_sweep,
)
from bnnppl.plot.uncertainty import calibration, out_of_distribution, referral, scores, shift, uncertainty_cdf

__all__ = [
    "calibration",
    "class_shares",
    "compare_models",
    "correlation_map",
    "linearity",
    "out_of_distribution",
    "prior_check",
    "prior_correlations",
    "prior_draws",
    "referral",
    "regret",
    "scores",
    "shift",
    "temperature_sweep",
    "uncertainty_cdf",
    "width_sweep",
]
