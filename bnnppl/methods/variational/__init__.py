"""Variational inference."""

from bnnppl.methods.variational.mean_field import MeanField

__all__ = ["MeanField"]
