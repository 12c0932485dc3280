"""A user's probabilistic program as pure JAX functions, with its layers discovered and its data checked."""

from bnnppl.program.build import Traced, build_program, trace_model
from bnnppl.program.layers import Layer, LayerCall, Rule
from bnnppl.program.model import Model
from bnnppl.program.numerics import Numerics
from bnnppl.program.program import Batch, Program
from bnnppl.program.scaling import Scaling, standardized
from bnnppl.program.sites import Site
from bnnppl.program.start import Start

__all__ = [
    "Batch",
    "Layer",
    "LayerCall",
    "Model",
    "Numerics",
    "Program",
    "Rule",
    "Scaling",
    "Site",
    "Start",
    "Traced",
    "build_program",
    "standardized",
    "trace_model",
]
