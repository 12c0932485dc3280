"""What the networks for images share."""

from dataclasses import dataclass
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from bnnppl.errors import DataError
from bnnppl.nn.network import Network
from bnnppl.priors import Normal

# Under √2 a ReLU layer keeps its input's variance (He et al., 2015). Biases of unit scale would drown the image.
WEIGHT_PRIOR = Normal(2**0.5)
BIAS_PRIOR = Normal(0.1)


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether a batch of images looks like torch's, (rows, channels, height, width)."""
    return len(shape) == 4 and shape[1] <= 4 < min(shape[2:])


@dataclass(frozen=True, kw_only=True)
class ImageNetwork(Network):
    """`x` is (rows, height, width) or (rows, height, width, channels), of any number type.

    `bnnppl.fit` standardises each channel, a batch at a time, so bytes stay bytes.
    """

    takes_images: ClassVar[bool] = True

    def for_data(self, x: np.ndarray, y: np.ndarray) -> Self:
        fixed = super().for_data(x, y)
        self._check_images(x.shape)
        return fixed

    def _images(self, x: jax.Array) -> jax.Array:
        """As floats, with an axis of channels."""
        self._check_images(x.shape)
        return jnp.asarray(x if x.ndim == 4 else x[..., None], float)

    def _check_images(self, shape: tuple[int, ...]) -> None:
        wanted = f"x has shape {shape}, but {type(self).__name__} takes (rows, height, width[, channels])."
        if len(shape) not in (3, 4):
            raise DataError(f"{wanted} Reshape it.")
        if has_channels_first(shape):
            raise DataError(f"{wanted} If the channels come first, pass np.moveaxis(x, 1, -1).")
