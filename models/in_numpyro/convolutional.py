"""A small convolutional classifier of square grey images, with the labels 0 to CLASSES - 1.

`x` is (rows, SIDE, SIDE), or a table with a column for each pixel, line by line. The priors expect pixels of unit
scale:

    bnnppl compare digits.csv --target label --model convolutional.py --standardize
"""

import math

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

SIDE, CHANNELS, CLASSES = 8, 8, 10


def layer(name, outputs, *inputs, gain=1.0):
    """A weight of variance gain² / fan-in, and a bias."""
    prior = dist.Normal(0, gain * math.prod(inputs) ** -0.5).expand([outputs, *inputs]).to_event()
    weight = numpyro.sample(f"{name}.weight", prior)
    return weight, numpyro.sample(f"{name}.bias", dist.Normal(0, 1).expand([outputs]).to_event())


def model(x, y=None):
    kernel, kernel_bias = layer("conv", CHANNELS, 1, 3, 3)
    weight, bias = layer("dense", CLASSES, CHANNELS * (SIDE // 2) ** 2, gain=3.0)

    images = jnp.reshape(x, (len(x), 1, SIDE, SIDE)).astype(kernel.dtype)
    features = jax.nn.relu(jax.lax.conv(images, kernel, (1, 1), "SAME") + kernel_bias[:, None, None])
    pooled = features.reshape(len(x), CHANNELS, SIDE // 2, 2, SIDE // 2, 2).mean((3, 5))
    logits = pooled.reshape(len(x), -1) @ weight.T + bias
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Categorical(logits=logits), obs=y)
