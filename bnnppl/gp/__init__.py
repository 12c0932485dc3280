"""Priors over functions: GP kernels, exact regression, and the score of a prior that can only be sampled."""

from bnnppl.gp.kernel import Kernel, Product, Sum
from bnnppl.gp.kernels import RBF, Constant, Linear, Matern, Periodic
from bnnppl.gp.nngp import NNGP
from bnnppl.gp.regression import Regression, fit
from bnnppl.gp.stein import spectral_score

__all__ = [
    "NNGP",
    "RBF",
    "Constant",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Product",
    "Regression",
    "Sum",
    "fit",
    "spectral_score",
]
