"""Fused CPU kernels for chains of dense layers, and their bridge into XLA. Numba loads on first use."""

from bnnppl.kernels.chain import Activation, DenseChain
from bnnppl.kernels.dense import log_likelihood, outputs, pack, pack_targets
from bnnppl.kernels.plan import is_faster

__all__ = ["Activation", "DenseChain", "is_faster", "log_likelihood", "outputs", "pack", "pack_targets"]
