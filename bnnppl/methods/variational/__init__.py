"""Variational inference."""

from bnnppl.methods.variational.guide import Guide
from bnnppl.methods.variational.ivon import IVON
from bnnppl.methods.variational.mean_field import MeanField
from bnnppl.methods.variational.noisy_kfac import NoisyKFAC
from bnnppl.methods.variational.vogn import VOGN

__all__ = ["IVON", "VOGN", "Guide", "MeanField", "NoisyKFAC"]
