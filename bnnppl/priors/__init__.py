"""Priors over the weights of a layer. Each is a frozen dataclass that, when called, samples plain NumPyro sites."""

from bnnppl.priors.base import Prior
from bnnppl.priors.fixed import Laplace, Normal, ScaleMixture, StudentT
from bnnppl.priors.hierarchical import ARD, Horseshoe, LearnedScale

__all__ = ["ARD", "Horseshoe", "Laplace", "LearnedScale", "Normal", "Prior", "ScaleMixture", "StudentT"]
