"""Judging posteriors: against held-out outcomes, and against a reference posterior in function space."""

from bnnppl.evaluate.comparing import compare
from bnnppl.evaluate.comparison import Comparison

__all__ = ["Comparison", "compare"]
