"""Stochastic-gradient MCMC."""

from bnnppl.methods.sgmcmc.sghmc import SGHMC

__all__ = ["SGHMC"]
