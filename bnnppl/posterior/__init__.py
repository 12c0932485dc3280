"""What a fit returns: draws, predictions, diagnostics and the export to ArviZ."""

from bnnppl.posterior.diagnosis import Diagnosis, Findings
from bnnppl.posterior.moments import MomentDraws
from bnnppl.posterior.posterior import Posterior
from bnnppl.posterior.prediction import Prediction
from bnnppl.posterior.predictors import GaussianDraws, Predictor, SeededDraws, SiteDraws, WeightDraws

__all__ = [
    "Diagnosis",
    "Findings",
    "GaussianDraws",
    "MomentDraws",
    "Posterior",
    "Prediction",
    "Predictor",
    "SeededDraws",
    "SiteDraws",
    "WeightDraws",
]
