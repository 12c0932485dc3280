"""Inference on functions and their moments, rather than on sampled weights."""

from bnnppl.methods.functional.fbnn import FBNN
from bnnppl.methods.functional.pbp import PBP

__all__ = ["FBNN", "PBP"]
