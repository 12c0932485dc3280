"""CPU kernels for dense networks and normal numbers, and their bridge into XLA. LLVM loads on use."""

from bnnppl.kernels.chain import Activation, DenseChain
from bnnppl.kernels.dense import log_likelihood, outputs, pack, pack_targets
from bnnppl.kernels.host import on_cpu
from bnnppl.kernels.plan import is_faster
from bnnppl.kernels.random import normal

__all__ = [
    "Activation",
    "DenseChain",
    "is_faster",
    "log_likelihood",
    "normal",
    "on_cpu",
    "outputs",
    "pack",
    "pack_targets",
]
