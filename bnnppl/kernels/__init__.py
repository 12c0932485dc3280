"""CPU kernels for dense networks, normal numbers and Langevin steps, and their bridge into XLA. Numba loads on use."""

from bnnppl.kernels.chain import Activation, DenseChain
from bnnppl.kernels.dense import log_likelihood, outputs, pack, pack_targets
from bnnppl.kernels.langevin import kick_and_drift
from bnnppl.kernels.plan import is_faster
from bnnppl.kernels.random import normal

__all__ = [
    "Activation",
    "DenseChain",
    "is_faster",
    "kick_and_drift",
    "log_likelihood",
    "normal",
    "outputs",
    "pack",
    "pack_targets",
]
