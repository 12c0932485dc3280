"""Ready-made networks and the layers they are made of. All of it is plain NumPyro."""

from bnnppl.nn.layers import dense
from bnnppl.nn.perceptron import MLP

mlp = MLP

__all__ = ["MLP", "dense", "mlp"]
