"""Full-batch MCMC."""

from bnnppl.methods.mcmc.hmc import HMC
from bnnppl.methods.mcmc.mclmc import MCLMC
from bnnppl.methods.mcmc.nuts import NUTS

__all__ = ["HMC", "MCLMC", "NUTS"]
