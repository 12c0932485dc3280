"""Layers and activations, for use inside any NumPyro program."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from bnnppl.errors import ModelError
from bnnppl.priors import Normal, Prior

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
