"""The residual networks that He et al. (2016) built for CIFAR-10, by default with norms that treat each row alone."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp

from bnnppl.errors import ModelError
from bnnppl.nn.images import BIAS_PRIOR, WEIGHT_PRIOR, ImageNetwork
from bnnppl.nn.layers import Activation, conv
from bnnppl.nn.norms import NORM_PRIOR, batch_norm, filter_response_norm, group_norm
from bnnppl.nn.pooling import global_avg_pool
from bnnppl.nn.settings import require_choice, whole
from bnnppl.priors import Prior

_GROUPS = 8  # of a group norm, or the largest divisor of this that also divides the channels


@dataclass(frozen=True)
class ResNet(ImageNetwork):
    """A 3 × 3 convolution, stages of residual blocks, the mean over space, and a dense layer.

    Each block holds two convolutions. Every stage after the first halves the image, and its shortcut takes every
    other pixel and appends channels of zeros. The layers are `layer1`, `layer2`, ..., each followed by its `norm1`,
    `norm2`, ...

    Args:
        layers: The number of layers: 2 + 2 · stages · blocks. With three stages, that is 8, 14, 20, ...
        channels: Those of each stage.
        norm: "filter-response", "group", "batch" or None. Under a norm, convolutions have no bias.
        norm_prior: The prior of the norms' sites.

    The other settings are those of every `Network`.
    """

    layers: int = 20
    channels: Sequence[int] = (16, 32, 64)
    activation: str | Activation = "relu"
    prior: Prior | Sequence[Prior] = WEIGHT_PRIOR
    likelihood: str = "categorical"
    _: KW_ONLY
    norm: str | None = "filter-response"
    norm_prior: Prior = NORM_PRIOR
    bias_prior: Prior | Sequence[Prior] = BIAS_PRIOR

    def __post_init__(self) -> None:
        self._set_widths("channels")
        if not self.channels or list(self.channels) != sorted(self.channels):
            raise ModelError(f"channels must list one or more widths that never fall, not {self.channels}.")
        step = 2 * len(self.channels)
        object.__setattr__(self, "layers", whole("layers", self.layers, 2 + step))
        if (self.layers - 2) % step:
            raise ModelError(f"layers must be {2 + step}, {2 + 2 * step}, {2 + 3 * step}, ..., not {self.layers}.")
        if self.norm is not None:
            require_choice("norm", self.norm, ("filter-response", "group", "batch"))
        if not isinstance(self.norm_prior, Prior):
            raise ModelError(f"norm_prior must be a prior such as bp.priors.Normal(0.3), not {self.norm_prior!r}.")
        super().__post_init__()

    @property
    def depth(self) -> int:
        return self.layers

    def features(self, x: jax.Array) -> jax.Array:
        blocks = (self.layers - 2) // (2 * len(self.channels))
        h = self._activate(self._normed(0, self._images(x), self.channels[0]))
        for block in range(blocks * len(self.channels)):
            channels, stride = self.channels[block // blocks], 2 if block and block % blocks == 0 else 1
            inner = self._activate(self._normed(2 * block + 1, h, channels, stride))
            shortcut = jnp.pad(h[:, ::stride, ::stride], [(0, 0)] * 3 + [(0, channels - h.shape[-1])])
            h = self._activate(shortcut + self._normed(2 * block + 2, inner, channels))
        return global_avg_pool(h)

    def _normed(self, index: int, x: jax.Array, channels: int, stride: int = 1) -> jax.Array:
        if self.norm is None:
            return self._layer(conv, index, x, channels, stride=stride, padding=1)
        h, name = self._layer(conv, index, x, channels, stride=stride, padding=1, bias_prior=None), f"norm{index + 1}"
        if self.norm == "group":
            return group_norm(name, h, math.gcd(channels, _GROUPS), self.norm_prior)
        return (batch_norm if self.norm == "batch" else filter_response_norm)(name, h, self.norm_prior)
