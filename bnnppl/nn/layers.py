"""Layers and activations, for use inside any NumPyro program."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from bnnppl.errors import ModelError
from bnnppl.nn.settings import padding_of, per_axis, require_images, whole
from bnnppl.priors import Normal, Prior
from bnnppl.program.convolution_forms import channels_last

Activation = Callable[[jax.Array], jax.Array]

ACTIVATIONS: dict[str, Activation] = {
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "gelu": jax.nn.gelu,
    "erf": jax.lax.erf,
}

DEFAULT_PRIOR = Normal()


def dense(
    name: str, x: jax.Array, units: int, prior: Prior = DEFAULT_PRIOR, bias_prior: Prior | None = DEFAULT_PRIOR
) -> jax.Array:
    """`x @ weight + bias`, from (..., inputs) to (..., units). Call it outside the plate over rows.

    The sites' names start with `{name}_weight` and `{name}_bias`. With `bias_prior=None` there is no bias.
    """
    if x.ndim < 2:
        raise ModelError(f"Layer {name!r} needs an input of shape (rows, inputs), not {x.shape}. Pass x[:, None].")
    output = jnp.matmul(x, prior(f"{name}_weight", (x.shape[-1], units)))
    return output if bias_prior is None else output + bias_prior(f"{name}_bias", (units,))


def conv(
    name: str,
    x: jax.Array,
    channels: int,
    size: int | Sequence[int] = 3,
    prior: Prior = DEFAULT_PRIOR,
    bias_prior: Prior | None = DEFAULT_PRIOR,
    *,
    stride: int | Sequence[int] = 1,
    padding: str | int | Sequence[int] = "same",
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> jax.Array:
    """A convolution over any number of axes, from (rows, *space, inputs) to (rows, *places, channels).

    The weight has the shape (*size, inputs / groups, channels), and the sites are named as in `dense`. `padding` is
    "same", "valid" or the number of zeros on each side.
    """
    require_images(f"Layer {name!r}", x)
    if x.shape[-1] % whole("groups", groups, 1) or whole("channels", channels, 1) % groups:
        raise ModelError(f"Layer {name!r}: groups={groups} must divide {x.shape[-1]} inputs and {channels} channels.")
    weight = prior(f"{name}_weight", (*per_axis("size", size, x), x.shape[-1] // groups, channels))
    output = jax.lax.conv_general_dilated(
        jnp.asarray(x, weight.dtype),
        weight,
        per_axis("stride", stride, x),
        padding_of(padding, x),
        rhs_dilation=per_axis("dilation", dilation, x),
        dimension_numbers=channels_last(x.ndim),
        feature_group_count=groups,
    )
    if not output.size:
        raise ModelError(f"Layer {name!r} has a filter of size {size}, too large for an input of shape {x.shape}.")
    return output if bias_prior is None else output + bias_prior(f"{name}_bias", (channels,))
