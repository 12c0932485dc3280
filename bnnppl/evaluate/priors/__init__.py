"""Judging a prior: what it predicts, its infinite-width limit, and how it scores against others or when tempered."""

from bnnppl.evaluate.priors.correlations import PriorCorrelations, prior_correlations
from bnnppl.evaluate.priors.infinite_width import InfiniteWidth
from bnnppl.evaluate.priors.models import ModelComparison, compare_models
from bnnppl.evaluate.priors.predictive import PriorCheck, prior_check
from bnnppl.evaluate.priors.superposition import Linearity, linearity
from bnnppl.evaluate.priors.temperatures import TemperatureSweep, temperature_sweep
from bnnppl.evaluate.priors.widths import WidthSweep, width_sweep

__all__ = [
    "InfiniteWidth",
    "Linearity",
    "ModelComparison",
    "PriorCheck",
    "PriorCorrelations",
    "TemperatureSweep",
    "WidthSweep",
    "compare_models",
    "linearity",
    "prior_check",
    "prior_correlations",
    "temperature_sweep",
    "width_sweep",
]
