"""Stochastic-gradient MCMC."""

from bnnppl.methods.sgmcmc.cyclical import CyclicalSGHMC, CyclicalSGLD
from bnnppl.methods.sgmcmc.sghmc import SGHMC
from bnnppl.methods.sgmcmc.sgld import SGLD

__all__ = ["SGHMC", "SGLD", "CyclicalSGHMC", "CyclicalSGLD"]
