"""Measures of predictions, on NumPy arrays: scores against outcomes, and distances from a reference."""

from bnnppl.metrics.calibration import calibration_error, coverage, coverage_error, reliability
from bnnppl.metrics.distances import agreement, mean_error, std_ratio, total_variation, wasserstein2
from bnnppl.metrics.ranking import auc, auroc
from bnnppl.metrics.scores import accuracy, brier, crps, interval_coverage, interval_width, log_likelihood, rmse

__all__ = [
    "accuracy",
    "agreement",
    "auc",
    "auroc",
    "brier",
    "calibration_error",
    "coverage",
    "coverage_error",
    "crps",
    "interval_coverage",
    "interval_width",
    "log_likelihood",
    "mean_error",
    "reliability",
    "rmse",
    "std_ratio",
    "total_variation",
    "wasserstein2",
]
