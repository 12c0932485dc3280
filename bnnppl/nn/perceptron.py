"""The multilayer perceptron, as a NumPyro program made of plain settings."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import jax

from bnnppl.nn.layers import DEFAULT_PRIOR, Activation, dense
from bnnppl.nn.network import Network
from bnnppl.priors import Prior


@dataclass(frozen=True)
class MLP(Network):
    """A fully connected network. `x` is (rows,) or (rows, ...), flattened. The layers are `layer1`, `layer2`, ...

    Args:
        hidden: The widths of the hidden layers. With none, the model is a generalised linear one.

    The other settings are those of every `Network`.
    """

    hidden: Sequence[int] = (50,)
    activation: str | Activation = "tanh"
    prior: Prior | Sequence[Prior] = DEFAULT_PRIOR
    likelihood: str = "normal"
    _: KW_ONLY
    bias_prior: Prior | Sequence[Prior] = DEFAULT_PRIOR

    def __post_init__(self) -> None:
        self._set_widths("hidden")
        super().__post_init__()

    @property
    def depth(self) -> int:
        return len(self.hidden) + 1

    def features(self, x: jax.Array) -> jax.Array:
        h = x.reshape(len(x), math.prod(x.shape[1:]))
        for index, units in enumerate(self.hidden):
            h = self._activate(self._layer(dense, index, h, units))
        return h
