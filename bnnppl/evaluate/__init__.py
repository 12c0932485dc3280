"""Judging priors, and judging posteriors: against held-out outcomes, and against a reference in function space."""

from bnnppl.evaluate.comparing import compare
from bnnppl.evaluate.comparison import Comparison
from bnnppl.evaluate.priors import (
    InfiniteWidth,
    Linearity,
    ModelComparison,
    PriorCheck,
    PriorCorrelations,
    TemperatureSweep,
    WidthSweep,
    compare_models,
    linearity,
    prior_check,
    prior_correlations,
    temperature_sweep,
    width_sweep,
)
from bnnppl.evaluate.uncertainty import (
    TemperatureScaled,
    calibration,
    corrupt,
    out_of_distribution,
    referral,
    scores,
    shift,
    temperature_scaling,
    uncertainty_cdf,
)

__all__ = [
    "Comparison",
    "InfiniteWidth",
    "Linearity",
    "ModelComparison",
    "PriorCheck",
    "PriorCorrelations",
    "TemperatureScaled",
    "TemperatureSweep",
    "WidthSweep",
    "calibration",
    "compare",
    "compare_models",
    "corrupt",
    "linearity",
    "out_of_distribution",
    "prior_check",
    "prior_correlations",
    "referral",
    "scores",
    "shift",
    "temperature_scaling",
    "temperature_sweep",
    "uncertainty_cdf",
    "width_sweep",
]
