"""Methods that start from trained weights."""

from bnnppl.methods.trained.dropout import MCDropout
from bnnppl.methods.trained.ensemble import DeepEnsemble
from bnnppl.methods.trained.laplace import Laplace
from bnnppl.methods.trained.map import MAP
from bnnppl.methods.trained.swag import SWAG

__all__ = ["MAP", "SWAG", "DeepEnsemble", "Laplace", "MCDropout"]
