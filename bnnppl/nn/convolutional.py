"""LeNet-5 (LeCun et al., 1998) in its usual modern form, with ReLUs and max-pooling."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import jax

from bnnppl.nn.images import BIAS_PRIOR, WEIGHT_PRIOR, ImageNetwork
from bnnppl.nn.layers import Activation, conv, dense
from bnnppl.nn.pooling import max_pool
from bnnppl.nn.settings import whole
from bnnppl.priors import Prior


@dataclass(frozen=True)
class LeNet(ImageNetwork):
    """Stages of convolution, 2 × 2 max-pooling and activation, then dense layers: `layer1`, `layer2`, ...

    The first convolution is padded. Later ones are padded only where the image would otherwise be too small to pool.
    On 28 × 28 images of ten classes, the defaults have 61,706 weights.

    Args:
        channels: Those of each convolution.
        hidden: The widths of the dense hidden layers.
        size: The height and width of the filters.

    The other settings are those of every `Network`.
    """

    channels: Sequence[int] = (6, 16)
    hidden: Sequence[int] = (120, 84)
    activation: str | Activation = "relu"
    prior: Prior | Sequence[Prior] = WEIGHT_PRIOR
    likelihood: str = "categorical"
    _: KW_ONLY
    size: int = 5
    bias_prior: Prior | Sequence[Prior] = BIAS_PRIOR

    def __post_init__(self) -> None:
        self._set_widths("channels")
        self._set_widths("hidden")
        object.__setattr__(self, "size", whole("size", self.size, 1))
        super().__post_init__()

    @property
    def depth(self) -> int:
        return len(self.channels) + len(self.hidden) + 1

    def features(self, x: jax.Array) -> jax.Array:
        h = self._images(x)
        for index, channels in enumerate(self.channels):
            padding = "valid" if index and min(h.shape[1:3]) > self.size else "same"
            h = self._activate(max_pool(self._layer(conv, index, h, channels, size=self.size, padding=padding)))
        h = jax.lax.collapse(h, 1)
        for index, units in enumerate(self.hidden, len(self.channels)):
            h = self._activate(self._layer(dense, index, h, units))
        return h
